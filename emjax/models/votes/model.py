"""The vote model: Dawid-Skene for items, and its hidden Markov form for sequences."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data.batch import Batch
from emjax.data.block import Inputs
from emjax.data.dataset import Dataset
from emjax.errors import InputError, unknown_name
from emjax.models import estimation
from emjax.models.votes.base import VotedTokens, Voting
from emjax.models.votes.label_matrix import LabelMatrix, are_rules, shared_weights, starting_weights
from emjax.module import host, scratch
from emjax.structures import Chain, ChainScores, logspace

LEAST_PROBABILITY = 1e-10  # of a vote, so that without a prior no new example is impossible
DENSE_LIMIT = 2**22  # numbers in the confusion tables
MOVE_PRIOR = 0.1  # of `prior`


class VoteParams(NamedTuple):
    """Probabilities. The last source stands for any that training did not see.

    If the confusion tables would be huge, `confusion` is [rows, true class], for the model's `cells` alone.
    """

    start: Any  # [labels]; for items, the class prior
    transition: Any  # [labels, labels], indexed [previous, next]
    confusion: Any  # [sources + 1, voted class, true class]: what a source says, given that it votes
    firing: Any  # [sources + 1, true class]: how likely a rule is to vote


class VoteCounts(NamedTuple):
    start: Any
    transition: Any
    confusion: Any  # [rows, true class]
    heard: Any  # [classes]: the tokens on which a rule could have voted


class VoteModel(Voting, kw_only=True):
    """Each source emits its vote given the hidden class (Dawid and Skene 1979), and the labels form a Markov chain:

        P(votes, y) = P(y) * prod_t prod_source P(vote of the source at t | class of y_t) ** weight[source].

    The class of a span label is its type. A worker has a confusion table; a rule also has a firing rate for each
    class, so that its silence counts.

    Args:
        prior: pseudo-counts for each row of a confusion table, centred on the source's agreement with the vote.
        anchor: how many times the data's own weight holds the rules' firing rates to those under the weighted vote.
            Rules are rarely independent, so the likelihood alone would let broad ones swallow narrow ones.
        silence: the power to which a silent rule's probability is raised. Rules fall silent together, on whatever
            they were not written for, so each counts for less than a vote.
        rules: whether a source's silence is informative: one answer for all sources, or a dict for some. By default it
            is for a source that keeps to a few of the classes, or marks spans and never says `O`.
        copy_threshold: sources that agree on this share of their votes share one unit of weight. None turns that off.
        only_voted: whether a token's class must be one that some source named there. Without this, EM finds clusters
            of rules instead of labels.
        labels: all the labels, in order; by default those that are voted for or given.
    """

    starts_from_sample: ClassVar[bool] = True

    prior: float = 1.0
    anchor: float = 10.0
    silence: float = 0.25
    rules: Any = host()
    copy_threshold: float | None = 0.9
    only_voted: bool = True
    is_rule: Any = None  # [sources + 1]
    accuracy: Any = None  # [sources + 1]: the centre of each source's prior
    firing_prior: Any = None  # pseudo-counts [2, sources + 1, classes] of firing and of silence
    cells: Any = None  # if the confusion tables are sparse: source * classes + voted class, for each row that is kept
    first_counts: Any = scratch()

    def prepare(self, data: Dataset) -> Self:
        if self.sources is not None:
            return self
        for name in ("prior", "anchor", "silence"):
            if not 0 <= getattr(self, name) < np.inf:
                raise InputError(f"{name} must be at least 0, not {getattr(self, name)}")
        if self.copy_threshold is not None and not 0 < self.copy_threshold <= 1:
            raise InputError(f"copy_threshold is a share above 0 and at most 1, not {self.copy_threshold}")
        model = super().prepare(data)
        matrix, polled = model.label_matrix(data), int(data.cast_votes.polled.sum())
        is_rule = model._which_are_rules(matrix, polled)
        model = model.replace(is_rule=is_rule, cells=_cells_to_keep(matrix))
        if self.copy_threshold is not None:
            model = model.replace(weights=shared_weights(matrix, polled, self.copy_threshold, is_rule))
        if is_rule.any() and model.classes.tags is None and (unnamed := matrix.counts.sum(0) == 0).any():
            model = model.replace(silent_vote=unnamed / unnamed.sum())
        counts = model._counts_of_the_vote(data, matrix)
        (source, voted), rows = model._rows, counts.confusion
        fired = np.zeros(matrix.counts.shape)
        np.add.at(fired, source, rows)
        right, cast = np.bincount(source, rows[np.arange(len(rows)), voted], len(fired)), fired.sum(1)
        usual = (right.sum() + 1) / (cast.sum() + 2)
        accuracy = (right + 2 * usual) / (cast + 2)
        shares = (counts.heard + 1) / (counts.heard + 1).sum()
        silent = np.maximum(counts.heard - fired, 0)
        firing_prior = np.stack([self.anchor * fired + self.prior * shares, self.anchor * silent + self.prior])
        return model.replace(accuracy=accuracy, firing_prior=firing_prior, first_counts=counts)

    def candidates(self, tally: np.ndarray) -> np.ndarray:
        return (tally > 0) | (not self.only_voted)

    def init(self, key: Array, batch: Batch) -> VoteParams:
        """Start from the weighted vote."""
        labels, sources, classes = self.state_count, len(self.weights), len(self.classes)
        transitions = jnp.ones((labels + 1, labels + 1)) * (
            1 if self.allowed_transitions is None else self.allowed_transitions
        )
        transitions = transitions[:, :-1] / transitions[:, :-1].sum(1, keepdims=True)
        confusion = self._centre() if self.cells is not None else self._centre().reshape(sources, classes, classes)
        blank = VoteParams(transitions[-1], transitions[:-1], confusion, jnp.full((sources, classes), 0.5))
        return blank if self.first_counts is None else self.m_step(blank, self.first_counts)

    def check(self, params: VoteParams) -> None:
        for name, axis in (("start", 0), ("transition", 1), *[("confusion", 1)] * (self.cells is None)):
            estimation.check_distributions(name, getattr(params, name), axis)
        if ((params.firing < 0) | (params.firing > 1)).any():
            raise InputError("firing must be probabilities")

    def log_prob(self, params: VoteParams, tokens: VotedTokens) -> Array:
        """log P(a token's votes | its label), [T, labels]."""
        weights, (table, silent) = self.weights[:, None], self._vote_scores(params)
        table *= weights[self._rows[0]]
        position, cell, amount = tokens.entries
        # A product, since XLA would fuse the logarithms into a mere lookup, and take them again for every vote.
        table, quiet = (
            jnp.matmul(part, self.classes.membership.T, precision="highest") for part in (table, weights * silent)
        )
        cast = jax.ops.segment_sum(amount[:, None] * table[self._row_of(cell)], position, len(tokens.heard))
        return jnp.where(tokens.heard[:, None], cast + quiet.sum(0, keepdims=True), 0)

    def structure(self, params: VoteParams, inputs: Inputs) -> Chain:
        unary = self.log_prob(params, inputs.tokens) + self.fit_to_votes(inputs.tokens)
        transition, start = logspace.log(params.transition), logspace.log(params.start)
        transition = transition if self.ordered else jnp.broadcast_to(start, transition.shape)
        return self.chain(unary, transition, start, length=inputs.length)

    def statistics(self, params: VoteParams, inputs: Inputs, marginals: ChainScores) -> VoteCounts:
        classes, (position, cell, _) = self.classes, inputs.tokens.entries
        posteriors = marginals.unary
        if len(classes) < self.state_count:
            posteriors = jnp.matmul(posteriors, classes.membership, precision="highest")
        counted = jax.vmap(self._counted, (None, 0))(params, inputs.tokens)
        voted = counted * jax.vmap(lambda row, at: row[at])(posteriors, position)
        rows = self._row_of(cell.ravel())
        confusion = estimation.count_symbols(jax.lax.collapse(voted, 0, 2), rows, len(self._rows[0]))
        heard = jnp.where(inputs.tokens.heard[..., None], posteriors, 0).sum((0, 1))
        return VoteCounts(marginals.start.sum(0), marginals.transition.sum(0), confusion, heard)

    def m_step(self, params: VoteParams, statistics: VoteCounts) -> VoteParams:
        transitions, confusion, (fired, silent) = self._pseudo_counts()
        cast = self._by_source(statistics.confusion)
        fired, silent = fired + cast, silent + self.silence * jnp.maximum(statistics.heard[None] - cast, 0)
        confusion, total = (
            part.reshape(params.confusion.shape)
            for part in (statistics.confusion + confusion, (cast + self.prior)[self._rows[0]])
        )
        starts = statistics.start if self.ordered else statistics.start + statistics.transition.sum(0)
        transition = estimation.frequencies(statistics.transition + transitions, params.transition)
        return params._replace(
            start=estimation.frequencies(starts + transitions, params.start),
            transition=transition if self.ordered else params.transition,
            confusion=estimation.ratio(confusion, total, params.confusion),
            firing=estimation.ratio(fired, fired + silent, params.firing),
        )

    def log_prior(self, params: VoteParams) -> Array:
        transitions, confusion, firing = self._pseudo_counts()
        weights, rows = self.weights[:, None], jax.lax.collapse(params.confusion, 0, -1)
        # The rows that are not kept have only their prior, and share what is left of each table.
        rest = 0 if self.cells is None else weights * (self.prior - self._by_source(confusion))
        rates = zip(firing, (params.firing, 1 - params.firing), strict=True)
        return (
            estimation.log_dirichlet(transitions, jnp.append(params.start, params.transition))
            + estimation.log_dirichlet(weights[self._rows[0]] * confusion, rows)
            + (rest * _log(1 - self._by_source(rows))).sum()
            + sum(estimation.log_dirichlet(self.is_rule[:, None] * weights * count, rate) for count, rate in rates)
        )

    def _vote_scores(self, params: VoteParams) -> tuple[Array, Array]:
        """The log-probability of each vote [rows, classes], and of each source's silence [sources + 1, classes]."""
        fired, silent = (jnp.where(self.is_rule[:, None], _log(rate), 0) for rate in (params.firing, 1 - params.firing))
        silent *= self.silence
        # Every rule is first scored as silent, and a vote takes that back, so the work follows the votes cast.
        return _log(jax.lax.collapse(params.confusion, 0, -1)) + (fired - silent)[self._rows[0]], silent

    def _counted(self, params: VoteParams, tokens: VotedTokens) -> Array:
        """How much each vote counts towards its source's tables, given each class: [votes, classes or 1]."""
        return tokens.entries.amount[:, None]

    @property
    def _rows(self) -> tuple[Any, Any]:
        """The source and the voted class of each row of the confusion tables."""
        classes = len(self.classes)
        return divmod(np.arange(len(self.weights) * classes) if self.cells is None else self.cells, classes)

    def _row_of(self, cell: Array) -> Array:
        """A vote that its source never cast in training, if it has no row, counts as an unseen source's."""
        if self.cells is None:
            return cell
        classes, row = len(self.classes), jnp.searchsorted(self.cells, cell)
        return jnp.where(jnp.asarray(self.cells)[row] == cell, row, len(self.cells) - classes + cell % classes)

    def _by_source(self, rows: Array) -> Array:
        return jax.ops.segment_sum(rows, self._rows[0], len(self.weights), indices_are_sorted=True)

    def _centre(self) -> Array:
        """Rows of confusion tables with each source's accuracy on the diagonal, and its mistakes spread evenly."""
        classes, (source, voted) = len(self.classes), self._rows
        accuracy = jnp.asarray(self.accuracy)[source, None]
        if classes == 1:
            return jnp.ones_like(accuracy)
        return jnp.where(voted[:, None] == np.arange(classes)[None], accuracy, (1 - accuracy) / (classes - 1))

    def _pseudo_counts(self) -> tuple[Any, Array, Array]:
        """For transitions, for confusion tables, and for a rule's firing and its silence."""
        return MOVE_PRIOR * self.prior, self.prior * self._centre(), self.firing_prior

    def _which_are_rules(self, matrix: LabelMatrix, polled: int) -> np.ndarray:
        if isinstance(self.rules, bool):
            return np.append(np.full(len(self.sources), self.rules), False)
        if not isinstance(self.rules, Mapping | None):
            raise InputError(f"rules must be True or False, or a dict from sources to those, not {self.rules!r}")
        is_rule = are_rules(matrix, polled)
        for source, setting in (self.rules or {}).items():
            if source not in self.sources:
                raise InputError(unknown_name("source", source, self.sources))
            is_rule[self.sources.index(source)] = setting
        return is_rule

    def _counts_of_the_vote(self, data: Dataset, matrix: LabelMatrix) -> VoteCounts:
        """The statistics if each token's class were drawn by the weighted vote, or were the gold one."""
        of_label, evidence = self.classes.of_label.ids, self.task.evidence(data)
        by_class = evidence.allowed @ matrix.classes.membership > 0
        allowed = by_class[evidence.row] if evidence.informative.any() else None
        tally, _ = self.tally(data, matrix, starting_weights(matrix, self.is_rule, allowed))
        ones = np.ones(tally.shape[1])  # a product sums short rows far faster than `sum` does
        weights = data.token_weights * (tally @ ones > 0)
        tally = tally if allowed is None else (tally + 1e-9) * allowed
        shares = tally * (weights / np.maximum(tally @ ones, 1e-30))[:, None]
        heard = np.ones(len(shares)) @ shares
        per_label = (heard / np.bincount(of_label))[of_label]
        confusion = (matrix.sparse if self.cells is None else matrix.sparse[:, self.cells]).T @ shares
        return VoteCounts(per_label, np.tile(per_label, (len(per_label), 1)), confusion, heard)


def _cells_to_keep(matrix: LabelMatrix) -> np.ndarray | None:
    """None for all; or, so that memory follows the votes, those that were cast and those of an unseen source."""
    sources, classes = matrix.counts.shape
    if sources * classes**2 <= DENSE_LIMIT:
        return None
    return np.union1d(matrix.cell, (sources - 1) * classes + np.arange(classes)).astype(np.int32)


def _log(probabilities: Array) -> Array:
    return jnp.log(jnp.maximum(probabilities, LEAST_PROBABILITY))
