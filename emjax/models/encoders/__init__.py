"""From tokens to a CRF's unary scores."""

from emjax.models.encoders.base import Encoder, Linear
from emjax.models.encoders.features import BagOfWords, Features, WordsOfText
from emjax.models.encoders.neural import FineTuned, Neural, WordsAndCharacters, WordsAndTags
from emjax.models.encoders.vectors import Pretrained, Vectors

__all__ = [
    "BagOfWords",
    "Encoder",
    "Features",
    "FineTuned",
    "Linear",
    "Neural",
    "Pretrained",
    "Vectors",
    "WordsAndCharacters",
    "WordsAndTags",
    "WordsOfText",
]
