"""What rules cost: an HMM's E-step with and without them, and exact decoding beside an integer program.

Run `python -m benchmarks.constraints`. The data is synthetic, and shaped like tagged sentences and like references.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.timing import print_ratio, print_setup, seconds, warm_seconds
from emjax import constraints as C
from emjax.structures import Chain
from emjax.structures.base import Positions
from emjax.structures.chain import PackedChains

WORDS, STEPS, ROWS, BLOCKS = 5000, 24, 128, 32
VOCABULARY = [",", ".", "1999", "pp", *(f"w{index}" for index in range(WORDS - 4))]


def fastest(*runs, repeats=15):
    """The least time of each function. They take turns, so that a busy moment does not favour one."""
    return np.min([[seconds(run) for run in runs] for _ in range(repeats)], 0)


def random_hmm(random, states, stay=0.0):
    """Log emissions [words, K], transitions and start probabilities."""
    transition = (1 - stay) * random.dirichlet(np.ones(states), states) + stay * np.eye(states)
    parts = random.dirichlet(np.ones(WORDS), states).T, transition, random.dirichlet(np.ones(states))
    return tuple(jnp.log(part) for part in parts)


def random_words(random, *shape):
    frequencies = 1 / np.arange(5, WORDS + 5)
    return random.choice(WORDS, shape, p=frequencies / frequencies.sum())


def e_step(hmm, words, rules, packed):
    """A function that returns the log-likelihood and expected counts of `words` [blocks, rows, steps]."""
    compiled = C.compile_rules(rules, [f"L{state}" for state in range(len(hmm[1]))])
    step = np.repeat(np.arange(STEPS), ROWS)
    positions = Positions(np.ones(len(step), "f4"), step >= 0, step == 0, step == STEPS - 1)

    def run(hmm, words, compiled, classes, positions):
        emission, transition, start = hmm

        def infer(chain, words):
            log_partition, marginals = (compiled.apply(chain, classes[words]) if rules else chain).infer()
            return log_partition, marginals.unary, marginals.transition, marginals.start

        def add_block(total, words):
            if packed:
                words = words.T.ravel()
                chains = PackedChains(emission[words], transition, start, positions=positions, lanes=ROWS)
                log_partition, unary, moves, starts = infer(chains, words)
            else:
                log_partition, unary, moves, starts = jax.vmap(lambda w: infer(Chain(emission[w], *hmm[1:]), w))(words)
                log_partition, moves, starts = log_partition.sum(), moves.sum(0), starts.sum(0)
            return (total[0] + log_partition, total[1].at[words].add(unary), total[2] + moves, total[3] + starts), None

        return jax.lax.scan(add_block, (0.0, *map(jnp.zeros_like, hmm)), words)[0]

    arguments, run = jax.device_put((hmm, words, compiled, compiled.classify(VOCABULARY), positions)), jax.jit(run)
    return lambda: run(*arguments)


def e_step_costs(random, states=17):
    hmm, words = random_hmm(random, states), random_words(random, BLOCKS, ROWS, STEPS)
    on_labels = [C.starts_with("L0", "L1", "L3"), C.soft(C.ends_with("L2"), 2), C.token("pp", "L3")]
    on_labels += [C.soft(C.token(r"19\d\d", "L4"), 5), C.soft(C.token(r"\W", "L2"), 5)]
    changes = [C.soft(C.changes_after(r"\W"), 5)]
    print(f"E-step on {words.size:,} tokens, {states} states")
    for layout, sets in [
        ("packed", {"five local rules": on_labels, "and changes_after": on_labels + changes}),
        ("padded", {"and changes_after": on_labels + changes, "contains": [C.contains("L5")]}),
    ]:
        free, *times = fastest(*(e_step(hmm, words, rules, layout == "packed") for rules in [[], *sets.values()]))
        print(f"  {layout}, {'no rules':20}{1e3 * free:7.1f} ms")
        for name, taken in zip(sets, times, strict=True):
            print(f"  {layout}, {name:20}{1e3 * taken:7.1f} ms  {taken / free:.2f}x")


def decoding_costs(random, examples=2, steps=40, states=13):
    emission, transition, start = random_hmm(random, states, stay=0.9)
    labels = [f"L{state}" for state in range(states)]
    free = jax.vmap(lambda words: Chain(emission[words], transition, start))(random_words(random, examples, steps))

    def under(rule):
        return jax.vmap(lambda chain: C.constrain(chain, rule, labels))(free)

    def compare(name, chains, program, its_chains):
        exact = functools.partial(jax.jit(jax.vmap(C.ConstrainedChain.argmax)), chains)
        programmed = functools.partial(jax.jit(jax.vmap(program)), its_chains)
        score = functools.partial(jax.vmap(C.ConstrainedChain.score), chains)
        np.testing.assert_allclose(score(exact()), score(programmed()), rtol=1e-5)
        print_ratio(f"  {name}", warm_seconds(exact), {"integer program": seconds(programmed)})

    print(f"Exact decoding of {examples} examples of {steps} tokens, {states} labels")
    # Counts are linear, so the integer program gets them in that form, which suits it best.
    bounds = C.integer_program(C.linear({"L5": 1}, at_least=1), C.linear({"L6": 1}, at_most=4), labels=labels)
    compare("two counts", under(C.contains("L5") & C.count("L6", at_most=4)), bounds, free)
    runs = under(C.soft(C.single_run(), 9.2))
    compare("soft single_run", runs, C.integer_program(), runs)


if __name__ == "__main__":
    print_setup("scipy")
    e_step_costs(np.random.default_rng(0))
    decoding_costs(np.random.default_rng(0))
