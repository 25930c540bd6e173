"""Damaged files give a result or an InputError, never another exception."""

import gzip
import json
import os
import random
import re
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import emjax
from emjax import InputError
from emjax.data.formats import Document
from emjax.data.formats.writing import Prediction
from tests.data.test_formats import COLUMNS, CONLLU
from tests.data.test_raw_text import TEXT, annotation, prodigy, task, values
from tests.data.test_tables import SERIES, WORDS

ROUNDS = int(os.environ.get("EMJAX_FUZZ_ROUNDS", 60))
SPLINTERS = [*"\n\t ,;|\"'[]{}:_#.-019eé😀\\\r\x0b\x85\ufeff٣", "\n\n", "1e999", "null", "NA", "label", "9" * 30]
VALUES = [
    None,
    True,
    -1,
    0,
    10**400,
    1.5,
    float("nan"),
    "",
    "x",
    "\ud800",
    [],
    {},
    [[]],
    [None],
    [0, 1, "X"],
    {"start": 0},
]
RECORD = {"tokens": ["a", "b"], "labels": ["X", {"X": 1}], "weight": 2, "kinds": ["X"], "votes": {"s": ["X", None]}}
ENTITY = {"label": "X", "start_offset": 3, "end_offset": 6}
SAMPLES = {
    "columns.conll": COLUMNS,
    "spans.conll.gz": "a\tB-X\nb\tI-X|O\n\nc\tO\n",
    "commented.conll": "# id = 1\na _ 0.5000 B-X\n# _ 0.5000 O\n\n# id = 2\nc _ 1.0000 O\n",
    "tags.conllu": CONLLU,
    "heads.conllu": CONLLU,
    "text.txt": f"{TEXT}\n\nMore.\n",
    "series.csv": SERIES,
    "bare.csv": "x;y\n1;2.5\n;\n3;4\n",
    "words.csv": WORDS,
    "words.tsv": WORDS.replace(",", "\t"),
    "votes.csv": "item,worker,label,gold\n1,a,X,X\n1,b,Y,\n2,a,Y,\n",
    "records.jsonl": [RECORD, {"tokens": [], "example_label": "x"}],
    "numbers.jsonl": [{"tokens": [[1, 2.5], [None, 0]]}, {"tokens": [[3, 4]], "labels": [0]}],
    "features.jsonl": [{"tokens": [{"a": 1, "b": {"c": "d"}}, ["e"]]}],
    "doccano.jsonl": [{"text": TEXT, "label": [[7, 15, "X"]]}, {"text": TEXT, "entities": [ENTITY], "relations": []}],
    "prodigy.jsonl": [prodigy(_input_hash=1, _timestamp=5), prodigy(_input_hash=1, answer="reject")],
    "tasks.json": [task(annotation(values()), annotation([], completed_by=2)), task()],
    "items.jsonl": [{"text": "a b", "label": "X", "weight": 2, "votes": {"s": "X"}}, {"text": "c", "label": ["X"]}],
    "minimal.json": [{"id": 1, "text": TEXT, "ner": values()}],
    "wrench.json": {
        "0": {"data": {"text": ["a", "b"]}, "label": [[0, 1, "X"]], "weak_labels": [[[0, 2, "X"]], []]},
        "1": {"data": {"text": "c"}, "label": 0, "weak_labels": [-1, 1]},
    },
}


def spliced(text, chance):
    for _ in range(chance.randint(1, 3)):
        start = chance.randint(0, len(text))
        new = chance.choice([chance.choice(SPLINTERS), "", text[chance.randint(0, start) : start]])
        text = text[:start] + new + text[start + chance.choice([0, 0, 1, 5, len(text)]) :]
    return text


def altered(value, chance):
    """A JSON value with one part of it replaced or removed."""
    if not isinstance(value, dict | list) or not value or chance.random() < 0.12:
        return chance.choice(VALUES)
    value, key = value.copy(), chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = altered(value[key], chance)
    if chance.random() < 0.05:
        del value[key]
    return value


def damaged(name, chance):
    content, is_altered = SAMPLES[name], chance.random() < 0.8
    if not isinstance(content, str):
        content = altered(content, chance) if is_altered else content
        text = "\n".join(map(json.dumps, content if name.endswith("l") and isinstance(content, list) else [content]))
        return (text if is_altered else spliced(text, chance)).encode()
    content = spliced(content, chance).encode()
    content = gzip.compress(content, mtime=0) if name.endswith("gz") else content
    return content if is_altered else content[: chance.randint(0, len(content))] + chance.randbytes(1)


@pytest.mark.filterwarnings("ignore:.*(ill-formed span label|read as no label)")
@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_is_refused_by_name_or_is_read_and_filled(saved, name):
    chance, outcomes = random.Random(name), set()
    for _ in range(ROUNDS):
        path = saved(name, damaged(name, chance))
        options = {"column": "head"} if name == "heads.conllu" else {"scheme": "BIOES"}
        try:
            document = Document.load(path, unmarked="O", labelled=chance.random() < 0.8, **options)
            data = document.dataset()
        except InputError as error:
            assert str(error).startswith(str(path)) and "\n" not in str(error)
            outcomes.add("refused")
            continue
        labels = data.split(["0"] * data.token_count)
        filled = "".join(
            document.fill(
                Prediction([*{label for own in labels for label in own}], labels, data.split(np.ones(data.token_count)))
            )
        )
        assert bool(filled) >= bool(len(data))
        outcomes.add("read")
    assert outcomes == {"read", "refused"}


def test_a_damaged_dictionary(saved):
    chance = random.Random(0)
    for _ in range(ROUNDS):
        with suppress(InputError):
            assert all(emjax.read_dictionary(saved("a.tsv", spliced("run\tN|V\nà la\tA\n", chance))).values())


@pytest.mark.parametrize("model", sorted((Path(__file__).parents[1] / "saved" / "1").iterdir()), ids=lambda p: p.name)
def test_a_damaged_model_is_refused_by_name_or_opens(tmp_path, model):
    folder, chance = Path(shutil.copytree(model, tmp_path / "model")), random.Random(model.name)
    text = (folder / "model.json").read_text("utf-8")
    for _ in range(ROUNDS // 3):
        new = json.dumps(altered(json.loads(text), chance)) if chance.random() < 0.8 else spliced(text, chance)
        (folder / "model.json").write_text(new, "utf-8")
        try:
            assert isinstance(emjax.load(folder), emjax.Fitted)
        except InputError as error:
            assert str(error).startswith(str(folder))
    (folder / "model.json").write_text(re.sub(r'"version": \d+', '"version": 999', text), "utf-8")
    with pytest.raises(InputError, match="upgrade emjax"):
        emjax.load(folder)
    (folder / "model.json").write_text(text, "utf-8")
    arrays = next(folder.glob("*.safetensors"))
    arrays.write_bytes(arrays.read_bytes()[:-1])
    with pytest.raises(InputError, match="damaged"):
        emjax.load(folder)
