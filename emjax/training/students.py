"""Learning without labels in two stages: a vote model or k-means infers labels, and a model of the text learns them."""

from dataclasses import replace

import jax
import numpy as np

from emjax import heuristics, learners, tuned
from emjax.data import spans, words
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import Annotation, Probabilities
from emjax.data.parsing import is_treebank
from emjax.errors import InputError
from emjax.fitted import Fitted
from emjax.learners import Learner
from emjax.learners.methods.gradient import Gradient
from emjax.models.base import Model
from emjax.models.crf import CRF
from emjax.models.starts import kmeans
from emjax.models.votes.base import Voting
from emjax.models.votes.model import VoteModel
from emjax.models.votes.with_text import RuleVotes, VotesAndText, VotesAndTextParams, reads_votes
from emjax.runtime.corpus import Corpus
from emjax.tasks.rulebook import without_rules
from emjax.training import views
from emjax.training.job import Job, Plan
from emjax.training.usual import usual_stage

GRADES = 100  # targets are rounded to hundredths, so that few are distinct
TOKENS_AT_A_TIME = 4096  # whose vectors are turned into floats


def needs_stages(model: Model, data: Dataset) -> bool:
    """Whether the model can learn from the data's votes only through a vote model."""
    if isinstance(model, VotesAndText):
        return True
    return bool(data.votes) and not reads_votes(model) and not data.annotated.all() and not is_treebank(data)


def plan_from_votes(job: Job, model: Model, votes: VoteModel | None = None) -> Plan:
    """Train the vote model, and plan the model of the text. The rules shape the first, and so the second's targets."""
    first, second, vote_params, text_params = None, job.learner, None, job.params
    kernel = getattr(model, "kernel", "fast")
    votes, text = votes or VoteModel(labels=model.labels, ordered=model.ordered, kernel=kernel), model
    if isinstance(model, VotesAndText):
        (votes, text), (vote_params, text_params) = model.parts(), job.params or (None, None)
        first, second = (None, second) if second and isinstance(second.m_step, Gradient) else (second, None)

    voting = replace(job, learner=first, unlabelled_weight=None)
    teacher = job.run(usual_stage(voting, votes), vote_params)
    taught, rules = _with_lessons(teacher, job.corpus, text.reads_vectors)
    text = text.replace(labels=text.labels or teacher.labels)
    studying = replace(job, learner=second, constraints=(), corpus=taught)
    stage = usual_stage(studying, text, student_learner(text, job.data), "on the vote model's posteriors")

    def finish(student: Fitted) -> Fitted:
        student = replace(student, constraints=teacher.constraints)
        if not isinstance(model, VotesAndText):
            return student
        assert isinstance(teacher.model, VoteModel)
        both = VotesAndText.of(teacher.model, student.model)
        if text.reads_vectors:
            # A broad rule gets no more than its share; making it prevail costs up to 7 points.
            weights = rules and rules.spread(tuned.RULE_EVIDENCE)
            both = both.replace(source_weights=weights, span_trust=tuned.SPAN_TRUST_BESIDE_VECTORS)
        elif rules:
            of_text = _marginals(replace(student, constraints=()), job.corpus.sample)
            both = both.replace(source_weights=rules.source_weights(of_text))
        return replace(student, model=both, params=VotesAndTextParams(teacher.params, student.params))

    return Plan(stage, taught, text_params, finish=finish)


def student_learner(text: Model, data: Dataset) -> Learner | None:
    """Noisy targets are best not learned by heart, so a few passes and a firm penalty do better than the optimum."""
    if text.generative:
        return None
    # Vectors see past the sources' mistakes, if the sparse features are kept from learning those: up to 4 points.
    l2 = tuned.STUDENT_L2 * (data.token_count**0.5 if text.reads_vectors else 1)
    return learners.marginal_likelihood(learners.Minibatch(l2=l2 if text.descent.linear else None))


def with_targets(teacher: Fitted, data: Dataset) -> Dataset:
    """The data with a vote model's posteriors as its labels, wherever the votes say anything, and without the votes."""
    if not isinstance(teacher.model, Voting):
        raise InputError(f"targets come from a model of votes, not from a {type(teacher.model).__name__}")
    data = heuristics.apply(teacher.heuristics, data)
    return _labelled_by(teacher.model, data, _marginals(replace(teacher, heuristics=None), data, keep_labels=True))


def _labelled_by(votes: Voting, data: Dataset, posteriors: np.ndarray) -> Dataset:
    labels, heard = votes.task.label_names, votes.tally(data, votes.label_matrix(data))[0].sum(1) > 0
    # No more than the largest probability is ever rounded away, however many labels share the mass.
    levels = np.rint(posteriors / posteriors.max(1, keepdims=True) * GRADES).astype(np.uint8)
    rows = Column.of(map(bytes, levels * heard[:, None]))

    def target(row: bytes) -> Annotation:
        shares = {label: level / sum(row) for label, level in zip(labels, row, strict=True) if level}
        return Probabilities(tuple(shares), tuple(shares.values())) if len(shares) > 1 else next(iter(shares), None)

    targets = rows.map(target)
    if (outside := votes.classes.outside) is not None and votes.silence_is_outside:
        is_marked = heard & (posteriors @ votes.classes.membership[:, outside] < 0.5)
        is_missed = _missed(data, is_marked) & ~data.annotated
        in_a_span = frozenset(labels) - {spans.OUTSIDE}
        targets = targets.masked(is_missed, in_a_span)
    annotations = targets.zip(data.annotations).map(lambda pair: pair[1] if pair[0] is None else pair[0])
    data = data.replace(votes=None, annotations=annotations)
    # An example's own rules have had their say in its targets.
    is_heard = data.per_example(heard) > 0
    blanked = {
        name: column.masked(is_heard)
        for name, column in data.example_columns.items()
        if name not in without_rules(data).example_columns and not is_heard.all()
    }
    return data.replace(example_columns=without_rules(data).example_columns | blanked)


def _with_lessons(teacher: Fitted, corpus: Corpus, evenly: bool) -> tuple[Corpus, RuleVotes | None]:
    """The corpus with the teacher's posteriors as targets; and the rules' votes, if they alone decide some items."""
    votes, sample = teacher.model, corpus.sample
    assert isinstance(votes, VoteModel)
    of_sample = _marginals(teacher, sample, keep_labels=True)
    are_items = votes.classes.tags is None and all(corpus.each(lambda part: (part.lengths == 1).all()))
    rules = RuleVotes.of(votes, sample, of_sample) if are_items else None
    rules = rules if rules is not None and rules.have_the_last_word else None

    def lesson(part: Dataset) -> Dataset:
        posteriors = of_sample if part is sample else _marginals(teacher, part, keep_labels=True)
        if rules is not None:
            emphasis = RuleVotes.of(votes, part, posteriors, whole=rules).emphasis(evenly)
            part = part.replace(weights=part.weights * emphasis)
        return _labelled_by(votes, part, posteriors)

    return corpus.map(lesson), rules


def _marginals(fitted: Fitted, data: Dataset, keep_labels: bool = False) -> np.ndarray:
    data = data.replace(votes=data.cast_votes)  # a shard may have none, which is no cause for a warning
    return np.concatenate(fitted.marginals(data, keep_labels=keep_labels) or [np.zeros((0, len(fitted.labels)))])


def _missed(data: Dataset, marked: np.ndarray) -> np.ndarray:
    """[tokens]: whether a token is probably in a span, though no source has `marked` it.

    A list that knows a tenth of the names marks about a tenth of the different words in the places where names stand.
    So the marked words show the sources' recall, and a place that is marked about that often is one where they miss
    things (Elkan and Noto 2008).
    """
    if data.kind != "words" or not marked.any():
        return np.zeros(data.token_count, bool)
    written, polled = data.words(), data.cast_votes.polled
    word = written.map(lambda word: (word or "").lower()).ids.astype(np.int64)
    shape = written.map(lambda word: ((word or "")[:1].isupper(), (word or "")[:1].isalnum())).ids
    before, after = (1 + words.neighbours(word, data.offsets, offset, -1) for offset in (-1, 1))
    places = [0 * word, before, after, before * (word.max() + 2) + after]
    shares = np.mean([_share_marked(4 * place + shape, word, marked, polled) for place in places], 0)
    # A word is judged by all its places, since "the" stands now and then where a name might.
    share = np.bincount(written.ids, shares) / np.maximum(np.bincount(written.ids), 1)
    recall = np.quantile(share[np.unique(written.ids[marked])], tuned.RECALL_QUANTILE)
    is_likely = share / (1 - share) * (1 - recall) > tuned.MISSED * recall
    return is_likely[written.ids] & polled & ~marked & (0 < recall < tuned.LOW_RECALL)


def _share_marked(place: np.ndarray, word: np.ndarray, marked: np.ndarray, polled: np.ndarray) -> np.ndarray:
    """For each token, the share that are marked of the different words in its place; 0 if too few are."""
    place = np.unique(place, return_inverse=True)[1]
    pair, size = place * (word.max() + 1) + word, place.max() + 1
    seen, hits = (np.bincount(np.unique(pair[kept]) // (word.max() + 1), minlength=size) for kept in (polled, marked))
    return np.where(hits >= tuned.LEAST_MARKED, hits / (seen + 1), 0)[place]


def plan_from_clusters(job: Job, given: CRF) -> Plan:
    """Tags from frozen vectors alone: the words are clustered, and a CRF learns the clusters in context."""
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
