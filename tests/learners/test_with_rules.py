"""Rules in training and in prediction."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import emjax
from emjax import CRF, HMM, Dataset, InputError, learners
from emjax import constraints as C
from emjax.demo import corpus
from emjax.learners.steps import model_structure
from emjax.models.taught import opinion_of
from tests.learners.test_core import LECTURE
from tests.structures.chains import enumerate_chain

FEW = Dataset(["abc"], ["ABC"]) + Dataset(["abbc", "cab", "bca", "aab"])


@pytest.mark.parametrize(
    ("learner", "kept"),
    [
        (learners.codl(), 1),
        (learners.codl(k=3), 3),
        (learners.codl(complete=C.beam_search(9)), 1),
        (learners.posterior_regularization(), None),
    ],
)
def test_completions_of_the_lectures_example_equal_enumeration(learner, kept):
    model, batch = emjax.prepare(HMM(), LECTURE, constraints=[C.contains("C"), C.soft(C.token("y", "B"), 0.7)])
    params, block = jax.jit(model.init)(jax.random.key(0), batch), batch.block(0, 0)

    def complete(example):
        structure = model_structure(model, params, example)
        return structure, learner.completion(model, structure, example, block.factors).marginals.unary

    structures, marginals = jax.jit(lambda: block.map(complete))()
    for row, number in enumerate(block.examples.index[:3]):
        truth = enumerate_chain(jax.tree.map(lambda rows: rows[row], structures))  # noqa: B023
        given = np.array([-1 if y is None else "ABC".index(y) for y in LECTURE.labels()[number]])
        allowed = ((truth.labellings == given) | (given < 0)).all(1) & (truth.labellings == 2).any(1)
        scores = np.where(allowed, truth.scores, -np.inf) - 0.7 * (truth.labellings != 1) @ (
            np.array(LECTURE.tokens()[number]) == "y"
        )
        weights = np.exp(scores) if kept is None else allowed & (scores >= np.sort(scores)[-kept])
        assert_allclose(marginals[row], truth.unary(marginals[row].shape, weights / weights.sum()), atol=1e-5)


def test_codl_mixes_the_supervised_model_into_the_retrained_one():
    def params(weight, iterations):
        learner = learners.codl(supervised_weight=weight)
        return emjax.fit(HMM(), FEW, learner=learner, constraints=C.ends_with("C"), iterations=iterations).params

    supervised, retrained = params(0.25, 0), params(0, 1)
    assert_allclose(supervised.start, np.array([1.1, 0.1, 0.1]) / 1.3)
    chex.assert_trees_all_close(params(0.25, 1), jax.tree.map(lambda a, b: 0.25 * a + 0.75 * b, supervised, retrained))


@pytest.mark.parametrize("model", [HMM(), CRF()])
@pytest.mark.parametrize("learner", [learners.codl(), learners.posterior_regularization()])
def test_rules_alone_teach_a_model(model, learner):
    """Each example is some letters, then some digits. Only the first and last tokens are pinned down."""
    random = np.random.default_rng(0)
    cuts = random.integers(1, 8, 80)
    tokens = [[*random.choice(list("abcd"), cut), *random.choice(list("1234"), 8 - cut)] for cut in cuts]
    gold = Dataset(tokens, [["word"] * cut + ["number"] * (8 - cut) for cut in cuts])
    model, rules = model.replace(labels=["word", "number"]), C.pattern("word+ number+")
    assert emjax.fit(model, Dataset(tokens), learner=learner, constraints=rules).evaluate(gold)["accuracy"] > 0.97


def test_rules_reduce_the_labels_needed():
    everything = Dataset(*corpus(900))
    data, test = everything[:3] + everything[3:600].with_labels(None), everything[600:]
    rules = [C.count("VERB", 1, 1), C.pattern("DET? ADJ? NOUN+ ADV? VERB .*"), C.soft(C.token(".*ly", "ADV"), 5.0)]
    model = HMM(labels=everything.label_names)
    plain, helped = (emjax.fit(model, data, learner=learners.codl(), constraints=each) for each in ([], rules))
    assert helped.evaluate(test)["accuracy"] > plain.evaluate(test)["accuracy"] + 0.1


def test_rules_are_saved_with_their_estimated_penalties_and_apply_in_prediction(tmp_path):
    rules = [C.soft(C.starts_with("A")), C.ends_with("C") | ~C.contains("B"), C.run_length("A", at_most=2)]
    emjax.fit(HMM(substates=2), FEW, constraints=rules).save(tmp_path)
    loaded = emjax.load(tmp_path)
    assert list(loaded.constraints) == [C.soft(C.starts_with("A"), np.log(2)), *rules[1:]]
    for decode in ("marginal", "viterbi"):
        predicted = loaded.predict(["aaaab"], decode=decode)
        assert not C.report(rules[1:], list("ABC"), zip(["aaaab"], predicted, strict=True)).violations.any()
    stricter = loaded.with_constraints([rules[0], C.token("b", "C")])
    assert stricter.constraints == (*loaded.constraints, C.token("b", "C"))


def test_each_example_has_its_own_likelihood_under_local_rules():
    fitted = emjax.fit(HMM(), FEW, constraints=C.soft(C.token("b", "B"), 1.0))
    assert_allclose(fitted.log_likelihood(FEW), [chain.log_partition() for chain in fitted.posterior(FEW)], rtol=1e-5)


def test_pruned_marginals_say_so_and_decoding_stays_exact():
    rules, small = [C.single_run()], C.Precision(max_states=2, width=2)
    exact = emjax.fit(HMM(), FEW, learner=learners.codl(), constraints=rules)
    pruned = emjax.fit(HMM(), FEW, learner=learners.codl(), constraints=rules, precision=small)
    assert pruned.predict(["abab", "cbac"]) == exact.predict(["abab", "cbac"], decode="viterbi")
    with pytest.warns(C.PrunedWarning, match="approximate"):
        pruned.marginals(["abab"])
    with pytest.raises(InputError, match="exact marginals"):
        emjax.fit(HMM(), FEW, constraints=rules, precision=small._replace(exact=True))


def test_a_pruned_teacher_is_quiet_and_silences_no_other_thread():
    def warn_elsewhere(_):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(warnings.warn, "of another fit", C.PrunedWarning).result()

    small = C.Precision(max_states=2, width=2)
    teacher = emjax.fit(HMM(), FEW, learner=learners.codl(), constraints=C.single_run(), precision=small)
    with pytest.warns(C.PrunedWarning) as caught:
        opinion_of(replace(teacher, heuristics={"meanwhile": warn_elsewhere}), Dataset(["abab"]))
    assert [str(each.message) for each in caught] == ["of another fit"]


def test_an_example_that_cannot_keep_the_rules_is_named_with_them():
    rules = [C.starts_with("A"), C.token("b", "B"), C.contains("C")]
    with pytest.raises(InputError, match=r"example 3: cannot keep C.starts_with\('A'\) and C.token\('b', 'B'\)$"):
        emjax.fit(HMM(), FEW, constraints=rules)
    with pytest.raises(InputError, match=r"example 0: cannot keep C.starts_with\('B'\) with its labels"):
        emjax.fit(HMM(), FEW, constraints=C.starts_with("B"))


def test_kinds_teach_where_the_spans_are():
    random, slots = np.random.default_rng(0), {"city": ["oslo", "lima", "kyiv"], "day": ["monday", "friday"]}
    tokens, labels = [], []
    for _ in range(150):
        pairs = [(word, "O") for word in random.choice(["go", "to", "on", "now"], 4)]
        for kind in slots:
            if random.random() < 0.5:
                pairs.insert(random.integers(5), (random.choice(slots[kind]), f"B-{kind}"))
        tokens.append([word for word, _ in pairs])
        labels.append([label for _, label in pairs])
    kinds = [{label[2:] for label in each if label != "O"} for each in labels]
    fitted = emjax.fit(None, Dataset([["go", "oslo"]], [["O", "B-city"]]) + Dataset(tokens, kinds=kinds))
    assert fitted.labels == ("B-city", "B-day", "I-city", "I-day", "O")
    assert fitted.evaluate(Dataset(tokens, labels))["span F1"] > 0.97
    asked = Dataset([["go", "oslo"]], kinds=[[]])
    assert (fitted.predict(asked), fitted.predict(asked, keep_labels=True)) == ([["O", "B-city"]], [["O", "O"]])


@pytest.mark.parametrize("model", [HMM(ordered=False), CRF(ordered=False)])
def test_a_label_on_a_bag_teaches_its_items(model):
    random = np.random.default_rng(0)
    is_hot = random.random((120, 4)) < 0.2
    bags = Dataset((4 * is_hot + random.normal(size=is_hot.shape))[..., None], example_labels=is_hot.any(1).tolist())
    fitted = emjax.fit(
        model.replace(labels=["cold", "hot"]),
        bags,
        indirect=lambda hot: C.contains("hot") if hot else ~C.contains("hot"),
    )
    assert fitted.evaluate(bags.with_labels(np.where(is_hot, "hot", "cold")))["accuracy"] > 0.95
    told = Dataset([[4.0, 0.0]], example_labels=[False])
    assert (fitted.predict(told), fitted.predict(told, keep_labels=True)) == ([["hot", "cold"]], [["cold", "cold"]])
    forwards, backwards = fitted.marginals([[0.0, 2.0, 4.0], [4.0, 2.0, 0.0]])
    assert_allclose(forwards, backwards[::-1], atol=1e-6)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (
            Dataset(["a", "b"], example_labels=[None, 3]),
            {"indirect": {}.__getitem__},
            r"example 1: indirect\(3\) failed",
        ),
        (Dataset(["a", "b"], rules=[None, C.contains("b")]), {}, "example 1: .*unknown label 'b'; did you mean 'B'"),
        (Dataset(["a"], rules=[C.expect(C.share("A"), 0.5)]), {}, "example 0: an expectation cannot"),
        (Dataset([[0.5]]), {"constraints": C.token("a", "A")}, "token patterns need words"),
        (Dataset(["a"]), {"constraints": C.soft(C.contains("A"))}, "needs a penalty"),
    ],
)
def test_bad_rules_are_named(data, options, message):
    with pytest.raises(InputError, match=message):
        emjax.fit(HMM(labels="AB"), data, **options)


def test_going_on_keeps_what_earlier_example_labels_imply():
    def indirect(has_b):
        return C.contains("b") if has_b else ~C.contains("b")

    data = Dataset(["xy", "xx"], example_labels=[True, False])
    first = emjax.fit(emjax.HMM(labels="ab"), data, indirect=indirect, iterations=0)
    assert dict(emjax.fit(first, data[:1], iterations=0).implied).keys() == {True, False}
