"""One easy synthetic corpus, to tag, to parse or to align, under each kind of supervision."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import emjax
from emjax import constraints as C
from tests.parsers.sentences import WORDS, sentences

SENTENCES, TAGS, HEADS = sentences(32)
FEW = 6
KINDS = (
    *("full", "few", "partial", "label-sets", "soft-labels", "dictionary"),
    *("hard-rules", "soft-rules", "expectations", "example-labels", "votes", "none"),
)


class Task(NamedTuple):
    """The gold labels, and what can be said of them without labelling a token."""

    dataset: Callable
    gold: list
    choices: Callable  # the labels that a token of a sentence this long may have
    rules: list
    expectations: list
    with_example_labels: emjax.Dataset
    indirect: Callable
    dictionary: dict = {word: {tag} for tag, words in WORDS.items() for word in words[:2]}  # noqa: RUF012

    def supervised(self, kind):
        """A data set, and further arguments of `fit`."""
        if kind == "example-labels":
            return self.with_example_labels, {"indirect": self.indirect}
        in_data = {
            "dictionary": {"dictionary": self.dictionary},
            "votes": {"votes": self._votes()},
        }
        in_fit = {
            "hard-rules": {"constraints": self.rules},
            "soft-rules": {"constraints": [C.soft(rule, 5) for rule in self.rules]},
            "expectations": {"constraints": self.expectations},
        }
        return self.dataset(self._token_labels(kind), **in_data.get(kind, {})), in_fit.get(kind, {})

    def _token_labels(self, kind):
        random = np.random.default_rng(0)

        def given(label, number, length):
            wrong = random.choice(np.array([each for each in self.choices(length) if each != label], object))
            return {
                "full": label,
                "few": label if number < FEW else None,
                "partial": label if random.random() < 0.5 else None,
                "label-sets": {label, wrong},
                "soft-labels": {label: 0.7, wrong: 0.3},
            }.get(kind)

        return [[given(label, number, len(row)) for label in row] for number, row in enumerate(self.gold)]

    def _votes(self):
        """Five sources, each of which guesses two times in five."""
        random = np.random.default_rng(0)

        def votes(row):
            choices = np.array(self.choices(len(row)), object)
            return [label if random.random() < 0.6 else random.choice(choices) for label in row]

        return [{source: votes(row) for source in "abcde"} for row in self.gold]


def pieces(rows):
    """Sentences cut in two. A network could give each of the six whole patterns its tags in any order."""
    cuts = np.random.default_rng(0).integers(1, 4, 20)
    return [piece for row, cut in zip(rows, cuts, strict=False) for piece in (row[:cut], row[cut:]) if piece][:32]


def tag_pairs(tags, heads):
    return tuple(sorted({(["ROOT", *tags][head], tag) for tag, head in zip(tags, heads, strict=True)}))


TAGGING = Task(
    dataset=functools.partial(emjax.Dataset, SENTENCES),
    gold=TAGS,
    choices=lambda length: list(WORDS),
    rules=[C.token("|".join(words), tag) for tag, words in WORDS.items()],
    expectations=[C.expect(C.share(tag, among="|".join(words)), at_least=0.9) for tag, words in WORDS.items()],
    with_example_labels=emjax.Dataset(pieces(SENTENCES), example_labels=[frozenset(tags) for tags in pieces(TAGS)]),
    indirect=lambda tags: C.kinds(*tags),
)
ARC_RULES = [
    C.implies(C.arc(dependent=("DET", "ADJ")), C.arc(head="NOUN", direction="left", max_length=2)),
    C.implies(C.arc(dependent="NOUN"), C.arc(head="VERB")),
]
PARSING = Task(
    dataset=functools.partial(emjax.treebank, SENTENCES, TAGS),
    gold=HEADS,
    choices=lambda length: range(length + 1),
    rules=ARC_RULES,
    expectations=[C.expect(C.arc_share(rule), at_least=0.98) for rule in ARC_RULES],
    with_example_labels=emjax.treebank(SENTENCES, TAGS, example_labels=list(map(tag_pairs, TAGS, HEADS))),
    indirect=lambda pairs: functools.reduce(operator.or_, itertools.starmap(C.arc, pairs)),
)
SOURCES = [list(dict.fromkeys(row)) for row in SENTENCES]  # Model 1 cannot tell a repeated word's places apart
TRANSLATIONS = [[f"x{word}" for word in reversed(row)] for row in SOURCES]  # in the opposite order
ALIGNING = Task(
    dataset=lambda labels, **given: emjax.parallel(SOURCES, TRANSLATIONS, **given).with_labels(labels),
    gold=[2 * list(range(len(row), 0, -1)) for row in SOURCES],
    choices=lambda length: range(length // 2 + 1),
    rules=[C.token("the", "1")],
    expectations=[C.expect(C.share("1"), at_least=0.1)],
    with_example_labels=emjax.parallel(SOURCES, TRANSLATIONS, example_labels=["1"] * len(SOURCES)),
    indirect=C.contains,
    dictionary={word: {f"x{word}"} for words in WORDS.values() for word in words[:2]},
)
