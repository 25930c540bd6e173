"""The plan for labelled data: the last stage is a CRF, and every other source of supervision teaches it."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from emjax import display, learners, recipes, tuned
from emjax.calibration import Calibration
from emjax.constraints import SoftRule
from emjax.data.dataset import Dataset
from emjax.data.observations import are_decimals
from emjax.fitted import Fitted
from emjax.models.base import Model
from emjax.models.crf import CRF
from emjax.models.encoders import Features
from emjax.models.hmm import HMM
from emjax.models.taught import TaughtCRF, opinion_of
from emjax.models.votes.model import VoteModel
from emjax.models.votes.with_text import VotesAndText
from emjax.reports.sources import Assessment
from emjax.tasks.rulebook import own_rules, without_rules
from emjax.training import views
from emjax.training.job import Job, Plan
from emjax.training.stage import Stage, train
from emjax.training.students import plan_from_votes
from emjax.training.usual import has_own_rules, rule_cost, to_the_optimum, usual_stage
from emjax.training.validation import BETTER, CLEARLY_BETTER, NOT_CLEARLY_WORSE, Contest, Folds

VOTES, TEXT, OWN_RULES = "votes", "unlabelled data", "labels on whole examples"


@dataclass(frozen=True)
class Choice:
    """What the CRF hears."""

    sources: tuple[str, ...] = ()
    lead: str = TEXT  # the teacher that is believed from the start; any other must earn its trust
    firmness: float = 1.0  # multiplies `l2`, and so keeps the CRF nearer to its teachers
    heeds_soft_rules: bool = True


VOTES_ALONE = Choice((VOTES,), lead=VOTES, firmness=1e6)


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


def plan_with_teachers(job: Job, given: CRF) -> Plan:
    """Train the teachers, and keep each source that does not clearly lower the score on held-out labels."""
    space = _label_space(given, job.data)
    crf = job.corpus.view(views.supervised).prepare(given if given.states else given.replace(labels=space.labels))
    assert isinstance(crf, CRF)
    if job.model is None and crf.descent.linear and crf.task.labels_open_spans and "pooling" not in job.settings:
        crf = crf.replace(pooling=tuned.POOLING)
    job.check_rules(crf)
    found = {VOTES: _teacher_of_votes(job, given, space), TEXT: _teacher_of_text(job, given, space)}
    school = School(job, given, crf, {name: teacher for name, teacher in found.items() if teacher is not None})

    choice, assessment, calibration = replace(school.led_by_votes, sources=school.sources), None, None
    is_worth_it = school.has_choices or job.data.token_count < tuned.VALIDATION_WORK  # or the estimate is a long wait
    is_open = job.model is None and crf.descent.linear  # a network would take too long on every fold
    if Contest.is_possible(job.data) and is_worth_it and (is_open or school.teachers):
        choice, assessment, calibration = job.corpus.agreed(school.validated)
    rules = None if choice.heeds_soft_rules else [_muted(rule) for rule in job.constraints]
    is_streamed = not job.corpus.sample_has_every_label
    corpus = job.corpus if is_streamed else job.corpus.sharing(school.lessons)
    return Plan(school.stage(choice, school.pruned(choice)), corpus, None, assessment, calibration, rules)


@dataclass(frozen=True)
class School:
    """A CRF and its teachers."""

    job: Job
    given: CRF
    crf: CRF  # prepared
    teachers: dict[str, Teacher]

    @property
    def sources(self) -> tuple[str, ...]:
        """Those that can shape training."""
        has_rules = own_rules(self.job.data) is not None
        present = {VOTES: VOTES in self.teachers or self._reads_votes, TEXT: self._has_text, OWN_RULES: has_rules}
        return tuple(name for name, is_present in present.items() if is_present)

    @property
    def has_choices(self) -> bool:
        """If not, validation only estimates the score and calibrates."""
        return bool(self.sources or self.job.constraints)

    @property
    def led_by_votes(self) -> Choice:
        """A handful of labels can correct a model of the votes, but should not pull the CRF far from it."""
        firmness = np.clip(tuned.FEW_LABELS / self.job.data.annotated.sum(), 1, tuned.MOST_FIRMNESS)
        return Choice(lead=VOTES, firmness=float(firmness)) if VOTES in self.teachers else Choice()

    @cached_property
    def lessons(self) -> Dataset:
        """The examples that the CRF is trained on, with what each teacher says of them."""
        data = self.job.data[views.supervised(self.job.data).weights > 0]
        opinions = {name: teacher.opinions(data) for name, teacher in self.teachers.items()}
        return data.replace(token_columns=data.token_columns | opinions)

    def validated(self) -> tuple[Choice, Assessment, Calibration | None]:
        """Start from the better of the labels and the votes, and add the sources one by one."""
        contest = Contest(self.job, self.lessons, tuned.VALIDATION_WORK if self.has_choices else tuned.ESTIMATION_WORK)
        best = grown = Choice()

        def wins(name: str, choice: Choice, margin: float) -> bool:
            school = self if OWN_RULES in choice.sources else self._for_labelled_examples
            stage = school.stage(choice, school.muffled(choice), large=tuned.VALIDATION_WORK)
            return contest.offer(name, [replace(each, dictionary=None) for each in contest.trained(stage)], margin)

        wins("labels alone", best, BETTER)
        if VOTES in self.teachers:
            best = VOTES_ALONE if wins("votes alone", VOTES_ALONE, CLEARLY_BETTER) else best
            of_labels, of_votes = contest.trials
            grown = self.led_by_votes if of_votes.score > of_labels.score else grown
        for source in sorted(self.sources, key=lambda source: source != grown.lead):
            # More knowledge has the benefit of the doubt, unless a few labels are to mend far better votes.
            margin = CLEARLY_BETTER if best == VOTES_ALONE else NOT_CLEARLY_WORSE
            name = "votes + labels" if source == grown.lead == VOTES else f"+ {source}"
            more = replace(grown, sources=(*grown.sources, source))
            best = more if wins(name, more, margin) else best
            grown = more if best == VOTES_ALONE else best
        if self.teachers.keys() & set(best.sources) and best != VOTES_ALONE:
            firmer = replace(best, firmness=tuned.FIRMER * best.firmness)
            best = firmer if wins("with less weight on the labels", firmer, CLEARLY_BETTER) else best
        calibration = contest.calibrate()
        return replace(best, heeds_soft_rules=self._soft_rules_help(contest)), contest.assessment, calibration

    def stage(self, choice: Choice, model: CRF, large: int = tuned.LARGE_DATA) -> Stage:
        view = views.supervised if OWN_RULES in choice.sources else views.labelled
        learner = to_the_optimum(model, view(self.job.data), self._l2(choice), large)
        heard = [name for name in (VOTES, TEXT) if name in choice.sources]
        job = replace(self.job, constraints=(), unlabelled_weight=1)
        stage = usual_stage(job, self.given, learner, "with the " + " and the ".join(heard) if heard else "")
        return replace(stage, view=view, prepared=model, start=stage.start if OWN_RULES in choice.sources else None)

    def muffled(self, choice: Choice) -> CRF:
        """The model with all its inputs, of which some are 0. So every choice runs the same compiled programs."""
        encoder = self.crf.encoder
        if encoder.learned_from_text and TEXT not in choice.sources:
            encoder = encoder.without_text(keep_shapes=True)
        return self._taught(self.crf.replace(encoder=encoder), self.teachers, self._reads_votes, choice)

    def pruned(self, choice: Choice) -> CRF:
        """The model without what it does not hear."""
        crf = self.crf
        if crf.encoder.learned_from_text and TEXT not in choice.sources:
            crf = crf.replace(encoder=crf.encoder.without_text())
        heard = {name: teacher for name, teacher in self.teachers.items() if name in choice.sources}
        return self._taught(crf, heard, self._reads_votes and VOTES in choice.sources, choice)

    @cached_property
    def _for_labelled_examples(self) -> Self:
        """With no weights for features that only other examples have, since they would slow each pass of L-BFGS."""
        encoder, data = self.crf.encoder, self.lessons
        is_seen = data.has_labels
        if is_seen.all() or not isinstance(encoder, Features):
            return self
        smaller = (self.given.encoder or type(encoder)()).prepare(data[is_seen])
        assert isinstance(smaller, Features)
        return replace(self, crf=self.crf.replace(encoder=smaller.replace(vectors=encoder.vectors)))

    def _taught(self, crf: CRF, present: dict[str, Teacher], reads_votes: bool, choice: Choice) -> CRF:
        if not present and not reads_votes:
            return crf
        heard = np.array([name in choice.sources for name in present], np.float32)
        prior = heard * [name == choice.lead for name in present]
        # In these units the penalty is a normal prior on trust, whatever `l2` is.
        unit = tuned.TRUST_DEVIATION * (2 * (self._l2(choice) or crf.descent.l2 or 0.5)) ** 0.5
        unit *= choice.firmness < VOTES_ALONE.firmness
        model = TaughtCRF(
            **{field.name: getattr(crf, field.name) for field in fields(CRF)},
            teachers={name: teacher.fitted for name, teacher in present.items()},
            prior_trust=prior.astype(np.float32),
            leeway=heard * np.array([unit * teacher.can_be_judged for teacher in present.values()], np.float32),
            vote_scale=float(VOTES in choice.sources),
        )
        return model.hearing(self.lessons) if reads_votes else model

    def _soft_rules_help(self, contest: Contest) -> bool:
        """The dictionary and the rules act in prediction, so trying them needs no training."""
        if dictionary := self.job.data.dictionary:
            contest.offer("+ dictionary", [replace(each, dictionary=dictionary) for each in contest.models], -np.inf)
        if not self.job.constraints:
            return True
        has_soft = any(isinstance(rule, SoftRule) for rule in self.job.constraints)
        ruled: list[Fitted] = [self.job.with_its_rules(each) for each in contest.models]
        name = f"+ {display.counted(len(self.job.constraints), 'rule')}"
        return contest.offer(name, ruled, NOT_CLEARLY_WORSE if has_soft else -np.inf)

    def _l2(self, choice: Choice) -> float | None:
        return None if choice.firmness == 1 else choice.firmness * self.crf.descent.l2

    @property
    def _reads_votes(self) -> bool:
        """A CRF that the user named predicts from the tokens alone."""
        return self.job.model is None and bool(self.job.data.votes)

    @property
    def _has_text(self) -> bool:
        return TEXT in self.teachers or self.crf.encoder.learned_from_text


def _muted(rule: object) -> object:
    return rule.replace(penalty=0.0) if isinstance(rule, SoftRule) else rule


def _label_space(given: CRF, data: Dataset) -> Model:
    """The labels and the span scheme of the whole data, which every teacher must share, whatever part it sees."""
    labels = given.labels if data.votes else Model.prepare(given, data).labels
    return Model.prepare(VoteModel(labels=labels, ordered=given.ordered), data)


def _teacher_of_votes(job: Job, given: CRF, space: Model) -> Teacher | None:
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


def _teacher_of_text(job: Job, given: CRF, space: Model) -> Teacher | None:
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
