"""What `fit` does when it is not told, and the names by which the command tells it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from emjax import learners
from emjax.constraints import Expectation
from emjax.data.dataset import Dataset
from emjax.errors import InputError, unknown_name
from emjax.learners import Learner
from emjax.learners.gradient import Gradient
from emjax.models import emissions
from emjax.models.base import Model
from emjax.models.chain_rules import own_rules
from emjax.models.crf import CRF
from emjax.models.encoders import WordsAndCharacters
from emjax.models.hmm import HMM

MODELS: dict[str, Callable[..., Model]] = {
    "hmm": HMM,
    "feature-hmm": partial(HMM, emission=emissions.LogLinear()),
    "crf": CRF,
    "neural-crf": partial(CRF, encoder=WordsAndCharacters()),
}
LEARNERS: dict[str, Callable[[], Learner]] = {
    "em": learners.em,
    "hard-em": learners.hard_em,
    "annealed-em": learners.annealed_em,
    "online-em": learners.online_em,
    "self-training": learners.self_training,
    "marginal-likelihood": learners.marginal_likelihood,
    "latent-svm": learners.latent_svm,
    "latent-perceptron": learners.latent_perceptron,
    "codl": learners.codl,
    "pr": learners.posterior_regularization,
}
EMISSIONS = {
    "categorical": emissions.Categorical(),
    "bernoulli": emissions.Bernoulli(),
    "multinomial": emissions.Multinomial(),
    "poisson": emissions.Poisson(),
    "gaussian": emissions.Gaussian(),
    "gaussian-spherical": emissions.Gaussian("spherical"),
    "gaussian-full": emissions.Gaussian("full"),
    "gaussian-tied": emissions.Gaussian("tied"),
    "gaussian-mixture": emissions.Mixture(),
}
PLAIN_TEXT_SHARE = 0.1


class Recipe(NamedTuple):
    model: Model
    learner: Learner
    description: str


def choose(
    data: Dataset,
    model: Model | None = None,
    learner: Learner | None = None,
    constraints: Sequence[Any] = (),
    **settings: Any,
) -> Recipe:
    """Fill in the model, the learner or both. `settings` are for a model that is chosen here."""
    name, reason = "", ""
    if learner is None and any(isinstance(rule, Expectation) for rule in constraints):
        learner = learners.posterior_regularization()
    if model is None:
        name, usual_learner, reason = _by_supervision(data, learner, constraints)
        model = MODELS[name](**settings)
        learner = learner or usual_learner
    learner = learner or (learners.em() if model.generative else learners.marginal_likelihood())
    return Recipe(model, learner, f"{name}, since {reason}" if name else "")


def named(
    data: Dataset,
    model: str | None,
    learner: str | None,
    emission: str | None,
    constraints: Sequence[Any],
    **settings: Any,
) -> Recipe:
    """`choose`, by name."""
    if emission is not None:
        if model not in (None, "hmm"):
            raise InputError(f"an emission belongs to the model hmm, not {model}")
        model, settings = "hmm", settings | {"emission": _look_up("emission", emission, EMISSIONS)}
    given_model = None if model is None else _look_up("model", model, MODELS)(**settings)
    given_learner = None if learner is None else _look_up("learner", learner, LEARNERS)()
    recipe = choose(data, given_model, given_learner, constraints, **settings)
    return recipe._replace(
        description=f"learner {learner or _name_of(recipe.learner)}, model {model or recipe.description}"
    )


def reweighted(
    data: Dataset, model: Model, learner: Learner, constraints: Sequence[Any], unlabelled_weight: float | None
) -> Dataset:
    """The data with the weight of each example that has no label multiplied by `unlabelled_weight`."""
    unlabelled = data.per_example(data.annotated) == 0
    if (own := own_rules(data)) is not None:
        unlabelled &= ~own.array(bool)
    if unlabelled_weight is None:
        mass = data.weights * data.lengths
        labelled, plain = mass[~unlabelled].sum(), mass[unlabelled].sum()
        if not labelled or not plain or data.dictionary or constraints:
            unlabelled_weight = 1
        elif not model.generative and isinstance(learner.m_step, Gradient) and not learner.m_step.fixed_targets:
            unlabelled_weight = 0  # their gradient is 0, so they would only cost time
        else:
            unlabelled_weight = min(1, PLAIN_TEXT_SHARE * labelled / plain) if data.kind == "words" else 1
    if not 0 <= unlabelled_weight < np.inf:
        raise InputError(f"the weight of unlabelled data is at least 0, not {unlabelled_weight}")
    return data.replace(weights=np.where(unlabelled, unlabelled_weight, 1) * data.weights)


def _by_supervision(
    data: Dataset, learner: Learner | None, constraints: Sequence[Any]
) -> tuple[str, Learner | None, str]:
    """A model's name, the learner if it is not the model's usual one, and the reason."""
    m_step = None if learner is None else learner.m_step
    if isinstance(m_step, learners.ClosedForm):
        return "hmm", None, "the learner needs a closed form"
    if isinstance(m_step, Gradient) or data.kind == "features":
        return "crf", None, "the learner or the tokens need one"
    if data.kind == "numbers":
        return "hmm", None, "the tokens are numbers"
    if constraints and not data.annotated.all():
        return "hmm", None, "rules must complete missing labels"
    if data.annotated.any() or own_rules(data):
        return "crf", None, "some tokens have labels"
    if data.dictionary:
        return "hmm", None, "there is only a dictionary"
    return "feature-hmm", learners.em().replace(iterations=5), "there are no labels"


def _name_of(learner: Learner) -> str:
    if isinstance(learner.e_step, learners.Projected):
        return "pr"
    return "marginal-likelihood" if isinstance(learner.m_step, Gradient) else "em"


def _look_up(kind: str, name: str, table: Mapping[str, Any]) -> Any:
    if name not in table:
        raise InputError(unknown_name(kind, name, table))
    return table[name]
