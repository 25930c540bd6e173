"""Parsing with no trees at all: the valence model on gold tags, with and without rules.

It trains on the sentences of up to 16 words, and is scored on those of every length, punctuation included. The rules
were chosen on EWT's development set.
"""

from collections.abc import Iterator

import emjax
from emjax import constraints as C
from experiments import corpora
from experiments.harness import Measurement, run

TREEBANKS = {
    "English": "ud_english_ewt/en_ewt",
    "French": "ud_french_sequoia/fr_sequoia",
    "Vietnamese": "ud_vietnamese_vtb/vi_vtb",
}
RULES = {
    "valence model": [],
    "with 80% universal arcs": [C.expect(C.arc_share(C.universal_arcs()), at_least=0.8)],
    "with all universal rules": C.universal_rules(),
}


def measure(seed: int, split: str) -> Iterator[Measurement]:
    for language, name in TREEBANKS.items():
        train, test = (emjax.read(corpora.fetch(f"{name}-ud-{s}.conllu.gz"), column="head") for s in ("train", split))
        next_word = [[*range(2, length + 1), 0] for length in test.lengths]
        yield "attach to the next word", language, 100 * emjax.metrics.accuracy(next_word, test.labels())
        text = train[train.lengths <= 16].with_labels(None)
        for method, rules in RULES.items():
            fitted = emjax.fit(emjax.ValenceParser(), text, constraints=rules, seed=seed)
            yield method, language, 100 * fitted.evaluate(test)["attachment"]


if __name__ == "__main__":
    run(measure, setting="Treebank", value="Unlabelled attachment, %", seeds=1)
