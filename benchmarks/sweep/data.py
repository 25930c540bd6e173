"""Files, data sets, features and packing."""

import csv
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import emjax
from benchmarks.sweep import synthetic
from benchmarks.sweep.measuring import Case, Job, Work
from emjax.data import spans
from emjax.heuristics import Gazetteer, Regex, apply, settled
from experiments import crfsuite

FOLDER = tempfile.TemporaryDirectory()


def written(data: emjax.Dataset, suffix: str, **options: Any) -> Path:
    emjax.write(data, path := Path(tempfile.mkdtemp(dir=FOLDER.name), "data" + suffix), **options)
    return path


def reading(make: Callable, suffix: str, peer: str, read: Callable[[Path], int], tokens: int, seed: int) -> Job:
    """`read` gives the number of tokens or votes. It builds no examples and checks nothing, so it is a lower bound."""
    path = written(make(tokens, seed), suffix)

    def check(data: emjax.Dataset, count: int) -> None:
        assert count == (len(data.votes) if data.votes else data.token_count)

    return Job(partial(emjax.read, path), {peer: lambda: partial(read, path)}, check)


def pandas_words(path: Path, **options: Any) -> int:
    table = pd.read_csv(path, dtype="category", quoting=csv.QUOTE_NONE, na_filter=False, **options)
    return len(table)


def json_lines(path: Path) -> int:
    return sum(len(record["tokens"]) for record in list(map(json.loads, path.read_text().splitlines())))


def raw_text(tokens: int, seed: int) -> Job:
    return Job(partial(emjax.read, written(synthetic.plain(tokens, seed), ".txt")))


def export(tokens: int, seed: int) -> Job:
    def record(words: list[str], labels: list[str]) -> str:
        starts = np.cumsum([0, *(len(word) + 1 for word in words)]).tolist()
        marked = [[starts[first], starts[end] - 1, kind] for first, end, kind in spans.find(labels)]
        return json.dumps({"text": " ".join(words), "label": marked}) + "\n"

    data, path = synthetic.voted_spans(tokens, seed), Path(FOLDER.name, f"export{seed}.jsonl")
    path.write_text("".join(map(record, data.tokens(), data.labels())))
    return Job(partial(emjax.read, path, unmarked="O"))


def wrench(tokens: int, seed: int) -> Job:
    def record(words: list[str], labels: list[str], votes: dict[str, list]) -> dict:
        rows = [[vote or "O" for vote in row] for row in zip(*votes.values(), strict=True)]
        return {"data": {"text": words}, "label": labels, "weak_labels": rows}

    data, path = synthetic.voted_spans(tokens, seed), Path(FOLDER.name, f"wrench{seed}.json")
    silent = [{source: [None] * length for source in data.votes.sources} for length in data.lengths]
    votes = [none | cast for none, cast in zip(silent, data.votes.records(data.offsets), strict=True)]
    path.write_text(json.dumps(dict(enumerate(map(record, data.tokens(), data.labels(), votes)))))
    return Job(partial(emjax.read, path))


def writing(tokens: int, seed: int) -> Job:
    return Job(partial(written, synthetic.text(tokens, seed), ".conll"))


def from_lists(tokens: int, seed: int) -> Job:
    data = synthetic.text(tokens, seed)
    return Job(partial(emjax.Dataset, data.tokens(), data.labels()))


def features(tokens: int, seed: int) -> Job:
    sentences = synthetic.text(tokens, seed).tokens()

    def work() -> int:
        data = emjax.Dataset(sentences)
        return len(emjax.Features(word_vectors=False).prepare(data).encode(data)[0].ids)

    def hasher() -> Work:
        from sklearn.feature_extraction import FeatureHasher

        transform = FeatureHasher(input_type="string").transform
        return lambda: transform(token for words in sentences for token in crfsuite.emjax_features(words)).shape[0]

    return Job(work, {"scikit-learn": hasher}, np.testing.assert_equal)


def word_vectors(tokens: int, seed: int) -> Job:
    return Job(partial(emjax.Features(templates=(), word_vectors=True).prepare, synthetic.plain(tokens, seed)))


def packing(learner: emjax.learners.Learner | None, tokens: int, seed: int) -> Job:
    data = synthetic.text(tokens, seed)
    return Job(partial(emjax.to_batch, emjax.HMM().prepare(data), data, learner))


def heuristics(tokens: int, seed: int) -> Job:
    data = synthetic.plain(tokens, seed)
    sources = [
        Gazetteer("names", {"PER": synthetic.text(20_000, 0).words().values[::5]}),
        Regex("ending", ".*ka", "LOC"),
    ]
    return Job(lambda: apply(settled(sources, data), data))


tabs = partial(pandas_words, sep="\t", header=None)
CASES = [
    Case("read-columns", "read columns", partial(reading, synthetic.text, ".conll", "pandas", tabs)),
    Case("read-conllu", "read CoNLL-U", partial(reading, synthetic.text, ".conllu", "pandas", tabs)),
    Case("read-jsonl", "read JSON Lines", partial(reading, synthetic.text, ".jsonl", "json", json_lines)),
    Case("read-text", "read and tokenise plain text", raw_text),
    Case("read-spans", "read an export with character spans", export),
    Case(
        "read-table",
        "read a table of 8 numbers",
        partial(reading, synthetic.series, ".csv", "pandas", lambda path: len(pd.read_csv(path))),
    ),
    Case("read-votes", "read a table of votes", partial(reading, synthetic.crowd, ".csv", "pandas", pandas_words)),
    Case("read-wrench", "read WRENCH's JSON, 5 sources", wrench),
    Case("write", "write columns", writing),
    Case("dataset", "`Dataset` from lists", from_lists),
    Case("features", "20 feature templates", features),
    Case("word-vectors", "word vectors", word_vectors),
    Case("pack", "pack end to end", partial(packing, emjax.learners.em())),
    Case("pad", "pad into buckets", partial(packing, None)),
    Case("heuristics", "poll a gazetteer and a pattern", heuristics),
]
