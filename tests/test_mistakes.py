"""Listing mistakes, the worth of sources, and proposals. A majority vote predicts what it is told to."""

import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics.sequence_labeling import get_entities

import emjax
from emjax import Dataset, InputError, metrics
from emjax.cli import main
from emjax.heuristics import Gazetteer
from emjax.reports import mistakes
from emjax.reports.suggestions import propose
from tests.votes.synthetic import comments

TOKENS = ["Ada", "King", "met", "Paris", "in", "May", "at", "Acme", "and", "Bo"]
GOLD = ["B-PER", "I-PER", "O", "B-PER", "O", "O", "O", "B-ORG", "O", "B-PER"]
LISTS = {"people": "Ada\tPER\nMay\tPER\nBo\tPER\n", "places": "Paris\tLOC\n"}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    emjax.write(Dataset([TOKENS], [GOLD]), "gold.conll")
    for name, entries in LISTS.items():
        Path(f"{name}.tsv").write_text(entries)

    def run(line):
        main(line.split())
        return capsys.readouterr().out

    run("fit gold.conll --gazetteer people.tsv --gazetteer places.tsv --model majority-vote --iterations 0 --out model")
    return run


def test_each_kind_of_mistake_with_its_votes(run):
    found = {each["text"]: each for each in json.loads(run("errors model gold.conll --json --html page.html"))}
    assert {text: (each["group"], list(each["votes"])) for text, each in found.items()} == {
        "Ada King": ("wrong boundary of PER", ["people"]),
        "Paris": ("PER taken for LOC", ["places"]),
        "May": ("false PER", ["people"]),
        "Acme": ("missed ORG", []),
    }
    assert found["Ada King"]["predicted"] == [{"label": "PER", "text": "Ada", "start": 0, "end": 1}]
    assert Path("page.html").read_text().count("<mark") == 5
    text = run("errors model gold.conll")
    assert "false PER: 1 (voted for by people 1)" in text and "Paris in [May] at Acme" in text
    assert "[May]" not in run("errors model gold.conll --count 0")
    with pytest.raises(SystemExit, match=r"gold\.conll: exists"):
        run("errors model gold.conll --html gold.conll")
    with pytest.raises(InputError, match="no labels"):
        emjax.load("model").errors(Dataset([TOKENS]))


def test_the_score_without_each_source(run):
    people, places = emjax.load("model").sources(emjax.read("gold.conll"))
    # There are 4 gold spans. Only Bo is right, among 4 predicted ones, or 3 without the places.
    assert (people.score_without, people.worth) == (0, 2 / 8)
    assert (places.score_without, places.worth) == pytest.approx((2 / 7, 2 / 8 - 2 / 7))
    assert run("sources model gold.conll").split()[-2:] == ["28.6", "-3.6"]
    assert "worth" not in repr(emjax.load("model").sources([TOKENS]))


def test_sources_are_judged_on_labels_that_the_model_lacks(run):
    Path("plain.txt").write_text(" ".join(TOKENS))
    run("fit plain.txt --gazetteer places.tsv --model majority-vote --out places")
    (places,) = emjax.load("places").sources(emjax.read("gold.conll"))
    assert (places.votes, places.gold_precision) == (1, 0)  # Paris is a person here


def listed(predicted, data, labels, **options):
    return mistakes.find(predicted, data, metrics.report(predicted, data.labels(), labels, **options))


LABELS = ["O", "B-X", "I-X", "B-Y", "I-Y"]


@given(st.lists(st.tuples(*[st.sampled_from(LABELS)] * 2), min_size=1, max_size=20))
def test_every_wrong_span_is_listed_once(pairs):
    predicted, gold = map(list, zip(*pairs, strict=True))
    found = listed([predicted], Dataset([["word"] * len(gold)], [gold]), LABELS)
    guessed, true = (
        {(kind, start, last + 1) for kind, start, last in get_entities(each)} for each in (predicted, gold)
    )
    for side, expected in (("gold", true - guessed), ("predicted", guessed - true)):
        assert sorted((m.label, m.start, m.end) for each in found for m in getattr(each, side)) == sorted(expected)
    covered = [token for each in found for token in range(each.start, each.end)]
    assert len(covered) == len(set(covered))


def test_wrong_tokens_clusters_and_heads():
    data = Dataset(["abcde"], [["N", "N", None, "V", "V"]], votes=[{"s": [None, {"N", "V"}, None, None, "N"]}])
    (run,) = listed([["V", "V", "N", "V", "V"]], data, "NV")
    assert (run.group, run.text, run.votes["s"][0].label) == ("N taken for V", "a b", "N|V")
    (cluster,) = listed([[0, 0, 0, 0, 1]], data, [0, 1], named=False)
    assert (cluster.group, cluster.start) == ("V taken for N", 3)
    trees = emjax.treebank([["the", "dog", "runs"]], [["DET", "NOUN", "VERB"]], [[2, 3, 0]])
    (head,) = mistakes.find([[3, 3, 0]], trees, metrics.Evaluation({"attachment": 2 / 3}, metrics.Records()))
    assert (head.group, head.gold[0].label, head.predicted[0].label) == ("wrong head of DET", "dog (2)", "runs (3)")


def test_a_users_text_stays_text():
    tag, label = "<script>a</script>", '"><img src=x>'
    texts = [f"{tag} &amp; \x1b[2J\ud83d {tag} {tag}"]
    data = emjax.from_texts(texts, tokenize="spaces", votes=[{"<i>s": [None] * 3 + [f"B-{label}", None]}])
    data = data.with_labels([["O"] * 5])
    predicted = [["O"] * 3 + [f"B-{label}", "O"]]
    scores = metrics.report(predicted, data.labels(), ["O", f"B-{label}"])
    errors = mistakes.find(predicted, data, scores)
    tags, text, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda name, _: tags.add(name), text.append
    parser.feed(errors.as_html().encode().decode())
    assert tags.isdisjoint({"script", "img", "i", "link", "a"})
    assert [sum(piece.count(each) for piece in text) for each in (tag, "&amp;", label, "<i>s")] == [3, 1, 4, 2]
    assert "\x1b" not in errors.as_text()


def test_proposed_phrases_are_new_sure_and_unambiguous():
    texts = ["Tay-Sachs and flu", "Tay-Sachs and gout", "cold or =A1", "a cold day", "mumps"]
    data = emjax.heuristics.apply([Gazetteer("known", {"D": ["flu"]})], emjax.from_texts(texts))
    labels, long = ["O", "B-D", "I-D"], ["B-D", "I-D", "I-D", "O", "B-D"]
    predicted = [long, long, ["B-D", "O", "B-D", "I-D"], ["O"] * 3, ["B-D"]]
    marginals = np.eye(3)[[labels.index(label) for own in predicted for label in own]]
    marginals[-1] = [0.45, 0.55, 0]
    assert propose(data, labels, predicted, marginals, 9) == (("Tay-Sachs", "D", 1, 2, 2), ("gout", "D", 1, 1, 1))


def test_keywords_are_proposed_and_sources_are_ablated(run):
    emjax.write(data := comments(200), "gold.jsonl")
    emjax.write(data.with_labels(None), "plain.jsonl")
    Path("good.tsv").write_text("subscribe\tspam\nchannel\tspam\nsong\tham\nlove\tham\n")
    run("fit plain.jsonl --gazetteer good.tsv --out model")
    Path("new.tsv").write_text(run("propose model plain.jsonl --count 2"))
    entries = Gazetteer.read("new.tsv").entries
    assert entries["spam"] in (["free"], ["click"]) and entries["ham"] in (["voice"], ["beautiful"])

    Path("bad.tsv").write_text("a\tspam\nb\tham\n")
    with pytest.warns(UserWarning, match="cast no vote in training"):
        table = run("sources model gold.jsonl --gazetteer bad.tsv --retrain plain.jsonl")
    bad, good = (line.split() for line in table.splitlines()[-2:])
    assert (bad[0], good[0]) == ("bad", "good") and float(bad[2]) <= 0 < 25 < float(good[2])


def test_ctrl_c_ends_an_ablation_instead_of_scoring_half_a_model():
    def interrupt(_):
        raise KeyboardInterrupt

    data = Dataset(["ab"], [["X", "Y"]], votes=[{"s": ["X", None], "t": [None, "Y"]}])
    with pytest.warns(UserWarning, match="interrupted"), pytest.raises(KeyboardInterrupt):
        emjax.ablate(emjax.VoteModel(), data, data, callback=interrupt)
