"""Batches of sentences of realistic lengths, against closed forms and textbook algorithms in float64."""

import functools
import math
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from emjax.structures import hardware
from emjax.structures.base import differentiable
from emjax.structures.trees import NonProjectiveTree, ProjectiveTree
from emjax.structures.trees.base import Graph, GraphMarginals, in_blocks
from tests.structures.trees import all_trees, is_tree, random_tree

WORDS = 160
# (length, scale, share forbidden). Unsorted, so that the batch has to be sorted into blocks and back.
SENTENCES = [(160, 0, 0), (40, 1, 0), (160, 1, 0.3), (0, 1, 0), (90, 10, 0.3), (60, 300, 0.3), (1, 1, 0), (75, 50, 0)]
FLAT, MILD = 0, [0, 1, 2, 6]

each_kind = pytest.mark.parametrize("kind", [ProjectiveTree, NonProjectiveTree])


@functools.cache
def sentences(kind):
    random = np.random.default_rng(0)
    return [random_tree(kind, random, WORDS, *sentence) for sentence in SENTENCES]


@functools.cache
def solved(kind, dtype):
    """The log partitions and the marginals."""
    unary = np.stack([tree.unary for tree in sentences(kind)]).astype(dtype)
    lengths = np.array([tree.length for tree in sentences(kind)])
    with jax.enable_x64(dtype == "float64"):
        log_partitions, marginals = jax.vmap(kind.infer)(kind(unary, lengths))
    assert log_partitions.dtype == marginals.unary.dtype == dtype
    return np.asarray(log_partitions), np.asarray(marginals.unary)


def decoded(kind):
    """The best trees. Two nested vmaps must work as one does."""
    batch = jax.tree.map(lambda *parts: np.stack(parts).reshape(2, -1, *np.shape(parts[0])), *sentences(kind))
    return np.asarray(jax.vmap(jax.vmap(kind.argmax))(batch)).reshape(-1, WORDS)


def real_part(tree):
    return np.nan_to_num(tree.unary[: tree.length, : tree.length + 1].astype(float), nan=-np.inf, neginf=-np.inf)


def textbook_eisner(unary, total):
    """Complete and incomplete spans, indexed [head, other end]."""
    size = len(unary)
    complete, incomplete = np.zeros((2, size, size))
    for width in range(1, size):
        left, right = np.arange(size - width), np.arange(width, size)
        first, last, split = left[:, None], right[:, None], left[:, None] + np.arange(width)
        between = total(complete[first, split] + complete[last, split + 1], axis=1)
        incomplete[left, right] = between + unary[right, left + 1]
        incomplete[right, left] = between + unary[left, right + 1]
        complete[left, right] = total(incomplete[first, split + 1] + complete[split + 1, last], axis=1)
        complete[right, left] = total(incomplete[last, split] + complete[split, first], axis=1)
    return total(unary[:, 0] + complete[:, 0] + complete[:, -1]) if size else 0


def textbook_determinant(unary):
    """Koo et al. (2007): the Laplacian with the root's weights in place of one line."""
    weights = np.exp(unary)
    laplacian = np.diag(weights[:, 1:].sum(1)) - weights[:, 1:]
    laplacian[:, 0] = weights[:, 0]
    return np.linalg.slogdet(laplacian)[1]


def score(tree, heads):
    return real_part(tree)[np.arange(tree.length), heads[: tree.length]].sum()


def test_flat_scores_count_the_trees():
    projective = math.comb(3 * WORDS - 2, WORDS - 1) // WORDS
    assert_allclose(solved(ProjectiveTree, "float64")[0][FLAT], math.log(projective), rtol=1e-13)
    assert_allclose(solved(NonProjectiveTree, "float64")[0][FLAT], (WORDS - 1) * math.log(WORDS), rtol=1e-13)


@pytest.mark.parametrize(
    ("kind", "textbook", "within_its_reach"),
    [
        (ProjectiveTree, functools.partial(textbook_eisner, total=logsumexp), [1, 3, 4, 5, 6, 7]),
        (NonProjectiveTree, textbook_determinant, MILD),
    ],
)
def test_log_partition_and_its_slope_match_the_textbook(kind, textbook, within_its_reach):
    log_partitions, marginals = solved(kind, "float64")
    for index in within_its_reach:
        unary = real_part(sentences(kind)[index])
        direction = np.random.default_rng(index).normal(size=unary.shape)
        above, below = textbook(unary + 1e-5 * direction), textbook(unary - 1e-5 * direction)
        assert_allclose(log_partitions[index], (above + below) / 2, atol=1e-7)
        slope = (marginals[index, : len(unary), : len(unary) + 1] * direction).sum()
        assert_allclose(slope, (above - below) / 2e-5, atol=1e-5)


@each_kind
def test_float32_keeps_up_with_float64(kind):
    (log_partitions, marginals), (exact_partitions, exact) = solved(kind, "float32"), solved(kind, "float64")
    assert_allclose(log_partitions, exact_partitions, rtol=1e-6, atol=1e-6)
    assert_allclose(marginals, exact, atol=5e-5)
    assert_allclose(marginals.sum(2), [np.arange(WORDS) < length for length, *_ in SENTENCES], atol=2e-5)
    assert_allclose(marginals[:, :, 0].sum(1), [length > 0 for length, *_ in SENTENCES], atol=2e-5)


def test_the_best_projective_tree_matches_the_textbook():
    for tree, heads in zip(sentences(ProjectiveTree), decoded(ProjectiveTree), strict=True):
        assert is_tree(heads[: tree.length], projective=True)
        assert_allclose(score(tree, heads), textbook_eisner(real_part(tree), np.max), rtol=1e-6)


def test_the_best_spanning_tree_holds_all_the_mass_at_a_low_temperature():
    batch = jax.tree.map(lambda *parts: np.stack(parts), *sentences(NonProjectiveTree))
    with jax.enable_x64():
        cold = np.asarray(jax.vmap(NonProjectiveTree.infer)(batch.replace(unary=1e8 * batch.unary.astype(float)))[0])
    for tree, heads, limit in zip(sentences(NonProjectiveTree), decoded(NonProjectiveTree), cold, strict=True):
        assert is_tree(heads[: tree.length], projective=False)
        assert_allclose(score(tree, heads), limit / 1e8, atol=1e-5)


def test_the_best_spanning_tree_among_ties_and_forbidden_arcs():
    random, candidates = np.random.default_rng(0), np.array(all_trees(5, projective=False))
    unary = np.where(random.random((5000, 5, 6)) < 0.4, -np.inf, random.integers(4, size=(5000, 5, 6))).astype("f4")
    best = unary[:, np.arange(5), candidates].sum(2).max(1)
    unary, best = unary[best > -np.inf], best[best > -np.inf]
    heads = np.asarray(jax.vmap(NonProjectiveTree.argmax)(NonProjectiveTree(unary)))
    assert set(map(tuple, heads)) <= set(map(tuple, candidates))
    assert_array_equal(np.take_along_axis(unary, heads[:, :, None], 2).sum((1, 2)), best)


def test_a_nan_stays_in_its_own_sentence():
    unary = np.random.default_rng(0).normal(size=(3, 4, 5)).astype(np.float32)
    infer = jax.vmap(lambda scores: ProjectiveTree(scores).marginals().unary)
    clean, spoilt = infer(unary), infer(np.where(np.arange(3)[:, None, None] == 0, np.nan, unary))
    assert np.isnan(spoilt[0]).any()
    np.testing.assert_array_equal(spoilt[1:], clean[1:])


def test_blocks_of_uneven_size_hold_similar_lengths_and_keep_their_order():
    lengths = np.random.default_rng(0).permutation(101)
    graphs = Graph(np.zeros((101, 100, 101), "f4"), lengths)
    seen, spare = jax.vmap(in_blocks(lambda block, longest: (block.length, longest - block.length)))(graphs)
    assert_array_equal(seen, lengths)
    assert 0 <= spare.min() < spare.max() < 10


def test_a_gradient_through_a_scan_of_vmaps_whatever_axis_the_reference_batches_on():
    def reference(graph):
        # This leaves the batch axis last, and `in_blocks` puts it first.
        return GraphMarginals(graph.unary[0].sum(), jnp.sin(graph.unary))

    def total(solve, arcs):
        def step(arcs, _):
            return jax.vmap(lambda arcs: solve(Graph(arcs, jnp.int32(3))).unary, 2, 2)(arcs), None

        return (jax.lax.scan(step, arcs, length=2)[0] * np.arange(27).reshape(3, 3, 3)).sum()

    solve = differentiable(in_blocks(lambda block, _: jax.vmap(reference)(block)), reference)
    arcs = np.random.default_rng(0).normal(size=(3, 3, 3)).astype("f4")
    expected = np.arange(27).reshape(3, 3, 3) * np.cos(np.sin(arcs)) * np.cos(arcs)
    assert_allclose(jax.grad(total, 1)(solve, arcs), expected, rtol=1e-5)


def test_the_loops_are_compiled_whole_for_a_processor():
    """If XLA stopped reading the mark, the results would stay right but take several times as long."""
    if not hardware.is_cpu():
        pytest.skip("the mark is for a processor")
    compiled = ProjectiveTree.infer.lower(ProjectiveTree(np.zeros((WORDS, WORDS + 1), "f4"))).compile().as_text()
    assert len(re.findall(r" call\(.*xla_cpu_small_call=\"true\"", compiled)) >= 2


@each_kind
def test_the_form_for_an_accelerator_gives_the_same(kind, monkeypatch):
    tree = random_tree(kind, np.random.default_rng(0), 7, 6, 3, 0.2)
    usual = tree.infer()
    monkeypatch.setattr(hardware, "is_cpu", lambda: False)
    with jax.enable_x64():  # programs are cached by their shapes, so this one must be of another precision
        assert "small_call" not in kind.infer.lower(tree).as_text()
        chex.assert_trees_all_close(tree.infer(), usual, atol=1e-5)
