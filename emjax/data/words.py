"""What can be said of words without labels: how text is cut into them, how they are spelled, the company they keep.

No token holds white space, unless the whole text is one.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache, partial
from itertools import chain, groupby

import numpy as np
import scipy

from emjax.data.column import Column
from emjax.errors import InputError, unknown_name

TOKENIZERS = ("words", "spaces", "characters", "none")
# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces, so each character is a token.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0dff"  # accents and vowel signs, which `\w` leaves out
LETTER = rf"(?:(?![{UNSPACED}])[\w{MARKS}])"  # or digit, in a script that has spaces
WORD = re.compile(rf"{LETTER}+|\S")
"""A word or a punctuation mark within a text that is one token. In a script that has no spaces, each character."""
PUNCTUATION = tuple(",.;:!?")
ENOUGH_MARKS = 3  # on the ends of words, to be more than an abbreviation or two
CONTEXT_WORDS = 1000
COMMON_WORDS = 300
RARE_DAMPING = 5
CLASS_WEIGHT = 3  # of a spelling class in a word's vector, where its own contexts have the root of its count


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


def apparent_tokenizer(words: Column) -> str:
    """The way that these tokens were cut: into words and punctuation, unless it plainly was another.

    >>> texts = "Lee, A. Tagging. 1992.", "G A T", "Mr. Lee , no ."
    >>> [apparent_tokenizer(Column.of(text.split())) for text in texts]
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


class _CharacterClasses(dict[int, str]):
    def __missing__(self, code: int) -> str:
        character = chr(code)
        self[code] = (
            "X" if character.isupper() else "x" if character.isalpha() else "d" if character.isdigit() else character
        )
        return self[code]


_CLASSES = _CharacterClasses()


def shape(word: str) -> str:
    """The word's runs of capitals, other letters and digits, in any script.

    >>> shape("McCoy"), shape("Ελλάδα"), shape("3.14")
    ('XxXx', 'Xx', 'd.d')
    """
    return "x" if word.islower() and word.isalpha() else _runs(word.translate(_CLASSES))


@lru_cache(2**14)
def _runs(classes: str) -> str:
    return "".join(kind for kind, _ in groupby(classes))[:6]


def _suffix(length: int, word: str) -> str:
    return word[-length:].lower()


def _prefix(length: int, word: str) -> str:
    return word[:length].lower()


VIEWS: dict[str, Callable[[str], str]] = {
    "word": str,
    "lower": str.lower,
    "shape": shape,
    **{f"suffix{length}": partial(_suffix, length) for length in range(1, 6)},
    **{f"prefix{length}": partial(_prefix, length) for length in range(1, 6)},
}


def viewed(words: Column, view: str) -> Column:
    """A view of each distinct word, or None for a missing one."""
    if view not in VIEWS:
        raise InputError(unknown_name("view", view, VIEWS))
    if view not in words.cache:
        see = VIEWS[view]
        words.cache[view] = Column.of([None if word is None else see(word) for word in words.values])
    return words.cache[view]


def spelling_class(word: str) -> str:
    return f"{shape(word)} {word[-2:].lower()}"


def neighbours(ids: np.ndarray, offsets: np.ndarray, distance: int, edge: int) -> np.ndarray:
    """For each token the id `distance` places to its right, or `edge` if that is outside its example."""
    shifted, lengths = np.roll(ids, -distance), np.diff(offsets)
    for step in range(min(abs(distance), lengths.max(initial=0))):
        shifted[(offsets[1:] - 1 - step if distance > 0 else offsets[:-1] + step)[lengths > step]] = edge
    return shifted


def context_vectors(
    symbols: Column, offsets: np.ndarray, dimensions: int, endings: bool = False, traits: np.ndarray | None = None
) -> np.ndarray:
    """A unit vector for each distinct symbol, near those of symbols that have similar neighbours.

    This is canonical correlation analysis on the square roots of neighbour counts (Stratos, Collins and Hsu 2015).
    Rare neighbours are all alike, or with `endings` are told apart by their last letters. `traits` are small
    numbers that say something of each token itself, and count as one more neighbour.
    """
    counts = symbols.counts()
    rank = np.argsort(np.argsort(-counts, kind="stable"))
    context, edge = np.minimum(rank, CONTEXT_WORDS), CONTEXT_WORDS + 1
    if endings:
        kinds = Column.of(
            r if r < COMMON_WORDS else word[-2:] for r, word in zip(rank.tolist(), symbols.values, strict=True)
        )
        context, edge = kinds.ids, len(kinds.values)

    def counted(seen: np.ndarray, size: int) -> "scipy.sparse.csr_array":
        return scipy.sparse.csr_array((np.ones(len(seen), np.float32), (symbols.ids, seen)), (len(counts), size))

    context = context.astype(np.int32)[symbols.ids]
    tables = [counted(neighbours(context, offsets, distance, edge), edge + 1) for distance in (-1, 1)]
    table = scipy.sparse.hstack(
        tables if traits is None else [*tables, counted(traits, traits.max() + 1)], "csr"
    ).sqrt()
    rows, columns = (scipy.sparse.diags_array((table.sum(axis) + RARE_DAMPING) ** -0.5) for axis in (1, 0))
    table = rows @ table @ columns
    return unit_length(table @ principal_axes(table, dimensions))


def word_vectors(words: Column, offsets: np.ndarray, dimensions: int) -> np.ndarray:
    """`context_vectors` for each distinct word, in which a rare word leans on the words that are spelled like it."""
    types = Column([word or "" for word in words.values], np.arange(len(words.values)))
    lower, spelling = types.map(str.lower), types.map(spelling_class)
    text = Column(lower.values, lower.ids[words.ids])
    own = context_vectors(text, offsets, dimensions)[lower.ids]
    certainty = np.sqrt(text.counts(), dtype=np.float32)[lower.ids, None]
    return unit_length(certainty * own + CLASS_WEIGHT * group_means(own, spelling)[spelling.ids])


def group_means(vectors: np.ndarray, groups: Column) -> np.ndarray:
    """The mean of the vectors in each group."""
    members = (1 / groups.counts()[groups.ids], (groups.ids, np.arange(len(groups))))
    return scipy.sparse.csr_array(members, dtype=np.float32) @ vectors


def principal_axes(table: "scipy.sparse.csr_array | np.ndarray", count: int) -> np.ndarray:
    """The leading right singular vectors, by subspace iteration (Halko et al. 2011)."""
    axes = np.random.default_rng(0).standard_normal((table.shape[1], count), np.float32)
    for _ in range(3):
        axes = _orthonormal(table.T @ (table @ axes))
    return axes


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """Q of their QR decomposition, by Cholesky's method. Columns past their rank come out near 0.

    LAPACK's QR wakes its threads for every column, which is slow when the cores are busy.
    """
    columns = columns.astype(float)
    products = columns.T @ columns
    root = np.linalg.cholesky(products + (1e-13 * products.trace() + 1e-30) * np.eye(len(products)))
    return (columns @ np.linalg.inv(root).T).astype(np.float32)


def unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
