"""New entries for a gazetteer, from what a model finds where no source voted."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from heapq import heapify, heappop, heappush
from itertools import chain, islice, pairwise, zip_longest
from typing import NamedTuple

import numpy as np

from emjax import tuned
from emjax.data import spans
from emjax.data.dataset import Dataset
from emjax.data.labels import Label
from emjax.data.words import WORD
from emjax.display import Records
from emjax.errors import InputError
from emjax.reports.mistakes import texts_of


class Proposal(NamedTuple):
    """A phrase that could vote for a label."""

    phrase: str
    label: str
    precision: float  # the share of its occurrences in which the model expects that vote to be right
    occurrences: int
    new: int  # those on which no source votes, and no earlier proposal


def propose(
    data: Dataset, labels: Sequence[Label], predicted: Sequence[Sequence[Label]], marginals: np.ndarray, count: int
) -> Records[Proposal]:
    """Whole spans if the labels mark spans, and else keywords. The labels take turns, each with its best first."""
    if count < 0:
        raise InputError(f"the number of proposals is at least 0, not {count}")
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
            new[key] += not (~is_new[tokens]).all()
            spelling.setdefault(key, " ".join(cut.text[cut.tokens[first][0] : cut.tokens[last - 1][1]].split()))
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
    usual, queue, is_left = marginals.mean(0) if len(marginals) else 0, [], is_new.copy()
    for phrase, tokens in places.items():
        # Only the gain over the usual share counts, or any word would do for a common class.
        gain = (marginals[tokens] - usual).sum(0) / (len(tokens) + tuned.KEYWORD_PRIOR) / np.maximum(1 - usual, 1e-6)
        if gain.max() >= tuned.PROPOSED_PRECISION and labels[gain.argmax()] != spans.OUTSIDE:
            queue.append((-int(is_left[tokens].sum()), len(phrase), phrase, int(gain.argmax())))
    heapify(queue)
    while queue:
        bound, _, phrase, label = entry = heappop(queue)
        tokens = places[phrase]
        if (left := int(is_left[tokens].sum())) < -bound:
            heappush(queue, (-left, *entry[1:]))
        elif left:
            is_left[tokens] = False
            yield Proposal(phrase, str(labels[label]), float(marginals[tokens, label].mean()), len(tokens), left)


def _words_and_pairs(text: str) -> set[str]:
    words = WORD.findall(text.casefold())
    return {*filter(_is_plain, words), *(" ".join(pair) for pair in pairwise(words) if all(map(_is_plain, pair)))}


def _is_plain(phrase: str) -> bool:
    """Whether it will be read back from a line of a gazetteer as it is, and a spreadsheet takes it for text."""
    return phrase[0].isalnum() and phrase.isprintable()
