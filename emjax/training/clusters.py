"""Tags from no supervision but frozen vectors: the words are clustered, and a CRF learns the clusters in context."""

from dataclasses import replace

import jax
import numpy as np

from emjax import tuned
from emjax.data import words
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.models.base import Model
from emjax.models.crf import CRF
from emjax.models.starts import kmeans
from emjax.training import views
from emjax.training.job import Job, Plan
from emjax.training.usual import usual_stage
from emjax.training.vote_stages import student_learner

TOKENS_AT_A_TIME = 4096  # as floats


def plan_from_clusters(job: Job, given: CRF) -> Plan:
    """For a CRF over frozen vectors."""
    data = job.data[views.thinned(job.data, tuned.CLUSTERED_TOKENS, job.options.seed)]
    labels = Model.prepare(given, data).task.label_names
    job.announce("k-means on the words' vectors")
    crf = given.prepare(data)
    clusters = job.corpus.agreed(lambda: _clusters(crf.encode(data)[0], data, len(labels), job.options.seed))
    corpus = job.corpus.sharing(data.replace(annotations=Column(list(labels), clusters)[:]))
    stage = usual_stage(replace(job, corpus=corpus), crf, student_learner(crf, data), "on the clusters")
    return Plan(replace(stage, prepared=crf), corpus, finish=lambda fitted: replace(fitted, named=False))


def _clusters(vectors: np.ndarray, data: Dataset, count: int, seed: int) -> np.ndarray:
    """Each token's cluster. All the tokens of a word share one, since their mean says more than any of them."""
    parts = -(-len(vectors) // TOKENS_AT_A_TIME)
    axes = words.principal_axes(vectors[::parts].astype(np.float32), tuned.CLUSTERED_DIMENSIONS)
    distinct = data.words()
    means = words.group_means(np.concatenate([part @ axes for part in np.array_split(vectors, parts)]), distinct)
    allowed = np.ones((len(means), count), bool)
    found = jax.jit(kmeans)(jax.random.key(seed), words.unit_length(means), distinct.counts(), allowed)
    return np.asarray(found).argmax(1)[distinct.ids]
