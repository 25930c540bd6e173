"""Features for an item whose one token is a whole text."""

from itertools import pairwise
from typing import Any, NamedTuple

from emjax import optimisation
from emjax.data.words import WORD
from emjax.models.base import Descent
from emjax.models.encoders import Features
from emjax.module import static


class WordsOfText(NamedTuple):
    """A feature function: the words and word pairs of a token, scaled so that a long text is no surer than a short."""

    edges: bool = False  # whether the first and last words also pair with the text's edges
    stems: bool = False  # whether the first letters of each word are a feature too

    def __call__(self, tokens: list[Any], position: int) -> dict[str, float]:
        words = WORD.findall((tokens[position] or "").lower())
        pairs = pairwise(["<start>", *words, "<end>"] if self.edges and words else words)
        names = dict.fromkeys([*words, *map(" ".join, pairs), *(f"{word[:4]}-" for word in words if self.stems)])
        return dict.fromkeys(names, max(len(names), 1) ** -0.5)


class BagOfWords(Features):
    """The default encoder for items that are whole texts."""

    function: Any = static(default=WordsOfText(edges=True, stems=True))

    @property
    def descent(self) -> Descent:
        return Descent(optimisation.shared("adagrad", 0.5), l2=0.02, iterations=4)
