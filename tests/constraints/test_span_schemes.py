"""A rule on a span type means the same in every scheme of span labels."""

import itertools

import pytest

import emjax
from emjax import constraints as C

SCHEMES = {
    "BIO": lambda size, touches: ["B"] + ["I"] * (size - 1),
    "IOB1": lambda size, touches: ["B" if touches else "I"] + ["I"] * (size - 1),
    "BIOES": lambda size, touches: ["S"] if size == 1 else ["B"] + ["I"] * (size - 2) + ["E"],
    "BILOU": lambda size, touches: ["U"] if size == 1 else ["B"] + ["I"] * (size - 2) + ["L"],
    "BMES": lambda size, touches: ["S"] if size == 1 else ["B"] + ["M"] * (size - 2) + ["E"],
}
PIECES = [("O", 1), ("X", 1), ("X", 2), ("X", 3), ("Y", 1)]
EXAMPLES = list(itertools.product(PIECES, repeat=3))
MEANINGS = {
    C.contains("X"): lambda sizes, kinds: not sizes,
    C.count("X", at_most=0): lambda sizes, kinds: len(sizes),
    C.count("X", 2, 2): lambda sizes, kinds: abs(len(sizes) - 2),
    C.count("X", 2): lambda sizes, kinds: max(2 - len(sizes), 0),
    C.run_length("X", 2, 2): lambda sizes, kinds: sum(abs(size - 2) for size in sizes),
    C.kinds("X"): lambda sizes, kinds: kinds - {"O"} != {"X"},
}


def labelled(pieces, scheme):
    labels = []
    for (previous, _), (kind, size) in itertools.pairwise([("O", 1), *pieces]):
        labels += ["O"] if kind == "O" else [f"{prefix}-{kind}" for prefix in SCHEMES[scheme](size, previous == kind)]
    return labels


@pytest.mark.parametrize("scheme", SCHEMES)
def test_spans_are_counted_and_measured(scheme):
    labels = [labelled(pieces, scheme) for pieces in EXAMPLES]
    data = emjax.Dataset([["word"] * len(each) for each in labels], labels)
    facts = [([size for kind, size in pieces if kind == "X"], set(dict(pieces))) for pieces in EXAMPLES]
    expected = [[meaning(*each) for meaning in MEANINGS.values()] for each in facts]
    for model in (emjax.Model(), emjax.Model().prepare(data)):
        assert model.task.report(list(MEANINGS), data).violations.tolist() == expected


@pytest.mark.parametrize("scheme", SCHEMES)
def test_bio_allows_exactly_the_well_formed_labellings(scheme):
    pieces = list(itertools.product("OXY", [1])) + list(itertools.product("XY", [2, 3]))
    made = (labelled(chosen, scheme) for count in (1, 2, 3) for chosen in itertools.product(pieces, repeat=count))
    well_formed = sorted({tuple(labels) for labels in made if len(labels) == 3})
    model = emjax.Model().prepare(emjax.Dataset(["abc"] * len(well_formed), well_formed))
    every = sorted(itertools.product(model.labels, repeat=3))
    report = model.task.report([C.bio()], emjax.Dataset(["abc"] * len(every), every))
    assert list(itertools.compress(every, report.violations[:, 0] == 0)) == well_formed
