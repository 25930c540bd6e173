"""The training loop: why it stops, what it keeps, and what it compiles."""

import subprocess
import sys

import chex
import jax
import numpy as np
import optax
import pytest

import emjax
from emjax import CRF, HMM, Dataset, InputError, learners
from emjax.demo import corpus

TEXT = Dataset(*corpus(400))
PLAIN = TEXT.with_labels(None)


def test_the_stop_reason_is_honest():
    assert emjax.fit(HMM(3), PLAIN, iterations=3).stop_reason == "iteration limit"
    converged = emjax.fit(HMM(3), PLAIN, tolerance=1e-2)
    gains = np.diff([line.objective for line in converged.history]) / PLAIN.token_count
    assert converged.stop_reason == "converged"
    assert gains[-1] < 1e-2 < gains[:-1].min()
    assert len(emjax.fit(HMM(), TEXT, iterations=7, tolerance=0, dev=PLAIN, patience=1).history) == 7


def test_annealing_does_not_converge_while_it_is_hot():
    fitted = emjax.fit(HMM(3), PLAIN, learner=learners.annealed_em([50] * 6 + [1]), tolerance=1e9)
    assert (len(fitted.history), fitted.stop_reason) == (8, "converged")


class Forgetful(HMM):
    def m_step(self, params, statistics):
        return params._replace(transition=0.9 * params.transition)


def test_a_fall_is_not_convergence():
    assert emjax.fit(Forgetful(3), PLAIN).stop_reason == "objective fell"


def test_a_callback_sees_every_iteration_and_can_stop_the_fit():
    seen = []
    fitted = emjax.fit(HMM(3), PLAIN, callback=lambda so_far: seen.append(len(so_far.history)) or len(seen) == 2)
    assert (seen, fitted.stop_reason) == ([1, 2], "callback")


def test_a_warm_start_goes_on_where_the_fit_stopped():
    half = emjax.fit(HMM(3), PLAIN, iterations=2)
    chex.assert_trees_all_close(
        emjax.fit(half, PLAIN, iterations=2).params, emjax.fit(HMM(3), PLAIN, iterations=4).params, atol=1e-6
    )


@pytest.mark.parametrize("labelled", [False, True])
def test_the_development_set_picks_the_parameters(labelled):
    dev = TEXT[300:] if labelled else PLAIN[300:]
    scores = []

    def record(so_far):
        scores.append(so_far.history[-1].dev_score)

    model = HMM(12, emjax.Categorical(prior=1e-3))
    fitted = emjax.fit(model, PLAIN[:300], dev=dev, patience=2, tolerance=1e-9, callback=record)
    kept = fitted.evaluate(dev)["many-to-one"] if labelled else fitted.log_likelihood(dev).sum() / dev.token_count
    assert fitted.stop_reason == "development score stopped rising"
    assert kept == max(scores) == scores[-3]


def test_the_weight_of_unlabelled_data():
    data = Dataset([[0], [1], [1]], [["A"], None, None])
    model = HMM(emission=emjax.Categorical(prior=0))
    assert emjax.fit(model, data, unlabelled_weight=0.25).params.emission[:, 0].tolist() == pytest.approx(
        [2 / 3, 1 / 3]
    )


def test_a_loss_that_stops_being_finite_keeps_the_last_good_parameters():
    exploding = optax.sgd(lambda step: jax.numpy.where(step < 60, 0.01, np.inf))
    with pytest.warns(UserWarning, match="last good parameters"):
        fitted = emjax.fit(CRF(), TEXT, learner=learners.marginal_likelihood(learners.Minibatch(exploding)))
    assert fitted.stop_reason == "objective not finite"
    assert fitted.evaluate(TEXT)["accuracy"] > 0.6
    with pytest.warns(UserWarning, match="last good parameters"):
        fitted = emjax.fit(CRF(), TEXT, learner=learners.em(learners.Minibatch(exploding, warm_up=3)))
    chex.assert_tree_all_finite(fitted.params)


@pytest.mark.parametrize("numeric", [False, True])
def test_fresh_data_of_one_size_compiles_nothing(numeric):
    def fit(seed):
        random = np.random.default_rng(seed)
        lengths = random.integers(5, 20, 40)
        draw = random.normal if numeric else lambda size: [f"w{word}" for word in random.integers(200, size=size)]
        data = Dataset([draw(size=length) for length in lengths])
        emjax.fit(HMM(3), data, iterations=2, seed=seed).predict(data)

    def listen(event, _, **__):
        compiled.append(event.endswith("backend_compile_duration"))

    fit(0)
    compiled = []
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for seed in range(1, 50):
            fit(seed)
        assert not any(compiled)
        jax.jit(lambda x: x + 1)(0)
        assert any(compiled)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_importing_is_lazy_and_makes_no_array():
    program = """
import sys, emjax, emjax.cli
assert "jax" not in sys.modules
import jax
settings = dict(jax.config.values)
[getattr(emjax, name) for name in emjax.__all__]
assert not jax.live_arrays() and "flax" not in sys.modules
assert all(jax.config.values[name] == value for name, value in settings.items())
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).stderr == b""


def test_progress_goes_to_standard_error(capsys):
    emjax.fit(HMM(3), PLAIN, iterations=2)
    assert capsys.readouterr() == ("", "")
    emjax.fit(HMM(3), PLAIN, iterations=2, progress=True)
    assert "0/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (CRF(), TEXT, {"learner": learners.em(learners.ClosedForm())}, "no closed-form M-step"),
        (CRF(), TEXT, {"learner": learners.online_em()}, "no closed-form M-step"),
        (CRF(states=3), PLAIN, {"learner": learners.em()}, "nothing here says anything"),
        (HMM(), TEXT, {"learner": learners.latent_svm()}, "a margin means nothing"),
        (HMM(), TEXT, {"learner": learners.marginal_likelihood()}, "train it by EM"),
        (CRF(), TEXT, {"learner": learners.em(learners.Minibatch(optax.lbfgs()))}, "use it with FullBatch"),
        (
            CRF(),
            TEXT,
            {"learner": learners.marginal_likelihood(learners.QuasiNewton(optax.sgd(1)))},
            "its own optimiser",
        ),
        (HMM(), [["a"]], {}, "emjax.Dataset"),
        (HMM, TEXT, {}, "expected a model"),
        (HMM(2, "gaussian"), PLAIN, {}, "expected an emission"),
        (HMM(["A", "B"]), PLAIN, {}, "whole numbers"),
        (HMM(), TEXT, {"learner": learners.em}, "expected a learner"),
        (CRF(), TEXT, {"learner": learners.em(optax.adam(0.1))}, "expected an M-step"),
        (HMM(labels=["A"]), Dataset(["a"], dictionary={"b": "B"}), {}, "dictionary entry 'b': unknown label"),
        (HMM(), TEXT, {"iterations": -1}, "at least 0"),
        (HMM(), TEXT, {"unlabelled_weight": np.nan}, "at least 0"),
    ],
)
def test_what_means_nothing_is_refused_with_the_reason(model, data, options, message):
    with pytest.raises(InputError, match=message):
        emjax.fit(model, data, **options)


def test_a_development_set_with_other_labels_is_refused():
    with pytest.raises(InputError, match="none of the development labels, such as 'other'"):
        emjax.fit(HMM(), TEXT, dev=Dataset([["the"]], [["other"]]))


@pytest.mark.parametrize("order", [1, -1])
def test_development_labels_may_be_spans_where_the_training_labels_are_fields_or_the_reverse(order):
    labellings = [["author", "author", "date"], ["B-author", "I-author", "B-date"]][::order]
    train, dev = (Dataset([["Ann", "Lee", "1992"]], [labels]) for labels in labellings)
    assert emjax.fit(HMM(), train, dev=dev).history[-1].dev_score == 1


def test_a_model_of_votes_says_when_it_is_given_none():
    items = [["a"], ["b"]]
    fitted = emjax.fit(emjax.MajorityVote(), Dataset(items, votes=[{"worker": ["yes"]}, {"worker": ["no"]}]))
    with pytest.warns(UserWarning, match="reads only votes"):
        fitted.predict(items)
