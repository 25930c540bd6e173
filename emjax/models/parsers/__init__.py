"""Models of dependency trees."""

from emjax.models.parsers.base import Parser
from emjax.models.parsers.crf import CRFParser
from emjax.models.parsers.features import ArcFeatureParams, ArcFeatures
from emjax.models.parsers.neural import Biaffine, BiaffineParams, WordsAndTags
from emjax.models.parsers.scorer import ArcScorer
from emjax.models.parsers.valence import ValenceParams, ValenceParser

__all__ = [
    "ArcFeatureParams",
    "ArcFeatures",
    "ArcScorer",
    "Biaffine",
    "BiaffineParams",
    "CRFParser",
    "Parser",
    "ValenceParams",
    "ValenceParser",
    "WordsAndTags",
]
