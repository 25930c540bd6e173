"""Files."""

import gzip
import os
import subprocess
import sys
import tracemalloc

import pytest

import emjax
from emjax import Dataset, InputError
from emjax.data.formats import Document, columns, jsonl, source
from emjax.data.formats.writing import Prediction
from tests.data.documents import filled

COLUMNS = "#\tSYM\n_\t_\nNew York\tNOUN|PROPN\n\nNA\tX\n"
CONLLU = """\
# text = Vámonos ya
1-2\tVámonos\t_\t_\t_\t_\t_\t_\t_\t_
1\tVamos\tir\tVERB\tV|1\t_\t0\troot\t_\t_
2\tnos\tyo\t_\tP\t_\t1\tobj\t_\tSpaceAfter=No
2.1\tghost\t_\tX\t_\t_\t_\t_\t1:dep\t_

1\t#\t_\tSYM\t_\t_\t0\troot\t_\t_

"""


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conll", COLUMNS),
        ("a.TSV", "\ufeff" + COLUMNS.replace("\n", "\r\n")),
        ("a.iob.gz", gzip.compress(COLUMNS.encode())),
        ("a.bio", "-DOCSTART- -X- O\n\n\n" + COLUMNS.replace("\n\n", " \n\t\n \n").rstrip()),
        ("a.conll", COLUMNS.replace("#\t", "#   ").replace("_\t_", "_\t")),
        ("a.conll", COLUMNS.replace("\t", "\tmiddle\t")),
    ],
)
def test_column_files_as_people_save_them(saved, name, content):
    data = emjax.read(saved(name, content))
    assert data.tokens() == [["#", "_", "New York"], ["NA"]]
    assert data.labels() == [["SYM", None, ["NOUN", "PROPN"]], ["X"]]


def test_one_column_has_no_labels(saved):
    document = Document.load(saved("a.conll", "O\nb\n\nc\n"))
    assert document.dataset().labels() == [[None, None], [None]]
    assert filled(document, [["A", "B"], [0]]) == "O\tA\nb\tB\n\nc\t0\n"


def test_filling_a_column_file_changes_only_its_labels(saved):
    document = Document.load(saved("a.conll", "-DOCSTART- -X- O\n\nEU  NNP  _\nsaid VBD O\n"))
    assert filled(document, [["B-org", "O"]]) == "-DOCSTART- -X- O\n\nEU  NNP  B-org\nsaid VBD O\n"


def test_conllu(saved):
    path = saved("a.conllu", CONLLU)
    assert emjax.read(path).tokens() == [["Vamos", "nos"], ["#"]]
    assert emjax.read(path).labels() == [["VERB", None], ["SYM"]]
    assert emjax.read(path, column="xpos").labels() == [["V|1", "P"], [None]]
    assert filled(Document.load(path), [["VERB", "PRON"], ["SYM"]]) == CONLLU.replace("yo\t_", "yo\tPRON")
    assert len(emjax.read(saved("empty.conllu", ""))) == 0


def test_confidences_leave_a_file_readable(saved):
    prediction = Prediction("ABC", [["A", "B"], ["C"]], [[0.5, 0.25], [1]])
    bio, conllu = (
        "".join(Document.load(saved(*file)).fill(prediction))
        for file in (("a.bio", "a X\nb Y\n\nc Z"), ("a.conllu", CONLLU))
    )
    assert bio == "a 0.5000 A\nb 0.2500 B\n\nc 1.0000 C\n"
    assert "\tobj\t_\tSpaceAfter=No|Confidence=0.2500\n" in conllu
    assert "".join(Document.load(saved("a.conllu", conllu)).fill(prediction)) == conllu


def test_a_pipe_is_read_and_filled():
    reader, writer = os.pipe()
    os.write(writer, b"a\tA\n")
    os.close(writer)
    document = Document.load(f"/dev/fd/{reader}", "columns")
    assert (document.dataset().labels(), filled(document, [["B"]])) == ([["A"]], "a\tB\n")
    os.close(reader)


def test_the_size_of_pieces_changes_nothing(saved, monkeypatch):
    lines = ['{"tokens": [null]}', '{"tokens": []}', '{"tokens": [1.5], "votes": {"a": ["X"]}, "kinds": ["X"]}'] * 2
    path = saved("a.jsonl", "\n".join(lines))
    whole = list(jsonl.records_of(emjax.read(path)))
    monkeypatch.setattr(jsonl, "PIECE", 1)
    assert list(jsonl.records_of(emjax.read(path))) == whole
    monkeypatch.setattr(source, "MAX_CHARACTERS", 20)
    with pytest.raises(InputError, match="longer than the limit of 20 characters"):
        emjax.read(path)


@pytest.mark.parametrize("name", ["a.conll", "a.conllu", "a.jsonl", "a.txt"])
def test_a_token_costs_few_bytes_to_read(tmp_path, monkeypatch, name):
    for module in (source, jsonl):
        monkeypatch.setattr(module, "PIECE", 2**14)
    words = [f"word{number}" for number in range(20)]
    emjax.write(Dataset([words] * 1500, None if name == "a.txt" else [["AB"] * 20] * 1500), path := tmp_path / name)
    tracemalloc.start()
    tokens, peak = emjax.read(path).token_count, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * tokens


def test_a_column_file_is_the_same_in_any_batches(saved, monkeypatch):
    monkeypatch.setattr(columns, "LINES_AT_ONCE", 2)
    data = emjax.read(saved("a.conll", f"{COLUMNS}\n" * 2))
    assert data.tokens() == [["#", "_", "New York"], ["NA"]] * 2
    assert data.labels() == [["SYM", None, ["NOUN", "PROPN"]], ["X"]] * 2
    assert data.where(3).endswith("line 11")


def test_reading_imports_only_what_it_needs(saved):
    """Arrow takes longer to import than a small column file takes to read, and pandas longer than a large table."""
    program = (
        "import sys, emjax\n"
        "for path in sys.argv[1:]:\n"
        "    emjax.read(path)\n"
        "    print(*sorted({'jax', 'pandas', 'pyarrow', 'pyarrow.compute'} & sys.modules.keys()))"
    )
    paths = saved("a.conll", COLUMNS), saved("a.csv", "x,label\n1.5,A\n,B\n")
    assert subprocess.check_output([sys.executable, "-c", program, *paths], text=True).splitlines() == ["", "pyarrow"]


def test_json_lines(saved):
    line = (
        '{"id": 7, "tokens": ["a\u2028", "b", "c"], "labels": [["A", "B"], {"A": 0.25, "B": 0.75}, null], "weight": 2}'
    )
    document = Document.load(saved("a.jsonl", f'{line}\n\n{{"tokens": []}}\n'))
    data = document.dataset()
    assert (data.labels(), data.weights.tolist()) == ([[["A", "B"], {"A": 0.25, "B": 0.75}, None], []], [2, 1])
    assert filled(document, [list("ABA"), []]).startswith(
        '{"id": 7, "tokens": ["a\u2028", "b", "c"], "labels": ["A", "B", "A"]'
    )


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.conll.gz", Dataset([["#", "é b"], ["_"]], [[{"A", "B"}, None], ["A"]])),
        ("a.conllu", Dataset([["#", "é b"], ["_"]], [["A|B", None], ["A"]])),
        (
            "a.jsonl",
            Dataset([["\n", None], []], [[{"A": 0.5, "B": 0.5}, 3], []], weights=[0.5, 1], kinds=[["A"], None]),
        ),
        ("a.jsonl", Dataset([[[1.5, None], [0.0, 2.0]]], example_labels=["spam"])),
        ("a.jsonl", Dataset([[{"w": "a", "size": 2}, []]])),
    ],
)
def test_what_is_written_is_read_back(tmp_path, name, data):
    emjax.write(data, tmp_path / name)
    back = emjax.read(tmp_path / name)
    assert (repr(back.tokens()), back.labels(), list(back.weights)) == (
        repr(data.tokens()),
        data.labels(),
        list(data.weights),
    )
    assert all(back.example_columns[name].tolist() == column.tolist() for name, column in data.example_columns.items())


@pytest.mark.parametrize(
    "data",
    [
        Dataset([["a\tb"]]),
        Dataset([["-DOCSTART-"]]),
        Dataset(["a"], [["A|B"]]),
        Dataset(["a"], [[{"A": 0.5, "B": 0.5}]]),
        Dataset(["a"], weights=[2]),
        Dataset(["a"], kinds=[["A"]]),
    ],
)
def test_writing_never_loses_anything(saved, data):
    path = saved("a.conll", "before")
    with pytest.raises(InputError, match="cannot hold"):
        emjax.write(data, path)
    assert path.read_text() == "before"


def test_a_dictionary(saved):
    assert set(emjax.read_dictionary(saved("d.tsv", '"\tP\n""\tP\n"a, b"\tN\n'))) == {'"', '""', "a, b"}
    assert emjax.read_dictionary(saved("d.tsv", "run\tN\r\nrun\tV\n\nà la\tA|P\n")) == {
        "run": {"N", "V"},
        "à la": {"A", "P"},
    }
    with pytest.raises(InputError, match=r"d\.tsv, line 2: expected a word, a tab and a label"):
        emjax.read_dictionary(saved("d.tsv", "run\tN\nrun\n"))
    with pytest.raises(InputError, match=r"with emjax\.read_dictionary"):
        emjax.read(saved("a.conll", COLUMNS), dictionary="d.tsv")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.conll", "", "a.conll: the file has no examples"),
        ("a.jsonl", "\n \n", "a.jsonl: the file has no examples"),
        ("a.conll", "a\tA\nb\n", r"a.conll, line 2: 1 column\(s\), but line 1 has 2"),
        ("a.conll", "a\tA\n\tB\n", "line 2: the token is empty"),
        ("a.conll", "a\tA\n\nb\tB\nc\tA|\n", r"example at line 3, token 2 \('c'\): '' is not a label"),
        ("a.conll", "é".encode("latin-1"), "not UTF-8"),
        ("a.conll", "a\tA".encode("utf-16-le"), "not UTF-8"),
        ("a.conll.gz", gzip.compress(b"a\tA\n")[:-6], "a.conll.gz: Compressed file ended"),
        ("a.conll", "the\tDT\t\ndog\tNN\t\n", "every line ends in a tab"),
        ("a.tsv", "0 1 1\n1 0 0\n", "several columns of numbers"),
        ("a.tsv", "0.5\t1.5\n", "several columns of numbers"),
        ("a.dat", "a", "cannot tell the format"),
        ("a.conllu", "1\ta\t_\n", "line 1: 3 tab-separated"),
        ("a.conllu", CONLLU.replace("\n\n1", "\n1"), "line 6: expected word 3"),
        ("a.jsonl", '{"tokens": ["a"]}\n{"tokens": ', "line 2: not a JSON object"),
        ("a.jsonl", '{"words": ["a"]}', 'line 1: expected an object with a list of "tokens"'),
        ("a.jsonl", '{"tokens": ["a"], "labels": "A"}', '"labels" must be a list'),
        ("a.jsonl", '\n{"tokens": ["a"], "labels": []}', "example at line 2: 1 tokens, but 0 labels"),
        ("a.jsonl", f'{{"text": "a", "label": "A", "weight": {10**400}}}', "a.jsonl: holds a value that is too large"),
        ("a.jsonl", '{"tokens": [1, NaN]}', "line 1, token 2: nan is not"),
    ],
)
def test_bad_files_are_named_with_the_cause(saved, name, content, message):
    with pytest.raises(InputError, match=message):
        emjax.read(saved(name, content))


def test_a_repeated_feature_keeps_its_weight_in_json(tmp_path):
    emjax.write(emjax.Dataset([[["a", "a", "b"]]]), tmp_path / "a.jsonl")
    assert emjax.read(tmp_path / "a.jsonl").tokens() == [[(("a", 2.0), ("b", 1.0))]]


@pytest.mark.parametrize(("name", "token", "label"), [("a.txt", "a\nb", None), ("a.conll", "word", "tag")])
def test_what_would_be_read_otherwise_is_not_written(tmp_path, name, token, label):
    with pytest.raises(InputError, match="write JSON Lines instead"):
        emjax.write(emjax.Dataset([[token]], [[label]]), tmp_path / name, tokenize="none")


@pytest.mark.parametrize(
    ("heads", "expected"),
    [
        ([2, 0, 2], ["2 nsubj", "0 root", "2 obj"]),
        ([0, 1, 1], ["0 root", "1 dep", "1 obj"]),
        ([3, 3, 0], ["3 dep", "3 dep", "0 root"]),
    ],
)
def test_a_predicted_head_has_a_relation_that_suits_it(saved, heads, expected):
    rows = ["1 we _ _ _ _ 2 nsubj _ _", "2 saw _ _ _ _ 0 root _ _", "3 it _ _ _ _ _ obj _ _", ""]
    document = Document.load(saved("a.conllu", "\n".join(rows).replace(" ", "\t")), column="head")
    assert [" ".join(line.split()[6:8]) for line in filled(document, [heads]).splitlines()] == expected


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.conll", "a\tX\nb\tY\n\nc\tZ\n", {}),
        ("a.conll", "a 0.5 X\nb 0.1234 Y\n\nc 0.25 Z\n", {}),
        ("a.conll", "X\ta\nY\tb\n\nZ\tc\n", {"column": 1}),
        ("a.conll", "a X n\nb Y n\n\nc Z v\n", {"column": 2}),
        ("a.conllu", CONLLU, {}),
        ("a.jsonl", '{"tokens": ["a", "b"]}\n{"tokens": ["c"]}', {}),
    ],
)
def test_predicting_again_leaves_no_stale_confidence(saved, name, content, options):
    def predicted(content, confidences):
        document = Document.load(saved(name, content), **options)
        return "".join(document.fill(Prediction("ABC", [["A", "B"], ["C"]], confidences)))

    first, second = predicted(content, [[0.5, 0.25], [1]]), [[0.75, 0.125], [0]]
    assert emjax.read(saved(name, first), **options).labels() == [["A", "B"], ["C"]]
    assert predicted(first, second) == predicted(content, second)
    assert predicted(first, None) == predicted(content, None) != first


MENU = [("hot", "B-Dish"), ("soup", "I-Dish"), ("now", "O")]
NOUNS = "".join(f"{'NOUN' if number % 2 else 'VERB'}\tword{number}\n" for number in range(20))


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("{label}\t{word}", {"features": 2, "column": 1}),
        ("{label} NN {word}", {"features": 3, "column": 1}),
        ("{place}\t{word}\t{label}", {"features": 2, "column": 3}),
        ("7-{place} {word} NN {label}", {"features": 2, "column": 4}),
        ("doc_a\t{word}\t{label}", {"features": 2, "column": 3}),
    ],
)
def test_a_first_column_that_holds_no_tokens_is_refused_until_the_columns_are_picked(saved, form, options):
    def text(pairs):
        return "".join(form.format(place=n, word=word, label=label) + "\n" for n, (word, label) in enumerate(pairs, 1))

    with pytest.raises(InputError, match="--features {features} --column {column}".format(**options)):
        emjax.read(path := saved("a.bio", text(MENU)))
    document = Document.load(path, **options)
    assert list(zip(*document.dataset().tokens(), *document.dataset().labels(), strict=True)) == MENU
    assert filled(document, [["O"] * 3]) == text((word, "O") for word, _ in MENU)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (NOUNS, {}, "column 1 looks like labels"),
        ("DET the\nNOUN dog\nVERB runs\n", {}, "column 1 looks like labels"),
        ("author Lee\nauthor Ann\ntitle Tagging\ntitle text\n", {}, "column 1 looks like labels"),
        ("_\thot\n_\tsoup\n_\tnow\n", {}, "column 1 looks like labels"),
        ("1\ta\n2\tb\n3\tc\n", {}, "column 1 looks like positions"),
        ("s1_1\ta\tX\ns1_2\tb\tY\ns1_3\tc\tX\n", {}, "column 1 looks like positions"),
        ("".join(f"{'x' * (n + 1)}\tO\t0.{n}7\n" for n in range(20)), {}, "column 3 looks like scores"),
        (
            "".join(f"{'x' * (n + 1)}\tO\t{2 * n}\t{2 * n + 1}\n" for n in range(20)),
            {},
            "column 4 looks like scores or offsets",
        ),
        ("hot\tB-Dish\nnow\tO\n", {"features": 2, "column": 1}, "column 2 looks like labels"),
        ("a\tX\n", {"features": 3}, "line 1: has no column 3"),
        ("a\tX\n", {"column": 5}, "has 2 columns"),
        ("a\tX\n", {"features": 2, "column": 2}, "both pick column 2"),
    ],
)
def test_a_doubtful_layout_is_refused(saved, content, options, message):
    with pytest.raises(InputError, match=message):
        emjax.read(saved("a.conll", content), **options)


def test_an_unusual_layout_may_be_the_right_one(saved):
    assert emjax.read(saved("a.conll", NOUNS), features=1).tokens()[0][:2] == ["VERB", "NOUN"]
    for content in ("3\tlow\n4\tlow\n9\thigh\n", "".join(f"{'AC'[n % 2]}\tstate{n}\n" for n in range(20))):
        assert emjax.read(saved("a.conll", content)).annotated.all()
    for content in ("can MD\ncan VB\ncan NN\n", "NASA org\nIBM org\nUK place\n", "the det\nbank noun\nbank verb\n"):
        assert emjax.read(saved("a.conll", content)).tokens() == [content.split()[::2]]
    assert emjax.read(saved("a.conll", "12 number\nELM street\nROAD kind\n")).tokens() == [["12", "ELM", "ROAD"]]
    numbered = "".join(f"w{2 * n}\t_\t{7 * n % 17}\n" for n in range(20))
    assert len(emjax.read(saved("a.conll", numbered)).label_names) == 17


@pytest.mark.parametrize(
    "comment", ["# id s1 domain=en", "# id s1\tdomain=en", "# sent_id = 1\n# text = Hi", "#doc=1", "# a b c"]
)
@pytest.mark.parametrize("label", ["B-LOC", "NOUN"])
def test_comments_above_an_example_are_no_tokens(saved, comment, label):
    content = f"{comment}\nRome _ _ {label}\n# _ _ O\n\n{comment}\n# _ _ O\n5 _ _ O\n"
    document = Document.load(saved("a.conll", content))
    assert (document.dataset().tokens(), document.dataset().where(0)[-6:]) == (
        [["Rome", "#"], ["#", "5"]],
        f"line {comment.count(chr(10)) + 2}",
    )
    assert filled(document, [[label, "O"], ["O", "O"]]) == content
