"""Rules on items, weighed against the text."""

import numpy as np

import emjax
from emjax import Dataset, Shards, VoteModel
from tests.votes import synthetic

COMMENTS = synthetic.comments(300)
TRUTH = np.ravel(COMMENTS.labels())
IS_SPAM, CHANCE = TRUTH == "spam", np.random.default_rng(1).random((3, 300))


def voted(**sources):
    """The comments without labels. Each source is its votes, with "" for none."""
    votes = [{name: [str(cast[item])] for name, cast in sources.items() if cast[item]} for item in range(300)]
    return COMMENTS.with_labels(None).with_votes(votes)


DISPUTED = voted(
    pleas=np.where(IS_SPAM & (CHANCE[0] < 0.7), "spam", ""),
    short=np.where(CHANCE[1] < np.where(IS_SPAM, 0.3, 0.9), "ham", ""),
)


def test_the_text_mends_the_mistakes_of_a_broad_rule():
    assert synthetic.accuracy(emjax.fit(VoteModel(), DISPUTED), DISPUTED, TRUTH) < 0.93
    assert synthetic.accuracy(emjax.fit(None, DISPUTED), DISPUTED, TRUTH) > 0.98


def test_shards_give_the_rules_the_same_say():
    """One shard is empty, one has no votes, and the others meet each rule less often than the whole does."""
    parts = [DISPUTED[:140], DISPUTED[:0], DISPUTED[140:150].with_votes(None), DISPUTED[150:]]
    streamed, in_memory = (emjax.fit(None, data) for data in (Shards(parts), Dataset.concatenate(parts)))
    np.testing.assert_allclose(streamed.model.source_weights, in_memory.model.source_weights, rtol=0.1)
    assert synthetic.accuracy(streamed, DISPUTED, TRUTH) > 0.98


def test_narrow_rules_and_workers_overrule_the_text(tmp_path):
    items = np.arange(300)
    data = voted(
        pleas=np.where(IS_SPAM, "spam", ""),
        songs=np.where(~IS_SPAM, "ham", ""),
        banned=np.where(IS_SPAM & (items < 30), "spam", ""),
        worker=np.where(CHANCE[0] < 0.2, TRUTH, ""),
    )
    emjax.fit(None, data).save(tmp_path)
    votes = [{}, {"pleas": ["spam"]}, {"banned": ["spam"]}, {"worker": ["spam"]}]
    predicted = emjax.load(tmp_path).predict(Dataset([["love song a b c"]] * 4, votes=votes))
    assert predicted == [["ham"], ["ham"], ["spam"], ["spam"]]


def test_a_broad_rule_that_the_text_cannot_learn_keeps_its_say():
    truth = np.where(np.random.default_rng(2).random(3000) < 0.2, "spam", "ham")
    votes = [{f"sender sends {label}": [label]} for label in truth.tolist()]
    data = Dataset([[f"dear customer {number % 3}"] for number in range(3000)], votes=votes)
    assert synthetic.accuracy(emjax.fit(None, data), data, truth) == 1
