"""Semi-Markov marginals beside torch-struct's, if that is installed. Run it as `python -m benchmarks.segments`."""

import timeit
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np

import emjax

# Examples, steps, labels and the longest segment. The peer needs memory cubic in the last two.
SHAPES = [(16, 32, 5, 4), (4, 64, 8, 6)]


def seconds(work: Callable[[], Any]) -> float:
    work()
    return min(timeit.repeat(work, number=1, repeat=3))


def dense_edges(transition: np.ndarray, segment: np.ndarray) -> np.ndarray:
    """torch-struct's scores [example, first step, length, label, previous label], with any label before the first."""
    examples, steps, labels, longest = segment.shape
    edges = np.full((examples, steps, longest + 1, labels, labels), -1e5, np.float32)
    for length in range(1, longest + 1):
        edges[:, : steps - length + 1, length] = segment[:, length - 1 :, :, length - 1, None] + transition.T
    return edges


@jax.jit
def infer(transition: Any, segment: Any) -> Any:
    def one(own: Any) -> Any:
        # A label may follow itself in torch-struct, so here each has a second state for the rest of its segment.
        labels, lengths = own.shape[1], np.arange(own.shape[2])
        never, rest = np.full((labels, labels), -np.inf), np.where(np.eye(labels), 0, -np.inf)
        moves = jax.numpy.block([[transition, rest], [transition, rest]])
        start = jax.numpy.concatenate([jax.nn.logsumexp(transition, 0), never[0]])
        by_state = [jax.numpy.where(is_own, own, -np.inf) for is_own in (lengths == 0, lengths > 0)]
        stays = tuple((first + label, labels + label) for first in (0, labels) for label in range(labels))
        unary, scores = np.zeros((len(own), 2 * labels)), jax.numpy.concatenate(by_state, 1)
        return emjax.SemiMarkov(unary, moves, scores, start, continuations=stays).infer()

    return jax.vmap(one)(segment)


def compare(examples: int, steps: int, labels: int, longest: int) -> str:
    random = np.random.default_rng(0)
    transition = random.normal(size=(labels, labels)).astype(np.float32)
    segment = random.normal(size=(examples, steps, labels, longest)).astype(np.float32)
    own = seconds(lambda: jax.block_until_ready(infer(transition, segment)))
    line = f"{examples} x {steps} steps, {labels} labels, longest {longest}: emjax {own:.4f} s"
    if find_spec("torch_struct") is None:
        return line
    peer = import_module("torch_struct").SemiMarkov()
    edges = import_module("torch").from_numpy(dense_edges(transition, segment))
    np.testing.assert_allclose(peer.sum(edges).detach(), infer(transition, segment)[0], rtol=1e-4)
    other = seconds(lambda: peer.marginals(edges))
    return f"{line}, torch-struct {other:.4f} s, {other / own:.1f} times as fast"


if __name__ == "__main__":
    for shape in SHAPES:
        print(compare(*shape), flush=True)
