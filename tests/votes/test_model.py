"""The vote model against enumeration, crowd-kit and generated truth."""

from itertools import pairwise, product

import jax
import numpy as np
import pytest

import emjax
from emjax import Dataset, InputError, MajorityVote, VoteModel, from_label_matrix, from_vote_table, learners
from emjax import constraints as C
from tests.votes import synthetic

PLAIN = VoteModel(prior=0.0, anchor=0.0, rules=False, copy_threshold=None, only_voted=False)

# What DawidSkene(n_iter) of crowd-kit 1.4.2 gives on this matrix: its priors, and the posteriors of items 0, 4 and 9.
MATRIX = [[0, 0, 1, -1], [1, 1, 1, 0], [2, 2, -1, 2], [0, 1, 0, 0], [2, -1, 1, 2]]
MATRIX += [[1, 1, 2, 1], [0, 2, 0, 1], [-1, 2, 2, 0], [1, 0, -1, 1], [2, 1, 1, 2]]
CROWD_KIT = {
    1: ([0.322463, 0.336652, 0.340886], [[0.661094, 0.338906, 0], [0, 0.120056, 0.879944], [0, 0.23772, 0.76228]]),
    2: ([0.320544, 0.318195, 0.361261], [[0.692225, 0.307775, 0], [0, 0.014851, 0.985149], [0, 0.027953, 0.972047]]),
    5: ([0.358499, 0.32291, 0.318591], [[0.796515, 0.203485, 0], [0, 0, 1], [0, 0, 1]]),
}


@pytest.mark.parametrize("iterations", CROWD_KIT)
def test_iterates_are_crowd_kits(iterations):
    data, (priors, posteriors) = from_label_matrix(MATRIX), CROWD_KIT[iterations]
    before, after = (emjax.fit(PLAIN, data, iterations=n, tolerance=0) for n in (iterations - 1, iterations))
    np.testing.assert_allclose(after.params.start, priors, atol=1e-5)
    np.testing.assert_allclose(np.concatenate(before.marginals(data))[[0, 4, 9]], posteriors, atol=1e-5)


def test_sequences_equal_enumeration():
    votes = [
        {"rule": ["a", None, "a"], "worker": ["b", "b", None], "sets": [None, {"a", "c"}, "c"]},
        {"rule": [None, "a"], "worker": ["c", "a"], "sets": ["b", None]},
    ]
    data = Dataset([list("xyz"), list("xy")], votes=votes)
    model = VoteModel(rules={"rule": True}, only_voted=False, silence=0.5, copy_threshold=None)
    fitted = emjax.fit(model, data, iterations=2)
    start, transition, confusion, firing = jax.device_get(fitted.params)

    def emitted(record, step, label):
        probability = 1.0
        for number, source in enumerate(sorted(record)):
            if (vote := record[source][step]) is not None:
                probability *= np.prod([confusion[number, "abc".index(v), label] ** (1 / len(vote)) for v in vote])
            if source == "rule":
                probability *= (1 - firing[number, label]) ** 0.5 if vote is None else firing[number, label]
        return probability

    for record, marginals, likelihood in zip(votes, fitted.marginals(data), fitted.log_likelihood(data), strict=True):
        expected = np.zeros_like(marginals)
        for path in product(range(3), repeat=len(marginals)):
            moves = start[path[0]] * np.prod([transition[pair] for pair in pairwise(path)])
            expected[range(len(path)), path] += moves * np.prod([emitted(record, *at) for at in enumerate(path)])
        assert likelihood == pytest.approx(np.log(expected[0].sum()), abs=1e-4)
        np.testing.assert_allclose(marginals, expected / expected[0].sum(), atol=1e-5)


def test_the_m_step_maximises_and_the_objective_rises(float64):
    truth, matrix = synthetic.workers(60, [0.9, 0.7, 0.6], classes=3)
    rule = np.where((truth == 0) & (np.arange(60) % 3 > 0), 0, -1)
    data = from_label_matrix(np.column_stack([matrix, matrix[:, 2], rule]))
    fitted = emjax.fit(VoteModel(), data, iterations=150, tolerance=0)
    assert (np.diff([line.objective for line in fitted.history]) > -1e-9).all()

    model, batch = emjax.prepare(fitted.model, data)
    gradient = jax.jit(jax.grad(lambda params: emjax.e_step(model, params, batch)[1].objective))(fitted.params)
    assert model.is_rule.tolist() == [False] * 4 + [True, False]
    np.testing.assert_allclose(gradient.firing, 0, atol=1e-3)
    np.testing.assert_allclose(np.ptp(gradient.confusion, axis=1), 0, atol=1e-3)


@pytest.mark.parametrize(
    "learner", [learners.em(), learners.hard_em(), learners.online_em()], ids=["em", "hard", "online"]
)
def test_it_learns_whom_to_trust(learner):
    truth, matrix = synthetic.workers(2000, [0.95, 0.6, 0.6, 0.6, 0.55], classes=3)
    data = from_label_matrix(matrix)
    vote = synthetic.accuracy(emjax.fit(MajorityVote(), data), data, truth)
    assert vote == np.mean([np.bincount(row).argmax() for row in matrix] == truth)
    assert synthetic.accuracy(emjax.fit(VoteModel(), data, learner=learner), data, truth) > vote + 0.02


def test_a_copied_rule_does_not_take_over():
    truth, matrix = synthetic.workers(20_000, [0.95, 0.6, 0.6])
    data = from_label_matrix(matrix[:, [0, 1, 2, 2, 2, 2, 2, 2]])
    assert synthetic.accuracy(emjax.fit(None, data), data, truth) > 0.94
    assert synthetic.accuracy(emjax.fit(PLAIN, data), data, truth) < 0.62


def test_workers_who_agree_because_one_class_is_common_are_no_copies():
    random = np.random.default_rng(0)
    truth = random.random((2000, 1)) < 0.03
    model = VoteModel().prepare(from_label_matrix((truth ^ (random.random((2000, 4)) < 0.02)).astype(int)))
    assert (model.weights == 1).all()


def test_one_sided_rules_keep_their_unanimous_votes():
    truth, matrix = synthetic.rules(2000, [0, 0, 0, 1, 1, 2], [0.6, 0.3, 0.2, 0.4, 0.2, 0.3], 0.05)
    data = from_label_matrix(matrix)
    fitted = emjax.fit(None, data)
    predicted, highest = np.ravel(fitted.predict(data)), matrix.max(1)
    unanimous = (highest >= 0) & ((matrix == highest[:, None]) | (matrix < 0)).all(1)
    assert fitted.model.is_rule[:-1].all()
    assert (predicted == highest)[unanimous].all()
    assert np.mean(predicted == truth) >= synthetic.accuracy(emjax.fit(MajorityVote(), data), data, truth)


def test_a_narrow_rule_is_the_exception_to_a_broad_one():
    data = from_label_matrix([[0, -1, -1]] * 300 + [[0, 1, -1]] * 30 + [[-1, -1, 1]] * 60)
    assert emjax.fit(None, data).predict(data[[0, 300]]) == [[0], [1]]


def test_memory_follows_the_votes_cast():
    random = np.random.default_rng(0)
    truth = random.integers(20, size=6000)
    # Every worker also answers one test question.
    items = np.append(np.arange(6000).repeat(5), np.zeros(2000, int))
    workers = np.append(random.integers(2000, size=30_000), np.arange(2000))
    labels = np.where(random.random(len(items)) < 0.7, truth[items], random.integers(20, size=len(items)))
    data = from_vote_table(items, workers, labels)
    model, batch = emjax.prepare(VoteModel(), data, learners.em())
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(batch)) < 50 * len(items)
    assert model.is_rule.mean() < 0.01
    assert synthetic.accuracy(emjax.fit(None, data), data, truth) > 0.93


SPAN_CASES = {
    "adjacent types": (["B-C - - -", "B-C - - -", "B-C - - -", "- B-D - -"], "B-C B-D O O"),
    "adjacent spans": (["B-C B-C - B-D"], "B-C B-C O B-D"),
    "a stray I, after an example that ends in its type": (["I-D I-D I-C -"], "B-D I-D B-C O"),
    "BIOES": (["S-C B-C E-C I-C"], "B-C B-C I-C B-C"),
    "part of a span": (["B-C I-C - B-D", "- B-C - -"], "B-C I-C O B-D"),
    "too long a span": (["B-C I-C I-C B-D", "- B-C - -", "- B-C I-C -", "- B-C I-C -"], "O B-C I-C B-D"),
    "O is a vote": (["B-C O O B-D", "O O O B-D", "O O B-C B-D"], "O O O B-D"),
    "silence": ([], "O O O O"),
}


def test_span_boundaries():
    votes = [
        {
            source: [None if tag == "-" else tag for tag in tags.split()]
            for source, tags in zip("abcd", cast, strict=False)
        }
        for cast, _ in SPAN_CASES.values()
    ]
    data = Dataset([list("wxyz")] * (len(votes) + 1), votes=[*votes, None])
    fitted = emjax.fit(VoteModel(), data)
    predicted = dict(zip(SPAN_CASES, map(" ".join, fitted.predict(data)), strict=False))
    assert predicted == {name: expected for name, (_, expected) in SPAN_CASES.items()}
    # The last example was shown to no source, which is not the same as silence.
    assert fitted.marginals(data)[-1][0, fitted.labels.index("O")] < 0.7


def test_the_silence_of_workers_who_can_say_o_is_not_o():
    data = Dataset([list("xyz")], votes=[{"ann": ["B-X", "O", None]}])
    assert VoteModel().prepare(data).encode(data).heard.tolist() == [True, True, False]


def test_noisy_span_votes_give_well_formed_spans_and_keep_one_token_entities():
    gold, random = synthetic.abstracts(150), np.random.default_rng(0)

    def noisy(label, rate):
        if label == "O":
            return random.choice(gold.label_names) if random.random() < 0.02 else None
        return label if random.random() < rate else None

    votes = [
        {str(rate): [noisy(label, rate) for label in labels] for rate in (0.3, 0.5, 0.7)} for labels in gold.labels()
    ]
    data = gold.with_labels(None).with_votes(votes)

    def recall(model):
        predicted = emjax.fit(model, data).predict(data)
        assert all(b[0] != "I" or a[2:] == b[2:] for labels in predicted for a, b in pairwise(["O", *labels]))
        pairs = zip(*(map(emjax.data.spans.find, each) for each in (predicted, gold.labels())), strict=True)
        return np.mean([span in found for found, true in pairs for span in true if span[1] - span[0] == 1])

    assert recall(VoteModel()) >= recall(MajorityVote()) > 0.7


def test_gold_labels_overrule_votes_and_expose_a_clique():
    truth, matrix = synthetic.workers(2000, [0.9, 0.5], classes=3)
    clique = np.where(np.random.default_rng(1).random((2000, 3)) < 0.85, matrix[:, 1:], (matrix[:, 1:] + 1) % 3)
    matrix, gold = np.column_stack([matrix[:, 0], clique]), np.where(np.arange(2000) < 1000, truth, -1)
    plain, helped = (emjax.fit(None, from_label_matrix(matrix, labels=labels)) for labels in (None, gold))
    data = from_label_matrix(matrix, labels=gold)
    assert synthetic.accuracy(helped, data, truth) > synthetic.accuracy(plain, data, truth) + 0.15
    assert (np.ravel(helped.predict(data, keep_labels=True))[:1000] == truth[:1000]).all()


def test_dictionaries_and_constraints_overrule_votes():
    data = Dataset([["x", "y", "z"]], votes=[{"s": ["a", "b", "b"], "t": ["a", "b", "a"]}], dictionary={"x": {"b"}})
    assert emjax.fit(VoteModel(), data, constraints=[C.ends_with("a")]).predict(data) == [["b", "b", "a"]]


def test_weights_count_as_repeats():
    weights = np.arange(10) % 3 + 1
    weighted = from_label_matrix(MATRIX).replace(weights=weights.astype(float))
    repeated = from_label_matrix(np.repeat(MATRIX, weights, 0))
    first, second = (emjax.fit(PLAIN, data, iterations=3, tolerance=0).params for data in (weighted, repeated))
    np.testing.assert_allclose(first.confusion, second.confusion, atol=1e-5)


def test_no_votes_one_source_and_a_new_source():
    with pytest.raises(InputError, match="no source has cast one"):
        emjax.fit(VoteModel(), Dataset([["a"]], votes=[{}]))
    fitted = emjax.fit(None, from_label_matrix([[0], [1], [1], [-1]], sources=["only"]))
    assert fitted.predict(from_label_matrix([[0], [1], [-1]], sources=["only"])) == [[0], [1], [1]]
    with pytest.warns(UserWarning, match="'newcomer'"):
        assert fitted.predict(from_label_matrix([[0]], sources=["newcomer"])) == [[0]]
    with pytest.raises(InputError, match=r"example 0.*source 'only' votes for the unknown label '7'"):
        fitted.predict(from_label_matrix([[7]], sources=["only"]))
    with pytest.warns(UserWarning, match="reads only votes"):
        assert emjax.fit(None, from_label_matrix([[1], [1]])).predict([[None]]) == [[1]]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (VoteModel(rules={"nobody": True}), "unknown source 'nobody'"),
        (VoteModel(rules=["0"]), "rules must be"),
        (VoteModel(prior=-1), "prior must be at least 0"),
        (VoteModel(copy_threshold=2), "copy_threshold"),
        (VoteModel(states=5), "one state for each label"),
        (VoteModel(labels=[0, 1]), "unknown label '2'"),
    ],
)
def test_bad_settings_are_named(model, message):
    with pytest.raises(InputError, match=message):
        emjax.fit(model, from_label_matrix(MATRIX))


def test_spans_and_plain_labels_do_not_mix():
    with pytest.raises(InputError, match="both X and B-X"):
        emjax.fit(None, Dataset([["w"]], votes=[{"a": ["B-X"], "b": ["X"]}]))


def test_the_items_of_a_bag_do_not_sway_each_other():
    runs = [{"a": [label] * 4, "b": [label] * 4} for label in "XY"] * 20
    tied = [{"a": [label, "X", label], "b": [label, "Y", label]} for label in "XY"]
    fitted = emjax.fit(VoteModel(ordered=False), Dataset([[None] * 4] * 40, votes=runs))
    among_x, among_y = fitted.marginals(Dataset([[None] * 3] * 2, votes=tied))
    np.testing.assert_allclose([among_x[1], among_y[1]], 0.5, atol=1e-3)


def test_sparse_confusion_tables_give_the_dense_model(monkeypatch):
    data = emjax.from_label_matrix(synthetic.workers(30, [0.9, 0.7, 0.6], classes=20)[1])
    dense = emjax.fit(VoteModel(), data, iterations=5, tolerance=0)
    monkeypatch.setattr("emjax.models.votes.model.DENSE_LIMIT", 0)
    sparse = emjax.fit(VoteModel(), data, iterations=5, tolerance=0)
    assert sparse.params.confusion.size < dense.params.confusion.size
    np.testing.assert_allclose(*(np.concatenate(each.marginals(data)) for each in (sparse, dense)), atol=1e-4)
    assert (np.diff([line.objective for line in sparse.history]) > -1e-3).all()


def test_many_workers_and_classes_need_no_whole_tables(tmp_path):
    random = np.random.default_rng(0)
    truth, items = random.integers(200, size=3000), np.repeat(np.arange(3000), 5)
    labels = np.where(random.random(15_000) < 0.8, truth[items], random.integers(200, size=15_000))
    data = emjax.from_vote_table(items, random.integers(5000, size=15_000), labels)
    emjax.fit(None, data, iterations=3).save(tmp_path)
    fitted = emjax.load(tmp_path)
    assert fitted.params.confusion.size <= (15_000 + 200) * 200  # whole tables would have 60 times as many
    assert synthetic.accuracy(fitted, data, truth) > 0.97
