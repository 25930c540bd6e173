"""A switching autoregression whose transitions depend on a covariate, and its likelihood in plain NumPy."""

import numpy as np
from scipy import special, stats

import emjax

MODEL = emjax.HMM(2, emjax.Regression(lags=1), transition=emjax.Logit(), prior=0.0)
TRUE = emjax.HMMParams(
    start=np.array([0.5, 0.5]),
    transition=emjax.LogitParams(np.array([[0, -2.0], [-2.0, 0]]), np.array([[[0], [1.5]], [[-1.0], [0]]])),
    emission=emjax.RegressionParams(
        np.array([[0.0], [4.0]]), np.array([[[1.0, 0.5]], [[-0.5, 0.2]]]), np.array([[[0.25]], [[0.5]]])
    ),
)


def transitions(params, x):
    return special.softmax(params.transition.intercepts + params.transition.slopes[..., 0] * x, -1)


def emitted(params, x, previous):
    """Each state's distribution of the next value."""
    intercepts, slopes, covariances = params.emission
    return stats.norm(intercepts[:, 0] + slopes[:, 0] @ [x, previous], np.sqrt(covariances[:, 0, 0]))


def simulate(random, count=3, length=200):
    x, y, states = random.normal(size=(count, length)), np.zeros((count, length)), np.zeros((count, length), int)
    intercepts, slopes, covariances = (part[:, 0] for part in TRUE.emission)
    for n, t in np.ndindex(count, length):
        states[n, t] = state = random.choice(2, p=transitions(TRUE, x[n, t])[states[n, t - 1]] if t else TRUE.start)
        y[n, t] = random.normal(
            intercepts[state] + slopes[state] @ [x[n, t], y[n, t - 1]], covariances[state, 0] ** 0.5
        )
    return list(y), list(x), states


def forward(params, y, x):
    """The log-likelihood, the filtered states, and the pseudo-residuals."""
    total, filtered, residuals = 0, [np.asarray(params.start, float)], [np.nan]
    for t in range(1, len(y)):
        predicted, each = filtered[-1] @ transitions(params, x[t]), emitted(params, x[t], y[t - 1])
        joint = predicted * each.pdf(y[t])
        total += np.log(joint.sum())
        filtered.append(joint / joint.sum())
        residuals.append(stats.norm.ppf(predicted @ each.cdf(y[t])))
    return total, np.array(filtered), np.array(residuals)


def agreement(fitted, data, states):
    """The share of states that are right, if the labels are named as they should be."""
    return np.mean(np.array(fitted.predict(data)) == states)
