"""Learning from votes in two stages: a vote model infers the labels, and its posteriors teach a model of the text."""

from dataclasses import replace

import numpy as np

from emjax import heuristics, learners, tuned
from emjax.data import spans
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import Annotation, Probabilities
from emjax.data.parsing import is_treebank
from emjax.errors import InputError
from emjax.fitted import Fitted
from emjax.learners import Learner
from emjax.learners.methods.gradient import Gradient
from emjax.models.base import Model
from emjax.models.votes import silence
from emjax.models.votes.base import Voting
from emjax.models.votes.model import VoteModel
from emjax.models.votes.rule_votes import RuleVotes
from emjax.models.votes.with_text import VotesAndText, VotesAndTextParams, reads_votes
from emjax.runtime.corpus import Corpus
from emjax.tasks.rulebook import without_rules
from emjax.training.job import Job, Plan
from emjax.training.usual import usual_stage

GRADES = 100  # targets are rounded to hundredths, so that few are distinct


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
        is_missed = silence.missed(data, is_marked) & ~data.annotated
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
    return np.concatenate(fitted.marginals(data, keep_labels=keep_labels) or [np.zeros((0, len(fitted.labels)))])
