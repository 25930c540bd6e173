"""Pictures of a fitted model. They need the `plot` extra.

Each draws on the axes that it is given, or else on a new figure of a suitable size, and returns the axes.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from emjax import display
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.fitted import Fitted
from emjax.reports import parameters

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Points = tuple[np.ndarray, np.ndarray]

BLUE, ORANGE = "#2166ac", "#d95f02"
FAINT = 0.01  # a probability that a heat map can hardly show
LUMINANCE = (0.3, 0.59, 0.11, 0)  # of red, green, blue and alpha
CELL, LETTER = 0.24, 0.085  # widths in inches
MAX_NAMES = 60  # along one axis
MAX_ROWS = 24
MAX_COLUMNS = 1000
MAX_SIGNALS = 4
SIGNAL = 0.45  # the height of one, in inches
MAX_NAME_LENGTH = 28
VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False, "fontsize": "small"}


def learning_curve(fitted: Fitted, ax: "Axes | None" = None, *, label: str | None = None) -> "Axes":
    """The objective after each number of updates, and any development score on a second scale, with its best ringed.

    To compare fits, draw them on the same axes, each with a `label` for the legend.
    """
    if not fitted.history:
        raise InputError("this model has no iterations to draw")
    ax = ax or _new_axes(5.2, 3.2)
    style: dict[str, Any] = {"marker": "o" if len(fitted.history) <= 30 else "", "markersize": 3.5}
    (curve,) = ax.plot([line.objective for line in fitted.history], **style)
    if label is not None:
        curve.set_gid(label)
        named = [line for line in ax.lines if line.get_gid() is not None]
        _legend_above(ax, named, [line.get_gid() for line in named])
    ax.set(xlabel="updates", ylabel="objective")
    ax.locator_params("x", integer=True, min_n_ticks=1)
    ax.yaxis.set_major_formatter(_number)
    ax.spines[["top", "right"]].set_visible(False)

    if fitted.history[0].dev_score is not None:
        scores = np.array([line.dev_score for line in fitted.history])
        twins = (other for other in ax.figure.axes if other.get_gid() == f"dev {id(ax)}")
        second: Any = next(twins, None) or ax.twinx()
        second.plot(np.arange(len(scores)) + 1, scores, "--", color=curve.get_color(), **style)
        best = len(scores) - scores[::-1].argmax()
        second.plot(best, scores.max(), "o", color=curve.get_color(), markersize=10, fillstyle="none")
        second.set(gid=f"dev {id(ax)}", ylabel="development score (dashed)")
        second.spines["top"].set_visible(False)
    return ax


def posterior(fitted: Fitted, example: Any, ax: "Axes | None" = None, *, keep_labels: bool = False) -> "Axes":
    """A heat map of each label's probability at each token of one example. Any labels that it has are marked.

    A series of over 1,000 steps is averaged into 1,000 columns. Of over 24 labels, the least likely share a row.
    On a new figure, the first four dimensions of a series of numbers are drawn above, each on its own scale.

    Args:
        example: a sequence of tokens, or a `Dataset` of one example, such as `data[[3]]`.
        keep_labels: show the posterior given the example's labels.
    """
    data = example if isinstance(example, Dataset) else Dataset([example])
    if len(data) != 1 or not data.token_count:
        raise InputError(f"a heat map shows one example with some tokens, not {data!r}; choose one as in data[[0]]")
    marginals, steps = fitted.marginals(data, keep_labels=keep_labels)[0].T, data.token_count
    words = data.tokens()[0] if data.kind == "words" and steps <= MAX_NAMES else None
    names = list(map(str, fitted.labels[: len(marginals)]))
    row_of = {name: row for row, name in enumerate(names)}
    annotations = fitted.model.task.in_own_scheme(data).annotations
    given = annotations.array(lambda label: -1 if label is None else row_of.get(str(label), -1))
    if is_head := fitted.model.task.column == "head":
        names = ["root", *(words or names[1:])]
    elif len(names) > MAX_ROWS:
        marginals, names, given = _with_rest_merged(marginals, names, given)

    height = CELL * min(len(names), MAX_NAMES) + 1.2
    edges = np.linspace(0, steps, min(steps, MAX_COLUMNS) + 1).round().astype(int)
    if ax is None and data.kind == "numbers":
        ax = _axes_below_signals(data, edges, max(height, 2.2))
    ax = ax or _new_axes(max(CELL * steps + 2.2, 3.5) if words else 8, max(height, 2.2))
    columns = np.add.reduceat(marginals, edges[:-1], axis=1, dtype=float) / np.diff(edges)
    _heat_map(ax, columns, "probability", steps, cmap="Blues", vmin=0, vmax=1)
    _name_ticks(ax.yaxis, names)
    if words:
        _name_ticks(ax.xaxis, words)
    else:
        ax.locator_params("x", integer=True, min_n_ticks=1)
        ax.xaxis.set_major_formatter(_number)
    ax.set(xlabel="" if words else "step", ylabel="head" if is_head else "")

    if (marked := np.flatnonzero(given >= 0)).size:
        column = np.searchsorted(edges, marked, side="right") - 1
        marked = marked[np.unique(column * len(names) + given[marked], return_index=True)[1]]
        dots, strokes = {"edgecolors": "white", "linewidths": 0.6}, {"marker": "|", "linewidths": 0.9}
        look: dict[str, Any] = dots if steps <= MAX_NAMES else strokes
        ax.scatter(marked, given[marked], 24, ORANGE, label="given label", zorder=3, **look)
        _legend_above(ax)
    return ax


def transitions(fitted: Fitted, ax: "Axes | None" = None) -> "Axes":
    """A heat map of the transitions: probabilities, or a CRF's scores. Those that break a span are grey."""
    values, names = parameters.transitions(fitted.model, fitted.params), parameters.state_names(fitted.model)
    side = np.clip(0.3 * len(names) + 1.2, 2, 8)
    ax = ax or _new_axes(side + 2, side + 1)
    if fitted.model.generative:
        from matplotlib.colors import PowerNorm  # square roots, since most transitions are rare

        image = _heat_map(ax, values, "probability", len(names), cmap="Blues", norm=PowerNorm(0.5, 0, 1))
    else:
        reach = np.abs(values[np.isfinite(values)]).max(initial=1e-6)
        image = _heat_map(ax, values, "score", len(names), cmap="RdBu", vmin=-reach, vmax=reach)
    ax.set(xlabel="next", ylabel="previous", aspect="equal", facecolor="0.8")
    _name_ticks(ax.xaxis, names)
    _name_ticks(ax.yaxis, names)
    if len(names) <= MAX_ROWS:
        digits = 3 if len(names) <= 6 and fitted.model.generative else 2
        for row, column in np.argwhere(values.round(digits) ** 2 > 0):
            is_dark = np.dot(image.to_rgba(values[row, column]), LUMINANCE) < 0.55
            text = f"{values[row, column]:.{digits}f}".replace("-", "\N{MINUS SIGN}")
            ax.text(column, row, text, ha="center", va="center", fontsize=7, color="white" if is_dark else "0.15")
    return ax


def sources(fitted: Fitted, data: Any, ax: "Axes | None" = None) -> "Axes":
    """The share of each source's votes in the data that is right: by the model, and by any labels that the data has.

    Up to 60 sources get a row each. More are points, placed by their numbers of votes.
    """
    rows = sorted(fitted.sources(data, worth=False), key=lambda row: -row.precision)
    votes, believed, found = np.transpose([(row.votes, 100 * row.precision, 100 * row.gold_precision) for row in rows])
    title = "votes that are right, %"
    if len(rows) <= MAX_NAMES:
        ax = ax or _new_axes(6, 0.8 * CELL * len(rows) + 1.2)
        places = np.arange(len(rows))
        _linked_points(ax, (believed, places), (found, places), s=28)
        _name_ticks(ax.yaxis, [row.source for row in rows])
        ax.set(xlabel=title, xlim=(-2, 102), ylim=(len(rows) - 0.4, -0.6))
        counts = ax.secondary_yaxis("right", ylabel="votes")
        _name_ticks(counts.yaxis, [f"{row.votes:,}" for row in rows])
        for spine in (counts.spines["right"], ax.spines["left"]):
            spine.set_visible(False)
    else:
        ax = ax or _new_axes(6, 3.8)
        _linked_points(ax, (votes, believed), (votes, found), s=14, alpha=0.7)
        ax.set(xlabel=f"votes cast by each of {len(rows):,} sources", xscale="log", ylabel=title, ylim=(-3, 103))
        ax.xaxis.set_major_formatter(_number)
    ax.grid(color="0.93")
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _linked_points(ax: "Axes", believed: Points, found: Points, **look: Any) -> None:
    ax.scatter(*believed, color=BLUE, linewidths=0, label="by the model", zorder=3, **look)
    if np.isfinite(found).all(0).any():
        ax.plot(*np.stack([believed, found], 1), color="0.75", linewidth=0.7, zorder=1)
        ax.scatter(*found, facecolors="none", edgecolors=ORANGE, label="by the labels", zorder=2, **look)
        _legend_above(ax)


def pseudo_residuals(fitted: Fitted, data: Any, ax: "Axes | None" = None) -> "Axes":
    """Each column's `Fitted.pseudo_residuals` against normal quantiles. Under a good model they follow the diagonal."""
    residuals = fitted.pseudo_residuals(data)
    if not residuals or np.isnan(columns := np.concatenate(residuals).T).all():
        raise InputError("the data has no values to draw")
    names = (fitted.reading or {}).get("features") or [f"column {place}" for place in range(len(columns))]
    ax, drawn = ax or _new_axes(4, 4), {}
    for name, column in zip(names, columns, strict=False):
        if len(ordered := np.sort(column[~np.isnan(column)])):
            expected = scipy.special.ndtri((np.arange(len(ordered)) + 0.5) / len(ordered))
            # The points are evenly spread along the axis, so that thinning a long series keeps its tails.
            shown = np.unique(np.searchsorted(expected, np.linspace(expected[0], expected[-1], MAX_COLUMNS)))
            (drawn[name],) = ax.plot(expected[shown], ordered[shown], "o", markersize=2.5)
    ax.axline((0, 0), slope=1, color="grey", linewidth=0.8, zorder=1)
    if len(columns) > 1:
        _legend_above(ax, list(drawn.values()), list(drawn))
    ax.set(xlabel="normal quantile", ylabel="pseudo-residual")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _new_axes(width: float, height: float) -> "Axes":
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("emjax.plots needs matplotlib, which the extra emjax[plot] installs") from error
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def _axes_below_signals(data: Dataset, edges: np.ndarray, height: float) -> "Axes":
    """A new figure. Each signal is drawn as its range between each two edges."""
    signals = data.numbers().T[:MAX_SIGNALS]
    figure = (whole := _new_axes(8, height + SIGNAL * len(signals))).figure
    whole.remove()
    *strips, ax = figure.subplots(len(signals) + 1, sharex=True, height_ratios=[*[SIGNAL] * len(signals), height - 0.8])
    for strip, signal, name in zip(strips, signals, data.feature_names or [""] * len(signals), strict=False):
        low, high = np.fmin.reduceat(signal, edges[:-1]), np.fmax.reduceat(signal, edges[:-1])
        middles = (edges[:-1] + edges[1:] - 1) / 2
        strip.plot(middles.repeat(2), np.column_stack([low, high]).ravel(), color="0.25", linewidth=0.7)
        strip.set_ylabel(display.printable(name)[:MAX_NAME_LENGTH], rotation=0, ha="right", va="center", **VERBATIM)
        strip.tick_params(bottom=False, labelsize="x-small")
        strip.spines[["top", "right", "bottom"]].set_visible(False)
    return ax


def _with_rest_merged(marginals: np.ndarray, names: list[str], given: np.ndarray) -> tuple:
    """Keep the rows of the given labels and of those that are likeliest somewhere, and sum the others in a last one."""
    merit = marginals.max(1) + np.isin(np.arange(len(names)), given)
    kept = np.sort(np.argsort(-merit, kind="stable")[: np.clip((merit >= FAINT).sum(), 5, MAX_ROWS - 1)])
    row = np.full(len(names), len(kept))
    row[kept] = np.arange(len(kept))
    merged = np.vstack([marginals[kept], marginals[row == len(kept)].sum(0)])
    return (
        merged,
        [*(names[i] for i in kept), f"{len(names) - len(kept):,} others"],
        np.where(given < 0, -1, row[given]),
    )


def _heat_map(ax: "Axes", values: np.ndarray, title: str, width: int, **colours: Any) -> Any:
    extent = (-0.5, width - 0.5, len(values) - 0.5, -0.5)
    image = ax.imshow(values, extent=extent, aspect="auto", interpolation="nearest", **colours)
    lines: dict[str, Any] = {"color": "0.88", "linewidth": 0.4}
    if len(values) <= MAX_NAMES:
        ax.hlines(np.arange(1, len(values)) - 0.5, *extent[:2], **lines)
    if width <= MAX_NAMES:
        ax.vlines(np.arange(1, width) - 0.5, *extent[2:], **lines)
    share = 0.11 / _inches(ax)
    bar = ax.figure.colorbar(image, cax=ax.inset_axes((1 + share, 0, share, 1)), label=title)
    bar.ax.tick_params(labelsize="small")
    bar.ax.spines[:].set_visible(False)
    ax.spines[:].set_color("0.8")
    ax.tick_params(labelsize="small")
    return image


def _name_ticks(axis: Any, names: Sequence[Any]) -> None:
    """Users' text as it stands. Where there is no room for all the names, every so many."""
    places = range(0, len(names), -(-len(names) // (MAX_NAMES + 1)))
    texts = (display.printable("" if names[place] is None else names[place]) for place in places)
    short = [text if len(text) <= MAX_NAME_LENGTH else text[: MAX_NAME_LENGTH - 1] + "…" for text in texts]
    slanted = axis.axis_name == "x" and LETTER * max(map(len, short)) > _inches(axis.axes) / len(short)
    slant = (
        {"rotation": 55 if len(short) <= 40 else 90, "ha": "right", "va": "center", "rotation_mode": "anchor"}
        if slanted
        else {}
    )
    axis.set_ticks(places, short, **VERBATIM, **slant)
    axis.set_tick_params(length=0, pad=5)


def _legend_above(ax: "Axes", *entries: list) -> None:
    legend = ax.legend(
        *entries, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, ncols=3, frameon=False, handletextpad=0.3
    )
    for text in legend.get_texts():
        text.set(**VERBATIM)


def _inches(ax: "Axes") -> float:
    return ax.bbox.width / ax.figure.dpi


def _number(value: float, _: float) -> str:
    return f"{round(value, 9):,.10g}".replace("-", "\N{MINUS SIGN}")
