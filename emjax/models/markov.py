"""Starts and transitions that are more than a table of counts: a stationary start, and a logit on covariates."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.models import estimation
from emjax.models.component import Distribution
from emjax.models.design import Chosen, Design, as_chosen, earlier, steps_of
from emjax.models.newton import Coefficients, Newton, Quadratic, refuse_tracers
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

        def advance(_: Array, search: tuple) -> tuple:
            best, highest, direction, share = search
            logits = best + share * direction
            rows = estimation.from_logits(logits, transition)
            value, pull = jax.value_and_grad(of_starts)(logits)
            value += estimation.log_dirichlet(counts, estimation.ratio(rows, transition, 1))
            wanted = counts + jax.nn.relu(pull)
            expected = counts.sum(1, keepdims=True) * rows + jax.nn.relu(-pull)
            accepted = (logits, value, jnp.log((wanted + 1e-12) / (expected + 1e-12)), 1.0)
            rejected = (best, highest, direction, share / 2)
            return jax.tree.map(lambda new, old: jnp.where(value >= highest, new, old), accepted, rejected)

        counts = jnp.where(transition > 0, counts, 0)
        search = (estimation.logits(transition), -jnp.inf, jnp.zeros_like(transition), 1.0)
        return estimation.from_logits(jax.lax.fori_loop(0, STATIONARY_STEPS, advance, search)[0], transition)


class LogitParams(NamedTuple):
    """Log odds against staying, indexed [previous, next]. Those of a start have one row, and are against state 0."""

    intercepts: Any  # [K, K], or [1, K]
    slopes: Any  # [K, K, covariates], or [1, K, covariates]


class Logit(Newton, Distribution):
    """An HMM's `transition` or `start` as a multinomial logit on covariates.

    P(next | previous, x) is proportional to exp(intercepts[previous, next] + slopes[previous, next] . x).

    Args:
        covariates: which of the data's, by name or number; by default all.
        lag: at 0 the covariates of a step govern the transition into it, and at 1 the transition out of it.
        prior: the precision of a normal prior on each coefficient, for standardised covariates. It keeps the odds of a
            transition that never happens finite.
    """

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
            return self.statistics(
                params, regressors, (jax.lax.collapse(marginals.unary, 0, 2) * regressors[:, :1])[:, None]
            )
        into_each_step = jnp.pad(marginals.transition, ((0, 0), (1, 0), (0, 0), (0, 0)))
        return self.statistics(params, regressors, jax.lax.collapse(into_each_step, 0, 2))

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
        logits = estimation.logits(jnp.atleast_2d(probabilities))
        odds = (logits - (logits * self._reference).sum(1, keepdims=True)) * self._is_free
        return Coefficients(jax.lax.collapse(jnp.pad(odds[..., None], ((0, 0), (0, 0), (0, self._width - 1))), 1))

    def reported(self, params: Any) -> LogitParams:
        if not isinstance(params, Coefficients):
            return params
        return self._in_data_units(np.asarray(params.values, float))

    def working(self, params: Any) -> Coefficients:
        if isinstance(params, Coefficients):
            return params
        refuse_tracers(self, params)
        if not isinstance(params, LogitParams) or np.shape(params.intercepts) != self.allowed.shape:
            raise InputError(f"a Logit takes LogitParams with intercepts of shape {self.allowed.shape}")
        if not np.isfinite(np.asarray(params.intercepts, float)).all():
            raise InputError("the intercepts of a Logit must be finite; forbid a transition with a rule")
        intercepts, slopes = self.design.in_own_units(*params)
        table = np.concatenate([intercepts[..., None], slopes], -1)
        table = (table - (table * self._reference[..., None]).sum(1, keepdims=True)) * self._is_free[..., None]
        return jax.device_put(Coefficients(table.reshape(len(table), -1)))

    def free_parameters(self, params: Coefficients) -> int:
        return int(self._is_free.sum()) * self._width

    def estimates(self, params: Coefficients, states: Sequence[str]) -> dict[str, Array]:
        intercepts, slopes = self._in_data_units(params.values)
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

    def _in_data_units(self, values: Any) -> LogitParams:
        table = self._table(values)
        return LogitParams(*self.design.in_data_units(table[..., 0], table[..., 1:]))
