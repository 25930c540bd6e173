"""Models whose structures are semi-Markov chains."""

from emjax.models.segments.crf import SemiMarkovCRF, SemiMarkovCRFParams
from emjax.models.segments.hmm import SemiMarkovHMM, SemiMarkovHMMParams

__all__ = ["SemiMarkovCRF", "SemiMarkovCRFParams", "SemiMarkovHMM", "SemiMarkovHMMParams"]
