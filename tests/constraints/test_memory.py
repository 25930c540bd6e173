"""Work under rules holds no more than it needs, and what is too large is refused."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings

import emjax
from emjax import constraints as C
from emjax.constraints import search
from emjax.errors import InputError
from emjax.structures import Chain, hardware
from tests import laws
from tests.constraints import oracle
from tests.constraints.oracle import CHANGES, ENDS, HAS_B, ONE_RUN, YEAR, token_lists
from tests.constraints.test_inference import check_marginals
from tests.structures.chains import chains

CASES = [HAS_B, ONE_RUN.soft(1.2), CHANGES.soft(0.4), oracle.either(YEAR, ENDS)]
SEVEN = list("abcdefg")


@settings(max_examples=15)
@given(chains(), token_lists)
def test_segments_agree_with_enumeration(chain, tokens):
    # No other test has this `max_states`, so nothing that was compiled without segments is used again.
    structure = oracle.constrain(chain, CASES, tokens, max_states=999)
    truth, violations = oracle.enumerate_constrained(chain, CASES, tokens)
    with mock.patch.object(hardware, "MOST_ARCS", 0):
        check_marginals(structure, chain, truth, violations)
        laws.check_laws(structure, truth)


def test_one_long_document_needs_little_memory():
    rules = C.compile_rules(C.single_run(), SEVEN)

    def answers(unary):
        structure = rules.apply(Chain(unary, jnp.zeros((7, 7))))
        return structure.marginals().unary, structure.argmax()

    compiled = jax.jit(answers).lower(jax.ShapeDtypeStruct((100_000, 7), jnp.float32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2e8  # one number for each arc would be 1.3e9


def test_a_block_of_many_examples_shrinks_as_the_automata_grow():
    data = emjax.Dataset([SEVEN * 9] * 400, [SEVEN * 9] * 400)
    _, batch = emjax.prepare(emjax.HMM(), data, constraints=C.soft(C.single_run(), 1))
    assert batch.buckets[0].examples.labels[0].size * 449 * 7 <= hardware.MOST_ARCS


def test_a_beam_that_would_not_fit_is_refused_before_any_work():
    rules = C.compile_rules(C.count("a", at_most=5000), SEVEN, exact=False)
    with pytest.raises(InputError, match="a beam over 100,000 tokens"):
        jax.eval_shape(lambda unary: rules.apply(Chain(unary, jnp.zeros((7, 7)))).infer(), np.zeros((100_000, 7)))


def test_a_refusal_on_the_host_arrives_as_itself(monkeypatch):
    monkeypatch.setattr(search, "MAX_CELLS", 20)
    fitted = emjax.fit(emjax.HMM(), emjax.Dataset(["abab"], ["ABAB"]), precision=C.Precision(False, max_states=0))
    with pytest.raises(InputError, match=r"^exact decoding of an example needs over"):
        fitted.with_constraints(C.single_run()).predict(["abab"])
