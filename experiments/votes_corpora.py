"""The public data sets that have votes. They come with their gold labels, which a fit must not be shown."""

import json
from collections import defaultdict
from dataclasses import replace
from functools import cache

import emjax
from emjax.data import spans
from experiments import corpora

WRENCH = {
    "NCBI-disease": "ncbi_disease",
    "BC5CDR": "bc5cdr",
    "WikiGold": "wrench_wikigold",
    "YouTube": "wrench_youtube",
    "TREC": "wrench_trec",
}
CROWDS = {"RTE": "rte", "Web": "web"}


@cache
def voted(name: str, split: str) -> emjax.Dataset:
    """A crowd's items have no splits, so every split is all of those that have a gold label."""
    if name in CROWDS:
        return _crowd(CROWDS[name])
    folder = WRENCH[name]
    data = emjax.read(corpora.fetch(f"{folder}/{split.replace('dev', 'valid')}.json.gz"), format="wrench")
    if data.lengths.max() == 1:
        return data
    # A downloaded file has no meta.json beside it, so its sources are numbered.
    meta = json.loads(corpora.text(f"{folder}/meta.json"))
    source = data.votes.source.map(lambda name: meta["lf"][int(name)] if name.isdecimal() else name)
    votes = replace(data.votes, source=source)
    data = data.with_votes(votes.without(set(meta["lf"]) - set(meta["lf_rec"])))
    return data.with_labels(list(map(_well_formed, data.labels())))


def bc5cdr_dictionary() -> dict[str, list[str]]:
    """The chemicals and diseases of Shang et al. (2018)."""
    entries = defaultdict(list)
    for line in corpora.text("bc5cdr/dict_core.txt.gz").splitlines():
        kind, phrase = line.split("\t")
        entries[kind].append(phrase)
    return entries


def score(predicted: list[list], gold: emjax.Dataset) -> float:
    """Span F1 for sequences and accuracy for items, in percent."""
    return 100 * next(iter(emjax.metrics.evaluate(predicted, gold.labels(), gold.label_names).values()))


def _well_formed(labels: list[str]) -> list[str]:
    """The same spans, each opened by a B: some of WikiGold's are not."""
    starts = {start for start, _, _ in spans.find(labels)}
    return ["B" + label[1:] if position in starts else label for position, label in enumerate(labels)]


def _crowd(name: str) -> emjax.Dataset:
    truth = dict(map(str.split, corpora.text(f"crowd_votes/{name}_truth.txt.gz").strip().splitlines()))
    rows = [row for row in map(str.split, corpora.text(f"crowd_votes/{name}_crowd.txt.gz").splitlines()) if row]
    data = emjax.from_vote_table(*zip(*(row for row in rows if row[0] in truth), strict=True))
    return data.with_labels([[truth[item]] for item in data.example_columns["item"].tolist()])
