"""Where the sources' silence does not mean `O`.

A list that knows a tenth of the names marks about a tenth of the different words in the places where names stand. So
the marked words show the sources' recall, and a place that is marked about that often is one where they miss things
(Elkan and Noto 2008).
"""

import numpy as np

from emjax import tuned
from emjax.data import words
from emjax.data.dataset import Dataset


def missed(data: Dataset, marked: np.ndarray) -> np.ndarray:
    """[tokens]: whether a token is probably in a span, though no source has `marked` it."""
    if data.kind != "words" or not marked.any():
        return np.zeros(data.token_count, bool)
    written, polled = data.words(), data.cast_votes.polled
    word = written.map(lambda word: (word or "").lower()).ids.astype(np.int64)
    shape = written.map(lambda word: ((word or "")[:1].isupper(), (word or "")[:1].isalnum())).ids
    before, after = (1 + words.neighbours(word, data.offsets, offset, -1) for offset in (-1, 1))
    places = [0 * word, before, after, before * (word.max() + 2) + after]
    shares = np.mean([_share_marked(4 * place + shape, word, marked, polled) for place in places], 0)
    # A word is judged by all its places, since "the" stands now and then where a name might.
    share = np.bincount(written.ids, shares) / np.maximum(np.bincount(written.ids), 1)
    recall = np.quantile(share[np.unique(written.ids[marked])], tuned.RECALL_QUANTILE)
    is_likely = share / (1 - share) * (1 - recall) > tuned.MISSED * recall
    return is_likely[written.ids] & polled & ~marked & (0 < recall < tuned.LOW_RECALL)


def _share_marked(place: np.ndarray, word: np.ndarray, marked: np.ndarray, polled: np.ndarray) -> np.ndarray:
    """For each token, the share that are marked of the different words in its place; 0 if too few are."""
    place = np.unique(place, return_inverse=True)[1]
    pair, size = place * (word.max() + 1) + word, place.max() + 1
    seen, hits = (np.bincount(np.unique(pair[kept]) // (word.max() + 1), minlength=size) for kept in (polled, marked))
    return np.where(hits >= tuned.LEAST_MARKED, hits / (seen + 1), 0)[place]
