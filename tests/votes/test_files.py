"""Votes in data sets, arrays and files."""

import json

import numpy as np
import pytest

import emjax
from emjax import Dataset, InputError
from emjax.data.column import Column
from emjax.data.formats import Document
from tests.data.documents import filled

VOTES = [{"a": ["X", None], "b": [["X", "Y"], "Y"]}, None, {}, {"b": [None, None, "X"]}]
DATA = Dataset([list("pq"), list("r"), list("s"), list("tuv")], votes=VOTES)
TABLE = "item,worker,label\n1,ann,maybe\n2,ann,no\n1,bo,no\n"
TABLE_VOTES = [{"ann": ["maybe"], "bo": ["no"]}, {"ann": ["no"]}]


def records(data):
    return list(data.votes.records(data.offsets))


@pytest.fixture
def file(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return tmp_path / name

    return write


def test_votes_follow_their_examples(tmp_path):
    assert records(DATA) == VOTES
    assert records(DATA[[3, 0, 3]]) == [VOTES[3], VOTES[0], VOTES[3]]
    assert records(Dataset([["w"]]) + DATA[2:] + DATA[:1]) == [None, *VOTES[2:], VOTES[0]]
    assert records(DATA.with_votes(DATA.votes.without(["b"]))) == [{"a": ["X", None]}, None, {}, {}]
    emjax.write(DATA, tmp_path / "votes.jsonl")
    assert records(emjax.read(tmp_path / "votes.jsonl")) == VOTES
    with pytest.raises(InputError, match="cannot hold votes"):
        emjax.write(DATA, tmp_path / "votes.conll")


@pytest.mark.parametrize(
    ("votes", "cause"),
    [
        (["X"], "must map each source"),
        ({"a": "X"}, "'a' needs a list of 1"),
        ({"a": ["X", "Y"]}, "'a' needs a list of 1"),
        ({"a": [0.5]}, "'a': 0.5 is not a label"),
        ({"a": [{"X": 1}]}, "'a': a vote is a label"),
    ],
)
def test_a_bad_vote_names_its_line_and_source(file, votes, cause):
    path = file("bad.jsonl", '{"tokens": ["w"]}\n' + json.dumps({"tokens": ["w"], "votes": votes}))
    with pytest.raises(InputError, match=f"bad.jsonl, example at line 2.*{cause}"):
        emjax.read(path)


def test_arrays():
    data = emjax.from_label_matrix(np.array([[1, -1], [0, 1]]), ["a b", "c d"], [-1, 0], sources=["p", "q"])
    assert (data.tokens(), data.labels()) == ([["a b"], ["c d"]], [[None], [0]])
    assert records(data) == [{"p": [1]}, {"p": [0], "q": [1]}]
    assert emjax.from_label_matrix([[0], [1]], np.eye(2)).kind == "numbers"
    table = emjax.from_vote_table(np.array([7, 3, 7, 7, 3]), list("aaaba"), np.array([0, 1, 2, 2, 1]))
    assert (table.example_columns["item"].tolist(), records(table)) == ([7, 3], [{"a": [[0, 2]], "b": [2]}, {"a": [1]}])
    for matrix in ([0, 1], [[0.5]], [[0], [0, 1]], [[-2]]):
        with pytest.raises(InputError, match="label"):
            emjax.from_label_matrix(matrix)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.replace("1,bo", "1.0,bo"),
        "\ufeff" + TABLE.replace(",", ";").replace("\n", "\r\n"),
        "Votes, March\n\n" + TABLE.replace(",", ", ") + ",,\n" + TABLE[:18],
        'Worker ID,note,Answer,task_id\nann,"two\nlines",maybe,1\nann,,no,2\nbo,,no,1\nbo,,,2\n',
        "2\tann\tno\n1\tann\tmaybe\n1\tbo\tno",
        " 2 ann no\n1 ann maybe \n1 bo no",
        TABLE.replace(",", " ").replace("bo", " bo"),
    ],
)
def test_tables_as_people_save_them(file, text):
    data = emjax.read(file("votes.csv", text))
    assert dict(zip(data.example_columns["item"].tolist(), records(data), strict=True)) == dict(
        zip("12", TABLE_VOTES, strict=True)
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("what,who,said\n1,ann,no\n", "needs a header"),
        ("item,worker,label,label\n1,ann,no,no\n", "two columns are called label"),
        (TABLE + "3,bo\n", "line 5: 2 cell"),
        (TABLE + "3,bo,yes,no\n", "line 5: 4 cell"),
        (TABLE + ",bo,no\n", "line 5: the item is empty"),
        (TABLE + '3,"bo,no\n', "line 5: a quotation mark is not closed"),
        ("item,worker,label,gold\n1,ann,no,no\n1,bo,no,yes\n", "line 2: the item has another gold at line 3"),
        ("item,worker,label\n", "no examples"),
        ("1,Ann,B-PER\n1,ran,O\n2,Bo,B-PER\n", "has no header, and its labels mark spans"),
    ],
)
def test_a_bad_table_names_its_line(file, text, cause):
    with pytest.raises(InputError, match=cause):
        emjax.read(file("votes.csv", text))


def test_a_table_comes_back_and_holds_no_formula(tmp_path):
    votes = [{"@ann": ["-1"], "bo": [["=A", "b"]]}, {}]
    data = Dataset([["=1+1 is two"], ["'=quoted"]], [["=A"], None], votes=votes)
    emjax.write(data, path := tmp_path / "votes.csv")
    assert path.read_text().splitlines()[1] == "0,'@ann,-1,'=1+1 is two,'=A"
    again = emjax.read(path)
    assert (again.tokens(), again.labels(), records(again)) == (data.tokens(), data.labels(), votes)


def test_a_table_is_filled_with_each_items_label(file):
    written = filled(Document.load(file("votes.csv", TABLE)), [["maybe"], ["+x"]])
    assert written == "item,worker,label,prediction\n1,ann,maybe,maybe\n2,ann,no,'+x\n1,bo,no,maybe\n"
    assert emjax.read(file("filled.csv", written), column="prediction").labels() == [["maybe"], ["+x"]]


@pytest.mark.parametrize("appended", ["2,bo,yes\n", "item,worker,label\n2,bo,yes\n"])
def test_a_prediction_is_never_gold_and_never_replaces_it(file, appended):
    table = "item,worker,label,gold\n1,@ann,no,yes\n2,@ann,no,\n"
    written = filled(Document.load(file("votes.csv", table)), [["no"], ["no"]])
    assert written == "item,worker,label,gold,prediction\n1,@ann,no,yes,no\n2,@ann,no,,no\n"
    document = Document.load(file("more.csv", written + appended))
    data = document.dataset()
    assert (data.labels(), records(data)[1]) == ([["yes"], [None]], {"@ann": ["no"], "bo": ["yes"]})
    again = filled(document, [["yes"], ["yes"]]).splitlines()
    assert (again[0], again[2], again[-1]) == (written.split()[0], "2,@ann,no,,yes", "2,bo,yes,,yes")


@pytest.mark.parametrize(
    ("label", "weak"),
    [(["B-X", "I-X", "O"], [["B-X", "O"], ["I-X", "O"], ["O", "O"]]), ([[0, 2, "X"]], [[[0, 2, "X"]], []])],
    ids=["tags", "spans"],
)
def test_wrench_sequences(file, label, weak):
    path = file("train.json", {"0": {"data": {"text": list("abc")}, "label": label, "weak_labels": weak}})
    file("meta.json", {"lf": ["first", "second"]})
    data = emjax.read(path)
    assert (data.labels(), records(data)) == ([["B-X", "I-X", "O"]], [{"first": ["B-X", "I-X", None]}])
    new = [["O", "B-Y", "B-Y"]]
    assert emjax.read(file("filled.json", filled(Document.load(path), new))).labels() == new


def test_wrench_keeps_the_sources_that_it_recommends(file):
    path = file("train.json", {"0": {"data": {"text": ["a"]}, "weak_labels": [["B-X", "B-Y", "B-Z"]]}})
    file("meta.json", {"lf": ["first", "second", "third"], "lf_rec": ["third", "first"]})
    assert records(emjax.read(path)) == [{"first": ["B-X"], "third": ["B-Z"]}]
    file("meta.json", {"lf": ["first", "second", "third"], "lf_rec": ["fourth"]})
    with pytest.raises(InputError, match=r"meta\.json: .*lf_rec has 'fourth'"):
        emjax.read(path)


def test_wrench_items_may_be_vectors(file):
    path = file("train.json", {"7": {"data": {"feature": [0.5, 2]}, "label": 0, "weak_labels": [-1, 1]}})
    data = emjax.read(path)
    assert (data.numbers().tolist(), data.labels(), records(data)) == ([[0.5, 2]], [[0]], [{"1": [1]}])
    assert json.loads(filled(Document.load(path), [[1]]))["7"]["label"] == 1


def test_wrench_items(file):
    data = emjax.read(file("train.json", {"7": {"data": {"text": "a b"}, "label": 0, "weak_labels": [-1, 1]}}))
    assert (data.tokens(), data.labels(), records(data)) == ([["a b"]], [[0]], [{"1": [1]}])
    for content, cause in [({"7": {"data": {"text": "a"}}}, "item '7'.*no 'weak_labels'"), ("{}\n{}", ".jsonl")]:
        with pytest.raises(InputError, match=cause):
            emjax.read(file("bad.json", content))


def test_rs_marker_for_a_missing_value_is_no_label(file):
    table = "item,worker,label,gold\n1,ann,no,NA\n2,ann,no,no\n"
    with pytest.warns(UserWarning, match="1 x 'NA' in 'gold' read as no label"):
        assert emjax.read(file("a.csv", table)).labels() == [[None], ["no"]]
    with pytest.warns(UserWarning, match="1 x 'NA' in 'label' read as no label"):
        assert records(emjax.read(path := file("a.csv", TABLE + "2,bo,NA\n"))) == TABLE_VOTES
    assert records(emjax.read(path, missing=[]))[1] == {"ann": ["no"], "bo": ["NA"]}


def test_headings_and_options_tell_votes_from_other_tables(file):
    assert records(emjax.read(file("a.tsv", TABLE.replace(",", "\t")))) == TABLE_VOTES
    words = emjax.read(path := file("a.csv", "example,source,word,label\n1,web,a,X\n1,web,b,Y\n"), sequence="example")
    with pytest.raises(InputError, match="suits both votes and tokens"):
        emjax.read(path)
    assert (words.tokens(), words.votes) == ([["a", "b"]], None)
    series = emjax.read(file("a.csv", "task,source,heat,label\n1,s,2,X\n1,s,3,Y\n"), sequence="task", features="heat")
    assert series.numbers().tolist() == [[2], [3]]

    path = file("a.csv", "item,worker,label,review,expert\n1,ann,no,so dull,yes\n")
    named = emjax.read(path, features="review", column="expert")
    assert (named.tokens(), named.labels()) == ([["so dull"]], [["yes"]])
    for wrong in ({"column": "exprt"}, {"features": "body"}):
        with pytest.raises(InputError, match="unknown column"):
            emjax.read(path, **wrong)


def test_votes_on_one_item_in_two_files_are_refused(file):
    first, second = (emjax.read(file(name, TABLE)) for name in ("a.csv", "b.csv"))
    with pytest.raises(InputError, match=r"a\.csv and .*b\.csv both have votes on item '1'"):
        emjax.prepare(emjax.VoteModel(), first + second)
    # Other texts show that the ids only start again.
    assert emjax.prepare(emjax.VoteModel(), first + second.replace(observations=Column.of("xy")))[0].sources


@pytest.mark.parametrize(("text", "vote"), [(" padded", "a"), ("text", "1.0"), ("text", "NA")])
def test_what_a_table_would_change_is_not_written(tmp_path, text, vote):
    with pytest.raises(InputError, match="cannot hold"):
        emjax.write(Dataset([[text]], votes=[{"ann": [vote]}]), tmp_path / "a.csv")
