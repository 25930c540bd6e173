"""The stage that trains an aligner."""

from dataclasses import replace

from emjax import learners
from emjax.errors import InputError
from emjax.models.aligners import IBMModel1
from emjax.recipes import name_of
from emjax.training.job import Job, Plan
from emjax.training.usual import usual_stage


def plan_alignment(job: Job) -> Plan:
    """The HMM, with its two directions trained to agree, unless the user named another aligner or learner."""
    model = job.model or job.make("hmm")
    if not isinstance(model, IBMModel1):
        raise InputError(f"the examples are pairs, which need an aligner, not a {type(model).__name__}")
    name = f"model {name_of(model)}, learner {job.learner_name if job.learner else 'agreement'}"
    return Plan(replace(usual_stage(job, model, learners.agreement()), name=name), job.corpus, job.params)
