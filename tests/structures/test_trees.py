"""Trees against enumeration, on drawn problems."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from emjax.errors import InputError
from emjax.structures.trees import NonProjectiveTree, ProjectiveTree
from tests import laws
from tests.structures.trees import WORDS, EnumeratedTrees, decision_counts, is_tree, random_tree, trees

# Sharing one form of each kind lets the tests share compiled programs.
each_kind = pytest.mark.parametrize(
    ("kind", "valence"), [(ProjectiveTree, True), (NonProjectiveTree, False)], ids=["projective", "non-projective"]
)


@each_kind
@given(data=st.data())
def test_laws(kind, valence, data):
    tree = data.draw(trees(kind, valence=valence))
    truth = EnumeratedTrees(tree)
    laws.check_laws(tree, truth, top_k=12 if kind is ProjectiveTree else None)
    laws.check_second_derivatives(tree, truth)
    assert not tree.argmax()[tree.length :].any()


@given(trees(ProjectiveTree, valence=True))
def test_valence_marginals_count_the_decisions_to_stop_and_to_go_on(tree):
    truth = EnumeratedTrees(tree)
    for part, counts in decision_counts(tree, truth).items():
        assert_allclose(getattr(tree.marginals(), part), counts, atol=truth.tolerance("float32"))


@each_kind
def test_samples_follow_the_distribution(kind, valence):
    tree = random_tree(kind, np.random.default_rng(0), length=4, scale=0.7, forbidden=0.1, valence=valence)
    laws.check_samples(tree, EnumeratedTrees(tree))


@each_kind
def test_only_trees_have_a_score(kind, valence):
    tree = random_tree(kind, np.random.default_rng(1), length=4, valence=valence)
    truth = EnumeratedTrees(tree)
    labellings = np.array([(*heads, -7) for heads in itertools.product(range(-1, 6), repeat=4)])
    assert_allclose(jax.vmap(tree.score)(labellings), [truth.score(heads) for heads in labellings], atol=1e-5)


@each_kind
def test_an_array_of_no_words_has_one_tree(kind, valence):
    tree = random_tree(kind, np.random.default_rng(2), words=0, valence=valence)
    log_partition, marginals = jax.eval_shape(kind.infer, tree)
    assert log_partition.shape == ()
    assert jax.tree.map(jnp.shape, marginals) == jax.tree.map(jnp.shape, tree.scores)
    assert jax.eval_shape(kind.argmax, tree).shape == jax.eval_shape(tree.sample, jax.random.key(0)).shape == (0,)
    assert tree.score(jnp.zeros(0, int)) == 0


@each_kind
def test_a_nan_score_is_not_hidden(kind, valence):
    tree = random_tree(kind, np.random.default_rng(3), valence=valence)
    tree.unary[1, 4] = np.nan
    assert np.isnan(tree.infer()[0])
    assert tree.argmax().shape == (WORDS,)


def test_crossing_annotation_suits_only_the_non_projective_tree():
    heads, random = np.array([3, 4, 0, 3, -1]), np.random.default_rng(4)
    log_partition, marginals = random_tree(ProjectiveTree, random, valence=True).clamp(heads).infer()
    assert log_partition == -np.inf
    assert not any(part.any() for part in marginals)
    best = np.asarray(random_tree(NonProjectiveTree, random).clamp(heads).argmax())
    assert_array_equal(best[:4], heads[:4])
    assert is_tree(best, projective=False)


def test_words_that_prefer_each_other_do_not_cancel_the_determinant():
    """In float32, the Laplacian of these scores is singular from a gap of 17 nats on."""
    for gap in (20, 40, 100, 1000):
        unary = np.zeros((WORDS, WORDS + 1), "f4")
        unary[0, 2] = unary[1, 1] = unary[2, 4] = unary[3, 3] = gap
        tree = NonProjectiveTree(unary, WORDS)
        assert_allclose(tree.marginals().unary, EnumeratedTrees(tree).unary(unary.shape), atol=1e-6)


def test_what_is_not_offered_is_refused():
    tree = NonProjectiveTree(jnp.zeros((2, 3)))
    with pytest.raises(InputError, match="does not offer top_k"):
        tree.top_k(2)
    with pytest.raises(InputError, match="labels with probabilities"):
        tree.match(jnp.zeros((2, 3)), jnp.eye(3))


@pytest.mark.parametrize(
    "tree",
    [
        ProjectiveTree(np.zeros((2, 4, 5))),
        NonProjectiveTree(np.zeros((4, 4))),
        ProjectiveTree(np.zeros((4, 5)), stop=np.zeros((4, 2))),
    ],
)
def test_wrong_shapes_are_refused(tree):
    with pytest.raises(AssertionError, match=r"shape|rank"):
        tree.log_partition()
