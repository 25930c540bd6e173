"""The models, learners and emissions that `fit` and the command know by name."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from emjax import learners
from emjax.data.dataset import Dataset
from emjax.data.pairs import is_parallel
from emjax.data.parsing import is_treebank
from emjax.errors import InputError, unknown_name
from emjax.learners import Learner
from emjax.models import emissions
from emjax.models.aligners import HMMAligner, IBMModel1
from emjax.models.base import Model
from emjax.models.crf import CRF
from emjax.models.encoders import Encoder, Pretrained, WordsAndCharacters
from emjax.models.hmm import HMM
from emjax.models.parsers import Biaffine, CRFParser, ValenceParser
from emjax.models.segments import SemiMarkovCRF, SemiMarkovHMM
from emjax.models.votes.base import MajorityVote
from emjax.models.votes.model import VoteModel
from emjax.models.votes.with_text import VotesAndText

MODELS: dict[str, Callable[..., Model]] = {
    "hmm": HMM,
    "feature-hmm": partial(HMM, emission=emissions.LogLinear()),
    "field-hmm": partial(HMM, emission=emissions.Views(), prior=0.01, end=True),
    "crf": CRF,
    "neural-crf": partial(CRF, encoder=WordsAndCharacters()),
    "semi-markov-hmm": SemiMarkovHMM,
    "semi-markov-crf": SemiMarkovCRF,
    "votes": VoteModel,
    "votes-and-text": VotesAndText,
    "majority-vote": MajorityVote,
}
PARSERS: dict[str, Callable[..., Model]] = {
    "crf": CRFParser,
    "nonprojective-crf": partial(CRFParser, projective=False),
    "neural-crf": partial(CRFParser, scorer=Biaffine()),
    "valence": ValenceParser,
}
ALIGNERS: dict[str, Callable[..., Model]] = {"hmm": HMMAligner, "model1": IBMModel1}
LEARNERS: dict[str, Callable[[], Learner]] = {
    "em": learners.em,
    "hard-em": learners.hard_em,
    "annealed-em": learners.annealed_em,
    "online-em": learners.online_em,
    "self-training": learners.self_training,
    "marginal-likelihood": learners.marginal_likelihood,
    "latent-svm": learners.latent_svm,
    "latent-perceptron": learners.latent_perceptron,
    "codl": learners.codl,
    "pr": learners.posterior_regularization,
}
AGREEMENTS: dict[str, Callable[[], Learner]] = {
    "agreement": learners.agreement,
    "pr-agreement": learners.regularized_agreement,
}
EMISSIONS = {
    "categorical": emissions.Categorical(),
    "bernoulli": emissions.Bernoulli(),
    "multinomial": emissions.Multinomial(),
    "poisson": emissions.Poisson(),
    "gaussian": emissions.Gaussian(),
    "gaussian-spherical": emissions.Gaussian("spherical"),
    "gaussian-full": emissions.Gaussian("full"),
    "gaussian-tied": emissions.Gaussian("tied"),
    "gaussian-mixture": emissions.Mixture(),
    "regression": emissions.Regression(),
    "student-t": emissions.StudentT(),
    "gamma": emissions.Gamma(),
    "von-mises": emissions.VonMises(),
    "negative-binomial": emissions.NegativeBinomial(),
    "poisson-regression": emissions.PoissonRegression(),
    "logistic-regression": emissions.LogisticRegression(),
}


def model_named(name: str, data: Dataset) -> Callable[..., Model]:
    if is_parallel(data):
        make = _look_up("aligner", name, ALIGNERS)
    elif not is_treebank(data) and name in PARSERS.keys() - MODELS:
        raise InputError(f"the model {name} is a parser, so it needs --column head")
    else:
        make = _look_up("parser", name, PARSERS) if is_treebank(data) else _look_up("model", name, MODELS)
    return lambda encoder=None, **settings: with_encoder(make(**settings), encoder)


def with_encoder(model: Model, encoder: Encoder | str | os.PathLike | None) -> Model:
    """The model, reading its tokens through this encoder, or through the pretrained one of this name."""
    if encoder is None:
        return model
    encoder = Pretrained(os.fspath(encoder)) if isinstance(encoder, str | os.PathLike) else encoder
    if isinstance(model, VotesAndText):
        return model.replace(text=with_encoder(model.text, encoder))
    if isinstance(model, CRFParser):
        return model.replace(scorer=Biaffine(encoder))
    if isinstance(model, CRF | IBMModel1):
        return model.replace(encoder=encoder)
    raise InputError(f"an encoder belongs to the model crf or votes-and-text, not {name_of(model)}")


def learner_named(name: str) -> Learner:
    return _look_up("learner", name, LEARNERS | AGREEMENTS)()


def emission_named(name: str) -> emissions.Emission:
    return _look_up("emission", name, EMISSIONS)


def name_of(model: Model) -> str:
    """The name by which the command would make a model like this one, or else its class's."""
    if isinstance(model, HMM) and isinstance(model.emission, emissions.Views | emissions.LogLinear):
        return "field-hmm" if isinstance(model.emission, emissions.Views) else "feature-hmm"
    named = (*MODELS.items(), *PARSERS.items(), *ALIGNERS.items())
    return next((name for name, kind in named if kind is type(model)), type(model).__name__)


def _look_up(kind: str, name: str, table: Mapping[str, Any]) -> Any:
    if name not in table:
        raise InputError(unknown_name(kind, name, table))
    return table[name]
