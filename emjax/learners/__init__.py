"""The named learners. Each is a few lines that pair an E-step with an M-step."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from emjax import tuned
from emjax.errors import InputError
from emjax.learners import losses
from emjax.learners.full_batch import FullBatch, Hybrid, QuasiNewton
from emjax.learners.learner import Learner, State
from emjax.learners.methods.agreement import Product, Symmetric
from emjax.learners.methods.codl import TopK
from emjax.learners.methods.em import Annealed, ClosedForm, Confident, Hard, Soft, Stepwise
from emjax.learners.methods.gradient import Gradient
from emjax.learners.methods.latent_svm import concave_convex
from emjax.learners.methods.posterior_regularization import Projected
from emjax.learners.minibatch import Minibatch, UnitSteps
from emjax.learners.steps import Completion, EStep, Info, MStep

__all__ = [
    "Annealed",
    "ClosedForm",
    "Completion",
    "Confident",
    "EStep",
    "FullBatch",
    "Hard",
    "Hybrid",
    "Info",
    "Learner",
    "MStep",
    "Minibatch",
    "Projected",
    "QuasiNewton",
    "Soft",
    "State",
    "Stepwise",
    "TopK",
    "agreement",
    "annealed_em",
    "codl",
    "em",
    "hard_em",
    "latent_perceptron",
    "latent_svm",
    "losses",
    "marginal_likelihood",
    "online_em",
    "posterior_regularization",
    "regularized_agreement",
    "self_training",
]

COLDEST = 1e-4  # replaces a temperature of 0 under `jit` or `vmap`, where its value cannot select `Hard`


def em(m_step: MStep | None = None, *, temperature: float = 1.0) -> Learner:
    """EM (Dempster, Laird and Rubin 1977): Baum-Welch for an HMM, and for a CRF several updates on fixed targets.

    It maximises sum_i temperature * log sum_y P(x_i, y) ** (1 / temperature), which at 1 is the log-likelihood.
    Without an `m_step`, `Learner.update_for` chooses one for the model.
    """
    if _is_traced(temperature):
        return Learner(Soft(jnp.maximum(temperature, COLDEST)), _on_fixed_targets(m_step))
    if not 0 <= temperature < np.inf:
        raise InputError(f"a temperature is at least 0, not {temperature}")
    e_step = Hard() if temperature == 0 else Soft(None if temperature == 1 else temperature)
    return Learner(e_step, _on_fixed_targets(m_step))


def hard_em(m_step: MStep | None = None) -> Learner:
    """Viterbi EM. It maximises sum_i max_y log P(x_i, y)."""
    return em(m_step, temperature=0)


def annealed_em(temperatures: Sequence[float] | np.ndarray | None = None, m_step: MStep | None = None) -> Learner:
    """Deterministic annealing (Ueda and Nakano 1998): one iteration at each temperature, and the rest at the last.

    By default they fall from 1.5 to 1 over 20 iterations.
    """
    if _is_traced(temperatures):
        return Learner(Annealed(temperatures=jnp.asarray(temperatures).clip(COLDEST)), _on_fixed_targets(m_step))
    schedule = np.geomspace(1.5, 1, 20) if temperatures is None else np.asarray(temperatures, float)
    if schedule.ndim != 1 or not len(schedule) or not ((schedule > 0) & (schedule < np.inf)).all():
        raise InputError("temperatures must be a list of positive numbers; for 0 use hard_em")
    return Learner(Annealed(temperatures=schedule), _on_fixed_targets(m_step))


def online_em(decay: float = 0.7, minibatch_tokens: int = 2048) -> Learner:
    """Stepwise EM (Liang and Klein 2009). An iteration is a pass over the data, with an update for each minibatch."""
    if not (_is_traced(decay) or 0.5 <= decay <= 1) or minibatch_tokens < 1:
        raise InputError("online EM needs a decay from 0.5 to 1 and at least one token in a minibatch")
    return Learner(Soft(), Stepwise(decay, minibatch_tokens))


def self_training(threshold: float = 0.9, m_step: MStep | None = None) -> Learner:
    """Take the model's own labels as true where their probability is at least `threshold` (Yarowsky 1995)."""
    if not (_is_traced(threshold) or 0 <= threshold <= 1):
        raise InputError(f"a confidence threshold is from 0 to 1, not {threshold}")
    return Learner(Confident(threshold), _on_fixed_targets(m_step))


def marginal_likelihood(m_step: Gradient = Minibatch()) -> Learner:
    """Follow the gradient of log P(evidence | x), or of log P(x, evidence). With all labels, that is supervised."""
    return Learner(Soft(), m_step.replace(fixed_targets=False) if isinstance(m_step, Gradient) else m_step)


def latent_svm(m_step: Gradient | None = None, **options: Any) -> Learner:
    """The latent structured SVM (Yu and Joachims 2009), by the concave-convex procedure. It minimises

        l2 * |w|^2 + sum_i max_y [score(y) + cost_i(y)] - max_{y that fits example i} score(y),

    where the cost counts the observed labels that y gets wrong, and its violations of the example's own rules.
    `options` are those of `Minibatch`.
    """
    solver = m_step or Minibatch(**{"average": True, "warm_up": 2 * tuned.WARM_UP, **options})
    return Learner(*concave_convex(solver))


def latent_perceptron(**options: Any) -> Learner:
    """The averaged perceptron (Collins 2002), towards the best labelling that fits each example (Sun et al. 2009)."""
    settings = {"l2": 0.0, "average": True, "sparse": True, **options}
    return Learner(Hard(), UnitSteps(loss=losses.perceptron, **settings), iterations=10)


def codl(
    k: int = 1, supervised_weight: float = 0.1, m_step: MStep | None = None, complete: Callable | None = None
) -> Learner:
    """Constraint-driven learning (Chang, Ratinov and Roth 2007).

    `fit` first trains on the labelled examples. Each of five iterations then completes the rest with their `k` best
    labellings under the rules, retrains, and mixes the supervised model back in with `supervised_weight`.
    `complete` replaces exact decoding, for example with `C.beam_search(width)`.
    """
    if k < 1 or not 0 <= supervised_weight <= 1:
        raise InputError("constraint-driven learning needs k of at least 1 and a supervised weight from 0 to 1")
    e_step = complete or (Hard() if k == 1 else TopK(k))
    return Learner(e_step, _on_fixed_targets(m_step), iterations=5, supervised_weight=supervised_weight)


def posterior_regularization(m_step: MStep | None = None, supervised_weight: float = 0.0, **options: Any) -> Learner:
    """EM whose completions Q satisfy the bounds of `C.expect` (Ganchev et al. 2010).

    It maximises the log-likelihood minus KL(Q || posterior), where Q is the nearest distribution to the posterior that
    satisfies them. `options` are those of `Projected`.
    """
    e_step = Projected(**options)
    if not (e_step.slack_penalty > 0 and e_step.sparsity >= 0 and e_step.steps > 0 and 0 <= supervised_weight <= 1):
        raise InputError("the slack penalty and steps must be positive, sparsity at least 0, and the weight at most 1")
    return Learner(e_step, _on_fixed_targets(m_step), iterations=5, supervised_weight=supervised_weight)


def agreement(m_step: MStep | None = None) -> Learner:
    """EM for an aligner, which counts the product of its two directions' posteriors (Liang, Taskar and Klein 2006)."""
    return Learner(Product(), m_step, iterations=tuned.AGREEMENT_ITERATIONS)


def regularized_agreement(steps: int = tuned.AGREEMENT_STEPS, m_step: MStep | None = None) -> Learner:
    """EM for an aligner, whose completions give a link one probability in both directions (Ganchev et al. 2010).

    The E-step approaches that in `steps` steps, each of which costs one more pass of inference.
    """
    if steps < 1:
        raise InputError(f"agreement needs at least 1 step, not {steps}")
    return Learner(Symmetric(steps), m_step, iterations=tuned.AGREEMENT_ITERATIONS)


def _on_fixed_targets(m_step: MStep | None) -> MStep | None:
    """The M-step, set to keep the same completions for a whole iteration, however many updates it makes."""
    return m_step.replace(fixed_targets=True) if isinstance(m_step, Gradient) else m_step


def _is_traced(setting: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(setting))
