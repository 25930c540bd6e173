"""What a heuristic is given: an example's tokens, which also know the text that they were cut from."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

from emjax.data.dataset import Dataset
from emjax.data.formats.text import CutText, gaps_of
from emjax.data.words import UNSPACED, token_pattern

# A space between two tokens that running text would not have.
UNWRITTEN_SPACE = re.compile(
    rf"(?<=[-/@#$£€(\[{{{UNSPACED}]) | (?=[-/@,.;:!?%)\]}}{UNSPACED}]|n?['\u2019]\w)|(?<=\d [:.]) (?=\d)"
)


class Tokens(list):
    """The list of an example's tokens, with its `text`.

    >>> Tokens(["Dr", ".", "Ng", "(", "555", "-", "0100", ")", "is", "n't", "in"]).text
    "Dr. Ng (555-0100) isn't in"
    """

    def __init__(self, tokens: Iterable[str | None], gaps: Sequence[str | None] = (None,)) -> None:
        super().__init__(tokens)
        self._gaps: Any = gaps

    def copy(self) -> "Tokens":
        return Tokens(self, self._gaps)

    @property
    def text(self) -> str:
        """As it was written. If the example came as tokens, they are joined as punctuation usually has it."""
        return self.written.text

    @property
    def is_raw(self) -> bool:
        return None not in self._gaps

    @cached_property
    def words(self) -> list[str]:
        return [token or "" for token in self]

    @cached_property
    def are_letters(self) -> bool:
        return all(len(word) < 2 or token_pattern("characters").fullmatch(word) for word in self.words)

    @cached_property
    def spaced(self) -> CutText:
        return CutText.joining(self.words, repeat(" "))

    @cached_property
    def written(self) -> CutText:
        if self.is_raw:
            return CutText.joining(self.words, self._gaps[1:])
        if self.are_letters:
            return CutText.joining(self.words, repeat(""))
        closed = {space.start() for space in UNWRITTEN_SPACE.finditer(self.spaced.text)}
        return CutText.joining(self.words, ("" if end in closed else " " for _, end in self.spaced.tokens))


def examples_of(data: Dataset) -> Iterator[Any]:
    """Each example as a heuristic sees it."""
    if data.kind != "words":
        return iter(data.tokens())
    return map(Tokens, data.tokens(), data.split(gaps_of(data).tolist()))
