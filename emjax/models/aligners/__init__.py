"""Models of the links between the words of two sentences."""

from emjax.models.aligners.cooccurrence import Cooccurrences
from emjax.models.aligners.hmm import HMMAligner
from emjax.models.aligners.model1 import AlignerParams, IBMModel1

__all__ = ["AlignerParams", "Cooccurrences", "HMMAligner", "IBMModel1"]
