"""Where training starts: from the labels where there are some, and from clusters of the tokens where there are none."""

from collections.abc import Collection
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from emjax.data.batch import Batch, Sample
from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.data.labels import Evidence
from emjax.models.estimation import matmul, ratio
from emjax.module import Module, PyTree, host
from emjax.tasks.tagging import Tagging

KMEANS_ITERATIONS = 15
SEED_CANDIDATES = 4
FAR = 1e15  # more than any squared distance between points of about unit scale
MANY_TOKENS = 2**18  # from here on trials take a while, so only the two extreme kinds of start are tried


class Start(NamedTuple):
    """A sample of tokens, and the states that each may have."""

    tokens: PyTree
    weight: Array  # [n]
    allowed: Array  # [n, K]
    sharpness: Any = 1.0  # the share of the tokens that stay in their cluster; the rest go to any state


class StartKind(NamedTuple):
    """One way to start an HMM. These are numbers, so one compiled program serves every kind."""

    stay: float = 0.0  # the probability of staying that is added to the transitions
    sharpness: float = 1.0  # as for `Start`
    noise: float = 0.0  # about the standard deviation of the log of each transition's pseudo-count


# Clusters find states whose tokens differ. States that differ only on average, as the stretches of a genome do, show
# only over long stays, and from emissions that start nearly alike.
START_KINDS = (
    StartKind(noise=0.1),
    StartKind(stay=0.8, sharpness=0.7, noise=1.0),
    StartKind(stay=0.97, sharpness=0.2, noise=1.0),
    StartKind(stay=0.999, sharpness=0.0, noise=1.0),
)


class Initialiser(Module):
    """How an HMM chooses its first parameters."""

    label_pairs: Any = None  # [K + 1, K + 1]: counts of neighbouring labels; the last index is an example's edge
    kind: StartKind = StartKind()
    trials: Any = host()  # the kinds that the first start compares, if it compares any

    @classmethod
    def of(cls, data: Dataset, task: Tagging, evidence: Evidence, *, suits_trials: bool) -> Self:
        """Kinds of start are compared only where the labels leave the states open."""
        state_labels = np.array(task.state_labels)
        pairs = _label_pairs(data, evidence, state_labels)
        if not suits_trials or len(state_labels) == 1 or (data.annotated.all() and task.states_are_labels):
            return cls(pairs)
        trials = START_KINDS if data.token_count < MANY_TOKENS else (START_KINDS[0], START_KINDS[-1])
        return cls(pairs, trials[0], trials)

    def variants(self, restart: int) -> list[Self]:
        """The first start makes any trials. Each later one takes a single kind, so that many cover more ground."""
        if not restart:
            return [self.replace(kind=kind) for kind in self.trials or ()]
        kind = START_KINDS[restart % len(START_KINDS)]._replace(noise=1.0) if self.trials else StartKind(noise=0.5)
        return [self.replace(kind=kind)]

    def for_emission(self, sample: Sample, task: Tagging, states: int, fixed: Collection[str]) -> Start:
        """What the emission starts from. One that is held fixed keeps to the clusters."""
        known = sample.labels[:, None]
        allowed = (known < 0) | (known == task.label_of(jnp.arange(states)))
        return Start(sample.tokens, sample.weight, allowed, 1.0 if "emission" in fixed else self.kind.sharpness)

    def markov_chain(
        self, key: Array, task: Tagging, states: int, fixed: Collection[str], end: bool
    ) -> tuple[Array, Array]:
        """Start probabilities [K], and transitions [K, K], with one more column if sequences `end`.

        What is held fixed gets no noise and no added stays.
        """
        stay, _, noise = StartKind() if "transition" in fixed or "end" in fixed else self.kind
        noise = 0.0 if "start" in fixed else noise
        pairs = jnp.exp(noise * _uniform(key, states, (states + 1, states + 1), -2, 2))
        pairs += 0 if self.label_pairs is None else self.label_pairs
        if not task.states_are_labels:  # the states of one label may differ in their transitions alone
            pairs *= jax.random.uniform(jax.random.fold_in(key, 1), pairs.shape, minval=0.2, maxval=1.8)
        pairs *= 1 if task.allowed_transitions is None else task.allowed_transitions
        start, rows = pairs[-1, :-1], pairs[:-1] if end else pairs[:-1, :-1]
        stays = stay * jnp.eye(states, rows.shape[1]) * (rows > 0)
        return start / start.sum(), stays + (1 - stays.sum(1, keepdims=True)) * rows / rows.sum(1, keepdims=True)


def short_example(batch: Batch) -> Inputs:
    """A few tokens of the sample, from which an encoder can read the shapes of its inputs."""
    return Inputs(jax.tree.map(lambda tokens: tokens[:8], batch.sample.tokens), 8)


def kmeans(key: Array, points: Array, weight: Array, allowed: Array) -> Array:
    """Assign each of the points [n, D] to one of the clusters that `allowed` [n, K] lets it join; one-hot [n, K].

    The seeds are those of greedy k-means++ (Arthur and Vassilvitskii 2007). A cluster to which some points are
    confined is seeded from those, and first.
    """
    # The points are on the last axis, and sums over them are products: XLA compiles three loops for each long `sum`.
    points, weight, allowed = jnp.asarray(points, float).T, jnp.asarray(weight, float), jnp.asarray(allowed).T
    clusters, ones = len(allowed), jnp.ones_like(weight)
    confined = allowed & ~allowed.all(0)[None]
    anchored = matmul(confined, weight) > 0
    norms = (points**2).sum(0)[None]

    def distances(centres: Array) -> Array:
        return jnp.maximum(norms - 2 * matmul(centres, points) + (centres**2).sum(1, keepdims=True), 0)

    def seed(search: tuple, draws: Array) -> tuple:
        centres, nearest, urgency = search
        index = urgency.argmax()
        mass = (weight * (nearest + 1e-9) * (confined[index] | ~anchored[index])).cumsum()
        candidates = points.T[matmul(mass[None] < draws[:, None] * mass[-1], ones).astype(int)]
        outcomes = jnp.minimum(nearest[None], distances(candidates))
        best = matmul(outcomes, weight).argmin()
        is_done = jnp.arange(clusters) == index
        return (jnp.where(is_done[:, None], candidates[best], centres), outcomes[best], urgency * ~is_done), None

    def move(_: Array, search: tuple) -> tuple:
        centres = search[0]
        members = jax.nn.one_hot(jnp.where(allowed, distances(centres), jnp.inf).argmin(0), clusters, axis=0)
        totals, size = matmul(members, (weight[None] * points).T), matmul(members, weight)[:, None]
        return ratio(totals, size, centres), members

    search = jnp.zeros((clusters, len(points))), FAR * ones, 1 + anchored  # a seeded cluster has no urgency
    draws = _uniform(key, clusters, (clusters, SEED_CANDIDATES), 1e-6, 1)
    (centres, _, _), _ = jax.lax.scan(seed, search, draws)
    return jax.lax.fori_loop(0, KMEANS_ITERATIONS + 1, move, (centres, jnp.zeros(allowed.shape)))[1].T


def blurred(key: Array, states: Array, start: Start) -> Array:
    """One-hot states [n, K], of which all but the share `start.sharpness` are drawn again from the allowed ones."""
    count = states.shape[1]
    # The sample is in random order, so steps of a random size serve as draws, and compile much faster.
    draws = jnp.arange(1, len(states) + 1)[:, None] * _uniform(key, count, (1, count + 1)) % 1
    drawn = jax.nn.one_hot(jnp.where(start.allowed, draws[:, 1:], -1).argmax(1), count, dtype=states.dtype)
    return jnp.where(draws[:, :1] < start.sharpness, states, drawn)


def _uniform(key: Array, states: int, shape: tuple[int, int], low: float = 0, high: float = 1) -> Array:
    """`jax.random.uniform`. All of a start's draws are cut from one array, so that the generator is compiled once."""
    draws = jax.random.uniform(key, ((states + 1) * max(states + 1, SEED_CANDIDATES),))
    return low + (high - low) * draws[: shape[0] * shape[1]].reshape(shape)


def _label_pairs(data: Dataset, evidence: Evidence, state_labels: np.ndarray) -> np.ndarray:
    """How often the evidence puts each state before each other. One more state stands for an example's edges.

    The states of a label share its counts evenly.
    """
    rows, labels = evidence.shares.shape
    shares = np.block([[evidence.shares, np.zeros((rows, 1))], [np.zeros(labels), 1]])
    path = np.insert(evidence.row, data.offsets, rows)
    weights = np.repeat(data.weights, data.lengths + 1)
    pairs = shares.T @ (scipy.sparse.coo_array((weights, (path[:-1], path[1:])), (rows + 1, rows + 1)).tocsr() @ shares)
    edged = np.append(state_labels, [labels])
    return (pairs / np.outer(*2 * [np.bincount(edged)]))[np.ix_(edged, edged)]
