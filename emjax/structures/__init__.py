"""Exact inference over scores. Nothing here knows of models or data."""

from emjax.structures.base import Structure
from emjax.structures.chain import Chain, ChainScores

__all__ = ["Chain", "ChainScores", "Structure"]
