"""The stage that trains an aligner."""

from dataclasses import replace
from functools import partial

import numpy as np

from emjax import learners, tuned
from emjax.data import pairs
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.models.aligners import IBMModel1
from emjax.recipes import name_of
from emjax.tasks.aligning import MAX_WORDS, WIDTHS
from emjax.training.job import Job, Plan
from emjax.training.usual import usual_stage


def plan_alignment(job: Job) -> Plan:
    """The HMM, with its two directions trained to agree, unless the user named another aligner or learner."""
    model = job.model or job.make("hmm")
    if not isinstance(model, IBMModel1):
        raise InputError(f"the examples are pairs, which need an aligner, not a {type(model).__name__}")
    name = f"model {name_of(model)}, learner {job.learner_name if job.learner else 'agreement'}"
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
