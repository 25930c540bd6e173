"""What supervision to add next: the examples that are most worth labelling, and new entries for a gazetteer."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, pairwise, zip_longest
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy

from emjax import tuned
from emjax.data import spans
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.labels import Label
from emjax.data.merging import NO_TEXT, fingerprints, labelled_texts
from emjax.data.words import WORD
from emjax.display import Records, one_line
from emjax.reports import check_count, in_context, texts_of, whole_texts

USUAL_COUNT = 20

Item = TypeVar("Item")


class Doubt(NamedTuple):
    """An example's number in its data set, and how many of its labels the model expects to get wrong."""

    example: int
    expected_errors: float


class Proposal(NamedTuple):
    """A phrase that could vote for a label."""

    phrase: str
    label: str
    precision: float  # the share of its occurrences in which the model expects that vote to be right
    occurrences: int
    new: int  # those on which no source votes, and no earlier proposal


def _greedily(items: Sequence[Item], gain: Callable[[Item], float]) -> Iterator[Item]:
    """In each turn the item with the highest gain; of equals, the first. The caller lowers gains between turns.

    Since gains only fall, one need be brought up to date only when it leads (Minoux 1978).
    """
    waiting = sorted((-gain(item), number) for number, item in enumerate(items))
    while waiting:
        _, number = heapq.heappop(waiting)
        entry = -gain(items[number]), number
        if waiting and entry > waiting[0]:
            heapq.heappush(waiting, entry)
        else:
            yield items[number]


def most_doubtful(
    data: Dataset, marginals: np.ndarray, count: int | None, tokens: int | None = None, labelled: Any = None
) -> list[Doubt]:
    """A varied batch of `count` examples or `tokens` tokens, whichever comes first, in the order of choice.

    A label teaches the more, the more the model doubts it, and the more it doubts that word in the rest of the data:

        gain(example) = sum_word doubt(word in the example) * doubt(word in all examples) / tokens(example).

    Each choice settles most of the doubt about its words, so the next is about others.

    Args:
        labelled: the `labelled_texts` of other data, which need no labels here.
    """
    check_count(count, "examples")
    check_count(tokens, "tokens")
    count = USUAL_COUNT if count is None and tokens is None else count
    is_open = ~data.known
    errors = data.per_example(np.maximum(1 - marginals.max(1), 0) * is_open)
    is_wanted = (errors > 0) & _is_first_chance(data, labelled)
    doubts = np.maximum(1 - np.square(marginals, dtype=float).sum(1), 0)  # the chance that two draws differ
    doubts *= is_open & np.repeat(is_wanted, data.lengths)
    own, at_stake = _word_doubts(data, doubts)
    rows, lengths = [slice(*ends) for ends in pairwise(own.indptr.tolist())], data.lengths.tolist()

    def gain(example: int) -> float:
        return float(own.data[rows[example]] @ at_stake[own.indices[rows[example]]]) / lengths[example]

    batch, size = [], 0
    for example in _greedily(np.flatnonzero(is_wanted).tolist(), gain):
        if len(batch) == count or (tokens is not None and size >= tokens):
            break
        batch.append(Doubt(example, float(errors[example])))
        size += lengths[example]
        at_stake[own.indices[rows[example]]] *= tuned.DOUBT_LEFT
    return batch


def describe_doubts(data: Dataset, doubts: Sequence[Doubt]) -> str:
    """A line for each example: its expected errors, its place, and its text."""
    lines = ["expected errors  example"]
    for (example, errors), text in zip(doubts, whole_texts(data, [each.example for each in doubts]), strict=True):
        lines.append(f"{errors:15.2f}  {data.where(example)}" + (text and f": {text}"))
    return "\n".join(map(one_line, lines))


def _is_first_chance(data: Dataset, labelled: Any) -> np.ndarray:
    """For each example, whether no copy of its text has more labels, or has as many and comes before it."""
    texts, counts = fingerprints(data), data.per_example(data.known)
    elsewhere = labelled_texts(data[:0]) if labelled is None else np.asarray(labelled)
    every = np.concatenate([texts, elsewhere[:, 0]])
    order = np.argsort(-np.concatenate([counts, elsewhere[:, 1]]), kind="stable")
    is_first = np.zeros(len(every), bool)
    is_first[order[np.unique(every[order], return_index=True)[1]]] = True
    return is_first[: len(data)] | (texts == NO_TEXT)


def _word_doubts(data: Dataset, doubts: np.ndarray) -> tuple["scipy.sparse.csr_array", np.ndarray]:
    """The mean doubt about each word in each example [examples, words], and the sum for each word.

    A whole text shares its doubt out among its words. A token that is no word is like no other.
    """
    token = word = np.arange(data.token_count)
    if data.kind == "words":
        cut = WORD.findall if data.are_texts else str.split
        listed = data.words().map(lambda text: tuple(cut((text or "").lower()))).tolist()
        token = np.repeat(token, [len(words) or 1 for words in listed])
        word = Column.of(word for place, words in enumerate(listed) for word in words or (place,)).ids
    shares = doubts[token] / np.bincount(token)[token]
    cells, shape = (np.searchsorted(data.offsets, token, side="right") - 1, word), (len(data), word.max(initial=0) + 1)
    sums, counts = (scipy.sparse.csr_array((values, cells), shape) for values in (shares, np.ones(len(token))))
    sums.data /= counts.data
    return sums, np.bincount(word, shares, shape[1]).astype(float)


def propose(
    data: Dataset, labels: Sequence[Label], predicted: Sequence[Sequence[Label]], marginals: np.ndarray, count: int
) -> Records[Proposal]:
    """Whole spans if the labels mark spans, and else keywords. The labels take turns, each with its best first."""
    check_count(count, "proposals")
    is_new = np.bincount(data.cast_votes.token, minlength=data.token_count) == 0
    if spans.parse(labels):
        found = _phrases(data, labels, predicted, marginals, is_new)
    else:
        found = _keywords(data, labels, marginals, is_new)
    by_label = defaultdict(list)
    for proposal in found:
        by_label[proposal.label].append(proposal)
    # Many entries for one label alone would make a model favour it.
    return Records(islice(filter(None, chain.from_iterable(zip_longest(*by_label.values()))), count))


def _phrases(
    data: Dataset,
    labels: Sequence[Label],
    predicted: Sequence[Sequence[Label]],
    marginals: np.ndarray,
    is_new: np.ndarray,
) -> Iterator[Proposal]:
    """An entry votes wherever its words occur, so each occurrence that is no such span counts against it."""
    words, column = data.words().tolist(), {label: number for number, label in enumerate(labels)}
    confidence = marginals[np.arange(len(words)), [column[label] for label in chain.from_iterable(predicted)]]
    belief, new, spelling = defaultdict(float), Counter(), {}
    for own, offset, cut in zip(predicted, data.offsets.tolist(), texts_of(data), strict=False):
        for first, last, kind in spans.find(own):
            tokens = slice(offset + first, offset + last)
            key = tuple(words[tokens]), kind
            belief[key] += float(confidence[tokens].min())
            new[key] += bool(is_new[tokens].any())
            spelling.setdefault(key, " ".join(in_context(cut, first, last)[1].split()))
    wanted = {phrase for phrase, _ in belief}
    lengths = defaultdict(set)  # of the phrases that begin with each word
    for phrase in wanted:
        lengths[phrase[0]].add(len(phrase))
    occurrences = Counter(
        phrase
        for example in data.split(words)
        for at, word in enumerate(example)
        for length in lengths.get(word, ())
        if at + length <= len(example) and (phrase := tuple(example[at : at + length])) in wanted
    )
    found = [
        Proposal(spelling[key], key[1], mass / occurrences[key[0]], occurrences[key[0]], new[key])
        for key, mass in belief.items()
        if new[key] and None not in key[0] and _is_plain(spelling[key])
    ]
    sure = (each for each in found if each.precision >= tuned.PROPOSED_PRECISION)
    return iter(sorted(sure, key=lambda each: (-each.new * each.precision, each.phrase)))


def _keywords(data: Dataset, labels: Sequence[Label], marginals: np.ndarray, is_new: np.ndarray) -> Iterator[Proposal]:
    """Words and pairs of words, in lower case. Each in turn is the one that covers the most tokens that are left."""
    of_type, places = [_words_and_pairs(text or "") for text in data.words().values], defaultdict(list)
    for token, kind in enumerate(data.words().ids.tolist()):
        for phrase in of_type[kind]:
            places[phrase].append(token)
    usual, label_of, is_left = marginals.mean(0) if len(marginals) else 0, {}, is_new.copy()
    for phrase, tokens in places.items():
        # Only the gain over the usual share counts, or any word would do for a common class.
        gain = (marginals[tokens] - usual).sum(0) / (len(tokens) + tuned.KEYWORD_PRIOR) / np.maximum(1 - usual, 1e-6)
        if gain.max() >= tuned.PROPOSED_PRECISION and labels[gain.argmax()] != spans.OUTSIDE:
            label_of[phrase] = gain.argmax()

    def covered(phrase: str) -> int:
        return int(is_left[places[phrase]].sum())

    for phrase in _greedily(sorted(label_of, key=lambda phrase: (len(phrase), phrase)), covered):
        tokens, label = places[phrase], label_of[phrase]
        if new := covered(phrase):
            is_left[tokens] = False
            yield Proposal(phrase, str(labels[label]), float(marginals[tokens, label].mean()), len(tokens), new)


def _words_and_pairs(text: str) -> set[str]:
    words = WORD.findall(text.casefold())
    return {*filter(_is_plain, words), *(" ".join(pair) for pair in pairwise(words) if all(map(_is_plain, pair)))}


def _is_plain(phrase: str) -> bool:
    """Whether it will be read back from a line of a gazetteer as it is, and a spreadsheet takes it for text."""
    return phrase[0].isalnum() and phrase.isprintable()
