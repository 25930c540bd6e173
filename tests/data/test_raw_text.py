"""Plain text, and the exports of annotation tools."""

import json

import numpy as np
import pytest

import emjax
from emjax import Dataset, InputError
from emjax.data.formats import Document
from emjax.data.formats.jsonl import records_of
from emjax.data.formats.writing import Prediction
from tests.data.documents import filled

TEXT = "😀 See New York, then Rome."
TOKENS = ["😀", "See", "New", "York", ",", "then", "Rome", "."]
LABELS = ["O", "O", "B-LOC", "I-LOC", "O", "O", "B-CITY", "O"]


def values(shift=0):
    return [
        {"start": 6 + shift, "end": 14 + shift, "text": "New York", "labels": ["LOC"]},
        {"start": 21 + shift, "end": 25 + shift, "text": "Rome", "labels": ["CITY"]},
    ]


def annotation(marked, control="ner", **fields):
    return {
        "result": [{"from_name": control, "to_name": "body", "type": "labels", "value": v} for v in marked],
        **fields,
    }


def task(*annotations):
    return {"id": 7, "data": {"body": TEXT}, "annotations": list(annotations)}


@pytest.fixture
def export(saved):
    """A list is saved as Label Studio does, and an object as doccano does."""
    return lambda content: saved("a.json" if isinstance(content, list) else "a.jsonl", json.dumps(content))


@pytest.mark.parametrize(
    ("line", "tokenize", "tokens"),
    [
        ("Rabiner, L.R. (1989).", "words", "Rabiner , L.R. ( 1989 ) ."),
        ("हिन्दी Vie\u0323\u0302t 1,200.5 東京", "words", "हिन्दी Vie\u0323\u0302t 1,200.5 東 京"),
        ("go👨🏻\u200d🚒🇫🇷!", "words", "go 👨🏻\u200d🚒 🇫🇷 !"),
        ("a." * 9 + "b", "words", "a.a.a.a.a.a.a.a.a.b".replace(".", " . ")),
        (
            "(http://a.io/b?c=1), a.b@c-d.org. @jo_1 #1 #go a@b",
            "words",
            "( http://a.io/b?c=1 ) , a.b@c-d.org . @jo_1 # 1 #go a @ b",
        ),
        ("do n't\u00a0e-mail", "spaces", "do n't e-mail"),
        ("AC e\u0301", "characters", "A C e\u0301"),
    ],
)
def test_plain_text_is_cut_into_tokens(saved, line, tokenize, tokens):
    data = emjax.read(saved("a.TXT", f"\ufeff\r\n{line} \r\n\r\n\r\n#"), tokenize=tokenize)
    assert (data.tokens(), data.where(1)[-6:]) == ([tokens.split(), ["#"]], "line 5")


def test_plain_text_is_written_and_labelled(tmp_path):
    emjax.write(Dataset([["Hi", "!"], ["é"]]), path := tmp_path / "a.txt", encoding="latin-1")
    assert filled(Document.load(path, encoding="latin-1"), [["A", "B"], ["A"]]) == "Hi\tA\n!\tB\n\né\tA\n\n"
    with pytest.raises(InputError, match=r"not UTF-8 text.*--encoding"):
        emjax.read(path)
    for data in (Dataset([["Hi!"]]), Dataset([["Hi"]], [["A"]])):
        with pytest.raises(InputError, match="cannot hold"):
            emjax.write(data, path)


@pytest.mark.parametrize(
    ("content", "kind"),
    [("a\tX\nb\tY\n", "columns"), ("a NN O\nb NN O\nc NN O\n\n" * 2, "columns"), ("x,y\n" + "1.5,2\n" * 5, "csv")],
)
def test_other_formats_are_not_taken_for_text(saved, content, kind):
    with pytest.raises(InputError, match=f"--format {kind}, or --format text"):
        emjax.read(path := saved("a.txt", content))
    assert len(emjax.read(path, format="text")) > len(emjax.read(path, format=kind))


@pytest.mark.parametrize(
    "content",
    [
        [task(annotation(values()))],
        [task(annotation(values(1)))],
        [task(annotation([], was_cancelled=True), annotation(values(), completed_by=1), annotation(values()[::-1]))],
        [task(annotation([]), annotation(values(), ground_truth=True))],
        [{"text": TEXT, "id": 1, "ner": values(), "annotator": 1, "created_at": "2021-03-09"}],
        {"id": 1, "text": TEXT, "label": [[7, 15, "LOC"], [22, 26, "CITY"]], "Comments": []},
        {"data": TEXT, "labels": [[6, 14, "LOC"], [21, 25, "CITY"]]},
        {
            "text": TEXT,
            "entities": [
                {"id": 1, "label": "LOC", "start_offset": 7, "end_offset": 15},
                {"id": 2, "label": "CITY", "start_offset": 21, "end_offset": 26},
            ],
            "relations": [],
        },
    ],
    ids=["tasks", "in UTF-16", "agreed", "ground truth", "minimal", "doccano", "in code points", "relations"],
)
def test_exports(export, content):
    data = emjax.read(path := export(content), unmarked="O")
    assert (data.tokens(), data.labels()) == ([TOKENS], [LABELS])
    assert emjax.read(path, unmarked="unknown").labels() == [[None if label == "O" else label for label in LABELS]]
    with pytest.raises(InputError, match=r"--unmarked O .* --unmarked unknown.*in Python: unmarked="):
        emjax.read(path)


def test_a_task_that_nobody_annotated_is_unlabelled(export):
    data = emjax.read(export([task(), task(annotation([]))]), unmarked="O")
    assert data.labels() == [[None] * 8, ["O"] * 8]
    minimal = emjax.read(export([{"text": TEXT}, {"text": TEXT, "annotation_id": 3}]), unmarked="O")
    assert minimal.labels() == data.labels()


def test_a_crowd_that_disagrees_votes_and_a_few_people_give_sets(export):
    people = [annotation(values(), completed_by=1), *(annotation([], completed_by={"id": who}) for who in (2, 3))]
    data = emjax.read(export([task(*people)]), unmarked="O")
    assert not data.annotated.any()
    assert [*data.votes.records(data.offsets)] == [{"1": LABELS, "2": ["O"] * 8, "3": ["O"] * 8}]
    for tasks in ([task(*people[:2])], [task(*people), task(people[0])]):
        data = emjax.read(export(tasks), unmarked="O")
        assert (data.votes, data.labels()[0]) == (None, [label if label == "O" else [label, "O"] for label in LABELS])
    marked_once = emjax.read(export([task(*people[:2])]), unmarked="unknown")
    assert marked_once.labels() == [[None if label == "O" else label for label in LABELS]]


def test_a_handle_may_be_marked_without_its_sign(export):
    data = emjax.read(
        export({"text": "@jo " * 10, "label": [[4 * n + 1, 4 * n + 3, "X"] for n in range(10)]}), unmarked="O"
    )
    assert (data.tokens()[0][:2], data.labels()[0][:2]) == (["@", "jo"], ["O", "B-X"])


def test_joining_text_to_tokens_that_were_cut_otherwise_is_not_silent(saved):
    labelled, path = Dataset([["Lee,", "A.", "1992."]], [["a", "a", "d"]]), saved("a.txt", "Ng, B. 1989.")
    with pytest.warns(UserWarning, match="a.txt.*tokenize set to 'spaces'"):
        labelled + emjax.read(path)
    assert (labelled + emjax.read(path, tokenize=labelled.tokenize)).tokens()[1] == ["Ng,", "B.", "1989."]


def test_spans_that_cut_or_share_tokens(export):
    def read(*marked, **options):
        data = emjax.read(export({"text": "Googlers of York", "label": marked}), unmarked="O", **options)
        return list(zip(*data.tokens(), *data.labels(), strict=True))

    assert read([0, 6, "ORG"])[:2] == [("Google", "B-ORG"), ("rs", "O")]
    assert read([11, 16, "A"], [12, 16, "B"])[2] == ("York", ["B-A", "B-B"])
    assert [label for _, label in read([0, 11, "A"], [9, 16, "B"], [0, 8, "C"], overlaps="longest")] == [
        "B-A",
        "I-A",
        "O",
    ]
    with pytest.raises(InputError, match=r"line 1: the spans A at 0-16 and B at 12-16 overlap.*--overlaps"):
        read([0, 16, "A"], [12, 16, "B"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            [task(annotation(values(2)))],
            "item 7: the span LOC at 8-16 says that it covers 'New York', but .*'w York, '",
        ),
        ({"text": "ab", "label": [[1, 3, "X"]]}, "line 1: the span X at 1-3 is empty or outside"),
        (
            {"text": "ab", "label": [[0, 1, "X"], "positive"]},
            "expected a span with a start, an end and a label, not 'positive'",
        ),
        (
            {"text": "abc " * 10, "label": [[4 * n + 1, 4 * n + 4, "X"] for n in range(10)]},
            "10 of 10 spans start or end",
        ),
        ([{"data": {"title": "a", "body": "b"}}], "--features may name another: title, body"),
        ([task(annotation([{"start": 0, "end": 1, "taxonomy": [["a"]]}]))], "expected a span with a start"),
        ([{"tokens": ["a"]}], "JSON Lines"),
        ({"text": "a b", "tokens": [{"text": "b", "start": 1, "end": 2}]}, "token at 1-2 is 'b', but the text has ' '"),
        ({"tokens": [{"text": "b", "start": 0, "end": 1}], "spans": []}, 'expected an object with a "text"'),
    ],
)
def test_a_bad_export_is_named_with_the_cause(export, content, message):
    with pytest.raises(InputError, match=message):
        emjax.read(export(content), unmarked="O")


def test_predictions_take_the_tools_own_form(export):
    def filled(content, labels=LABELS, **extras):
        return json.loads(
            "".join(Document.load(export(content), labelled=False).fill(Prediction(labels, [labels], **extras)))
        )

    extras = {"confidences": [np.arange(8) / 10], "top_k": [[(LABELS, 0.5), (["O"] * 8, 0.25)]]}
    extras["of_spans"] = lambda: [np.array([0.15, 0.55])]
    spans = [[7, 15, "LOC"], [22, 26, "CITY"]]
    assert filled({"id": 1, "text": TEXT, "label": [[0, 2, "X"]]}, **extras) == {
        "id": 1,
        "text": TEXT,
        "label": spans,
        "confidences": [0.15, 0.55],
        "top_k": [{"label": spans, "probability": 0.5}, {"label": [], "probability": 0.25}],
    }
    assert filled({"text": TEXT}, [label[2:] or label for label in LABELS])["label"] == spans
    assert filled({"text": TEXT, "entities": [], "relations": []})["entities"][0]["start_offset"] == 7
    assert filled([{"text": TEXT}]) == [{"text": TEXT, "label": values()}]
    (done,) = filled([given := task(annotation(values()[:1]))], **extras)
    best, first, second = done.pop("predictions")
    assert (done, first["score"], second["result"]) == (given, 0.5, [])
    assert [(each["value"], each["from_name"], each["score"]) for each in best["result"]] == [
        (values()[0], "ner", 0.15),
        (values()[1], "ner", 0.55),
    ]


def test_a_prediction_replaces_only_emjaxs_own(export):
    theirs = {"model_version": "spacy", "result": []}
    content = [task() | {"predictions": [{"model_version": "emjax, rank 2"}, theirs, {"model_version": "emjax"}]}]
    (done,) = json.loads(filled(Document.load(export(content)), [LABELS]))
    assert (len(done["predictions"][0]["result"]), done["predictions"][1:]) == (2, [theirs])


def minimal(*annotations):
    """The same task, as JSON-MIN has it."""
    return [
        {"id": 7, "text": TEXT, "annotation_id": each.get("id", number), "annotator": each.get("completed_by")}
        | {name: each[name] for name in each.keys() & {"created_at", "updated_at"}}
        | {
            name: [result["value"] for result in each["result"] if result["from_name"] == name]
            for name in {result["from_name"] for result in each["result"]}
        }
        for number, each in enumerate(annotations, 1)
    ]


BOTH_EXPORTS = pytest.mark.parametrize("form", [lambda *each: [task(*each)], minimal], ids=["JSON", "JSON-MIN"])


@BOTH_EXPORTS
@pytest.mark.parametrize(
    ("newer", "older"),
    [
        ({"created_at": "2024-03-02T08:00:00Z", "id": 1}, {"created_at": "2024-03-02T09:00:00+02:00", "id": 2}),
        ({"created_at": "2024-01-01", "updated_at": "2024-05-01"}, {"created_at": "2024-03-01"}),
        ({"id": 9}, {"id": 3}),
    ],
)
def test_of_one_persons_annotations_the_newer_stands(export, form, newer, older):
    pair = annotation(values(), completed_by=1, **newer), annotation(values()[:1], completed_by=1, **older)
    assert [emjax.read(export(form(*each)), unmarked="O").labels() for each in (pair, pair[::-1])] == [[LABELS]] * 2


@pytest.mark.parametrize("people", [2, 3])
def test_the_minimal_export_gives_what_the_full_one_does(export, people):
    said = [annotation(values()[:who], completed_by=who) for who in range(people)]
    full, flat = ([*records_of(emjax.read(export(form), unmarked="O"))] for form in ([task(*said)], minimal(*said)))
    assert (len(flat), flat) == (1, full)
    written = json.loads(filled(Document.load(export(minimal(*said)), labelled=False), [LABELS]))
    assert [record["ner"] for record in written] == [values()] * people


@BOTH_EXPORTS
def test_of_two_controls_column_picks_one(export, form):
    verb = annotation([{"start": 2, "end": 5, "text": "See", "labels": ["VERB"]}], "pos")
    both = {"result": annotation(values())["result"] + verb["result"]}
    path = export(form(both) + [record | {"id": 8} for record in form(verb)])
    assert emjax.read(path, unmarked="O", column="ner").labels() == [LABELS, ["O"] * 8]
    assert emjax.read(path, unmarked="O", column="pos").labels() == [["O", "B-VERB", *"OOOOOO"]] * 2
    assert emjax.read(path, unmarked="O", column="pos").reading["from_name"] == "pos"
    for options, message in (({}, "each hold spans; choose one with --column"), ({"column": "nerr"}, "mean 'ner'")):
        with pytest.raises(InputError, match=message):
            emjax.read(path, unmarked="O", **options)


def prodigy(**fields):
    edges = [(0, 3), (4, 12), (12, 14)]
    tokens = [{"text": "See New York's"[a:b], "start": a, "end": b, "id": n} for n, (a, b) in enumerate(edges)]
    span = {"start": 4, "end": 12, "text": "New York", "label": "LOC", "token_start": 1, "token_end": 1}
    return {"text": "See New York's", "tokens": tokens, "spans": [span], "answer": "accept"} | fields


def test_prodigy_has_its_own_tokens_and_spans(export):
    document = Document.load(export(prodigy()), unmarked="O")
    data = document.dataset()
    assert (data.tokens(), data.labels()) == ([["See", "New York", "'s"]], [["O", "B-LOC", "O"]])
    unmarked = {name: value for name, value in prodigy().items() if name != "spans"}
    assert emjax.read(export(unmarked), unmarked="O").labels() == [["O"] * 3]
    assert json.loads(filled(Document.load(export(unmarked), labelled=False), data.labels())) == prodigy()


@pytest.mark.parametrize("answer", ["reject", "ignore"])
def test_what_prodigys_annotators_did_not_accept_is_never_gold(export, answer):
    untokenised = {"text": "See York", "spans": [{"start": 4, "end": 8, "label": "LOC"}], "answer": answer}
    for record in (prodigy(answer=answer), untokenised):
        assert not emjax.read(export(record), unmarked="O").annotated.any()
    one_span = prodigy(spans=[prodigy()["spans"][0] | {"answer": answer}])
    assert not emjax.read(export(one_span), unmarked="unknown").annotated.any()


def test_prodigys_annotators_are_compared(saved):
    records = [prodigy(_input_hash=5, _annotator_id="ann"), prodigy(_input_hash=5, _annotator_id="bo", spans=[])]
    data = emjax.read(saved("a.jsonl", "\n".join(map(json.dumps, records))), unmarked="O")
    assert data.labels() == [["O", ["B-LOC", "O"], "O"]]


@pytest.mark.filterwarnings("error")
def test_an_export_that_ends_in_texts_that_nobody_opened_gives_a_warning(saved):
    marked, blank = (json.dumps({"text": "Rome won", "label": spans}) + "\n" for spans in ([[0, 4, "LOC"]], []))
    emjax.read(saved("a.jsonl", (marked + blank * 12) * 5), unmarked="O")
    with pytest.warns(UserWarning, match="the last 31 texts have no spans"):
        emjax.read(saved("a.jsonl", (marked + blank) * 5 + blank * 30), unmarked="O")
