"""Parsers against sums over all trees."""

import zlib

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import emjax
from emjax import InputError
from emjax.data.block import Inputs
from emjax.data.column import Column
from emjax.data.parsing import treebank
from emjax.models import arc_scorers
from emjax.models.encoders import WordsAndTags
from emjax.models.parsers import ArcFeatures, Biaffine, CRFParser, ValenceParams, ValenceParser
from tests.parsers.sentences import fits, gold, sentences, story, trees_of


def random_like(params):
    random = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: random.normal(size=leaf.shape).astype("f4"), params)


def test_an_iteration_of_the_valence_model_matches_enumeration():
    words, tags, _ = sentences(6)
    given = [None, [None, 0, None], [[2, 3], None, None, None], None, [2, None, None, None, 3], None]
    data = treebank(words, tags, given, weights=[1, 2, 1, 0.5, 1, 1])
    model, batch = emjax.prepare(ValenceParser(prior=0.5), data)
    tables = jax.eval_shape(model.init, jax.random.key(0), batch)
    params = jax.tree.map(lambda logits: np.exp(logits) / np.exp(logits).sum(-1, keepdims=True), random_like(tables))

    counts, likelihood = ValenceParams(*(np.zeros(table.shape) for table in params)), 0
    for ids, known, weight in zip(data.split(model.encode(data)), data.labels(), data.weights, strict=True):
        stories = [list(story(ids, heads)) for heads in trees_of(len(ids)) if fits(heads, known)]
        joint = np.array([np.prod([float(getattr(params, name)[at]) for name, at in events]) for events in stories])
        likelihood += weight * np.log(joint.sum())
        for events, share in zip(stories, joint / joint.sum(), strict=True):
            for name, at in events:
                getattr(counts, name)[at] += weight * share

    statistics, info = jax.jit(emjax.e_step)(model, params, batch)
    assert_allclose(info.data_term, likelihood, rtol=1e-5)
    for found, updated, truth in zip(statistics, emjax.m_step(model, params, statistics), counts, strict=True):
        assert_allclose(found, truth, atol=1e-4)
        assert_allclose(updated, (truth + 0.5) / (truth + 0.5).sum(-1, keepdims=True), atol=1e-5)


def test_the_harmonic_start_prefers_near_heads():
    data = treebank(["abc"], [["A", "B", "C"]], weights=[1e6])
    model, batch = emjax.prepare(ValenceParser(noise=0), data)
    params = jax.jit(model.init)(jax.random.key(0), batch)
    # B's heads weigh 1/3, 1 and 1, with the root first; those of C weigh 1/3, 1/2 and 1.
    a_to_b, a_to_c = 1 / (7 / 3), (1 / 2) / (11 / 6)
    assert_allclose(params.attach[0, 1], np.array([0, a_to_b, a_to_c, 0]) / (a_to_b + a_to_c), atol=1e-5)
    assert_allclose(params.decide[0, :, 0, 0], [1, (1 - a_to_b) * (1 - a_to_c)], atol=1e-5)


@pytest.mark.parametrize(
    ("template", "feature"),
    [
        ("h.tag d.lower-1", lambda words, tags, h, d: (tags[h], words[d - 1].lower())),
        ("d.tag h.word+1", lambda words, tags, h, d: (tags[d], h and words[h + 1])),
        ("distance", lambda words, tags, h, d: h and min(abs(h - d), 5)),
        ("rivals", lambda words, tags, h, d: tags[min(h, d) + 1 : max(h, d)].count(tags[h])),
        ("peers", lambda words, tags, h, d: tags[min(h, d) + 1 : max(h, d)].count(tags[d])),
        (None, lambda words, tags, h, d: (tags[h], tags[d], frozenset(tags[min(h, d) + 1 : max(h, d)]))),
    ],
)
def test_two_arcs_share_a_weight_exactly_if_they_share_the_feature(template, feature):
    words, tags = ["<", "The", "dog", "the", "dog", "sees", "yak", "<"], ["ROOT", "D", "N", "D", "N", "V", "N"]
    data = treebank([words[1:-1]], [tags[1:]])
    scorer = ArcFeatures([template or "direction"], bits=20).prepare(data)
    params = random_like(jax.eval_shape(scorer.init, None, None))
    params = params._replace(between=0 * params.between) if template else params._replace(hashed=0 * params.hashed)
    scores = np.asarray(jax.jit(scorer.apply)(params, Inputs(scorer.encode(data), 6)))
    arcs = [(h, d) for h in range(7) for d in range(1, 7) if abs(h - d) > (0 if template else 1)]
    pairs = {((h and np.sign(h - d), feature(words, tags, h, d)), scores[d - 1, h]) for h, d in arcs}
    assert len(pairs) == len({key for key, _ in pairs}) == len({score for _, score in pairs}) > 4


def test_the_views_of_a_phrase_stop_at_the_ends_of_a_sentence():
    words = [["dogs", "sleep", "in", "old", "beds", "."], ["big", "old", "red", "cats", "too"]]
    tags = [["NOUN", "VERB", "ADP", "ADJ", "NOUN", "PUNCT"], ["ADJ", "ADJ", "ADJ", "NOUN", "ADJ"]]
    opener, closer, place = arc_scorers.view_hashes(
        treebank(words, tags), [("opener", 0), ("closer", 0), ("place", 0)]
    ).T
    verb, preposition, stop = map(zlib.crc32, [b"VERB", b"in", b"."])
    assert opener.tolist() == [arc_scorers.EDGE] * 2 + [verb] + [preposition] * 3 + [arc_scorers.EDGE] * 5
    assert closer.tolist() == [verb, preposition, stop, stop, stop] + [arc_scorers.EDGE] * 6
    assert Column.of(place).ids.tolist() == [0, 1, 1, 1, 2, 1, 0, 3, 4, 1, 5]


@pytest.mark.parametrize("templates", [["h.tga"], ["x.tag"], ["distance rivals"], []])
def test_a_bad_template_is_refused(templates):
    with pytest.raises(InputError, match=r"template|did you mean 'tag'"):
        emjax.prepare(CRFParser(scorer=ArcFeatures(templates)), gold(2))


@pytest.mark.parametrize("scorer", [ArcFeatures(), Biaffine(WordsAndTags(width=4, layers=1), width=4)], ids=type)
def test_padding_does_not_change_the_scores(scorer):
    data = gold(2)
    scorer = scorer.prepare(data)
    tokens = scorer.encode(data)
    params = random_like(jax.eval_shape(scorer.init, jax.random.key(0), Inputs(tokens, 3)))
    padded = jax.tree.map(lambda column: np.stack([column, column[[0, 1, 2, 0, 0, 0]]]), tokens)
    scores = jax.jit(jax.vmap(lambda tokens: scorer.apply(params, Inputs(tokens, 3))))(padded)
    assert_allclose(scores[0, :3, :4], scores[1, :3, :4], atol=1e-5)
    assert not np.allclose(scores[0, 3:], scores[1, 3:])
