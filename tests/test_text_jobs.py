"""From raw text and exports to entities and fields, with what a model remembers of its training files."""

import json
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import emjax
from emjax import InputError
from emjax.cli import main

HMM = "--model hmm --iterations 1 --out model"
CITATION = "Lee,  A. Tagging. 1992."
FIELDS = [("author", "Lee,  A.", 0, 8), ("title", "Tagging.", 9, 17), ("date", "1992.", 18, 23)]
SENTENCE = "Zoë saw New York."
RESULTS = [
    {"from_name": "ner", "to_name": "body", "type": "labels", "value": {"start": start, "end": end, "labels": [label]}}
    for start, end, label in [(0, 3, "PER"), (8, 16, "LOC")]
]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("cited.conll").write_text("Lee, author\nA. author\nTagging. title\n1992. date\n")
    Path("cited.txt").write_text(f"\n{CITATION}\n")
    task = {"data": {"text": SENTENCE}}
    Path("new.json").write_text(json.dumps([task], ensure_ascii=False), "utf-8")
    marked = json.dumps([task | {"annotations": [{"result": RESULTS}]}], ensure_ascii=False)
    Path("marked.json").write_text(marked, "utf-8")
    Path("windows.json").write_text(marked, "cp1252")

    def run(line):
        main(line.split())
        return capsys.readouterr()

    return run


def spans(output):
    return [tuple(span.values()) for span in json.loads(output.out)["spans"]]


def test_raw_text_is_cut_like_the_labelled_tokens(run):
    Path("other.txt").write_text(CITATION.replace("1992", "1993"))
    said = run(f"fit other.txt cited.conll {HMM}").err
    assert "--tokenize spaces, to match cited.conll" in said
    assert "2 examples, 8 tokens" in said
    assert "1 example, 4 tokens" in run(f"fit cited.conll {HMM}").err
    assert spans(output := run("predict model cited.txt --spans --confidences")) == FIELDS
    assert (json.loads(output.out)["text"], len(json.loads(output.out)["confidences"])) == (CITATION, 3)
    assert spans(run("predict model cited.conll --spans"))[0] == ("author", "Lee, A.", 0, 7)
    assert len(json.loads(run("predict model cited.txt --jsonl --tokenize words").out)["tokens"]) == 8

    fitted = emjax.load("model")
    assert fitted.spans([CITATION, " "]) == [FIELDS, []]
    assert fitted.spans([CITATION.split()]) == fitted.spans([" ".join(CITATION.split())])
    assert fitted.predict([CITATION]) == [["author", "author", "title", "date"]]
    with pytest.raises(InputError, match="not one string"):
        fitted.spans(CITATION)
    with pytest.warns(UserWarning, match="tokenize set to 'spaces'"):
        fitted.predict(emjax.read("cited.txt"))


def test_a_model_remembers_its_export(run):
    run(f"fit windows.json --encoding cp1252 --unmarked O {HMM}")
    fresh = run("predict model new.json")
    results = json.loads(fresh.out)[0]["predictions"][0]["result"]
    assert [(each["from_name"], each["to_name"], each["value"]["text"]) for each in results] == [
        ("ner", "body", "Zoë"),
        ("ner", "body", "New York"),
    ]
    again = run("predict model windows.json --spans")
    assert spans(again) == [("PER", "Zoë", 0, 3), ("LOC", "New York", 8, 16)]
    assert (fresh.err, again.err) == ("", "windows.json: read like the training files, with --encoding cp1252\n")
    scored = run("evaluate model marked.json --json")
    assert "training files, with --unmarked O" in scored.err
    assert scored.out == run("evaluate model windows.json --json").out


def test_a_decimal_comma_is_assumed_only_where_it_is_needed(run):
    Path("commas.csv").write_text(table := "x;label\n0,5;low\n0,7;low\n9,5;high\n9,1;high\n")
    Path("points.csv").write_text(table.replace(",", "."))
    run(f"fit commas.csv --decimal , {HMM}")
    commas, points = run("predict model commas.csv"), run("predict model points.csv")
    assert (commas.out, points.out, points.err) == (table, table.replace(",", "."), "")
    assert "training files, with --decimal ," in commas.err


def test_a_gazetteer_votes(run):
    Path("names.tsv").write_text("New York\tLOC\n")
    run("fit marked.json --unmarked O --gazetteer names.tsv --model majority-vote --iterations 0 --out model")
    assert emjax.load("model").spans(["to New York"]) == [[("LOC", "New York", 3, 11)]]
    with pytest.raises(SystemExit, match=r"the dictionary has the label LOC.*--gazetteer"):
        run(f"fit marked.json --unmarked O --dictionary names.tsv {HMM}")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit cited.conll --model mine.py --out model", "--rules mine.py --model NAME"),
        ("check cited.conll --rules rules.py", "unknown label 'tech'.*--labels"),
        (f"fit cited.conll --rules rules.py {HMM}", "unknown label 'tech'.*--labels"),
    ],
)
def test_an_error_gives_the_remedy(run, line, message):
    Path("rules.py").write_text("from emjax import constraints as C\nconstraints = [C.token('Tech', 'tech')]")
    with pytest.raises(SystemExit, match=message):
        run(line)


def test_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"emjax {version('emjax')}\n"


def test_predictions_come_in_the_scheme_that_is_asked_for(run):
    run(f"fit marked.json --unmarked O {HMM}")
    record = json.loads(run("predict model new.json --scheme bioes --jsonl --top-k 2").out)
    assert record["labels"] == record["top_k"][0]["labels"] == ["S-PER", "O", "B-LOC", "E-LOC", "O"]


def test_options_that_could_do_nothing_are_refused(run):
    Path("typo.py").write_text("from emjax import constraints as C\nconstraint = [C.contains('date')]")
    run(f"fit cited.conll {HMM}")
    for line in ("predict model cited.txt --rules typo.py", "check cited.conll --rules typo.py"):
        with pytest.raises(SystemExit, match=r"typo\.py: defines no `constraints`"):
            run(line)
    with pytest.raises(SystemExit, match="numbers, not names, so --column cannot choose 'tag'"):
        run(f"fit cited.conll --column tag {HMM}")
    assert "0 have labels" in run(f"fit marked.json --ignore-labels --states 3 {HMM}").err


def test_a_model_of_fields_is_scored_on_an_export(run):
    marked = [[start, end, label] for label, _, start, end in FIELDS]
    Path("cited.jsonl").write_text(json.dumps({"text": CITATION, "label": marked}))
    run(f"fit cited.conll {HMM}")
    assert json.loads(run("evaluate model cited.jsonl --unmarked O --json").out)["accuracy"] == 1


def test_a_model_remembers_which_columns_to_read(run):
    Path("menu.bio").write_text(menu := "B-Dish\tsoup\nO\tnow\n")
    Path("new.bio").write_text("soup\nnow\n")
    run(f"fit menu.bio --features 2 --column 1 {HMM}")
    assert (run("predict model menu.bio").out, run("predict model new.bio").out) == (menu, "soup\tB-Dish\nnow\tO\n")


def test_a_model_remembers_that_na_is_a_class(run):
    Path("a.csv").write_text("token,label\nOhio,NA\nRome,EU\n")
    run(f"fit a.csv --missing= {HMM}")
    assert json.loads(run("evaluate model a.csv --json").out)["per label"]["NA"]["gold"] == 1


def test_each_file_has_its_own_encoding(run):
    for encoding, name in (("cp1252", "old"), ("utf-8", "new")):
        Path(f"{name}.conll").write_text("café\tN\nthé\tV\n", encoding)
        Path(f"{name}.tsv").write_text("café\tN\n", encoding)
    for line in (
        "old.conll --encoding cp1252 --dictionary new.tsv",
        "old.conll old.conll cited.conll --encoding cp1252 --dictionary old.tsv --encoding old.tsv=cp1252",
        "old.conll new.conll --encoding ./old.conll=cp1252 --dictionary new.tsv",
    ):
        run(f"fit {line} {HMM}")
        assert list(emjax.load("model").dictionary) == ["café"]
        assert "Ã" not in json.dumps(json.loads(Path("model/model.json").read_bytes()), ensure_ascii=False)
    for line, message in (
        ("old.conll new.conll --encoding cp1252", "new.conll: is UTF-8, .*--encoding FILE=cp1252"),
        ("new.conll --dictionary old.tsv", "old.tsv: not UTF-8 text; .*--encoding old.tsv=NAME"),
        ("new.conll --encoding old.conll=cp1252", "old.conll, which is not one of the command's files"),
    ):
        with pytest.raises(SystemExit, match=message):
            run(f"fit {line} {HMM}")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize(
    ("output", "message"), [("/dev/full", "No space left"), ("cited.conll", "also where the output")]
)
def test_output_that_cannot_be_written_is_a_short_error(run, output, message):
    run(f"fit cited.conll {HMM}")
    before, command = (
        Path("cited.conll").read_text(),
        [sys.executable, "-m", "emjax", "predict", "model", "cited.conll"],
    )
    with open(output, "a") as file:
        done = subprocess.run(command, stdout=file, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, Path("cited.conll").read_text()) == (1, before)
    assert re.fullmatch(f"emjax: error: .*{message}.*\n", done.stderr)
