"""Labels that look like slips of the pen."""

import warnings

import pytest

from emjax import HMM, Dataset
from emjax.tasks.tagging import choose_labels


@pytest.mark.parametrize(
    ("labels", "pair"),
    [
        (["EMPTY", "full", "empty"], "'EMPTY' and 'empty'"),
        (["B-PER", "O", " B-PER "], "' B-PER ' and 'B-PER'"),
        (["caf\u00e9", "bar", "cafe\u0301"], r"'cafe\u0301' and 'caf\xe9'"),
    ],
    ids=["case", "spaces", "unicode"],
)
def test_labels_that_look_alike_are_warned_of(labels, pair):
    with pytest.warns(UserWarning) as caught:
        assert sorted(HMM().prepare(Dataset(["abc"], [labels])).labels) == sorted(labels)
    assert f"the labels {pair} differ only in case" in str(caught[0].message)


def test_labels_that_are_listed_may_look_alike():
    with warnings.catch_warnings(action="error"):
        assert list(choose_labels(Dataset(["xy"], ["aA"]), ["a", "A"], None)) == ["a", "A"]
