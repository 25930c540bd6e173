"""Known shares of the classes of items. They shift the scores of the trained model, which keeps the shift.

This is the projection of posterior regularization: the multipliers minimise

    mean_i log sum_y P(y | x_i) exp(-multipliers . in_class(y))  +  sum_r max(multiplier_r * bounds_r),

over the items without a label. Only a model that keeps them meets the shares on new items too.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from emjax import tuned
from emjax.constraints.automata import Alphabet
from emjax.constraints.rules import ROUNDING, Constraint, Expectation, ShareQuantity, Tilt
from emjax.data.dataset import Dataset
from emjax.fitted import Fitted
from emjax.training.job import Job

LIMIT = 40.0  # the multiplier at which a share is given up


class Share(NamedTuple):
    rule: Expectation
    labels: tuple[str, ...]


def set_aside(job: Job) -> tuple[Job, list[Share]]:
    """The job without the shares of its classes, and those. A named learner, or EM without votes, meets them itself."""
    rules, data, shares = [rule for rule in job.constraints if not isinstance(rule, Tilt)], job.data, []
    is_taught = bool(data.votes) or (data.annotated.any() and not (job.model and job.model.generative))
    if job.learner is None and is_taught and (data.lengths == 1).all():
        shares = [Share(rule, labels) for rule in rules if isinstance(rule, Expectation) and (labels := _classes(rule))]
    if shares:  # a wrong name is refused before the training
        known = (job.model and job.model.labels) or job.settings.get("labels") or data.label_names
        Alphabet(tuple(map(str, known))).mask(*(name for share in shares for name in share.labels))
    return replace(job, constraints=tuple(rule for rule in rules if rule not in dict(shares))), shares


def meeting(shares: Sequence[Share], fitted: Fitted, job: Job) -> Fitted:
    """The model, shifted so as to predict these shares."""
    if not shares:
        return fitted
    job.announce("shifting the scores to meet the shares of the classes")
    stages = tuple(job.stages)
    added: list[Constraint] = [share.rule for share in shares]
    multipliers = job.corpus.agreed(lambda: _solved(shares, fitted, job.data))
    added += [Tilt(share.rule.quantity, own) for share, own in zip(shares, multipliers, strict=True)]
    return replace(fitted, constraints=(*fitted.constraints, *added), stages=stages)


def _classes(rule: Expectation) -> tuple[str, ...]:
    is_share = isinstance(rule.quantity, ShareQuantity) and rule.quantity.among is None and rule.over == "corpus"
    return rule.quantity.labels if is_share else ()  # type: ignore[attr-defined]


def _solved(shares: Sequence[Share], fitted: Fitted, data: Dataset) -> list[float]:
    from scipy import optimize, special

    alphabet = Alphabet(tuple(map(str, fitted.labels)))
    members = np.array([alphabet.mask(*share.labels) for share in shares], float)
    lower, upper = np.clip([share.rule.limits for share in shares], 0, 1).T
    if (~data.annotated).sum() >= tuned.LEAST_UNLABELLED_ITEMS:
        data = data[~data.annotated]
        probabilities, weights = np.concatenate(fitted.marginals(data)), data.weights / data.weights.sum()
        temperature = tuned.SHARE_TEMPERATURE
    else:
        # The model knows its labelled items by heart. One average item gives Bayes' rule for a change of prior.
        probabilities = np.average(np.concatenate(fitted.marginals(data)), 0, data.weights)[None]
        weights, temperature = np.ones(1), 1.0
    scores = np.log(np.maximum(probabilities.astype(float), 1e-30)) / temperature

    def dual(both: np.ndarray) -> tuple[Any, np.ndarray]:
        """In the multipliers of the upper bounds, and then those of the lower ones."""
        above, below = both.reshape(2, -1)
        shifted = scores - (above - below) @ members
        found = members @ (weights @ special.softmax(shifted, 1))
        value = weights @ special.logsumexp(shifted, 1) + above @ upper - below @ lower
        return value, np.append(upper - found, found - lower)

    best = optimize.minimize(dual, np.zeros(2 * len(shares)), jac=True, bounds=optimize.Bounds(0, LIMIT))
    if (miss := -best.jac.min()) > ROUNDING:
        rule = shares[best.jac.argmin() % len(shares)].rule
        warnings.warn(f"{rule!r} is missed by {miss:.2f}; the shares must allow a sum of 1", stacklevel=2)
    return (temperature * np.subtract(*best.x.reshape(2, -1))).tolist()
