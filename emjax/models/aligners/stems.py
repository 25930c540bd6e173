"""Words are compared by their first letters, so that the forms of one word share their counts."""

import re
import unicodedata
from itertools import count, filterfalse

from emjax import tuned
from emjax.data import pairs
from emjax.data.dataset import Dataset

LETTER = ".[\u0300-\u036f]*"  # with its accents
DIGIT = re.compile(r"\d")


def stem(word: str | None, letters: int | None) -> str:
    """Without case, and decomposed, so that a Korean syllable is several letters. A number is never cut.

    >>> [stem(word, 4) for word in ("Houses", "19870")], stem("세계는", 4) == stem("세계", 4)
    (['hous', '19870'], True)
    """
    word = unicodedata.normalize("NFD", (word or "").casefold())
    if letters is None or len(word) <= letters or DIGIT.search(word):
        return word
    return word[:letters] if word.isascii() else "".join(re.findall(LETTER, word)[:letters])


def enough_letters(data: Dataset) -> int:
    """The fewest that still tell enough of each side's words apart. More words, or prefixes, need more."""
    whole, side = data.words().map(lambda word: stem(word, None)), pairs.sides(data)
    vocabularies = [list(filterfalse(DIGIT.search, whole[side == own].values)) for own in range(2)]
    return next(
        letters
        for letters in count(tuned.FEWEST_STEM_LETTERS)
        if all(len({stem(word, letters) for word in own}) >= tuned.DISTINCT_STEMS * len(own) for own in vocabularies)
    )
