"""Posterior regularization (Ganchev et al. 2010).

Each bound r is on the expected value of a count, such as the number of tokens that have some label:

    at_least_r <= E_Q[count_r] / denominator_r <= at_most_r,

where the denominator is the number of tokens or examples that the count is averaged over. A structure under rules has
a score for each unit of a count, `scores.violations[r]`, and the marginal of that score is the expected count.

E-step: Q is the distribution nearest in KL to the posterior among those that satisfy the bounds (`Projected`). By
duality it is the posterior times exp(-multipliers . counts), for the Lagrange multipliers that minimise

    sum_i log Z_i(multipliers) + sum_r max(multiplier_r * at_least_r, multiplier_r * at_most_r) * denominator_r.

That minimum is the log-likelihood minus the KL divergence. The multipliers are clipped at `slack_penalty`, which lets
a bound be broken at that cost. The multipliers of bounds on the whole corpus are *shared*, and are solved for once an
iteration, in passes over the data (`_solve_dual`). Those of bounds on each example are its *own*, and are solved for
as it is completed (`_project`).

M-step: any, as in EM.
"""

from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data.batch import Blocks
from emjax.data.block import Block, Bound, Example, Factor
from emjax.learners.steps import Completion, EStep, model_structure, posterior
from emjax.models.base import Model
from emjax.models.component import Params
from emjax.models.sparse import take
from emjax.module import static
from emjax.optimisation import proximal_descent
from emjax.structures import Structure, logspace


class Multipliers(NamedTuple):
    """The shared multipliers. Their gradient and their expected counts have the same form."""

    corpus: Array  # [corpus bounds]
    tokens: Any  # [tokens, labels], for sparsity; or None


class Projection(NamedTuple):
    """One example's Q, and what the dual needs of it."""

    completion: Completion
    own_multipliers: Array
    expected_counts: Array  # [corpus bounds]
    denominators: Array  # [corpus bounds]


class Projected(EStep):
    """The E-step of posterior regularization. It keeps its multipliers, so each iteration starts from the last.

    Args:
        slack_penalty: the price in nats of each unit by which a bound is broken.
        sparsity: the weight of sum_word,label max_token Q(label at that token of the word), which keeps each word to
            few labels (Graça et al. 2009).
        tolerance: how far an expectation may be from its bound when the projection stops.
        steps: the most passes that one projection takes.
    """

    exact: ClassVar[bool] = False  # the dual is solved only to a tolerance
    meets_bounds: ClassVar[bool] = True

    slack_penalty: float = 20.0
    sparsity: float = static(default=0.0)
    tolerance: float = 1e-3
    steps: int = static(default=50)
    shared: Any = None  # `Multipliers`
    own: Any = None  # [examples, per-example bounds]; if None, each example's are solved for from 0

    def packable(self, bounds: tuple[Bound, ...]) -> bool:
        return not any(bound.per_example for bound in bounds)

    @property
    def needs_words(self) -> bool:
        return self.sparsity > 0

    def init(self, model: Model, batch: Blocks) -> Self:
        (corpus, own), examples = _split(batch.batch.buckets[0].factors), batch.summary.examples
        tokens = jnp.zeros((len(batch.batch.words), model.task.label_count())) if self.sparsity else None
        remembered = jnp.zeros((examples, len(own))) if own and examples else None
        return self.replace(shared=Multipliers(jnp.zeros(len(corpus)), tokens), own=remembered)

    def advance(self, model: Model, params: Params, batch: Blocks, iteration: Array) -> Self:
        return batch.run(_solve_dual, self, model, params) if self.sparsity or batch.summary.bounds else self

    def __call__(self, model: Model, structure: Structure, example: Example, factors: tuple[Factor, ...]) -> Completion:
        if not self.sparsity and not any(_split(factors)):
            return super().__call__(model, structure, example, factors)
        return self._project(model, structure, example, factors).completion

    def complete(self, model: Model, structure: Structure, example: Example) -> Completion:
        return posterior(model, structure, example)

    def _project(self, model: Model, structure: Structure, example: Example, factors: tuple[Factor, ...]) -> Projection:
        """Apply the shared multipliers, and solve for the example's own."""
        (corpus, own), unconditioned = _split(factors), structure
        structure = model.task.condition(structure, example, factors)
        if self.sparsity:
            structure = self._sparser(model, structure, example)
        if not corpus and not own:
            return Projection(posterior(model, structure, example), *jnp.zeros((3, 0)))

        denominators = factors[0].denominators(unconditioned, example.factor_data[0])
        own_sizes, corpus_sizes = denominators[own.rules], denominators[corpus.rules]
        structure = corpus.tilt(structure, self.shared.corpus)
        multipliers = self._solve_own_dual(model, structure, example, own, own_sizes)
        marginals, value = posterior(model, own.tilt(structure, multipliers), example)
        value += own.dual_term(multipliers, own_sizes) + corpus.dual_term(self.shared.corpus, corpus_sizes)
        return Projection(Completion(marginals, value), multipliers, marginals.violations[corpus.rules], corpus_sizes)

    def _sparser(self, model: Model, structure: Structure, example: Example) -> Structure:
        """Apply the multipliers of sparsity. A token of weight n counts as n copies, which share its multiplier."""
        copies = jnp.where(example.token_weight > 0, example.token_weight, 1)
        return structure.add(-model.task.to_states(take(self.shared.tokens, example.token) / copies[:, None]))

    def _solve_own_dual(
        self, model: Model, structure: Structure, example: Example, own: "_Bounds", sizes: Array
    ) -> Array:
        """The multipliers of the bounds on this one example."""

        def gradient(multipliers: Array) -> Array:
            marginals = posterior(model, own.tilt(structure, multipliers), example).marginals
            return own.gradient(marginals.violations[own.rules], sizes)

        start = jnp.zeros(len(own)) if self.own is None else self.own[example.index]
        descend = partial(own.descend, limit=self.slack_penalty)
        return proximal_descent(gradient, descend, sizes, start, self.tolerance, self.steps) if own else start


def _solve_dual(batch: Blocks, step: Projected, model: Model, params: Params) -> Projected:
    """The E-step with its shared multipliers solved for these parameters."""
    (corpus, _), words = _split(batch.batch.buckets[0].factors), batch.batch.words

    def gradient(shared: Multipliers) -> Multipliers:
        (counts, marginals), sizes, _ = batch.sum(_expected, step.replace(shared=shared), model, params)
        return Multipliers(corpus.gradient(counts, sizes), None if marginals is None else -marginals)

    def descend(shared: Multipliers, slope: Multipliers, rate: Array) -> Multipliers:
        tokens = _within_budget(shared.tokens - rate * slope.tokens, words, step.sparsity) if step.sparsity else None
        return Multipliers(corpus.descend(shared.corpus, slope.corpus, rate, step.slack_penalty), tokens)

    if corpus or step.sparsity:
        sizes = batch.sum(_denominators, model, params)[corpus.rules] if corpus else jnp.zeros(0)
        metric = Multipliers(sizes, 1.0 if step.sparsity else None)
        step = step.replace(shared=proximal_descent(gradient, descend, metric, step.shared, step.tolerance, step.steps))
    return step if step.own is None else step.replace(own=batch.sum(_expected, step, model, params)[2])


def _expected(block: Block, step: Projected, model: Model, params: Params) -> tuple[Multipliers, Array, Array | None]:
    """A block's expected counts under Q, their denominators, and the examples' own multipliers or None."""

    def row(example: Example) -> tuple:
        found = step._project(model, model_structure(model, params, example), example, block.factors)
        labels = (
            example.probabilities(model.task.to_labels(found.completion.marginals.unary)) if step.sparsity else None
        )
        return *example.weighted((found.expected_counts, found.denominators)), labels, found.own_multipliers

    counts, denominators, labels, own = block.map(row)
    if step.sparsity:
        tokens = block.examples.token.ravel()
        labels = jax.ops.segment_sum(jax.lax.collapse(labels, 0, 2), tokens, len(step.shared.tokens))
    own = None if step.own is None else jax.ops.segment_sum(own, block.examples.index, len(step.own))
    return Multipliers(counts.sum(0), labels), denominators.sum(0), own


def _denominators(block: Block, model: Model, params: Params) -> Array:
    def row(example: Example) -> Array:
        structure = model_structure(model, params, example)
        return example.weighted(block.factors[0].denominators(structure, example.factor_data[0]))

    return block.map(row).sum(0)


class _Bounds:
    """Several bounds, and their part in the dual. `rules` has the index of each one's count in `violations`."""

    def __init__(self, bounds: list[Bound]) -> None:
        rules, self.at_least, self.at_most = np.reshape([bound[:3] for bound in bounds], (-1, 3)).T
        self.rules = rules.astype(int)

    def __len__(self) -> int:
        return len(self.rules)

    def tilt(self, structure: Structure, multipliers: Array) -> Structure:
        """The structure times exp(-multipliers . counts)."""
        scores = structure.scores
        return structure.with_scores(scores._replace(violations=scores.violations.at[self.rules].add(-multipliers)))

    def gradient(self, counts: Array, denominators: Array) -> Array:
        """d log Z / d multipliers, over the denominators. A bound whose denominator is 0 counts as satisfied."""
        is_empty, satisfied = denominators == 0, np.clip(0, self.at_least, self.at_most)
        return -jnp.where(is_empty, satisfied, counts / jnp.where(is_empty, 1, denominators))

    def descend(self, multipliers: Array, slope: Array, step: Array, limit: float) -> Array:
        """A proximal step. A multiplier is positive if its upper bound is active, and negative if its lower one is."""
        above, below = (multipliers - step * (slope + bound) for bound in (self.at_most, self.at_least))
        return jnp.clip(above, 0, limit) + jnp.clip(below, -limit, 0)

    def dual_term(self, multipliers: Array, denominators: Array) -> Array:
        """The sum over r in the dual, as at the top of this file."""
        return logspace.times(multipliers * denominators, jnp.where(multipliers > 0, self.at_most, self.at_least)).sum()


def _split(factors: tuple[Factor, ...]) -> tuple[_Bounds, _Bounds]:
    """The bounds over the corpus, and those on each example. The first factor of a batch holds them all."""
    bounds = factors[0].bounds if factors else ()
    corpus, own = ([bound for bound in bounds if bound.per_example == wanted] for wanted in (False, True))
    return _Bounds(corpus), _Bounds(own)


def _within_budget(multipliers: Array, words: Array, budget: float) -> Array:
    """The nearest multipliers [tokens, labels] that are not negative and sum to `budget` for each word and label.

    This projection onto a simplex is the dual of the sparsity penalty. Each multiplier becomes its old value minus a
    threshold, or 0. Newton's method finds the threshold from below (Michelot 1986).
    """

    def by_word(values: Array) -> Array:
        return jax.ops.segment_sum(values, words, len(words))

    def refine(carry: tuple) -> tuple:
        threshold, _ = carry
        kept = multipliers > threshold[words]
        excess, count = by_word(jnp.where(kept, multipliers, 0)) - budget, by_word(kept.astype(multipliers.dtype))
        new = jnp.maximum(excess / jnp.maximum(count, 1), threshold)
        return new, (new > threshold).any()

    threshold, _ = jax.lax.while_loop(lambda carry: carry[1], refine, (jnp.full_like(multipliers, -jnp.inf), True))
    return jnp.maximum(multipliers - threshold[words], 0)
