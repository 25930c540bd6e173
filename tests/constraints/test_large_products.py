"""Decoding without the whole product, pruned marginals, integer programs, and rules in conflict."""

import itertools
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose

from emjax import constraints as C
from emjax.errors import InputError
from emjax.structures import Chain, logspace
from tests.constraints import oracle
from tests.constraints.oracle import CHANGES, ENDS, FEW_A, HAS_B, LABELS, ONE_RUN, YEAR, token_lists
from tests.structures.chains import STEPS, chains, enumerate_chain

CASES = [HAS_B, ONE_RUN.soft(1.2), CHANGES.soft(0.4), oracle.either(YEAR, ENDS), FEW_A]
FIELDS = list("abcdefghijklm")


@given(chains(), token_lists)
def test_a_narrow_beam_is_a_distribution_that_keeps_the_hard_rules(chain, tokens):
    structure = oracle.constrain(chain, CASES, tokens, exact=False, max_states=0, width=1)
    truth, _ = oracle.enumerate_constrained(chain, CASES, tokens)
    log_partition, marginals = structure.infer()
    assert not structure.exact
    if not truth.possible:
        assert log_partition == -np.inf
        assert not marginals.unary.any()
        return
    found, tolerance = structure.sample(jax.random.key(0)), truth.tolerance("float32")
    assert truth.score(found) > -np.inf
    assert_allclose(log_partition, truth.score(found), atol=tolerance)
    assert_allclose(logspace.inner(marginals, structure.scores), truth.score(found), atol=2 * tolerance)


def test_a_beam_in_a_dead_end_gives_the_exact_best():
    """Either rule allows a first `a`, so looking ahead with one at a time does not see that together they do not."""
    rules = [C.pattern("a b | c c"), C.pattern("a c | c c")]
    structure = C.constrain(Chain(np.float32([[9, 0, 0], [0, 0, 0]]), np.zeros((3, 3))), rules, LABELS, max_states=0)
    assert C.beam_search(1)(structure).tolist() == [2, 2]


def test_thirteen_labels_under_jit_and_vmap():
    random, rule = np.random.default_rng(0), C.soft(C.single_run(), 4)
    unary, transition, lengths = 4 * random.normal(size=(3, 12, 13)), random.normal(size=(13, 13)), np.array([12, 7, 0])
    compiled = C.compile_rules(rule, FIELDS, exact=False, width=64)

    @jax.jit
    @jax.vmap
    def decode(unary, length):
        structure = compiled.apply(Chain(unary, transition, length=length))
        return structure.top_k(2)[1], structure.score(C.integer_program()(structure)), structure.log_partition()

    best, programmed, log_partition = map(np.asarray, decode(unary, lengths))
    assert_allclose(best[:, 0], programmed, rtol=1e-5)
    assert (best[:, 1] < best[:, 0]).all()
    assert (log_partition[:2] > best[:2, 0]).all()


def test_pruning_is_never_silent():
    structure = C.constrain(Chain(np.zeros((1, 3)), np.zeros((3, 3))), C.single_run(), LABELS, max_states=4, width=3)
    with pytest.warns(C.PrunedWarning, match="best 3 at each step"):
        assert_allclose(structure.log_partition(), np.log(3), rtol=1e-6)
    assert not C.compile_rules(C.single_run(), FIELDS).exact
    with pytest.raises(InputError, match="pass exact=False"):
        C.compile_rules(C.single_run(), FIELDS, exact=True)


@settings(max_examples=20)
@given(chains(), token_lists)
def test_integer_programs(chain, tokens):
    positional = np.zeros((3, 3))
    positional[0, 2], positional[2, 2] = 1, 1
    cases = [ONE_RUN.soft(1.2), oracle.either(YEAR, ENDS)]
    bounds = [C.linear({"a": 1, "b": -1}, at_least=0), C.linear(positional, at_most=1)]
    found = decode_with(C.integer_program(*bounds, labels=LABELS), oracle.constrain(chain, cases, tokens))

    linear = oracle.Case(None, lambda x, y: y.count("a") < y.count("b") or y[0:3:2] == ["c", "c"])
    truth, _ = oracle.enumerate_constrained(chain, [*cases, linear], tokens)
    if truth.possible:
        assert_allclose(truth.score(found), truth.scores.max(), atol=truth.tolerance("float32"))
    else:
        assert found.tolist() == [-1] * chain.length + [0] * (STEPS - chain.length)


@jax.jit
def decode_with(completion, structure):
    return completion(structure)


@settings(max_examples=10)
@given(chains())
def test_a_beam_on_a_plain_chain_is_exact(chain):
    truth = enumerate_chain(chain)
    assert_allclose(truth.score(decode_with(C.beam_search(2), chain)), truth.scores.max(), atol=truth.tolerance("f4"))


@settings(max_examples=25)
@given(chains(), token_lists)
def test_conflicts_are_minimal(chain, tokens):
    cases = {case.rule: case for case in [YEAR, CHANGES, FEW_A, oracle.KINDS, ONE_RUN]}
    conflict = C.conflicting_rules(chain, [*cases, C.soft(C.contains("a"), 1)], LABELS, tokens)

    def possible(rules):
        return oracle.enumerate_constrained(chain, [cases[rule] for rule in rules], tokens)[0].possible

    assert bool(conflict) == (possible([]) and not possible(cases))
    if conflict:
        assert not possible(conflict)
        assert all(map(possible, itertools.combinations(conflict, len(conflict) - 1)))


ON_ONE_CORE = """
import os
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
import jax
from emjax.constraints.search import call_on_host
count = jax.jit(jax.vmap(lambda row: call_on_host(lambda row: row.sum(), (), row + 1)))
assert count(jax.numpy.zeros((2, 10**6))).tolist() == [10**6] * 2
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to pin a process to one core")
def test_large_arguments_reach_the_host_when_every_thread_is_busy():
    subprocess.run([sys.executable, "-c", ON_ONE_CORE], check=True, timeout=60)
