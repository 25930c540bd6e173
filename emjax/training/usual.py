"""The stage for a given model, as far as it can be chosen without measuring anything."""

from dataclasses import replace
from functools import partial

import numpy as np

from emjax import learners, recipes, tuned
from emjax.constraints import Expectation
from emjax.data import pairs, spans
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.learners import Learner
from emjax.learners.methods.gradient import Gradient
from emjax.models.aligners import IBMModel1
from emjax.models.base import Model
from emjax.models.crf import CRF
from emjax.models.hmm import HMM
from emjax.tasks.aligning import MAX_WORDS, WIDTHS
from emjax.tasks.rulebook import own_rules, without_rules
from emjax.training import views
from emjax.training.job import Job, Plan
from emjax.training.stage import Stage


def usual_stage(job: Job, model: Model, learner: Learner | None = None, remark: str = "") -> Stage:
    """The user's learner, or else `learner`, or else the plainest that suits the model; with a stage to start from."""
    data, weight = job.data, job.unlabelled_weight
    learner = job.learner or learner or _plainest_learner(job, model)
    has_only_labels = data.annotated.any() and not (job.constraints or data.dictionary)
    if weight is None and (has_only_labels or data.votes) and _ignores_plain_examples(model, learner):
        weight = 0.0  # they would only cost time
    view = None if weight in (None, 1) else partial(views.reweighted, unlabelled_weight=weight)
    if not data.annotated.any() or data.annotated.all():
        learner = learner.replace(supervised_weight=0.0)  # there is no supervised model, or no other
    name = f"model {recipes.name_of(model)}, learner {job.learner_name if job.learner else _name_of(learner)}"
    stage = Stage(f"{name}, {remark}" if remark else name, model, learner, job.constraints, view)
    # From a random start, EM may settle with the states of two labels swapped.
    is_unnamed = model.generative and not model.starts_from_labels and job.learner is None
    restarts = tuned.NAMING_RESTARTS if is_unnamed and 0 < data.annotated.mean() < 1 else 1
    return replace(stage, start=_start(stage, data), restarts=restarts)


def supervised_stage(model: Model, iterations: int | None = None) -> Stage:
    """The model, trained on nothing but the labels."""
    learner = learners.em() if model.generative else learners.marginal_likelihood()
    view = views.labelled_tokens if isinstance(model, HMM) else views.labelled
    name = f"model {recipes.name_of(model)}, on the labels alone"
    return Stage(name, model, learner.replace(iterations=iterations), view=view)


def to_the_optimum(model: Model, data: Dataset, l2: float | None = None, large: int = tuned.LARGE_DATA) -> Learner:
    """Marginal likelihood by L-BFGS; or by minibatches, where the data is so large that they come as near."""
    is_linear = isinstance(model, CRF) and model.descent.linear
    counts, costs = data.weights > 0, token_costs(data)
    telling = data.per_example(data.annotations.array(lambda label: label not in (None, spans.OUTSIDE), bool))
    is_small = counts @ np.where(costs > 1, costs * data.lengths, telling) < tuned.MANY_LABELS
    is_small &= counts @ data.lengths < large
    return learners.marginal_likelihood((learners.QuasiNewton if is_linear and is_small else learners.Minibatch)(l2=l2))


def token_costs(data: Dataset) -> np.ndarray:
    """For each example, about how much work one of its tokens is."""
    return np.where(has_own_rules(data), tuned.AUTOMATON_COST, 1)


def has_own_rules(data: Dataset) -> np.ndarray:
    own = own_rules(data)
    return np.zeros(len(data), bool) if own is None else own.array(len, int) > 0


def rule_cost(job: Job, space: Model) -> float:
    """About how many times the shared rules multiply the work of a completion."""
    rulebook = space.task.rulebook
    rules = rulebook.with_penalties(job.constraints, job.data)
    factors = rulebook.factors(rules, without_rules(job.data[:1]), job.options.precision) if rules else []
    return 1 if all(factor.packable for factor in factors) else tuned.AUTOMATON_COST


def has_expectations(job: Job) -> bool:
    return any(isinstance(rule, Expectation) for rule in job.constraints)


def _plainest_learner(job: Job, model: Model) -> Learner:
    if has_expectations(job):
        return learners.posterior_regularization()
    if model.generative:
        return learners.em()
    is_guided = job.constraints or job.data.dictionary
    return learners.marginal_likelihood() if is_guided else to_the_optimum(model, views.supervised(job.data))


def _name_of(learner: Learner) -> str:
    if isinstance(learner.m_step, Gradient):
        return "marginal-likelihood by " + ("minibatches" if learner.m_step.minibatch_tokens else "L-BFGS")
    name = "pr" if learner.completion.meets_bounds else "em"
    if learner.supervised_weight:
        return f"{name} mixed with {learner.supervised_weight:.0%} of the supervised model"
    return name if learner.iterations is None else f"{name} for {learner.iterations} iterations"


def _ignores_plain_examples(model: Model, learner: Learner) -> bool:
    """Their gradient is 0."""
    return not model.generative and isinstance(learner.m_step, Gradient) and not learner.m_step.fixed_targets


def _start(stage: Stage, data: Dataset) -> Stage | None:
    """A model that knows nothing completes the labels badly, and would then learn its own mistakes."""
    model, learner = stage.model, stage.learner
    has_rules = bool(stage.constraints) or own_rules(data) is not None
    if (has_rules or learner.supervised_weight) and data.annotated.any() and not data.annotated.all():
        return supervised_stage(model, tuned.WARM_UP if model.generative else tuned.SUPERVISED_PASSES)
    if own_rules(data) is not None and isinstance(model, HMM) and model.closed_form and not data.annotated.any():
        naming = learners.em(temperature=tuned.NAMING_TEMPERATURE).replace(iterations=1)
        return replace(stage, name=f"model {recipes.name_of(model)}, named by the examples' rules", learner=naming)
    m_step = learner.m_step
    if m_step is None and not model.generative:
        m_step = learners.Minibatch(warm_up=tuned.WARM_UP)
    if isinstance(m_step, learners.Minibatch) and m_step.warm_up:
        has_bounds = any(isinstance(rule, Expectation) for rule in stage.constraints)
        e_step = learners.Soft() if m_step.probabilistic and not has_bounds else learner.e_step
        warming = Learner(e_step, m_step.replace(fixed_targets=False), iterations=m_step.warm_up)
        name = f"model {recipes.name_of(model)}, completing the labels afresh for each update"
        return replace(stage, name=name, learner=warming)
    return None


def plan_alignment(job: Job) -> Plan:
    """The HMM, with its two directions trained to agree, unless the user named another aligner or learner."""
    model = job.model or job.make("hmm")
    if not isinstance(model, IBMModel1):
        raise InputError(f"the examples are pairs, which need an aligner, not a {type(model).__name__}")
    name = f"model {recipes.name_of(model)}, learner {job.learner_name if job.learner else 'agreement'}"
    stage = replace(usual_stage(job, model, learners.agreement()), name=name)
    if job.learner is None and stage.view is None and (longest := _longest_worth_a_shape(job.data)):
        name = f"{name}, on pairs of over {longest} words in pieces"
        stage = replace(stage, name=name, view=partial(pairs.in_pieces, longest=longest))
    return Plan(stage, job.corpus, job.params)


def _longest_worth_a_shape(data: Dataset) -> int | None:
    """A few pairs far longer than the rest would take much of the time: in padding, and in compiling for them."""
    lengths = pairs.side_lengths(data).max(1)
    usual = max(np.quantile(lengths, tuned.WHOLE_PAIRS), tuned.SHORTEST_CUT)
    longest = next((width for width in WIDTHS if width >= usual), MAX_WORDS)
    return longest if lengths.max() > longest else None
