"""Synthetic votes whose truth is known."""

import numpy as np

import emjax

CHEMICALS, DISEASES = ["aspirin", "heparin", "lithium", "folic acid"], ["asthma", "anemia", "renal failure", "gout"]


def workers(items, accuracies, classes=2, seed=0):
    """The truth [items] and a label matrix in which every worker votes on every item."""
    random = np.random.default_rng(seed)
    truth = random.integers(classes, size=items)
    wrong = (truth[:, None] + random.integers(1, classes, (items, len(accuracies)))) % classes
    return truth, np.where(random.random(wrong.shape) < accuracies, truth[:, None], wrong)


def rules(items, says, hits, misses, seed=0):
    """The truth, and the matrix of rules that name one class: at rate `hits` if it is right, else at `misses`."""
    random = np.random.default_rng(seed)
    truth = random.integers(max(says) + 1, size=items)
    rate = np.where(truth[:, None] == says, hits, misses)
    return truth, np.where(random.random(rate.shape) < rate, says, -1)


def accuracy(fitted, data, truth):
    return np.mean(np.ravel(fitted.predict(data)) == truth)


def abstracts(count, seed=0):
    """Sentences that each name a chemical and a disease, with their labels."""
    random, tokens, labels = np.random.default_rng(seed), [], []
    for _ in range(count):
        chemical, disease = random.choice(CHEMICALS).split(), random.choice(DISEASES).split()
        tokens.append(["we", "gave", *chemical, "to", "treat", *disease, "."])
        labels.append(["O", "O", *tags("Chemical", chemical), "O", "O", *tags("Disease", disease), "O"])
    return emjax.Dataset(tokens, labels)


def tags(kind, words):
    return [f"B-{kind}"] + [f"I-{kind}"] * (len(words) - 1)


def comments(count, seed=0):
    """Whole texts and their classes. Each holds two of its class's four telling words."""
    random = np.random.default_rng(seed)
    telling = {"spam": ["subscribe", "channel", "free", "click"], "ham": ["song", "love", "voice", "beautiful"]}
    classes = random.choice(list(telling), count).tolist()
    texts = [
        " ".join([*random.choice(telling[c], 2, replace=False), *random.choice(list("abcdef"), 3)]) for c in classes
    ]
    return emjax.Dataset([[text] for text in texts], [[c] for c in classes])
