"""The stages that train an aligner."""

from dataclasses import fields, replace

from emjax import learners, tuned
from emjax.errors import InputError
from emjax.models.aligners import HMMAligner, IBMModel1
from emjax.recipes import name_of
from emjax.training.job import Job, Plan
from emjax.training.usual import usual_stage


def plan_alignment(job: Job) -> Plan:
    """The HMM's likelihood has poor local optima, so it starts from Model 1, which has none (Och and Ney 2003)."""
    model = job.model or job.make("hmm")
    if not isinstance(model, IBMModel1):
        raise InputError(f"the examples are pairs, which need an aligner, not a {type(model).__name__}")
    name = f"model {name_of(model)}, learner {job.learner_name if job.learner else 'agreement'}"
    stage = replace(usual_stage(job, model, learners.agreement()), name=name)
    if job.params is not None or not isinstance(model, HMMAligner):
        return Plan(stage, job.corpus, job.params)
    model1 = IBMModel1(**{field.name: getattr(model, field.name) for field in fields(IBMModel1)})
    brief = learners.agreement().replace(iterations=tuned.MODEL1_ITERATIONS)
    first = job.run(replace(stage, name="model model1, learner agreement", model=model1, learner=brief, start=None))
    assert isinstance(first.model, IBMModel1)
    stage = replace(stage, model=model.replace(table=None), prepared=model.replace(table=first.model.table))
    return Plan(stage, job.corpus, model.from_model1(first.params))
