"""Choosing a batch, writing it, and fitting again."""

import json
from pathlib import Path

import numpy as np
import pytest

import emjax
from emjax import Dataset, InputError
from emjax.data.formats import Document, write_batch
from emjax.data.formats.writing import Prediction
from emjax.data.merging import labelled_texts
from emjax.reports.suggestions import Doubt, describe_doubts, most_doubtful


def chosen(texts, *sizes, labels=None, **options):
    """By a model that tosses a coin for each word but "the"."""
    data = Dataset([text if isinstance(text, list) else text.split() for text in texts], labels)
    marginals = data.words().array(lambda word: [1.0, 0.0] if word == "the" else [0.5, 0.5])
    return [example for example, _ in most_doubtful(data, marginals, *sizes, **options)]


def test_the_gain_is_for_each_token_read():
    assert chosen(["a the the b the", "c the", "the"], 5) == [1, 0]


def test_a_word_in_doubt_everywhere_comes_first_and_only_once():
    assert chosen(["rare the", "the common", "common the", "Common the the"], 2) == [1, 0]


def test_whole_texts_are_varied_by_their_words():
    assert chosen([["cheap pills now"], ["cheap pills today"], ["nice long song"]], 2) == [0, 2]


def test_a_batch_ends_at_its_count_or_its_tokens():
    texts = [f"a{number} b{number}" for number in range(30)]
    sizes = [(None,), (0,), (None, 5), (None, 50), (2, 50)]
    assert [len(chosen(texts, *size)) for size in sizes] == [20, 0, 3, 25, 2]
    with pytest.raises(InputError, match="at least 0"):
        chosen(texts, None, -1)


def test_no_text_is_suggested_twice_or_once_it_has_labels():
    texts, labels = ["a b", "a b", "c d", "c d", "e f", "g h"], [None, None, None, ["X", "Y"], None, ["X", None]]
    elsewhere = labelled_texts(Dataset([["ef"], ["g", "h"]], [["X"], ["X", None]]))
    assert chosen(texts, 9, labels=labels, labelled=elsewhere) == [0, 5]


CONLLU = (
    "# id = {0}\n1-2\tdu\t_\t_\t_\t_\t_\t_\t_\t_\n1\t{0}\tL\t{1}\t_\t_\t_\t_\t_\t_\n2\tle\tL\t{1}\t_\t_\t_\t_\t_\t_\n\n"
)
LAYOUTS = {
    "a.conllu": ("", CONLLU, "_"),
    "a.conll": ("", "# id = {0} of 3\n{0} more {1}\nle more {1}\n\n", "_"),
    "a.csv": ("sentence,token,note,label\n", '{0},{0},"two\nlines",{1}\n{0},le,,{1}\n', ""),
    "a.jsonl": ("", '{{"tokens": ["{0}", "le"], "labels": ["{1}", "{1}"], "note": "\u2028"}}\n', "_"),
}


def batch_of(name, content, out, tool=None, label="X", **options):
    """The last and the first example, with one label on every token."""
    Path(name).write_text(content, "utf-8")
    data = (document := Document.load(name, **options)).dataset()
    prediction = Prediction([label], [[label] * length for length in data.lengths])
    write_batch(document, data, prediction, [len(data) - 1, 0], out, tool)
    return Path(out).read_text("utf-8")


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_batch_keeps_all_else_that_the_file_says(name, run):
    header, example, unknown = LAYOUTS[name]
    content = header + "".join(example.format(word, unknown) for word in ("un", "deux", "trois"))
    assert batch_of(name, content, f"new{name}") == header + example.format("un", "X") + example.format("trois", "X")


def test_a_batch_from_a_table_with_tabs_has_tabs(run):
    batch_of("a.tsv", "seq\tx\tlabel\na\t1.5\t\nb\t2.5\t\nc\t0.5\t\n", "b.tsv")
    batch = emjax.read("b.tsv")
    assert (batch.numbers().tolist(), batch.labels()) == ([[1.5], [0.5]], [["X"], ["X"]])


WRENCH = json.dumps({text: {"data": {"text": text}, "weak_labels": [0]} for text in ("a b", "c d", "e f")})


@pytest.mark.parametrize(
    ("name", "content", "out", "options"),
    [
        ("a.txt", "a b\n\nc d\ne f\n", "b.conll", {}),
        ("a.txt", "a b\nc d\ne f\n", "b.csv", {"tokenize": "none"}),
        ("a.tsv", "#a b\t_\n#c d\t_\n#e f\t_\n", "b.tsv", {"tokenize": "none"}),
        ("a.json", json.dumps([{"text": text} for text in ("a b", "c d", "e f")]), "b.json", {"tokenize": "none"}),
        ("a.json", WRENCH, "b.json", {}),
        ("a.json", WRENCH, "b.jsonl", {}),
        ("a.csv", "item,worker,label\n1,ann,Y\n2,ann,Y\n3,ann,Y\n1,bo,Z\n", "b.csv", {}),
    ],
)
def test_a_batch_merges_with_its_file(name, content, out, options, run):
    batch_of(name, content, out, **options)
    old, new = (emjax.read(path, **options) for path in (name, out))
    merged = emjax.merge([old, new])
    assert merged.tokens() == old.tokens()
    assert [labels[0] for labels in merged.labels()] == ["X", None, "X"]
    assert len(merged.cast_votes) == len(old.cast_votes)


def submitted(path):
    """What Label Studio exports once every prediction has been accepted."""
    tasks = json.loads(Path(path).read_text("utf-8"))
    done = [{"data": task["data"], "annotations": [{"result": task["predictions"][0]["result"]}]} for task in tasks]
    Path(path).write_text(json.dumps(done))
    return path


def test_the_tools_get_the_raw_text_with_offsets_as_each_counts_them(run):
    text = "😀  Ada"
    records = batch_of("a.txt", f"{text}\nno\nBo\n", "b.jsonl", "doccano", "B-PER").splitlines()
    assert json.loads(records[0]) == {"text": text, "label": [[0, 2, "PER"], [4, 7, "PER"]]}
    task, _ = json.loads(batch_of("a.txt", f"{text}\nno\nBo\n", "b.json", "label-studio", "B-PER"))
    assert task["data"] == {"text": text}
    value = {"start": 3, "end": 6, "text": "Ada", "labels": ["PER"]}
    result = {"id": "span1", "from_name": "label", "to_name": "text", "type": "labels", "value": value}
    assert task["predictions"][0]["result"][1] == result
    for path in ("b.jsonl", submitted("b.json")):
        assert emjax.read(path, unmarked="O").labels() == [["B-PER", "B-PER"], ["B-PER"]]


def test_an_export_keeps_its_records(run):
    tasks = [{"id": number, "data": {"text": "Ada", "from": "x"}} for number in (7, 8, 9)]
    assert [
        (task["id"], task["data"]["from"]) for task in json.loads(batch_of("a.json", json.dumps(tasks), "b.json"))
    ] == [(7, "x"), (9, "x")]


def test_whole_texts_go_to_the_tools_with_classes_and_come_back(run):
    data = Dataset([["buy it now"], ["nice song"]], [["spam"], ["ham"]])
    emjax.write(data, "b.jsonl", format="doccano")
    assert json.loads(Path("b.jsonl").read_text().splitlines()[0]) == {"text": "buy it now", "label": ["spam"]}
    emjax.write(data, "b.json", format="label-studio")
    (result,) = json.loads(Path("b.json").read_text())[0]["predictions"][0]["result"]
    assert (result["type"], result["value"]) == ("choices", {"choices": ["spam"]})
    Path("min.json").write_text('[{"text": "buy it now", "label": "spam"}, {"text": "nice song", "label": "ham"}]')
    for path in ("b.jsonl", submitted("b.json"), "min.json"):
        back = emjax.read(path, tokenize="none")
        assert (back.tokens(), back.labels()) == (data.tokens(), data.labels())
    with pytest.raises(InputError, match="--tokenize none"):
        emjax.read("b.json")


def test_what_a_tool_cannot_show_is_refused(run):
    with pytest.raises(InputError, match=r"token 1 .* every token"):
        emjax.write(Dataset([["a", "b"]], [["X", None]]), "b.json", format="label-studio")
    with pytest.raises(InputError, match="texts with spans or classes"):
        emjax.write(emjax.from_label_matrix([[0]]), "b.jsonl", format="doccano")


def test_two_rounds(run):
    long = "Bo met " + "a very " * 30 + "old friend"
    Path("pool.txt").write_text(f"Ada left early\nCy left late\n{long}\n")
    Path("seed.conll").write_text("Ada B-PER\ncame O\n")
    fit = "--model hmm --learner em --iterations 1 --unmarked O --out model"
    run(f"fit seed.conll pool.txt {fit}")
    assert long in run("suggest model pool.txt").out
    assert "wrote 2 examples" in run("suggest model pool.txt --count 2 --to doccano --out batch.jsonl").err
    with pytest.raises(SystemExit, match="exists"):
        run("suggest model pool.txt --out batch.jsonl")
    batch = emjax.read("batch.jsonl", unmarked="O")
    assert batch.labels() == emjax.load("model").predict(batch)

    log = run(f"fit seed.conll pool.txt batch.jsonl {fit}").err
    assert f"4 examples, 72 tokens of which {2 + batch.token_count} have labels" in log
    run("suggest model pool.txt --out rest.conll")
    assert sorted(batch.tokens() + emjax.read("rest.conll").tokens()) == sorted(emjax.read("pool.txt").tokens())
    going_on = emjax.fit(emjax.load("model"), emjax.read("rest.conll"), learner="em", iterations=0)
    assert going_on.worth_labelling(emjax.read("pool.txt")) == []
    assert np.concatenate(going_on.marginals(emjax.read("pool.txt"))).max(1).min() < 1


def test_a_listed_text_keeps_its_joiners_and_loses_its_controls():
    data = emjax.from_texts(["mi\u200cravam,\nnow\x1b[2J"])
    assert describe_doubts(data, [Doubt(0, 1)]).endswith("example 0: mi\u200cravam, now [2J")
