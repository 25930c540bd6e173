"""What a fitted model shows to people, and the one way in which those reports quote an example."""

from collections.abc import Sequence

import numpy as np

from emjax.data.dataset import Dataset
from emjax.data.formats.text import CutText, gaps_of
from emjax.data.labels import UNKNOWN
from emjax.errors import InputError

CONTEXT = 8  # tokens on each side


def texts_of(data: Dataset) -> list[CutText]:
    """Each example as it was written, as far as that is known. A token that is no word is shown as its position."""
    if data.kind == "words":
        words = data.words().map(lambda word: UNKNOWN if word is None else word).tolist()
    else:
        words = list(map(str, np.arange(data.token_count) - np.repeat(data.offsets[:-1], data.lengths)))
    gaps = gaps_of(data).map(lambda gap: " " if gap is None else gap).tolist()
    return [CutText.joining(own, between[1:]) for own, between in zip(data.split(words), data.split(gaps), strict=True)]


def whole_texts(data: Dataset, examples: Sequence[int]) -> list[str]:
    """The texts of some examples. That of a series, or of an item that has only a name, is empty."""
    cuts = texts_of(data[np.array(examples, int)])
    return [cut.text if data.kind == "words" and cut.text != UNKNOWN else "" for cut in cuts]


def in_context(cut: CutText, start: int, end: int) -> tuple[str, str, str]:
    """The text before the tokens from `start` up to `end`, their own, and that after them."""
    text, tokens = cut
    left, right = tokens[start][0], tokens[end - 1][1]
    before = "... " * (start > CONTEXT) + text[tokens[max(start - CONTEXT, 0)][0] : left]
    after = text[right : tokens[min(end + CONTEXT, len(tokens)) - 1][1]] + " ..." * (end + CONTEXT < len(tokens))
    return before, text[left:right], after


def check_count(count: int | None, things: str) -> None:
    if count is not None and count < 0:
        raise InputError(f"the number of {things} is at least 0, not {count}")
