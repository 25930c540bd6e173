"""Models that earlier releases saved still open, and give the marginals that they gave.

Add a folder under tests/saved for each new format version, and never change an old one.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import emjax

SAVED = Path(__file__).with_name("saved")


@pytest.mark.parametrize("folder", sorted(SAVED.glob("*/*")), ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_a_saved_model_predicts_what_it_did(folder):
    fitted = emjax.load(folder)
    data = emjax.read(next(folder.glob("input.*")), column=fitted.column)
    assert_allclose(
        np.concatenate(fitted.marginals(data)), json.loads((folder / "marginals.json").read_text()), atol=1e-4
    )


def test_a_model_of_votes_that_took_middles_for_plain_tags_still_does():
    """Version 0.1.0 saved such models."""
    data = emjax.Dataset(["abc"], votes=[{"one": ["B-x", "M-x", "E-x"]}])
    model, _ = emjax.prepare(emjax.MajorityVote(labels=["B-x", "E-x", "M-x", "O"]), data)
    marginals = emjax.Fitted(model.replace(allowed_transitions=None), ()).marginals(data)[0]
    assert_allclose(marginals, np.eye(4)[[0, 2, 1]], atol=1e-4)
