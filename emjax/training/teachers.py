"""Models that learn from the other supervision, and whose opinions a CRF then weighs against the labels."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emjax import learners, recipes, tuned
from emjax.data.dataset import Dataset
from emjax.data.observations import are_decimals
from emjax.fitted import Fitted
from emjax.models.base import Model
from emjax.models.crf import CRF
from emjax.models.hmm import HMM
from emjax.models.taught import opinion_of
from emjax.models.votes.model import VoteModel
from emjax.models.votes.with_text import VotesAndText
from emjax.tasks.rulebook import without_rules
from emjax.training import views
from emjax.training.job import Job
from emjax.training.stage import train
from emjax.training.usual import has_own_rules, rule_cost, usual_stage
from emjax.training.validation import Folds
from emjax.training.vote_stages import plan_from_votes


class Teacher(NamedTuple):
    """A trained model. If it has seen the labels, what it says of them comes from copies that had not."""

    fitted: Fitted
    out_of_fold: np.ndarray | None = None  # [tokens of the labelled examples, labels]; NaN where none was held out

    @property
    def can_be_judged(self) -> bool:
        return self.out_of_fold is None or not np.isnan(self.out_of_fold).all()

    def opinions(self, data: Dataset) -> np.ndarray:
        """Probabilities [tokens, labels] for training data, which holds all the labelled examples."""
        found = np.concatenate(opinion_of(self.fitted, data))
        if self.out_of_fold is not None:
            tokens = _in_labelled_examples(data)
            found[tokens] = np.where(np.isnan(self.out_of_fold), found[tokens], self.out_of_fold)
        return found


def label_space(given: CRF, data: Dataset) -> Model:
    """The labels and the span scheme of the whole data, which every teacher must share, whatever part it sees."""
    labels = given.labels if data.votes else Model.prepare(given, data).labels
    return Model.prepare(VoteModel(labels=labels, ordered=given.ordered), data)


def of_votes(job: Job, given: CRF, space: Model) -> Teacher | None:
    """What `fit` would make of the votes if there were no labels."""
    data = job.data
    if not data.votes or data.annotated[data.votes.token].all():
        return None
    votes, text = VoteModel(kernel=given.kernel), CRF(encoder=given.encoder, kernel=given.kernel)
    votes, text = votes.with_labels_of(space), text.with_labels_of(space)
    model = text if job.model is not None else VotesAndText(votes=votes, text=text)
    hidden = replace(job, corpus=job.corpus.map(_without_labels), unlabelled_weight=None)
    plan = plan_from_votes(hidden, model, votes)
    fitted = plan.finish(replace(hidden, corpus=plan.corpus).run(plan.stage))
    return Teacher(replace(fitted, constraints=(), history=()))


def of_unlabelled_data(job: Job, given: CRF, space: Model) -> Teacher | None:
    """An HMM that completes the unlabelled tokens, under any rules and dictionary."""
    data = without_rules(job.data).replace(votes=None)
    may_know_more = job.model is None and given.descent.linear and not given.reads_vectors
    is_wanted = job.unlabelled_weight != 0 and (may_know_more or job.constraints or data.dictionary)
    is_supervised = data.annotated | np.repeat(has_own_rules(job.data), data.lengths)
    if not is_wanted or is_supervised.mean() > 0.5 or data.kind == "features" or data.are_texts:
        return None
    if (cost := rule_cost(job, space)) * _in_labelled_examples(data).sum() > tuned.TEACHER_WORK:
        return None
    is_text = data.kind == "words" and not are_decimals(data.observations)
    hmm = recipes.MODELS["field-hmm"](end=space.ordered) if is_text else HMM()
    hmm = hmm.with_labels_of(space).replace(kernel=given.kernel)
    learner = learners.em().replace(
        supervised_weight=tuned.TEACHER_SUPERVISED_SHARE, iterations=tuned.TEACHER_ITERATIONS
    )

    def teach() -> tuple[Teacher, list[str]]:
        seed = job.options.seed
        whole, part = (data[views.thinned(data, tuned.TEACHER_WORK / cost / n, seed)] for n in (1, tuned.FOLDS))
        alone = replace(job, corpus=job.corpus.holding(whole))
        stage = usual_stage(alone, hmm, learner, "to teach from the unlabelled data")
        fitted = replace(alone.run(stage), history=())

        folds = Folds(part, seed)
        parts = (job.corpus.holding(folds.training(fold, generative=True)) for fold in range(len(folds)))
        copies = [train(stage, each, job.options.for_trial()) for each in parts]
        out_of_fold = np.full((folds.data.token_count, len(space.task.label_names)), np.nan, np.float32)
        if copies:
            tokens, out_of_fold[tokens] = folds.out_of_fold(copies, opinion_of)
        return Teacher(fitted, out_of_fold[_in_labelled_examples(folds.data)]), job.stages

    teacher, job.stages[:] = job.corpus.agreed(teach)
    return teacher


def _without_labels(data: Dataset) -> Dataset:
    """Fully labelled examples are left out, or a model of the text would know their votes by heart."""
    return views.unlabelled(data[data.per_example(~data.annotated) > 0])


def _in_labelled_examples(data: Dataset) -> np.ndarray:
    return np.repeat(data.has_labels, data.lengths)
