"""From tokens to a CRF's unary scores."""

from emjax.models.encoders.base import Encoder, Linear
from emjax.models.encoders.features import Features
from emjax.models.encoders.neural import Neural, WordsAndCharacters

__all__ = ["Encoder", "Features", "Linear", "Neural", "WordsAndCharacters"]
