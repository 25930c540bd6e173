"""The manual's figures are those that the experiments saved."""

import json
import sys

import numpy as np
import pytest

from experiments import __main__ as command
from experiments import harness, tables, transliteration


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
def test_the_tables_are_those_of_the_saved_results(page):
    text = page.read_text("utf-8")
    assert tables.GENERATED.search(text)
    assert tables.filled(text) == text, "run python -m experiments --saved"


def test_every_experiment_has_a_table_of_test_scores():
    scripts = [path.stem for path in tables.SAVED.parent.glob("*.py") if "run(measure" in path.read_text("utf-8")]
    assert sorted(command.names()) == sorted(scripts)
    assert {tables.saved(name).split for name in scripts} == {"test"}


def test_a_table_has_means_and_deviations_over_the_seeds(tmp_path, monkeypatch):
    def measure(seed, split):
        yield from [("varies", 1, 10 + 2 * seed), ("varies", 5, 7), ("has a gap", 5, seed)]

    monkeypatch.setattr(sys, "argv", ["experiment", "--out", str(tmp_path)])
    harness.run(measure, setting="Size", value="Score")
    rows = (tmp_path / "test_experiments.md").read_text("utf-8").splitlines()
    assert rows[-2:] == ["| varies | 12.0 ± 2.0 | 7.0 |", "| has a gap |  | 1.0 ± 1.0 |"]
    assert json.loads((tmp_path / "test_experiments.json").read_text())["results"]["varies"]["1"] == [10, 12, 14]


def test_the_first_weights_of_transliteration_favour_the_letters_of_a_cipher():
    random = np.random.default_rng(0)
    names = ["".join(random.choice(list("abcdef"), 3)) for _ in range(100)]
    pairs = [(name, name.translate(str.maketrans("abcdef", "zyxwvu"))) for name in names]
    weights = transliteration.model1_weights(pairs, [list("abcdef"), list("zyxwvu")])
    assert np.isfinite(weights).all()
    np.testing.assert_array_equal(weights[2:, 2:] > 0, np.eye(6, dtype=bool))
