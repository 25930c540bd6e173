"""Every model, with every kind of supervision and every learner: each cell learns, or is refused with the reason.

Every refusal is checked. Training a cell compiles its programs, so only `SAMPLE` is trained unless pytest is given
`--whole-grid`. All cells use the same sentences, so those whose supervision has one form share their programs.
"""

import functools
import itertools
import re
from dataclasses import replace
from typing import NamedTuple

import pytest

import emjax
from emjax import InputError, metrics, recipes
from emjax.models.votes.with_text import VotesAndTextParams
from tests.parsers.sentences import WORDS
from tests.supervision import ALIGNING, KINDS, PARSING, TAGGING

MODELS = {name: model(labels=list(WORDS)) for name, model in recipes.MODELS.items()}
MODELS |= {f"{name}-parser": parser() for name, parser in recipes.PARSERS.items()}
MODELS |= {f"{name}-aligner": aligner() for name, aligner in recipes.ALIGNERS.items()}
MODELS["neural-crf"] = MODELS["neural-crf"].replace(encoder=emjax.WordsAndCharacters(width=32, layers=1))
MODELS["neural-crf-parser"] = MODELS["neural-crf-parser"].replace(
    scorer=emjax.Biaffine(emjax.WordsAndTags(width=16, layers=1), width=16)
)
PARSERS = {name for name, model in MODELS.items() if isinstance(model, emjax.Parser)}
ALIGNERS = {name for name, model in MODELS.items() if isinstance(model, emjax.IBMModel1)}
TASKS = dict.fromkeys(MODELS, TAGGING) | dict.fromkeys(PARSERS, PARSING) | dict.fromkeys(ALIGNERS, ALIGNING)
LEARNERS = recipes.LEARNERS | recipes.AGREEMENTS
CONDITIONAL = {name for name, model in MODELS.items() if not model.generative}
OF_VOTES = {"votes", "votes-and-text", "majority-vote"}
OF_SEGMENTS = {"semi-markov-hmm", "semi-markov-crf"}
WITHOUT_GRADIENT = {"hmm", "field-hmm", "semi-markov-hmm", "votes", "majority-vote", *ALIGNERS}
WITH_RULES = {"hard-rules", "soft-rules", "expectations", "example-labels"}
WITHOUT_LABELS = {"none", *WITH_RULES}
WITH_MARGIN = {"latent-svm", "latent-perceptron"}


class Cell(NamedTuple):
    model: str
    supervision: str
    learner: str

    def __str__(self):
        return ".".join(self)

    @property
    def refusals(self):
        """Each reason why the cell means nothing. The error must give one of them."""
        model, supervision, learner = self
        reasons = {
            "a parser takes no dictionary and no votes": model in PARSERS and supervision in ("dictionary", "votes"),
            "a head is a word's number.* not probabilities": model in PARSERS and supervision == "soft-labels",
            "an aligner takes no rules": model in ALIGNERS and supervision in WITH_RULES,
            "an aligner takes no votes": model in ALIGNERS and supervision == "votes",
            "a word's label is the number of a word": model in ALIGNERS and supervision == "soft-labels",
            "labels with probabilities": model in OF_SEGMENTS and supervision in ("soft-labels", "votes"),
            "only local rules apply": model in OF_SEGMENTS and supervision == "example-labels",
            "learns from votes|data that has votes": model in OF_VOTES and supervision != "votes",
            "nothing here says anything about them": model in CONDITIONAL and supervision == "none",
            "needs some labels": model == "field-hmm" and supervision in WITHOUT_LABELS,
            "only posterior regularization": supervision == "expectations" and learner != "pr",
            "no closed-form M-step": model in CONDITIONAL - OF_VOTES and learner == "online-em",
            "a margin means nothing": model not in CONDITIONAL and learner in WITH_MARGIN,
            "train it by EM": model in WITHOUT_GRADIENT and learner == "marginal-likelihood",
        }
        return [reason for reason, applies in reasons.items() if applies]

    def fit(self, model=None, **settings):
        data, options = supervised(self.supervision, self.model)
        iterations = 3 if self.model in CONDITIONAL else 20  # an iteration of gradient descent is many updates
        options = {"learner": LEARNERS[self.learner](), "iterations": iterations} | options | settings
        return emjax.fit(model or MODELS[self.model], data, **options)

    def score(self, fitted):
        """The share of labels that the parameters get right, without the help of any rule or dictionary."""
        data, _ = supervised("votes" if self.model in OF_VOTES else "none", self.model)
        predicted = replace(fitted, constraints=(), dictionary=None).predict(data, decode="viterbi")
        are_clusters = self.supervision == "none" and TASKS[self.model] is TAGGING
        return (metrics.many_to_one if are_clusters else metrics.accuracy)(predicted, TASKS[self.model].gold)


@functools.cache
def ignorant(name):
    """The model before it knows anything. A generative model's own start would already solve these tasks."""
    if name == "votes-and-text":
        votes, text = ignorant("votes"), ignorant("crf")
        model = emjax.VotesAndText.of(votes.model, text.model)
        return replace(text, model=model, params=VotesAndTextParams(votes.params, text.params))
    data, _ = supervised("votes" if name in OF_VOTES else "few", name)
    start = emjax.fit(MODELS[name], data, learner="marginal-likelihood" if name in CONDITIONAL else "em", iterations=0)
    if name in CONDITIONAL:
        return start
    guessing = emjax.learners.Learner(lambda structure, key: structure.scale(0).sample(key))
    return emjax.fit(start, data.with_labels(None), learner=guessing, iterations=1)


@functools.cache
def supervised(kind, model):
    return TASKS[model].supervised(kind)


def cells(models=MODELS, supervision=KINDS, learners=LEARNERS):
    """Only an aligner has two directions to agree."""
    every = itertools.starmap(Cell, itertools.product(models, supervision, learners))
    return [cell for cell in every if cell.model in ALIGNERS or cell.learner not in recipes.AGREEMENTS]


SAMPLE = {
    *cells(["hmm", "crf"], ["partial"]),
    *cells(["hmm", "valence-parser"], learners=["pr"]),
    *cells(["valence-parser"], ["partial"], ["hard-em", "online-em", "self-training", "marginal-likelihood"]),
    *cells(["crf-parser"], ["partial"], ["marginal-likelihood", "latent-svm"]),
    *cells(["crf"], ["label-sets", "soft-labels", "hard-rules", "example-labels", "votes"], ["marginal-likelihood"]),
    *cells(["feature-hmm", "field-hmm"], ["few"], ["em"]),
    *cells(["neural-crf", "neural-crf-parser", "nonprojective-crf-parser"], ["partial"], ["marginal-likelihood"]),
    *cells(OF_SEGMENTS, ["expectations"], ["pr"]),
    *cells(["semi-markov-crf"], ["partial"], ["latent-svm"]),
    *cells(["hmm-aligner"], ["partial"], ["agreement", "hard-em"]),
    *cells(["model1-aligner"], ["dictionary"], ["pr-agreement"]),
    *cells(OF_VOTES, ["votes"], ["em"]),
}


def pytest_generate_tests(metafunc):
    if "cell" in metafunc.fixturenames:
        is_whole = metafunc.config.getoption("--whole-grid")
        chosen = [cell for cell in cells() if not cell.refusals and (is_whole or cell in SAMPLE)]
        metafunc.parametrize("cell", chosen, ids=str)


def test_it_learns(cell):
    """The commonest tag gets 41% right, one source about 70%, and the next word half of the heads."""
    is_unsupervised = cell.supervision == "none"
    fitted = cell.fit(restarts=5 if is_unsupervised and cell.model in PARSERS else 1)  # trees have poor local optima
    assert cell.score(fitted) >= 0.8
    if is_unsupervised:  # nothing but the model's own start says where to go
        assert fitted.history[-1].objective > fitted.history[0].objective + 1
    elif cell.model != "majority-vote":  # which has no parameters
        start = ignorant(cell.model)
        assert cell.score(cell.fit(start)) >= cell.score(start) + 0.25


@pytest.mark.parametrize("model", MODELS)
def test_what_means_nothing_is_refused_with_the_reason(model):
    def message(cell):
        try:
            cell.fit()
        except InputError as error:
            return str(error)
        return "it was not refused"

    messages = {cell: message(cell) for cell in cells([model]) if cell.refusals}
    assert messages
    assert {cell: text for cell, text in messages.items() if not re.search("|".join(cell.refusals), text)} == {}


def test_the_sample_trains_every_model_supervision_and_learner():
    trained = [cell for cell in SAMPLE if not cell.refusals]
    assert list(map(set, zip(*trained, strict=True))) == [set(MODELS), set(KINDS), set(LEARNERS)]
