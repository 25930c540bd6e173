"""Starts and transitions that are more than a table of counts: a stationary start, and a logit on covariates."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.models import estimation
from emjax.models.design import Chosen, Design, as_chosen, earlier, steps_of
from emjax.models.estimation import Coefficients, Newton, Quadratic
from emjax.models.measurements import Rescaled
from emjax.module import Module, static
from emjax.structures import ChainScores, logspace

STATIONARY_STEPS = 8


class Stationary(Module):
    """The start is the stationary distribution of the transitions, so it has no parameters of its own."""

    def __repr__(self) -> str:
        return "'stationary'"

    def check_chain(self, *, ends: bool, varies: bool, spans: bool) -> None:
        """Raise InputError if the chain could not have been running, unchanged, since long before the first step."""
        causes = {
            "a chain that ends has no stationary distribution": ends,
            "transitions that depend on covariates have no one stationary distribution; try start=Logit()": varies,
            "the stationary distribution would let an example begin inside a span": spans,
        }
        if any(causes.values()):
            raise InputError(f"the start cannot be stationary: {max(causes, key=causes.__getitem__)}")

    def distribution(self, transition: Array) -> Array:
        """The solution of pi P = pi. It uses only the chances of leaving, which 1 - P(stay) would round away."""
        leaving = transition * (1 - jnp.eye(len(transition)))
        generator = (jnp.diag(leaving.sum(1)) - leaving) / jax.lax.stop_gradient(leaving.max() + 1e-30)
        return jnp.maximum(jnp.linalg.solve(generator.T + 1, jnp.ones(len(transition))), 1e-30)

    def m_step(self, transition: Array, counts: Array, starts: Array) -> Array:
        """Transitions that explain their own counts and the starts together.

        The usual formula is applied again and again, with the starts' pull on each logit added to the counts.
        """

        def of_starts(logits: Array) -> Array:
            return (starts * jnp.log(self.distribution(estimation.from_logits(logits, transition)))).sum()

        def propose(logits: Array) -> tuple[Array, Array]:
            rows = estimation.from_logits(logits, transition)
            value, pull = jax.value_and_grad(of_starts)(logits)
            value += estimation.log_dirichlet(counts, estimation.ratio(rows, transition, 1))
            wanted = counts + jax.nn.relu(pull)
            expected = counts.sum(1, keepdims=True) * rows + jax.nn.relu(-pull)
            return value, jnp.log((wanted + 1e-12) / (expected + 1e-12))

        counts = jnp.where(transition > 0, counts, 0)
        best = estimation.climb(propose, estimation.logits(transition), STATIONARY_STEPS)
        return estimation.from_logits(best, transition)


class LogitParams(NamedTuple):
    """Log odds against staying, indexed [previous, next]. Those of a start have one row, and are against state 0."""

    intercepts: Any  # [K, K], or [1, K]
    slopes: Any  # [K, K, covariates], or [1, K, covariates]


class Logit(Newton, Rescaled):
    """An HMM's `transition` or `start` as a multinomial logit on covariates.

    P(next | previous, x) is proportional to exp(intercepts[previous, next] + slopes[previous, next] . x).

    Args:
        covariates: which of the data's, by name or number; by default all.
        lag: at 0 the covariates of a step govern the transition into it, and at 1 the transition out of it.
        prior: the precision of a normal prior on each coefficient, for standardised covariates. It keeps the odds of a
            transition that never happens finite.
    """

    unitless: ClassVar[type] = Coefficients

    covariates: Chosen = static(default=None)
    _: KW_ONLY
    lag: int = static(default=0)
    prior: float = 1e-4
    design: Design = field(default=None, repr=False)  # type: ignore[assignment]
    allowed: Any = field(default=None, repr=False)  # [rows, K]
    is_start: bool = static(default=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "covariates", as_chosen(self.covariates))

    def log_prob(self, params: Coefficients, regressors: Array) -> Array:
        """[N, rows, K], from regressors [N, 1 + P]."""
        scores = jnp.einsum("rkp,np->rkn", self._table(params.values), regressors, precision="highest")
        return jnp.moveaxis(logspace.log_softmax(scores + logspace.forbid(self.allowed)[..., None], 1), -1, 0)

    def statistics(self, params: Coefficients, regressors: Array, counts: Array) -> Quadratic:
        """From the expected counts [N, rows, K] at each step."""
        (_, rows, states), width = counts.shape, regressors.shape[1]
        chances = jnp.exp(self.log_prob(params, regressors)) * self._is_free
        expected = counts.sum(-1, keepdims=True) * chances
        gradient = estimation.weighted_sums(jax.lax.collapse(counts * self._is_free - expected, 1), regressors)
        spread = expected[..., None] * (jnp.eye(states) - chances[..., None, :])
        products = regressors[:, :, None] * regressors[:, None]
        curvature = estimation.weighted_sums(jax.lax.collapse(spread, 1), jax.lax.collapse(products, 1))
        curvature = curvature.reshape(rows, states, states, width, width).swapaxes(2, 3)
        return Quadratic(gradient.reshape(rows, -1), curvature.reshape(rows, states * width, -1))

    def of_chain(self, params: Coefficients, regressors: Array, marginals: ChainScores) -> Quadratic:
        """`statistics`, from the marginals of chains [examples, T, ...] and their regressors end to end."""
        if self.is_start:
            counts = (jax.lax.collapse(marginals.unary, 0, 2) * regressors[:, :1])[:, None]
        else:  # of the transition into each step
            counts = jax.lax.collapse(jnp.pad(marginals.transition, ((0, 0), (1, 0), (0, 0), (0, 0))), 0, 2)
        return self.statistics(params, regressors, counts)

    def prepare(self, data: Dataset, allowed: np.ndarray, *, is_start: bool) -> Self:
        estimation.check_prior(self.prior)
        if self.lag not in (0, 1) or (self.lag and is_start):
            raise InputError(f"the lag of a Logit is 0, or for transitions 1, not {self.lag!r}")
        if self.design is not None:
            return self
        if self.covariates is None and data.covariates is None:
            raise InputError(f"{data.where(0)}: a Logit needs covariates, but the data has none")
        return self.replace(design=Design.of(data, self.covariates), allowed=allowed, is_start=is_start)

    def encode(self, data: Dataset) -> np.ndarray:
        """[tokens, 1 + P], with ones in front. For a start, the rows of all but first steps are zeros."""
        regressors = np.column_stack([np.ones(data.token_count), self.design.encode(data)[0]])
        if self.is_start:
            return regressors * (steps_of(data) == 0)[:, None]
        return np.nan_to_num(earlier(data, regressors, self.lag))

    def init(self, probabilities: Array) -> Coefficients:
        """With these probabilities [rows, K] whatever the covariates."""
        logits = estimation.logits(jnp.atleast_2d(probabilities))[..., None]
        return self._against_reference(jnp.pad(logits, ((0, 0), (0, 0), (0, self._width - 1))))

    def in_data_units(self, params: Coefficients) -> LogitParams:
        table = self._table(params.values)
        return LogitParams(*self.design.in_data_units(table[..., 0], table[..., 1:]))

    def in_own_units(self, params: Any) -> Coefficients:
        if not isinstance(params, LogitParams) or np.shape(params.intercepts) != self.allowed.shape:
            raise InputError(f"a Logit takes LogitParams with intercepts of shape {self.allowed.shape}")
        if not np.isfinite(np.asarray(params.intercepts, float)).all():
            raise InputError("the intercepts of a Logit must be finite; forbid a transition with a rule")
        intercepts, slopes = self.design.in_own_units(*params)
        return self._against_reference(np.concatenate([intercepts[..., None], slopes], -1))

    def free_parameters(self, params: Coefficients) -> int:
        return int(self._is_free.sum()) * self._width

    def estimates(self, params: Coefficients, states: Sequence[str]) -> dict[str, Array]:
        intercepts, slopes = self.in_data_units(params)
        names, found = ["intercept", *self.design.regressor_names(["intercept"])], {}
        for row, state in np.argwhere(self._is_free):
            part, place = ("start", "") if self.is_start else ("transition", f"{states[row]}->")
            terms = zip(names, [intercepts[row, state], *slopes[row, state]], strict=True)
            found |= {f"{part}.{name}[{place}{states[state]}]": value for name, value in terms}
        return found

    @property
    def _width(self) -> int:
        return 1 + len(self.design.places)

    @property
    def _reference(self) -> Any:
        """One entry of each row: staying if that is allowed, or else the first that is."""
        rows, states = self.allowed.shape
        return (self.allowed * (1 + np.eye(rows, states))).argmax(1)[:, None] == np.arange(states)

    @property
    def _is_free(self) -> Any:
        return self.allowed & ~self._reference

    def _table(self, values: Any) -> Any:
        return values.reshape(*self.allowed.shape, self._width) * self._is_free[..., None]

    def _against_reference(self, table: Any) -> Coefficients:
        """From any scores [rows, K, 1 + P]."""
        odds = (table - (table * self._reference[..., None]).sum(1, keepdims=True)) * self._is_free[..., None]
        return Coefficients(odds.reshape(len(odds), -1))
