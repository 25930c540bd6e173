"""Models of dependency trees."""

from emjax.models.parsers.base import ArcScorer, Parser
from emjax.models.parsers.crf import Biaffine, BiaffineParams, CRFParser
from emjax.models.parsers.features import ArcFeatureParams, ArcFeatures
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
]
