"""Cutting raw text into tokens. No token holds white space, unless the whole text is one."""

import re
import unicodedata
from functools import cache
from itertools import chain

import numpy as np

from emjax.data.column import Column

TOKENIZERS = ("words", "spaces", "characters", "none")
# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces, so each character is a token.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0dff"  # accents and vowel signs, which `\w` leaves out
LETTER = rf"(?:(?![{UNSPACED}])[\w{MARKS}])"  # or digit, in a script that has spaces
WORD = re.compile(rf"{LETTER}+|\S")
"""A word or a punctuation mark within a text that is one token. In a script that has no spaces, each character."""
PUNCTUATION = tuple(",.;:!?")
ENOUGH_MARKS = 3  # on the ends of words, to be more than an abbreviation or two


@cache
def token_pattern(tokenize: str) -> re.Pattern[str]:
    """What a token looks like.

    >>> token_pattern("words").findall("U.S.-based (3.5%) cafés... 東京")
    ['U.S.', '-', 'based', '(', '3.5', '%', ')', 'cafés', '...', '東', '京']
    """
    if tokenize == "none":
        return re.compile(r"\S(?:.*\S)?", re.DOTALL)
    if tokenize == "spaces":
        return re.compile(r"\S+")
    codes = chain(range(0x300, 0x1F000), range(0xE0100, 0xE01F0))
    accents = "".join(chr(code) for code in codes if unicodedata.category(chr(code))[0] == "M")
    # What belongs to the character before it: an accent, a skin tone, or a joiner. Only non-ASCII pays for the lookup.
    attached = rf"(?=[^\0-\x7f])(?:[{accents}\U0001f3fb-\U0001f3ff\u00ad\u200c]|\u200d\S?)"
    character = rf"[\U0001f1e6-\U0001f1ff]{{2}}|\S(?:{attached})*"  # a flag is a pair
    if tokenize == "characters":
        return re.compile(character)
    letter = rf"[^\W{UNSPACED}]"
    word = rf"{letter}+(?:(?:{attached}|(?<=\d)[.,](?=\d)){letter}*)*"
    link = rf'(?:https?://|www\.)[^\s<>"\u3000-\u303f\uff00-\uffef{UNSPACED}]*(?:{letter}|/)'
    address = r"(?a:\w[\w.+-]{0,63}@[\w-]{1,63}(?:\.[\w-]{1,63})+)"
    handle = rf"(?<!{letter})[@#](?!\d+\b){word}"
    return re.compile(rf"{link}|{address}|{handle}|(?:[A-Za-z]\.){{2,8}}(?!\w)|{word}|\.\.+|--+|{character}")


def are_texts(words: Column) -> bool:
    """Whether most tokens hold several words."""
    sample = words.values[:200]
    return 2 * sum(bool(re.search(rf"\S\s+\S|[{UNSPACED}]{{4}}", text or "")) for text in sample) > len(sample)


def apparent(words: Column) -> str:
    """The way that these tokens were cut: into words and punctuation, unless it plainly was another.

    >>> [apparent(Column.of(text.split())) for text in ("Lee, A. Tagging. 1992.", "G A T", "Mr. Lee , no .")]
    ['spaces', 'characters', 'words']
    """
    if words.values and all(len(word or "") <= 1 for word in words.values):
        return "characters"
    counts = words.counts()
    ends_in_mark = np.array([(word or "").endswith(PUNCTUATION) for word in words.values], bool)
    marked = [(words.values[index], counts[index]) for index in np.flatnonzero(ends_in_mark)]
    attached = sum(count for word, count in marked if any(map(str.isalnum, word)))
    alone = counts[ends_in_mark].sum() - attached
    return "spaces" if attached >= max(ENOUGH_MARKS, 2 * alone) else "words"
