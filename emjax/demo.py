"""What each kind of supervision buys, on a generated language, so that nothing needs downloading."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from emjax import constraints as C
from emjax.data.dataset import Dataset
from emjax.learners import em
from emjax.models.hmm import HMM
from emjax.training.fitting import fit
from emjax.training.stopping import INTERRUPTED

SENTENCES, TEST_SENTENCES, LABELLED = 2000, 500, 5
WORDS = {"DET": 6, "ADP": 10, "ADJ": 150, "ADV": 60, "NOUN": 500, "VERB": 250}
ENDINGS = {"ADJ": "ish", "ADV": "ly", "NOUN": "um", "VERB": "es"}


def corpus(sentences: int, seed: int = 0) -> tuple[list[list[str]], list[list[str]]]:
    """Synthetic sentences and their tags. Words follow Zipf's law; many are ambiguous, some have telling endings."""
    random = np.random.default_rng(seed)

    def stem() -> str:
        return "".join(random.choice(list(letters)) for letters in ("bdfgklmnprstvz", "aeiou") * 2 + ("bdgkmnprt",))

    shared = [stem() for _ in range(120)]

    def coin(tag: str) -> str:
        if tag in ENDINGS and random.random() < 0.35:
            return shared[random.integers(len(shared))]
        return stem() + ENDINGS.get(tag, "") * (random.random() < 0.3)

    lexicon = {tag: [coin(tag) for _ in range(size)] for tag, size in WORDS.items()}

    def maybe(probability: float, tags: list[str]) -> list[str]:
        return tags if random.random() < probability else []

    def phrase() -> list[str]:
        return [*maybe(0.6, ["DET"]), *maybe(0.35, ["ADJ"]), "NOUN", *maybe(0.15, ["NOUN"])]

    def word(tag: str) -> str:
        return lexicon[tag][int((WORDS[tag] + 1) ** random.random()) - 1]

    tags = [
        [*phrase(), *maybe(0.3, ["ADV"]), "VERB", *maybe(0.7, phrase()), *maybe(0.5, ["ADP", *phrase()])]
        for _ in range(sentences)
    ]
    return [[word(tag) for tag in sentence] for sentence in tags], tags


def report() -> Iterator[str]:
    """The lines of the demo's table, as they become known."""
    tokens, tags = corpus(SENTENCES + TEST_SENTENCES)
    test = Dataset(tokens[SENTENCES:], tags[SENTENCES:])
    tokens, tags = tokens[:SENTENCES], tags[:SENTENCES]
    yield f"A synthetic corpus: {SENTENCES:,} sentences of a made-up language, such as"
    yield "    " + " ".join(f"{word}/{tag}" for word, tag in zip(tokens[0], tags[0], strict=True))
    yield f"\n{'Supervision':52}Accuracy on {TEST_SENTENCES} new sentences"

    def row(name: str, data: Dataset, rules: Sequence[C.Rule] = ()) -> str:
        fitted = fit(HMM(labels=list(WORDS)), data, learner=em(), constraints=rules, progress=False)
        if fitted.stop_reason == INTERRUPTED:
            raise KeyboardInterrupt
        return f"{name:52}{100 * fitted.evaluate(test)['accuracy']:.1f}"

    full = Dataset(tokens, tags)
    yield row(f"{LABELLED} labelled sentences", full[:LABELLED])
    few = full[:LABELLED] + full[LABELLED:].with_labels(None)
    yield row("  + the rest as plain text", few)

    frequent = {full.words().values[index] for index in np.argsort(-full.words().counts(), kind="stable")[:50]}
    dictionary = defaultdict(set)
    for word, tag in zip(full.words().tolist(), full.annotations.tolist(), strict=True):
        if word in frequent:
            dictionary[word].add(tag)
    yield row("  + a dictionary of the 50 commonest words", few.with_dictionary(dictionary))

    random = np.random.default_rng(1)
    scattered = [[tag if random.random() < 0.05 else None for tag in sentence] for sentence in tags[LABELLED:]]
    labelled = Dataset(tokens, tags[:LABELLED] + scattered, dictionary=dictionary)
    yield row("  + the labels of 5% of the other tokens", labelled)
    rules = [C.token(f".{{5}}{ending}", tag) for tag, ending in ENDINGS.items()]
    yield row("  + rules for what four endings mean", labelled, rules)
    yield row("Every label, for comparison", full)
