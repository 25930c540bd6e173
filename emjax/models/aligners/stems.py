"""Words are compared by their first letters, so that the forms of one word share their counts."""

import re
import unicodedata
from itertools import count

from emjax import tuned
from emjax.data import pairs
from emjax.data.dataset import Dataset

LETTER = ".[\u0300-\u036f]*"  # with its accents


def stem(word: str | None, letters: int | None) -> str:
    """Without case, and decomposed, so that a Korean syllable is several letters. A number is never cut.

    >>> [stem(word, 4) for word in ("Houses", "19870")], stem("세계는", 4) == stem("세계", 4)
    (['hous', '19870'], True)
    """
    word = unicodedata.normalize("NFD", (word or "").casefold())
    if letters is None or len(word) <= letters or (not word.isalpha() and any(map(str.isdigit, word))):
        return word
    return word[:letters] if word.isascii() else "".join(re.findall(LETTER, word)[:letters])


def enough_letters(data: Dataset) -> int:
    """The fewest that still tell enough of each side's words apart. More words, or prefixes, need more."""
    words, side = data.words(), pairs.sides(data)
    vocabularies = [{stem(word, None) for word in words[side == own].values} for own in range(2)]
    return next(
        letters
        for letters in count(tuned.FEWEST_STEM_LETTERS)
        if all(len({stem(word, letters) for word in own}) >= tuned.DISTINCT_STEMS * len(own) for own in vocabularies)
    )
