"""The manual's figures, drawn from saved results."""

import json
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.tables import ROOT, Record, saved

EWT_SENTENCES = 12_544
OWN, OWN_PALE, PEER = "#1f4e9e", "#4fa3d9", "#d9701a"
JOBS = {
    "read-columns": "read a column file",
    "hmm-words": "train an HMM of words",
    "hmm-gaussian": "train a Gaussian HMM",
    "hmm-long": "train on one sequence",
    "crf": "train a CRF tagger",
    "fit-labelled": "train a tagger, whole command",
    "predict-crf": "tag with a CRF",
    "crf-loss": "a CRF layer's loss and gradient",
    "crowd": "combine a crowd's votes",
    "span-votes": "combine votes on spans",
    "projective-marginals": "marginals of projective trees",
}


def named(name: str) -> Figure:
    """One of the README's two figures, or else that of an experiment."""
    return effort() if name == "effort" else speed() if name == "speed" else experiment(saved(name))


def save(figure: Figure, path: Path) -> None:
    figure.savefig(path, dpi=100, metadata={"Software": None})


def experiment(record: Record) -> Figure:
    if all(": " in method for method in record.results):
        return _by_corpus(record)
    figure, axes = _canvas(height=4)
    columns = record.columns
    is_curve = all(map(str.isdigit, columns))
    for number, (method, row) in enumerate(record.results.items()):
        dodge = 0.5 * ((number + 0.5) / len(record.results) - 0.5)
        places = [int(column) if is_curve else columns.index(column) + dodge for column in row]
        _points(axes, places, row, fmt="o-" if is_curve else "o", label=method)
    axes.set(xlabel=record.setting, ylabel=record.value, xscale="log" if record.log_scale else "linear")
    axes.set_xticks(list(map(int, columns)) if is_curve else range(len(columns)), columns)
    axes.minorticks_off()
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def effort() -> Figure:
    """Accuracy against the share of the treebank's labels that training saw."""
    figure, axes = _canvas(height=3.6)
    scattered, sentences = saved("partial_labels").results["CRF, marginal likelihood"], saved("merialdo").results
    shares = [100 * int(count) / EWT_SENTENCES for count in sentences["CRFsuite"]]
    _points(axes, list(map(int, scattered)), scattered, fmt="o-", color=OWN, label="emjax, labels on scattered tokens")
    label = "emjax, whole sentences and the rest as plain text"
    _points(axes, shares, sentences["default model (CRF)"], fmt="s-", color=OWN_PALE, label=label)
    _points(axes, shares, sentences["CRFsuite"], fmt="^-", color=PEER, label="CRFsuite, the same sentences")
    axes.set(xscale="log", xlabel="Share of the training tokens that have a label", ylabel="Accuracy, %")
    axes.set_title("Tagging the English Web Treebank", loc="left")
    axes.xaxis.set_major_formatter("{x:g}%")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right", frameon=False)
    return figure


def speed() -> Figure:
    """Jobs of the benchmark at their usual size, each against its fastest peer."""
    results = json.loads((ROOT / "benchmarks" / "results.json").read_text("utf-8"))["results"]
    rows = [row for row in results if row["name"] in JOBS and row["size"] == "usual" and row["peers"]]
    ratios = sorted(
        (min(row["peers"].values()) / row["warm"], JOBS[row["name"]], min(row["peers"], key=row["peers"].get))
        for row in rows
    )
    figure, axes = _canvas(height=0.8 + 0.27 * len(ratios))
    for place, (ratio, _, peer) in enumerate(ratios):
        axes.barh(place, ratio - 1, left=1, height=0.7, color=OWN if ratio >= 1 else PEER)
        text = f"{ratio:.{0 if ratio >= 10 else 1}f}x {peer}"
        axes.annotate(text, (max(ratio, 1), place), (4, 0), textcoords="offset points", va="center", fontsize=9)
    axes.set_yticks(range(len(ratios)), [work for _, work, _ in ratios], fontsize=9)
    axes.set(xscale="log", xlim=(0.8 * min(ratios[0][0], 1), 3 * ratios[-1][0]), ylim=(-0.7, len(ratios) - 0.3))
    tokens = max(row["tokens"] for row in rows)
    axes.set_xlabel(f"Speed relative to the fastest peer: CPU, once compiled, up to {tokens:,} tokens")
    axes.minorticks_off()
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    return figure


def _by_corpus(record: Record) -> Figure:
    """A panel for each corpus, where methods are named "corpus: method"."""
    corpora = list(dict.fromkeys(method.split(": ")[0] for method in record.results))
    figure = Figure(figsize=(4 * len(corpora), 4.6), layout="constrained")
    colours = {"labels alone": "grey", "labels and text": OWN_PALE}
    panels = dict(zip(corpora, figure.subplots(1, len(corpora)), strict=True))
    for method, row in record.results.items():
        corpus, name = method.split(": ")
        style = {"color": PEER, "fmt": "^--"} if "CRFsuite" in name else {"color": colours.get(name, OWN), "fmt": "o-"}
        _points(panels[corpus], list(map(record.columns.index, row)), row, label=name, **style)
    for corpus, axes in panels.items():
        axes.set(title=corpus, xlabel=record.setting, xticks=range(len(record.columns)), xticklabels=record.columns)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), frameon=False, fontsize=9)
    figure.supylabel(record.value, fontsize=10)
    return figure


def _canvas(height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(8, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _points(axes: Axes, places: list, row: dict[str, list[float]], **style: object) -> None:
    """The mean over the seeds at each place, with a bar of one standard deviation."""
    means, spreads = zip(*((np.mean(seeds), np.std(seeds, ddof=len(seeds) > 1)) for seeds in row.values()), strict=True)
    axes.errorbar(places, means, spreads, capsize=3, markersize=5, **style)
