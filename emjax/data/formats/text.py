"""Raw text with the places of its tokens, and files that hold one example of it a line.

Those have no place for labels, so a prediction comes out as a column file.
"""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain, pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from emjax.data import spans
from emjax.data.column import Column, numbering
from emjax.data.dataset import Dataset
from emjax.data.formats.source import NEW_DOCUMENT, REMEMBERED_LINES, Options, Source, remembering
from emjax.data.formats.writing import Prediction, check_writable
from emjax.data.labels import UNKNOWN, Label
from emjax.data.words import TOKENIZERS, token_pattern
from emjax.errors import InputError, unknown_name

ENOUGH_LINES = 5  # to tell a table from text
GAP = "gap"  # the token column with what stood before each token, where the raw text is known
Extent = tuple[int, int]


class TextSpan(NamedTuple):
    """An entity or a field. `text` is the characters from `start` up to `end` of its example."""

    label: str
    text: str
    start: int
    end: int


class CutText(NamedTuple):
    """A text, and where its tokens are."""

    text: str
    tokens: list[Extent]

    @classmethod
    def of(cls, text: str, tokenize: str) -> "CutText":
        return cls(text, [match.span() for match in token_pattern(tokenize).finditer(text)])

    @classmethod
    def joining(cls, words: Sequence[str], gaps: Iterable[str]) -> "CutText":
        """From the tokens, and what stands between each and the next."""
        pieces = [*chain.from_iterable(zip(words, chain(gaps, [""]), strict=False))][:-1]
        edges = list(accumulate(map(len, pieces), initial=0))
        return cls("".join(pieces), list(zip(edges[::2], edges[1::2], strict=False)))

    def words(self) -> list[str]:
        return [self.text[start:end] for start, end in self.tokens]

    def gaps(self) -> list[str]:
        """What stands before each token."""
        return [self.text[end:start] for (_, end), (start, _) in pairwise([(0, 0), *self.tokens])]

    def spans(self, labels: Sequence[Label], names: Sequence[Label]) -> list[TextSpan]:
        """The spans that a label on each token marks, for a model whose labels are `names`."""
        marked = spans.marked(labels, names)
        found = ((kind, self.tokens[first][0], self.tokens[last - 1][1]) for first, last, kind in marked)
        return [TextSpan(kind, self.text[start:end], start, end) for kind, start, end in found]


def joined(data: Dataset, tokenize: str) -> list[CutText]:
    """A text for each example that has only tokens: a space stands between them, unless they are characters."""
    examples = data.split(data.words().map(lambda word: UNKNOWN if word is None else word).tolist())
    return [CutText.joining(words, repeat("" if tokenize == "characters" else " ")) for words in examples]


def spacing(cuts: Iterable[CutText]) -> dict[str, Column]:
    """The token column from which these texts can be put together again."""
    return {GAP: Column.of(chain.from_iterable(cut.gaps() for cut in cuts))}


def gaps_of(data: Dataset) -> Column:
    """What stood before each token in the raw text, or None if the example came as tokens."""
    return data.token_columns.get(GAP, Column.full(data.token_count))


def holds_texts(examples: Any) -> bool:
    """Whether a list, or a column of a data frame, has strings for its examples."""
    is_column = getattr(examples, "ndim", None) == 1 and not isinstance(examples, np.ndarray)
    return (is_column or isinstance(examples, Sequence)) and any(isinstance(each, str) for each in examples)


def from_texts(texts: Iterable[str], labels: Any = None, *, tokenize: str | None = None, **options: Any) -> Dataset:
    """Examples from raw texts. They keep their spacing, so that a pattern can match them as they were written.

    Args:
        labels: for each text its class, or None. Each text is then one item.
        tokenize: as for `emjax.read`. By default "none" if there are labels, and otherwise "words".
        options: further arguments of `Dataset`, such as `kinds`.

    >>> from_texts(["Call 555-0100."]).tokens()
    [['Call', '555', '-', '0100', '.']]
    >>> from_texts(["Buy now!", "Nice song"], ["spam", None]).labels()
    [['spam'], [None]]
    """
    if isinstance(texts, str):
        raise InputError("expected a list of texts, not one string")
    texts, tokenize = list(texts), tokenize or ("words" if labels is None else "none")
    if tokenize not in TOKENIZERS:
        raise InputError(unknown_name("value of tokenize", tokenize, TOKENIZERS))
    for number, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"example {number}: expected a text, not {text!r:.60}")
    if tokenize == "none":
        of_items = None if labels is None else [[label] for label in labels]
        data = Dataset([[text.strip() or None] for text in texts], of_items, **options)
    elif labels is None:
        cuts = [CutText.of(text, tokenize) for text in texts]
        data = Dataset([cut.words() for cut in cuts], token_columns=spacing(cuts), **options)
    else:
        raise InputError("a class belongs to a whole text; label the tokens of cut texts with `with_labels`")
    return remembering(data, tokenize=tokenize)


def as_examples(given: Any, tokenize: str, by_character: bool) -> Dataset:
    """What a trained model is given: a data set, lists of tokens, or raw texts, which are cut as its own were."""
    if isinstance(given, Dataset):
        return given
    if by_character or not holds_texts(given):
        return Dataset(given)
    data = from_texts(given, tokenize=tokenize)
    if tokenize != "none" and len(data) > 1 and data.lengths.max() == 1:
        raise InputError("expected a list of examples, each a text or a list of tokens, such as [['the', 'dog']]")
    return data


def with_texts(given: Any, tokenize: str, by_character: bool) -> tuple[Dataset, list[CutText]]:
    """`as_examples`, and for each the text that its spans lie in: the string that was given, or its joined tokens."""
    if isinstance(given, str):
        raise InputError("expected a list of texts, not one string")
    given = given if isinstance(given, Dataset) else list(given)
    if isinstance(given, list) and all(isinstance(text, str) for text in given):
        cuts = [CutText.of(text, tokenize) for text in given]
        return Dataset([cut.words() for cut in cuts], token_columns=spacing(cuts)), cuts
    data = as_examples(given, tokenize, by_character)
    return data, joined(data, tokenize)


def parse(source: Source) -> Dataset:
    pattern, words = token_pattern(source.options.tokenize), numbering()

    @lru_cache(REMEMBERED_LINES)
    def cut(chunk: str) -> list[int]:
        """Twice each token's id, plus 1 if no space stands before it."""
        return [2 * words[word] + (place > 0) for place, word in enumerate(pattern.findall(chunk))]

    ids, ends = array("i"), array("q")
    for line in source.lines():
        chunks = [" ".join(line.split())] if source.options.tokenize == "none" else line.split()
        ids.extend(chain.from_iterable(map(cut, chunks)))
        ends.append(len(ids))
    lengths = np.diff(np.asarray(ends), prepend=0)
    places = source.at_lines(np.flatnonzero(lengths) + 1)
    tokens, gaps = map(Column, (list(words), [" ", ""]), np.divmod(np.asarray(ids), 2))
    data = Dataset(tokens, lengths=lengths[lengths > 0], token_columns={GAP: gaps}, example_columns=places)
    return remembering(data, tokenize=source.options.tokenize)


def texts(source: Source) -> Iterator[CutText]:
    return (CutText.of(line, source.options.tokenize) for _, line in source.filled_lines())


def fill(source: Source, prediction: Prediction) -> Iterator[str]:
    new = prediction.by_token()
    for words in parse(source).tokens():
        yield "".join(["\t".join([word, *next(new)[::-1]]) + "\n" for word in words]) + "\n"


def render(data: Dataset, options: Options) -> str:
    pattern = token_pattern(options.tokenize)
    check_writable(data, data.words(), lambda word: pattern.findall(" ".join((word or "").split())) == [word])
    check_writable(data, data.annotations, lambda label: label is None)
    return "".join(" ".join(words) + "\n" for words in data.tokens())


def refuse_other_formats(source: Source) -> None:
    """Tables and column files are often called .txt too, and would be read as nonsense."""
    numbers, lines = [number for number, _ in source.top], [line.strip() for _, line in source.top]

    def are_alike(separator: str, skip: int = 0) -> bool:
        counts = {len(re.findall(separator, line)) for line in lines[skip:]}
        return len(counts) == 1 and counts != {0}

    gaps = [after - before > 1 for before, after in pairwise(numbers)]
    has_sentences = len(lines) >= ENOUGH_LINES and 0 < sum(gaps) < len(gaps) / 2 and len(lines[0].split()) < 5
    if lines and (lines[0].startswith(NEW_DOCUMENT) or are_alike("\t") or (has_sentences and are_alike(r"\S+"))):
        kind = "columns"
    elif len(lines) >= ENOUGH_LINES and (are_alike(r",(?! )", skip=1) or are_alike(r";(?! )", skip=1)):
        kind = "csv"
    else:
        return
    raise InputError(f"{source}: looks like columns, not one example a line; give --format {kind}, or --format text")
