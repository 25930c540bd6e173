"""Reading, checking and writing heads."""

import itertools

import numpy as np
import pytest

import emjax
from emjax import InputError
from emjax.data.formats import Document
from emjax.data.parsing import tags_of, treebank
from emjax.models.parsers import CRFParser, ValenceParser
from emjax.tasks import parsing
from tests.data.documents import filled
from tests.parsers.sentences import fits, trees_of

TEXT = """# text = Vamonos al mar
1-2\tVamonos\t_\t_\t_\t_\t_\t_\t_\t_
1\tVamos\tir\tVERB\tv\tMood=Imp\t0\troot\t_\t_
2\tnos\tyo\tPRON\tp\t_\t_\tobj\t_\t_
2.1\tya\t_\t_\t_\t_\t_\t_\t1:advmod\t_
3\tmar\tmar\t_\tn\t_\t1|2\tobl\t_\tSpaceAfter=No

"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.conllu"


def test_heads_are_read_with_their_tags_and_written_back(path):
    path.write_text(TEXT)
    data = emjax.read(path, column="head")
    assert (data.labels(), tags_of(data).tolist()) == ([[0, None, [1, 2]]], ["VERB", "PRON", None])
    emjax.write(data, path)
    back = emjax.read(path, column="head")
    assert (back.tokens(), back.labels(), tags_of(back).tolist()) == (
        data.tokens(),
        data.labels(),
        ["VERB", "PRON", None],
    )


def test_specific_tags_stand_in_if_there_are_no_universal_ones(path):
    path.write_text(TEXT.replace("VERB", "_").replace("PRON", "_"))
    assert tags_of(emjax.read(path, column="head")).tolist() == ["v", "p", "n"]


def test_filling_changes_only_the_heads(path):
    path.write_text(TEXT)
    written = filled(Document.load(path, column="head"), [[0, 1, 1]])
    assert written == TEXT.replace("_\tobj", "1\tobj").replace("1|2", "1")


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("x", r"a.conllu, line 6: a head is a number.*'x'"),
        ("-1", "line 6: a head is a number"),
        ("9" * 30, "line 6: a head is a number"),
        ("4", r"a.conllu, example at line 3, token 3 \('mar'\): has head 4, but the sentence has 3 word"),
        ("1|7", "token 3 .*has head 7"),
        ("3", "example at line 3, token 3 .*cycle"),
    ],
)
def test_a_bad_head_is_named(path, cell, message):
    path.write_text(TEXT.replace("1|2", cell))
    with pytest.raises(InputError, match=message):
        emjax.prepare(CRFParser(), emjax.read(path, column="head"))


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (CRFParser(), treebank(["ab", "abcde"], heads=[[2, 0], [2, 3, 4, 5, 3]]), r"example 1, token [234] .*cycle"),
        (CRFParser(), treebank(["ab"], heads=[["NOUN", None]]), "token 0 .*not 'NOUN'"),
        (CRFParser(), treebank(["ab"], heads=[[{0: 0.5, 2: 0.5}, None]]), "not probabilities"),
        (CRFParser(), treebank(["a", "a" * 513]), "example 1: 513 words are past a parser's limit of 512"),
        (CRFParser(), treebank(["a"], dictionary={"a": [0]}), "no dictionary"),
        (CRFParser(states=3), treebank(["a"]), "takes no labels, states"),
        (CRFParser(scorer=emjax.Features()), treebank(["a"]), "Biaffine"),
        (ValenceParser(), treebank(["a"]), "needs from 1 to 2,048 distinct tags"),
    ],
)
def test_what_a_parser_cannot_use_is_refused(model, data, message):
    with pytest.raises(InputError, match=message):
        emjax.prepare(model, data)


def test_tags_must_match_the_words():
    with pytest.raises(InputError, match="example 1: expected a list of 2 tags"):
        treebank(["a", "ab"], [["X"], "XY"])
    with pytest.raises(InputError, match="trained on tagged words"):
        CRFParser().prepare(treebank(["a"], [["X"]])).task.evidence(treebank(["a"]))
    with pytest.warns(UserWarning, match="knows tags such as 'X', and none of those here"):
        CRFParser().prepare(treebank(["a"], [["X"]])).task.evidence(treebank(["a"], [["Y"]]))


def test_a_parser_trained_without_tags_ignores_them():
    model = CRFParser().prepare(treebank(["ab"]))
    np.testing.assert_equal(model.encode(treebank(["ab"], [["X", "Y"]])), model.encode(treebank(["ab"])))


@pytest.mark.parametrize("projective", [True, False])
def test_the_fewest_heads_are_forgotten_that_leave_a_tree(projective):
    def is_acyclic(given):
        try:
            parsing.check_heads(treebank(["abcd"], heads=[given]))
        except InputError:
            return False
        return True

    choices = [None, 0, 1, 2, 3, 4, [1, 3], [0, 4]]
    drawn = np.random.default_rng(0).integers(len(choices), size=(400, 4))
    given = list(filter(is_acyclic, ([choices[index] for index in row] for row in drawn)))
    with pytest.warns(UserWarning, match=r"given heads fit no \w+Tree with the others.*the first is at example"):
        evidence = CRFParser(projective=projective).task.evidence(treebank(["abcd"] * len(given), heads=given))

    trees = trees_of(4, projective)
    for row, is_kept in zip(given, evidence.informative[evidence.row].reshape(-1, 4), strict=True):
        assert any(fits(tree[is_kept], list(itertools.compress(row, is_kept))) for tree in trees)
        agreements = [
            sum(want is not None and fits([h], [want]) for h, want in zip(t, row, strict=True)) for t in trees
        ]
        assert is_kept.sum() == max(agreements)


def test_exactly_the_heads_that_fit_no_projective_tree_are_suspect():
    def completed(kind, words):
        trees = [tuple(map(int, tree)) for tree in trees_of(words, kind)]
        return {given for tree in trees for given in itertools.product(*((head, None) for head in tree))}

    possible, acyclic = completed(True, 5), list(completed(False, 5))
    data = treebank([["word"] * 5] * len(acyclic), None, [list(given) for given in acyclic])
    assert (data.per_example(parsing._suspect(data)) == 0).tolist() == [given in possible for given in acyclic]


def test_a_block_holds_sentences_of_similar_lengths_and_a_bounded_number_of_arcs():
    random = np.random.default_rng(0)
    lengths = np.append(random.gamma(2, 8, 9000).astype(int) + 1, [150, parsing.MAX_WORDS])
    data = emjax.Dataset(["a"] * lengths.sum(), lengths=lengths)
    placements = list(parsing.place(data, random.permutation(len(data)), None))
    for token, example, _ in placements:
        rows, words = token.shape[1:]
        assert rows == 1 or rows * words**2 <= parsing.MOST_ARCS
        real = np.arange(words) < np.where(example < 0, 0, lengths[example])[..., None]
        np.testing.assert_array_equal(token, np.where(real, data.offsets[example][..., None] + np.arange(words), -1))
    placed = np.concatenate([each.example[each.example >= 0] for each in placements])
    assert sorted(placed) == list(range(len(data)))
    assert (np.diff(lengths[placed]) >= 0).all()
    assert len(placements) < len(np.unique(np.searchsorted(parsing.WIDTHS, lengths)))


def test_the_widths_are_the_cheapest_in_padding_and_shapes():
    lengths = np.sort(np.random.default_rng(0).gamma(2, 9, 30_000).astype(int).clip(1, 128))

    def cost(widths):
        return (widths[np.searchsorted(widths, lengths)] ** 2).sum() + len(widths) * parsing.SHAPE_COST

    smaller = parsing.WIDTHS[parsing.WIDTHS < 128]
    choices = (
        np.array([*some, 128]) for count in range(len(smaller)) for some in itertools.combinations(smaller, count)
    )
    data = emjax.Dataset(["a"] * lengths.sum(), lengths=lengths)
    chosen = np.array([each.token.shape[-1] for each in parsing.place(data, np.arange(len(data)), None)])
    assert len(chosen) > 2 and cost(chosen) == min(map(cost, choices))
