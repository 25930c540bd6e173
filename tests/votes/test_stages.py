"""The text stage, saving, reports and the command."""

import json
from pathlib import Path

import numpy as np
import pytest

import emjax
from emjax import Dataset, InputError, MajorityVote, VoteModel, VotesAndText
from emjax import constraints as C
from emjax.cli import main
from emjax.heuristics import Gazetteer, Regex
from tests.votes import synthetic

COMMENTS, ABSTRACTS = synthetic.comments(300), synthetic.abstracts(60)
DRUGS = Gazetteer("drugs", {"Chemical": synthetic.CHEMICALS})
RULES = """
from emjax.heuristics import Regex

def loves(tokens):
    print("noise")
    return "ham" if "love" in tokens[0] else None

heuristics = {"loves": loves, "songs": lambda tokens: "ham" if "song" in tokens[0] else None}
heuristics["pleas"] = Regex("pleas", "subscribe|click", "spam")
"""


def treated(tokens):
    if "treat" in tokens:
        yield tokens.index("treat") + 1, len(tokens) - 1, "Disease"


def test_the_text_labels_items_on_which_no_rule_fires():
    heuristics = [Regex("pleas", "subscribe", "spam"), Regex("songs", "song", "ham")]
    plain = COMMENTS.with_labels(None)
    models = {"vote": VoteModel(), "default": None, "text": emjax.CRF()}
    fits = {name: emjax.fit(model, plain, heuristics=heuristics) for name, model in models.items()}
    scores = {name: fitted.evaluate(COMMENTS)["accuracy"] for name, fitted in fits.items()}
    assert isinstance(fits["default"].model, VotesAndText)
    assert fits["text"].heuristics is None
    assert scores["vote"] < 0.8 < 0.97 < min(scores["default"], scores["text"])

    again = emjax.fit(fits["default"], plain, iterations=1)
    assert list(again.heuristics) == ["pleas", "songs"]
    assert again.evaluate(COMMENTS)["accuracy"] > 0.97
    assert again.predict([["love song voice beautiful"], ["love voice beautiful subscribe"]]) == [["ham"], ["spam"]]


def test_targets_are_the_posteriors_where_votes_speak():
    votes = [{"a": ["X"], "b": ["X"], "c": ["Y"], "d": ["Z"]}, {"a": ["X"], "b": ["Y"]}, {}, {}, {"a": ["X"]}]
    data = Dataset([["w"]] * 5, [None, None, None, ["Y"], ["Z"]], votes=votes)
    taught = emjax.with_targets(emjax.fit(MajorityVote(), data), data)
    assert taught.votes is None
    assert taught.labels() == [["X"], [{"X": 0.5, "Y": 0.5}], [None], ["Y"], ["Z"]]


def test_an_examples_kinds_shape_its_targets_and_are_then_dropped():
    data = Dataset([["w"]] * 2, votes=[{"a": ["X"], "b": ["Y"]}, None], kinds=[{"Y"}, {"X"}])
    taught = emjax.with_targets(emjax.fit(MajorityVote(), data, iterations=0), data)
    assert taught.labels() == [["Y"], [None]]
    assert taught.example_columns["kinds"].tolist() == [None, {"X"}]


def test_spans_from_mixed_supervision_are_saved_and_loaded(tmp_path):
    data = ABSTRACTS[:2] + ABSTRACTS[2:].with_labels(None)
    rules = [C.token(r"\.", "O")]
    fitted = emjax.fit(None, data.with_dictionary({"we": {"O"}}), heuristics=[DRUGS, treated], constraints=rules)
    fitted.save(tmp_path)
    with pytest.raises(InputError, match="needs your own 'treated'"):
        emjax.load(tmp_path)
    loaded = emjax.load(tmp_path, treated)
    assert loaded.predict(ABSTRACTS.tokens()) == ABSTRACTS.labels()
    np.testing.assert_array_equal(*(np.concatenate(each.marginals(ABSTRACTS)) for each in (fitted, loaded)))
    assert len(loaded.constraints) == 1
    assert loaded.sources([["aspirin"]])[0][:2] == ("drugs", 1)


def test_shards_teach_a_model_what_the_whole_does():
    plain = ABSTRACTS.with_labels(None)
    streamed, in_memory = (
        emjax.fit(emjax.HMM(), data, heuristics=[DRUGS, treated])
        for data in (emjax.Shards([plain[:20], plain[:0], plain[20:]]), plain)
    )
    np.testing.assert_allclose(streamed.params.transition, in_memory.params.transition, atol=1e-4)
    assert streamed.predict(ABSTRACTS) == ABSTRACTS.labels()


def test_the_source_table_by_hand():
    votes = [{"a": ["X"], "b": ["X"], "c": ["Y"]}, {"a": ["X"]}, {"a": ["Y"], "b": ["Y"]}, {}, None]
    data = Dataset([["w"]] * 5, [["X"], ["Y"], None, ["X"], ["X"]], votes=votes)
    fitted = emjax.fit(MajorityVote(), data.with_labels(None))
    a, _, c = table = fitted.sources(data)
    assert a[:2] == ("a", 3)
    # The label overrules the second vote of `a`. It finds two of the four polled items.
    assert a[2:9] == pytest.approx((3 / 4, 2 / 3, 1 / 3, 2 / 3, 2 / 4, 1 / 2, 1 / 3))
    assert c[2:9] == pytest.approx((1 / 4, 1, 1, 0, 0, 0, 0), abs=1e-6)
    assert str(table).splitlines()[1].split()[:7] == ["a", "3", "75.0", "66.7", "33.3", "66.7", "50.0"]


def test_a_vote_that_nothing_can_check_says_nothing_of_precision():
    data = Dataset([["w"]] * 3, votes=[{"a": ["X"], "b": ["X"]}, {"a": ["Y"], "b": ["Y"]}, {"c": ["Y"]}])
    a, _, c = emjax.fit(MajorityVote(), data).sources(data)
    assert a.precision == pytest.approx(1) and np.isnan(c.precision)


def test_the_examples_worth_labelling_are_the_doubtful_unlabelled_ones():
    data = emjax.from_label_matrix([[0, 0, 0], [0, 1, -1], [0, 1, 2], [0, 1, 2]], labels=[-1, -1, -1, 2])
    doubts = emjax.fit(MajorityVote(), data).worth_labelling(data, 2)
    assert doubts == [(2, pytest.approx(2 / 3)), (1, pytest.approx(1 / 2))]
    narrowed = data.with_labels([None, None, [{0, 1}], [2]])
    assert [doubt.example for doubt in emjax.fit(MajorityVote(), data).worth_labelling(narrowed, 2)] == [1, 2]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line):
        main(line.split())
        return capsys.readouterr()

    return run


def test_the_command_with_a_rules_file(run):
    Path("rules.py").write_text(RULES)
    emjax.write(COMMENTS, "comments.jsonl")
    assert (
        "on the vote model's posteriors" in run("fit comments.jsonl --ignore-labels --rules rules.py --out model").err
    )
    with pytest.raises(SystemExit, match="needs your own 'loves'"):
        run("predict model comments.jsonl")
    lines = run("predict model comments.jsonl --rules rules.py").out.splitlines()
    assert [json.loads(line)["labels"] for line in lines] == COMMENTS.labels()
    table = run("sources model comments.jsonl --rules rules.py").out.splitlines()
    assert [line.split()[0] for line in table] == ["source", "loves", "pleas", "songs"]
    emjax.write(COMMENTS.with_labels(None), "plain.jsonl")
    doubts = run("suggest model plain.jsonl --rules rules.py --count 2").out.splitlines()
    assert len(doubts) == 3
    assert "plain.jsonl, example at line" in doubts[1]


def test_the_command_with_a_table_of_crowd_votes(run):
    truth, matrix = synthetic.workers(2000, [0.95, 0.6, 0.6, 0.6, 0.55], classes=3)
    emjax.write(emjax.from_label_matrix(matrix), "crowd.csv")
    assert "model votes," in run("fit crowd.csv --out model").err
    Path("filled.csv").write_text(run("predict model crowd.csv").out)
    assert np.mean(np.ravel(emjax.read("filled.csv", column="prediction").labels()) == truth.astype(str)) > 0.93


def test_a_classifier_of_texts_takes_each_line_or_row_whole(run):
    votes = [{"worker": labels} for labels in COMMENTS.labels()]
    emjax.write(COMMENTS.with_labels(None).with_votes(votes), "votes.csv")
    run("fit votes.csv --out model")
    texts, labels = ([each for (each,) in column[:8]] for column in (COMMENTS.tokens(), COMMENTS.labels()))
    Path("new.txt").write_text("\n".join(texts))
    assert run("predict model new.txt").out.split("\n\n")[:-1] == list(map("\t".join, zip(texts, labels, strict=True)))
    Path("new.csv").write_text("id,text\n" + "".join(f"{number},{text}\n" for number, text in enumerate(texts)))
    assert [line.split(",")[2] for line in run("predict model new.csv").out.splitlines()[1:]] == labels
    assert json.loads(run("predict model votes.csv --jsonl").out.splitlines()[3])["item"] == "3"


def test_a_rules_file_changes_a_models_heuristics(run):
    Path("plain.txt").write_text("to Oslo\nto Rome\n")
    Path("places.tsv").write_text("Oslo\tLOC\n")
    Path("rules.py").write_text("import emjax\nheuristics = [emjax.heuristics.Gazetteer('places', {'LOC': ['Rome']})]")
    run("fit plain.txt --gazetteer places.tsv --model majority-vote --out model")
    assert run("predict model plain.txt --rules rules.py").out.split()[1::2] == ["O", "O", "O", "B-LOC"]


def test_a_model_with_lambdas_can_be_loaded_and_saved_again(tmp_path):
    heuristics = {"early": lambda tokens: ["A", None], "late": lambda tokens: [None, "B"]}
    emjax.fit(MajorityVote(), Dataset(["xy"]), heuristics=heuristics).save(tmp_path)
    emjax.load(tmp_path, named=heuristics).save(tmp_path)
    assert emjax.load(tmp_path, named=heuristics).predict([["x", "y"]]) == [["A", "B"]]
