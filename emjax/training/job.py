"""What the user asked of `fit`, and the running of its stages."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from emjax import recipes
from emjax.calibration import Calibration
from emjax.constraints import Rule
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.fitted import Fitted
from emjax.learners import Learner
from emjax.learners.learner import initial_params
from emjax.models.base import Model
from emjax.models.component import Params
from emjax.models.votes.with_text import reads_votes
from emjax.reports.sources import Assessment
from emjax.runtime.corpus import Corpus
from emjax.runtime.preparation import to_batch
from emjax.training.options import Options
from emjax.training.stage import Stage, train

log = logging.getLogger("emjax")


class Plan(NamedTuple):
    """The last stage of a fit. Its teachers have been trained, and its choices made."""

    stage: Stage
    corpus: Corpus
    params: Params = None
    assessment: Assessment | None = None
    calibration: Calibration | None = None
    rules: Sequence[Any] | None = None  # for prediction, if they are not the job's
    finish: Callable[[Fitted], Fitted] = lambda fitted: fitted


@dataclass(frozen=True)
class Job:
    """The arguments of `fit`. None stands for whatever was left open."""

    model: Model | None
    learner: Learner | None
    settings: Mapping[str, Any]  # for a model that is still to be chosen
    constraints: Sequence[Any]
    params: Params
    unlabelled_weight: float | None
    corpus: Corpus
    options: Options
    learner_name: str = "as given"
    stages: list[str] = field(default_factory=list)  # those that have been begun

    @classmethod
    def of(
        cls,
        model: Model | str | None,
        learner: Learner | str | None,
        settings: Mapping[str, Any] | None,
        constraints: Sequence[Any],
        params: Params,
        unlabelled_weight: float | None,
        corpus: Corpus,
        options: Options,
    ) -> Self:
        """With any names looked up."""
        if not isinstance(learner, Learner | str | None):
            raise InputError(f"expected a learner such as emjax.learners.em(), not {learner!r}")
        if not isinstance(model, Model | str | None):
            raise InputError(f"expected a model such as emjax.HMM(), not {model!r}")
        if not 0 <= (unlabelled_weight or 0) < np.inf:
            raise InputError(f"the weight of unlabelled data is at least 0, not {unlabelled_weight}")
        settings, name = settings or {}, learner if isinstance(learner, str) else cls.learner_name
        model = recipes.model_named(model, corpus.sample)(**settings) if isinstance(model, str) else model
        learner = recipes.learner_named(learner) if isinstance(learner, str) else learner
        return cls(model, learner, settings, constraints, params, unlabelled_weight, corpus, options, name)

    @property
    def data(self) -> Dataset:
        """Examples that stand for all."""
        return self.corpus.sample

    def make(self, name: str) -> Model:
        """The model of this name, with the user's settings."""
        return recipes.model_named(name, self.data)(**self.settings)

    def with_its_rules(self, fitted: Fitted) -> Fitted:
        """A model that was trained without the rules, which still apply in prediction."""
        return replace(fitted, constraints=fitted.model.task.rulebook.with_penalties(self.constraints, self.data))

    def check_rules(self, model: Model) -> None:
        """Raise InputError if the rules do not suit the model, or if a labelled example cannot keep the hard ones."""
        if not self.constraints:
            return
        data, precision = self.data[self.data.has_labels], self.options.precision
        model.task.rulebook.factors(model.task.rulebook.with_penalties(self.constraints, data), data[:1], precision)
        if hard := [rule for rule in self.constraints if isinstance(rule, Rule)]:
            params = initial_params(model, jax.random.key(0), to_batch(model, data[:1]))
            Fitted(model, params, constraints=hard, precision=precision).check_possible(data)

    def announce(self, *names: str) -> None:
        for name in names:
            self.stages.append(name)
            log.info("stage %d: %s", len(self.stages), name)

    def run(self, stage: Stage, params: Params = None) -> Fitted:
        """A stage that comes before the last."""
        return train(stage, self.corpus, self.options.for_earlier_stage(), params, announce=self.announce)

    def carry_out(self, plan: Plan, heuristics: dict[str, Any] | None, previous: Fitted | None) -> Fitted:
        """Run the last stage, which alone has the user's options."""
        if plan.assessment is not None:
            log.info("%r", plan.assessment)
        ruling = self if plan.rules is None else replace(self, constraints=plan.rules)

        def equipped(fitted: Fitted) -> Fitted:
            fitted = fitted if fitted.constraints else ruling.with_its_rules(fitted)
            needed = heuristics if reads_votes(fitted.model) else None
            fitted = replace(fitted, calibration=plan.calibration if previous is None else previous.calibration)
            return replace(fitted, heuristics=needed, stages=tuple(self.stages), assessment=plan.assessment)

        trained = train(plan.stage, plan.corpus, self.options, plan.params, previous, equipped, self.announce)
        return equipped(plan.finish(trained))
