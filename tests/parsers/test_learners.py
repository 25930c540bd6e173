"""Parsers through the one `fit`, and the command. The tests share one shape, as compiling is slow."""

import functools
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import emjax
from emjax import InputError, learners, recipes
from emjax import constraints as C
from emjax.cli import arguments, main
from emjax.data.parsing import tags_of
from tests.parsers.sentences import gold, partial

CRF = emjax.CRFParser(scorer=emjax.ArcFeatures(["h.tag d.tag distance"]))
VALENCE = emjax.ValenceParser()


@functools.cache
def fitted(model, name):
    return emjax.fit(model, partial(), learner=recipes.LEARNERS[name](), iterations=2, unlabelled_weight=1)


@pytest.mark.parametrize("name", ["em", "hard-em"])
def test_em_never_lowers_its_objective(name):
    history = emjax.fit(VALENCE, partial(), learner=recipes.LEARNERS[name](), unlabelled_weight=1, tolerance=0).history
    objectives = np.array([line.objective for line in history])
    assert np.diff(objectives).min() > -1e-3
    assert objectives[-1] > objectives[0] + 1


def test_posterior_regularization_brings_a_share_of_arcs_to_its_bound():
    rules = [C.expect(C.arc_share(C.arc(head="VERB"), among="NOUN"), at_least=0.9), ~C.arc(head="DET")]
    data, learner = gold().with_labels(None), learners.posterior_regularization()
    model, batch = emjax.prepare(VALENCE, data, learner, constraints=rules)
    state = learner.init(jax.random.key(0), model, batch)
    projected = state.e_step.advance(model, state.params, batch, 0)
    counts, _ = jax.jit(emjax.e_step)(model, state.params, batch, projected)
    noun, verb, determiner = map(model.tags.index, ["NOUN", "VERB", "DET"])
    assert_allclose(counts.attach[verb, :, noun].sum() / tags_of(data).tolist().count("NOUN"), 0.9, atol=2e-3)
    assert not counts.attach[determiner].any()


def test_sparsity_is_refused():
    learner = learners.posterior_regularization(sparsity=1.0)
    with pytest.raises(InputError, match="no fixed set of labels"):
        learner.completion.init(*emjax.prepare(VALENCE, gold().with_labels(None), learner))


def test_marginals_have_a_column_for_each_head():
    marginals = fitted(VALENCE, "em").marginals(gold())
    assert [each.shape for each in marginals] == [(length, length + 1) for length in gold().lengths]
    assert_allclose(np.concatenate([each.sum(1) for each in marginals]), 1, atol=1e-5)


def test_results_of_short_and_long_buckets_are_put_together():
    data = emjax.treebank(["ab"] * 1000 + ["a" * 40])
    _, batch = emjax.prepare(CRF, data)
    results = [np.ones((*placed.token.shape, placed.token.shape[-1] + 1)) for placed in batch.placements]
    widths = batch.per_token(results, data.token_count).sum(1)
    assert widths.tolist() == [9] * 2000 + [65] * 40


def test_a_saved_parser_keeps_its_weights_and_rules(tmp_path):
    before = fitted(CRF, "marginal-likelihood")
    before.with_constraints(C.universal_rules()).save(tmp_path)
    assert emjax.load(tmp_path).constraints == tuple(C.universal_rules())
    before.save(tmp_path)
    after = emjax.load(tmp_path)
    assert (after.column, after.predict(gold())) == ("head", before.predict(gold()))


def test_attachment_scores():
    predicted, truth = [[2, 0, 1], [0, 1], [0]], [[2, 0, 2], [0, None], [None]]
    scores = emjax.metrics.attachment_scores(predicted, truth, [["A", "B", "PUNCT"], ["A", "B"], ["A"]])
    assert scores == {"attachment": 3 / 4, "no punctuation": 1, "whole sentences": 1 / 2}


def test_the_command(tmp_path, monkeypatch, capsys):
    def run(line):
        main(line.split())
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    emjax.write(gold(), "gold.conllu")
    emjax.write(gold().with_labels(None), "plain.conllu")
    Path("rules.py").write_text(
        "from emjax import constraints as C\nconstraints = C.soft(C.universal_arcs() & ~C.arc('NOUN', 'NOUN'), 9)"
    )
    assert "model valence" in run("fit plain.conllu --column head --rules rules.py --out parser").err
    assert run("predict parser plain.conllu").out == Path("gold.conllu").read_text()
    assert run("evaluate parser gold.conllu").out.split()[:2] == ["attachment", "100.00"]
    assert "0 (  0.0%)" in run("check gold.conllu --column head --rules rules.py").out
    with pytest.raises(SystemExit, match="valence is a parser, so it needs --column head"):
        run("fit gold.conllu --model valence --out other")
    assert arguments.PARSERS.split(", ") == list(recipes.PARSERS)
    assert type(emjax.fit(None, partial(), iterations=0).model) is emjax.CRFParser
