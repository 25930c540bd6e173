"""Data sets: what goes in comes out, and what cannot be used is named."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from emjax import Dataset, InputError
from emjax.data import layout, spans
from emjax.tasks.tagging import choose_labels


def test_every_way_to_give_arrays_is_the_same_data():
    values, labels = np.arange(12.0).reshape(2, 3, 2), np.array([[0, -1, 1], [1, 1, -1]])
    forms = [
        Dataset(values, labels),
        Dataset(list(values), list(labels)),
        Dataset(values.tolist(), [[0, None, 1], [1, 1, "_"]]),
        Dataset(values.reshape(6, 2), labels.ravel(), lengths=[3, 3]),
    ]
    for data in forms:
        assert_array_equal(data.tokens(), values)
        assert data.labels() == [[0, None, 1], [1, 1, None]]
    assert Dataset(values.reshape(6, 2)).lengths.tolist() == [6]


def test_none_and_masks_are_missing():
    masked = Dataset([np.ma.masked_invalid([[1, np.nan], [np.nan, np.nan]])])
    assert_array_equal(masked.numbers(), Dataset([[[1, None], None]]).numbers())
    assert np.isnan(masked.numbers()).tolist() == [[False, True], [True, True]]


def test_slices_and_sums_keep_everything_in_step():
    data = Dataset(["ab", "", "cba"], ["AB", None, [{"A", "C"}, None, "C"]], weights=[1, 2, 3], kinds=[None, [], ["C"]])
    mixed = data[[2, 0]] + Dataset(["z"]) + data[1:2]
    assert mixed.tokens() == [list("cba"), list("ab"), ["z"], []]
    assert mixed.labels() == [[["A", "C"], None, "C"], ["A", "B"], [None], []]
    assert mixed.weights.tolist() == [3, 1, 1, 2]
    assert mixed.example_columns["kinds"].tolist() == [{"C"}, None, None, set()]
    assert (data[:1].label_names, mixed.where(0)) == (["A", "B"], "example 2")


def test_evidence_joins_labels_and_the_dictionary():
    labels = [[{"A", "B"}, None, {"A": 0.2, "B": 0.2, "C": 0.6}, None]]
    evidence = Dataset(["xxxy"], labels, dictionary={"x": ["B", "C"]}).evidence("ABC")
    assert evidence.allowed[evidence.row].tolist() == [[0, 1, 0], [0, 1, 1], [0, 1, 1], [1, 1, 1]]
    assert_allclose(evidence.targets[evidence.row], [[0, 0, 0], [0, 0, 0], [0, 0.25, 0.75], [0, 0, 0]])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Dataset([[1.0], [2.0, np.nan]]), "example 1, token 1: nan is not a finite number"),
        (lambda: Dataset(np.array([1, 2, np.inf]), lengths=[2, 1]), "example 1, token 0: inf is not"),
        (lambda: Dataset([[1e300]]), "example 0, token 0: 1e\\+300 is not a finite number under"),
        (lambda: Dataset([np.ones((2, 3)), np.ones((2, 4))]), r"example 1, token 0: has shape \(4,\)"),
        (lambda: Dataset([[[1, 2], [3]]]), "example 0, token 1: expected numbers of shape"),
        (lambda: Dataset([["a"], ["b", 2]]), "example 1, token 1: expected a string"),
        (lambda: Dataset([[1], ["b"]]), "example 1, token 0: expected a number"),
        (lambda: Dataset([[{"f": np.nan}]]), "example 0, token 0: feature 'f' is nan"),
        (lambda: Dataset(["a", "bc"], ["A", "B"]), "example 1: 2 tokens, but 1 labels"),
        (lambda: Dataset(["a", "b"], ["A"]), "2 examples, but labels for 1"),
        (lambda: Dataset(np.ones(5), lengths=[2, 4]), "example 1: the lengths must"),
        (lambda: Dataset(np.ones(5), lengths=[-1, 6]), "example 0: the lengths must"),
        (lambda: Dataset(["the dog"]), "example 0: split this text"),
        (lambda: Dataset([1, 2]), "example 0: an example is a sequence"),
        (lambda: Dataset(["ab"], [["A", set()]]), r"token 1 \('b'\): an empty set"),
        (lambda: Dataset(["a"], [[{"A": 0.5}]]), "sum to 0.5"),
        (lambda: Dataset(["a"], [[{"A": 2, "B": -1}]]), "from 0 to 1"),
        (lambda: Dataset(["abc"], [np.eye(3, dtype=int)]), "example 0: an array holds one label"),
        (lambda: Dataset(["a"], [[-2]]), "-2 is not a label"),
        (lambda: Dataset(["a", "b"], weights=[1, -1]), "example 1: a weight must be"),
        (lambda: Dataset(["a"], kinds=["city"]), "example 0: 'city' will not do as kinds"),
        (lambda: Dataset(["a"]) + Dataset([[1.0]]), "differ in kind"),
        (
            lambda: Dataset(["ab"], ["AA"], dictionary={"b": "B"}).evidence("AB"),
            r"\('b'\): is labelled A, but the dict",
        ),
    ],
)
def test_bad_input_names_the_example(make, message):
    with pytest.raises(InputError, match=message):
        make()


@given(st.lists(st.integers(1, 20) | st.integers(1, 3000), min_size=1, max_size=300), st.sampled_from([None, 1, 600]))
def test_every_token_is_placed_once_and_in_order(lengths, block_tokens):
    offsets, order = np.cumsum([0, *lengths]), np.arange(len(lengths))
    for placements in (layout.bucketed(offsets, order, block_tokens), layout.packed(offsets, order, block_tokens, 5)):
        lanes = []
        for token, _, count in placements:
            lanes += list(
                token.reshape(-1, token.shape[-1])
                if count is None
                else np.vstack(token.reshape(len(token), -1, count).mT)
            )
        assert sorted(np.concatenate([lane[lane >= 0] for lane in lanes])) == list(range(offsets[-1]))
        assert all((np.isin(lane[1:], [-1, *offsets]) | (np.diff(lane) == 1)).all() for lane in lanes)
        assert all(lane[0] in [-1, *offsets] for lane in lanes)


def test_packing_wastes_little_even_beside_one_long_example():
    lengths = np.append(np.random.default_rng(0).geometric(1 / 16, 20_000).clip(1, 160), 50_000)
    placements = list(layout.packed(np.cumsum([0, *lengths]), np.arange(len(lengths)), None, 17))
    assert len(placements) == 2
    assert sum(placement.token.size for placement in placements) < 1.06 * lengths.sum()


@pytest.mark.parametrize(
    ("labels", "allowed", "forbidden"),
    [
        ("O B-x I-x B-x", ("B-x", "B-x"), ("O", "I-x")),
        ("O I-x I-x B-x", ("O", "I-x"), ("O", "B-x")),
        ("O B-x E-x S-x", ("E-x", "S-x"), ("B-x", "O")),
    ],
)
def test_the_span_scheme_follows_the_labels(labels, allowed, forbidden):
    data = Dataset(["abcd"], [labels.split()])
    names = data.label_names
    moves = spans.allowed_transitions(names, data)
    assert moves[tuple(map(names.index, allowed))]
    assert not moves[tuple(map(names.index, forbidden))]
    assert spans.find(labels.split()) == {(1, 3, "x"), (3, 4, "x")}


def test_partial_bio_labels_stay_bio():
    data = Dataset(["abc", "def"], [[None, "B-x", "I-x"], [None, None, "I-y"]])
    labels = choose_labels(data, None, None)
    assert labels == ["B-x", "B-y", "I-x", "I-y", "O"]
    assert not spans.allowed_transitions(labels, data)[-1, labels.index("I-y")]
    with pytest.warns(UserWarning, match="would mark spans but for 'label'"):
        choose_labels(data, [*labels, "label"], None)


def test_contradictory_span_labels_are_named():
    data = Dataset(["ab", "cd", "ef"], [["B-x", "I-x"], ["B-x", "O"], ["O", "I-x"]])
    with pytest.raises(InputError, match=r"example 2, token 1 \('f'\): I-x cannot follow O"):
        spans.allowed_transitions(data.label_names, data)


def test_the_names_of_a_frames_columns():
    frame = pd.DataFrame({"x": [1.0], "X": [2.0], "y": [3.0]})
    data = Dataset([pd.DataFrame(), frame, frame[["y", "X", "x"]].rename(columns={"y": "Y"})])
    assert (data.feature_names, data.numbers().tolist()) == (["x", "X", "y"], [[1, 2, 3]] * 2)
    assert Dataset([pd.DataFrame(frame.to_numpy())]).feature_names is None


def test_a_gap_in_a_frame_is_a_missing_observation():
    frame = pd.DataFrame({"x": [1.0, None], "y": [2.0, 3.0]})
    for examples in (frame, [frame], [frame[:1], frame[1:][["y", "x"]]]):
        np.testing.assert_array_equal(Dataset(examples).numbers(), [[1, 2], [np.nan, 3]])


@pytest.mark.filterwarnings("error")
def test_half_precision_is_read_without_a_warning():
    assert Dataset(np.array([0.5, 6e4], np.float16)).numbers().tolist() == [[0.5], [6e4]]


def test_a_set_is_a_label_of_its_example_but_not_a_known_one():
    data = Dataset(["ab", "c", "", "d"], [["A", None], [{"A", "B"}], None, None])
    assert (data.known.tolist(), data.has_labels.tolist()) == ([True, False, False, False], [True, True, False, False])
