"""A user's own structure takes local rules and posterior regularization."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import emjax
from emjax import constraints as C
from emjax.structures import logspace
from tests import laws
from tests.constraints import oracle
from tests.constraints.oracle import ENDS, LABELS, NO_A, STARTS, YEAR

TOKENS = ["1999", ",", "cat", "1999", "cat"]


class Scores(NamedTuple):
    unary: Any = None


class Independent(emjax.Structure):
    """Each position chooses its label alone. It has no start, end or transition scores."""

    unary: jax.Array
    length: Any

    @property
    def scores(self):
        return Scores(jnp.asarray(self.unary))

    @property
    def real(self):
        return jnp.arange(len(self.unary)) < self.length

    def infer(self):
        log_probabilities, terms = logspace.normalise(self.unary)
        marginals = jnp.where(self.real[:, None], jnp.exp(log_probabilities), 0)
        return jnp.where(self.real, terms, 0).sum(), Scores(marginals)

    def indicators(self, labels):
        return Scores(jax.nn.one_hot(labels, self.unary.shape[1]) * self.real[:, None])

    def argmax(self):
        return self.unary.argmax(1) * self.real

    def sample(self, key):
        return jax.random.categorical(key, self.unary) * self.real


class Clusters(emjax.Model):
    def init(self, key, batch):
        return jnp.array([-1.0, 1.0])

    def structure(self, means, inputs):
        return Independent(-((inputs.tokens - means[None]) ** 2) / 2, inputs.length)

    def statistics(self, means, inputs, marginals):
        return (marginals.unary * inputs.tokens).sum((0, 1)), marginals.unary.sum((0, 1))

    def m_step(self, means, statistics):
        return statistics[0] / statistics[1]


class ClustersAsChain(Clusters):
    def structure(self, means, inputs):
        return emjax.Chain(super().structure(means, inputs).unary, jnp.zeros((2, 2)), length=inputs.length)


def test_local_rules_keep_the_laws():
    unary = np.random.default_rng(0).normal(size=(5, 3)).astype("f4")
    cases = [STARTS.soft(1), ENDS, YEAR.soft(2), NO_A.soft(0.5)]
    structure = oracle.constrain(oracle.constrain(Independent(unary, 4), cases[:2], None), cases[2:], TOKENS[:4])
    truth, violations = oracle.enumerate_constrained(emjax.Chain(unary, np.zeros((3, 3)), length=4), cases, TOKENS)
    laws.check_laws(structure, truth, top_k=None)
    assert_allclose(structure.marginals().violations, truth.probabilities @ violations, atol=1e-5)


def test_a_fit_under_rules_and_expectations_is_that_of_the_same_chain():
    random = np.random.default_rng(0)
    data = emjax.Dataset([random.normal(size=length) for length in random.integers(3, 9, size=20)])
    rules = [C.starts_with("low"), C.expect(C.share("high"), at_most=0.2), C.expect(C.ends_with("high"), at_most=0.5)]
    own, chain = (
        emjax.fit(model(labels=["low", "high"]), data, constraints=rules, iterations=3)
        for model in (Clusters, ClustersAsChain)
    )
    assert_allclose(own.params, chain.params, atol=1e-3)
    low, high = own.params  # the mean of the data lies between them, in proportion to the last E-step's shares
    assert_allclose((data.numbers().mean() - low) / (high - low), 0.2, atol=2e-3)
    assert {labels[0] for labels in own.predict(data)} == {"low"}


def test_rules_in_conflict_are_named():
    rules = [C.ends_with("a"), C.starts_with("a"), C.token("1999", "c")]
    assert C.conflicting_rules(Independent(jnp.zeros((5, 3)), 5), rules, LABELS, TOKENS) == rules[1:]


@pytest.mark.parametrize(
    ("rule", "message"), [(C.contains("a"), "only local rules"), (C.changes_after(","), "has no transitions")]
)
def test_rules_that_it_cannot_take_are_refused(rule, message):
    with pytest.raises(emjax.InputError, match=message):
        C.constrain(Independent(jnp.zeros((5, 3)), 5), rule, LABELS, TOKENS).marginals()
