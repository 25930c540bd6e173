"""The command, as a user runs it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import emjax
from emjax import Dataset, recipes
from emjax.cli import arguments, main
from emjax.cli.inputs import read_rules
from emjax.data import formats
from emjax.demo import corpus

TEXT = Dataset(*corpus(400))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in a folder that has some files, and return what it wrote."""
    monkeypatch.chdir(tmp_path)
    emjax.write(TEXT[:300], "train.conll")
    emjax.write(TEXT[:300].with_labels(None), "plain.conll")
    emjax.write(TEXT[300:], "test.conll")

    def run(line):
        main(line.split())
        return capsys.readouterr()

    return run


def scores(output):
    summary = output.out.partition("\n\n")[0].splitlines()
    return {name.strip(): float(value) for name, _, value in (line.rpartition(" ") for line in summary)}


def test_fit_predict_and_evaluate_agree(run):
    fit = run("fit train.conll plain.conll --out model")
    assert fit.out == ""
    *_, last_stage = (line for line in fit.err.splitlines() if line.startswith("stage "))
    assert "model crf" in last_stage and "learner marginal-likelihood" in last_stage
    Path("predicted.conll").write_text(run("predict model test.conll").out)
    predicted = emjax.read("predicted.conll")
    assert predicted.tokens() == TEXT[300:].tokens()
    accuracy = 100 * emjax.metrics.accuracy(predicted.labels(), TEXT[300:].labels())
    assert scores(run("evaluate model test.conll")) == {"accuracy": pytest.approx(accuracy, abs=0.01)}
    assert 85 < accuracy < 100
    assert run("predict model test.conll --keep-labels --decode viterbi").out == Path("test.conll").read_text()


def test_induction(run):
    assert (
        "7 iteration(s): iteration limit"
        in run("fit plain.conll --out model --model hmm --states 6 --iterations 7 --tolerance 0").err
    )
    assert list(scores(run("evaluate model test.conll"))) == ["many-to-one", "V-measure"]


def test_the_dictionary_and_the_column_are_saved(run):
    Path("dictionary.tsv").write_text("a\tX\nb\tY\nc\tY\n")
    emjax.write(Dataset(["abab", "ba"]), "text.conllu")
    emjax.write(Dataset(["cba"], ["UUU"]), "new.conllu")
    said = run("fit text.conllu --out model --dictionary dictionary.tsv --column xpos").err
    assert "stage 1: model hmm, learner em" in said
    Path("dictionary.tsv").unlink()
    emjax.fit(emjax.load("model"), Dataset(["ab"])).save("model")
    assert [line.split("\t")[3:5] for line in run("predict model new.conllu").out.split("\n")[:3]] == [
        ["U", "Y"]
    ] * 2 + [["U", "X"]]


@pytest.mark.parametrize("name", ["series.jsonl", "series.tsv"])
def test_numbers(run, name):
    counts = np.random.default_rng(0).poisson(np.repeat([2, 30], 20)).tolist()
    emjax.write(Dataset([counts if name.endswith("jsonl") else list(map(str, counts))], [["low"] + [None] * 39]), name)
    run(f"fit {name} --out model --emission poisson --labels low,high")
    Path(name).write_text(run(f"predict model {name}").out)
    assert emjax.read(name).labels() == [["low"] * 20 + ["high"] * 20]


def test_a_table_is_read_as_in_training_whatever_the_order_of_its_columns(run):
    rows = [(f"r{step // 20}", step * 7 % 3 + 30 * (step % 20 > 9), f"{step * 3 % 5},5") for step in range(40)]
    Path("train.csv").write_text(
        "room;count;heat;état\n" + "".join(f"{r};{c};{h};{['low', 'high'][c > 9] * (r == 'r0')}\n" for r, c, h in rows),
        "cp1252",
    )
    Path("new.csv").write_text("heat,extra,count,room\n1.5,0,31,a\n1.5,0,1,b\n")
    run("fit train.csv --out model --column état --sequence room --decimal , --encoding cp1252")
    assert run("predict model new.csv --confidences").out == (
        "heat,extra,count,room,état,emjax_confidence\n1.5,0,31,a,high,1.0000\n1.5,0,1,b,low,1.0000\n"
    )
    fitted = emjax.load("model")
    assert fitted.model.emission.covariance == "tied"
    assert fitted.predict(emjax.read("new.csv", sequence="room")) == [["high"], ["low"]]
    Path("new.csv").write_text("heat,light,room\n1.5,31,a\n")
    with pytest.raises(SystemExit, match="unknown column 'count'"):
        run("predict model new.csv")


def test_an_export_and_plain_text(run):
    Path("marked.jsonl").write_text(json.dumps({"text": "see St.Ives", "label": [[4, 11, "LOC"]]}))
    Path("new.txt").write_text("see St.Ives\n")
    with pytest.raises(SystemExit, match="--unmarked O"):
        run("fit marked.jsonl --out model")
    run("fit marked.jsonl new.txt --out model --model hmm --unmarked O --tokenize spaces")
    assert json.loads(run("predict model marked.jsonl").out) == json.loads(Path("marked.jsonl").read_text())
    assert scores(run("evaluate model marked.jsonl --unmarked O"))["span F1"] == 100
    assert run("predict model new.txt").out == "see\tO\nSt.Ives\tB-LOC\n\n"
    with pytest.raises(SystemExit, match="no place for --top-k; add --jsonl"):
        run("predict model new.txt --top-k 2")
    record = json.loads(run("predict model new.txt --top-k 4 --confidences --jsonl").out)
    assert record["labels"] == record["top_k"][0]["labels"] == ["O", "B-LOC"]
    chance = sum(each["probability"] for each in record["top_k"] if each["labels"][1] == "B-LOC")
    assert record["confidences"][1] == pytest.approx(chance, abs=1e-3)


def test_a_rules_file_hands_back_the_users_functions(run):
    Path("own.py").write_text("print('chatter')\ndef letters(tokens, t):\n    return [tokens[t]]\n")
    letters = read_rules("own.py").definitions["letters"]
    emjax.fit(emjax.CRF(encoder=emjax.Features(letters)), Dataset(["ab"], ["AB"])).save("model")
    Path("new.jsonl").write_text('{"tokens": ["a", "b"]}')
    assert json.loads(run("predict model new.jsonl --rules own.py").out)["labels"] == ["A", "B"]
    with pytest.raises(SystemExit, match="needs your own 'letters'"):
        run("predict model new.jsonl")


def test_a_rules_file(run):
    Path("rules.py").write_text(
        "from emjax import constraints as C\nconstraints = [C.soft(C.token('b', 'B'), 9.0)]\n"
        "def indirect(example_label):\n    return C.token('c', example_label)\n"
    )
    emjax.write(Dataset(["ab", "c"], [["A", None], None], example_labels=[None, "C"]), "train.jsonl")
    run("fit train.jsonl --out model --rules rules.py --labels A,B,C --learner codl")
    Path("new.conll").write_text("b\tA\n\nc\tA\n")
    assert run("predict model new.conll").out == "b\tB\n\nc\tC\n"
    assert (
        "1 ( 50.0%)           1  C.soft(C.token('b', 'B')" in run("check new.conll --rules rules.py --labels A,B").out
    )
    Path("more.py").write_text("from emjax import constraints as C\nconstraints = [C.starts_with('A')]")
    assert run("predict model new.conll --rules more.py").out == Path("new.conll").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.conll --out model", "absent.conll: No such file"),
        ("fit train.conll empty.conllu --out model", "empty.conllu: the file has no examples"),
        ("fit train.conll --out .", "is not an emjax model"),
        ("fit plain.conll --out model", "give the number of states"),
        ("fit train.conll --out model --learner latent-svn", "did you mean 'latent-svm'"),
        ("fit train.conll --out model --model crf --emission poisson", "belongs to the model hmm"),
        ("fit train.conll --out model --labels NOUN,VERB", r"train.conll, example at line 1, token \d .*unknown label"),
        ("fit train.conll --out model --labels A,,B", "'' is not a label"),
        ("predict . test.conll", "not an emjax model"),
        ("predict . test.conll --rules broken.py", "broken.py, line 2: ZeroDivisionError"),
    ],
)
def test_errors_are_one_line(run, line, message):
    Path("empty.conllu").touch()
    Path("broken.py").write_text("\n1 / 0")
    with pytest.raises(SystemExit, match=f"^emjax: error: .*{message}.*$"):
        run(line)
    assert not Path("model").exists()


def test_help_lists_every_name():
    for listed, table in (
        (arguments.FORMATS, formats.FORMATS),
        (arguments.MODELS, recipes.MODELS),
        (arguments.LEARNERS, recipes.LEARNERS),
        (arguments.EMISSIONS, recipes.EMISSIONS),
    ):
        assert listed.split(", ") == list(table)


def test_the_demo_says_that_it_is_synthetic_and_that_supervision_pays(tmp_path):
    output = subprocess.run(
        [sys.executable, "-m", "emjax", "demo"], cwd=tmp_path, capture_output=True, text=True
    ).stdout
    accuracies = [float(line.split()[-1]) for line in output.partition("new sentences\n")[2].splitlines()]
    assert "synthetic" in output
    assert accuracies == sorted(accuracies)
    assert accuracies[-1] > accuracies[0] + 20


def test_a_rules_file_imports_the_modules_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "my_lists.py").write_text("def cities(tokens): ...")
    (tmp_path / "rules.py").write_text("from my_lists import cities\nheuristics = [cities]")
    assert list(read_rules(tmp_path / "rules.py").heuristics) == ["cities"]


def test_a_label_may_be_a_comma_and_a_tagger_refuses_pairs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.conll").write_text("yes UH\n, ,\n")
    (tmp_path / "a.pairs").write_text("yes ||| oui\n")
    main(["fit", "a.conll", "--labels", 'UH , ",",NN', "--model", "hmm", "--iterations", "0", "--out", "tagger"])
    assert emjax.load("tagger").labels == ("UH", ",", "NN")
    with pytest.raises(SystemExit, match="tagger is not an aligner"):
        main(["predict", "tagger", "a.pairs"])
