"""`plan`: what `fit` does about whatever was left open."""

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any, cast

import numpy as np

from emjax import learners, tuned
from emjax.data.observations import are_decimals
from emjax.data.pairs import is_parallel
from emjax.data.parsing import is_treebank
from emjax.learners.methods.gradient import Gradient
from emjax.models.base import Model
from emjax.models.crf import CRF
from emjax.models.emissions import Gaussian, LogLinear, usual_emission
from emjax.models.emissions.categorical import is_series
from emjax.models.encoders import Linear
from emjax.models.hmm import HMM
from emjax.models.taught import TaughtCRF
from emjax.models.votes.base import Voting
from emjax.models.votes.with_text import has_text
from emjax.training import views
from emjax.training.job import Job, Plan
from emjax.training.stage import Stage
from emjax.training.students import needs_stages, plan_from_clusters, plan_from_votes
from emjax.training.teaching import plan_with_teachers
from emjax.training.usual import (
    has_expectations,
    plan_alignment,
    supervised_stage,
    to_the_optimum,
    token_costs,
    usual_stage,
)
from emjax.training.validation import BETTER, CLEARLY_BETTER, Contest

Candidate = tuple[str, Stage, float]  # a name, a stage, and the margin by which it must beat those before it


def plan(job: Job) -> Plan:
    """What the user named runs as it is. Where there are labels, they decide the rest."""
    if is_parallel(job.data):
        return plan_alignment(job)
    model = job.model or job.make(_usual_model(job))
    is_open = job.learner is None and not has_expectations(job) and job.data.annotated.any()
    if is_open and isinstance(model, CRF) and model.takes_teachers and not model.prepared and job.params is None:
        return plan_with_teachers(job, model)
    if needs_stages(model, job.data):
        return plan_from_votes(job, model)
    if is_open and isinstance(model, CRF):
        return _plan_to_go_on(job, model)
    if is_open and model.generative and not isinstance(model, Voting) and not is_treebank(job.data):
        return _best_of(job, [*_generative_candidates(job, model)])
    if job.model is None and isinstance(model, HMM) and job.constraints and job.data.annotated.any():
        return _plan_with_best_emission(job, model)
    is_induction = job.data.is_plain.all() and not (job.constraints or job.data.dictionary)
    if is_induction and job.learner is None and job.params is None and model.reads_vectors:
        return plan_from_clusters(job, cast(CRF, model))
    is_brief = is_induction and job.model is None and isinstance(model, HMM) and isinstance(model.emission, LogLinear)
    learner = learners.em().replace(iterations=tuned.INDUCTION_ITERATIONS) if is_brief else None
    return Plan(usual_stage(job, model, learner), job.corpus, job.params)


def _usual_model(job: Job) -> str:
    """A conditional model is the more accurate, but only a generative one learns from an example that says nothing."""
    data, m_step = job.data, job.learner and job.learner.m_step
    conditional, generative = "crf", "valence" if is_treebank(data) else "hmm"
    chooses_learner = job.learner is None and not has_expectations(job)
    if job.settings.get("encoder") is not None:
        return "votes-and-text" if data.votes and not (chooses_learner and data.annotated.any()) else conditional
    if data.votes and not is_treebank(data):
        return (
            "votes" if not has_text(data) else "crf" if chooses_learner and data.annotated.any() else "votes-and-text"
        )
    if isinstance(m_step, learners.ClosedForm | Gradient):
        return conditional if isinstance(m_step, Gradient) else generative
    if is_treebank(data):
        return conditional if data.annotated.any() else generative
    if data.kind == "features" or _are_numbers(job):
        return conditional if data.kind == "features" else generative
    if job.constraints and data.is_plain.any() and not (chooses_learner and data.annotated.any()):
        return generative
    if not data.is_plain.all():
        return conditional
    return generative if data.dictionary or is_series(data, len(data.words().values)) else "feature-hmm"


def _best_of(job: Job, candidates: list[Candidate]) -> Plan:
    """The candidate that predicts held-out labels best; the first, if there are too few to tell."""
    if job.params is not None or not Contest.is_possible(job.data) or (len(candidates) == 1 and job.model is not None):
        return Plan(candidates[0][1], job.corpus, job.params)

    def hold_contest() -> tuple[int, Any, Any]:
        seed = job.options.seed
        contest = Contest(job, job.data[views.thinned(job.data, tuned.TRIAL_WORK / token_costs(job.data).max(), seed)])
        wins = [
            contest.offer(name, list(map(job.with_its_rules, contest.trained(stage))), margin)
            for name, stage, margin in candidates
        ]
        calibration = contest.calibrate() if job.model is None and job.learner is None else None
        return np.flatnonzero(wins)[-1], contest.assessment, calibration

    best, assessment, calibration = job.corpus.agreed(hold_contest)
    return Plan(candidates[best][1], job.corpus, None, assessment, calibration)


def _generative_candidates(job: Job, model: Model) -> Iterator[Candidate]:
    """EM on much unlabelled data may find other structure than the labels mean (Merialdo 1994)."""
    em = usual_stage(job, model)
    may_drift = not job.data.annotated.all() and job.unlabelled_weight is None
    if _are_numbers(job) or not isinstance(model, HMM):
        models = _models_of_measurements(job, model) if job.model is None else {"EM": model}
        for name, each in models.items():
            yield name, _on_labels(job, each) if isinstance(each, CRF) else usual_stage(job, each), CLEARLY_BETTER
        if may_drift and (isinstance(model, HMM) or job.data.is_plain.any()):
            yield "labels alone", supervised_stage(model), CLEARLY_BETTER
    elif may_drift and Contest.is_possible(job.data):
        if job.params is None:
            yield "labels alone", supervised_stage(model, tuned.WARM_UP), BETTER
        for share in tuned.SUPERVISED_SHARES:
            anchored = learners.em().replace(supervised_weight=share, iterations=tuned.ANCHORED_ITERATIONS)
            yield f"EM mixed with {share:.0%} of that", usual_stage(job, model, anchored), BETTER
    else:
        yield "EM", em, BETTER


def _models_of_measurements(job: Job, usual: Model) -> dict[str, Model]:
    """The first is the safest. A state with variances of its own may take any tight cluster, whatever its label."""
    if not isinstance(usual, HMM) or usual.emission is not None or not isinstance(usual_emission(job.data), Gaussian):
        return {"HMM": usual}
    models: dict[str, Model] = {"HMM": usual}
    missing = np.isnan(job.data.numbers())
    if (missing.any(1) == missing.all(1)).all():
        tied = {"HMM with one covariance": usual.replace(emission=Gaussian("tied"))}
        models = models | tied if job.data.annotated.all() else tied | models
    if usual.states is None and usual.substates == 1:
        models[f"HMM with {tuned.SUBSTATES} states a label"] = usual.replace(substates=tuned.SUBSTATES)
    if len(job.data.label_names) > 1 and job.settings.keys() <= {field.name for field in fields(CRF)}:
        models["CRF"] = CRF(**{"encoder": Linear(), **job.settings})
    return models


def _plan_with_best_emission(job: Job, usual: HMM) -> Plan:
    """For a learner that the user named. Its rules may need a close look at each word, or a wide one at its setting."""
    models: dict[str, Model] = {"hmm": usual}
    if not _are_numbers(job) and not job.data.are_texts and usual.ordered and "emission" not in job.settings:
        models = {"field-hmm": job.make("field-hmm")} | models if Contest.is_possible(job.data) else models
    trials = [(name, supervised_stage(model, tuned.WARM_UP), CLEARLY_BETTER) for name, model in models.items()]
    model = _best_of(job, trials).stage.model if len(trials) > 1 else usual
    return Plan(usual_stage(job, model), job.corpus, job.params)


def _plan_to_go_on(job: Job, model: CRF) -> Plan:
    """A CRF that has parameters keeps its teachers. They may have seen these labels, so their trust stays as it is."""
    params = job.params
    if model.prepared:
        job.check_rules(model)
    if isinstance(model, TaughtCRF) and params is not None:
        model, params = model.settled(params)
    return Plan(_on_labels(job, model), job.corpus, params)


def _on_labels(job: Job, model: CRF) -> Stage:
    learner = to_the_optimum(model, views.supervised(job.data))
    return replace(usual_stage(replace(job, constraints=()), model, learner), view=views.supervised)


def _are_numbers(job: Job) -> bool:
    return job.data.kind == "numbers" or are_decimals(job.data.observations)
