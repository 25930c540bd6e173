"""The supervised CRF beside python-crfsuite on EWT, and the CRF layer beside pytorch-crf."""

import re
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import emjax
from benchmarks import timing
from experiments import corpora, crfsuite

TARGET = 94.7
CRFSUITE_COMMAND = """
import sys
from experiments import crfsuite
blocks = open(sys.argv[1]).read().strip().split("\\n\\n")
words, labels = zip(*(zip(*(line.split("\\t") for line in block.split("\\n"))) for block in blocks))
crfsuite.trainer(words, labels, "ap", getattr(crfsuite, sys.argv[3]), max_iterations=10).train(sys.argv[2])
"""


def percent_right(predicted: list) -> float:
    return round(100 * emjax.metrics.accuracy(predicted, corpora.ewt("test").labels()), 1)


def command() -> None:
    import pycrfsuite

    test, sentences = corpora.ewt("test"), corpora.ewt("train").tokens()
    with tempfile.TemporaryDirectory() as folder:
        text, own_model, peer_model, cache = (Path(folder, name) for name in ("ewt.conll", "own", "peer", "cache"))
        emjax.write(corpora.ewt("train"), text)
        fit = ["-m", "emjax", "fit", text, "--out", own_model]
        cold, memory = np.median([timing.cold_process(*fit) for _ in range(3)], 0)
        cached, _ = np.median([timing.cold_process(*fit, cache=cache) for _ in range(4)][1:], 0)
        fitted = emjax.load(own_model)
        accuracy = percent_right(fitted.predict(test))
        print(f"emjax: {accuracy}%, peak memory {memory:.0f} MB")

        for name, features in {"the same 20": crfsuite.emjax_features, "12": crfsuite.features}.items():
            peer = min(
                timing.cold_process("-c", CRFSUITE_COMMAND, text, peer_model, features.__name__)[0] for _ in range(2)
            )
            tagger = pycrfsuite.Tagger()
            tagger.open(str(peer_model))
            peer_accuracy = percent_right(crfsuite.tag(tagger, test.tokens(), features))
            print(f"CRFsuite's perceptron with {name} templates: {peer_accuracy}%")
            timing.print_ratio("  the whole command, cold", cold, {"CRFsuite": peer})
            timing.print_ratio("  the whole command, with its compiled programs cached", cached, {"CRFsuite": peer})

    own = timing.warm_seconds(lambda: len(fitted.predict(sentences)), 3)
    peer = timing.warm_seconds(lambda: len(crfsuite.tag(tagger, sentences)), 3)
    timing.print_ratio("  tagging 204,577 tokens from strings, warm", own, {"CRFsuite": peer})


def time_to_target() -> None:
    """Each side is scored on the test set after every iteration; the scoring is not timed."""
    train, test = corpora.ewt("train"), corpora.ewt("test")
    jax.clear_caches()
    start, stamps = time.perf_counter(), []
    emjax.fit(None, train, callback=lambda so_far: stamps.append((time.perf_counter() - start, so_far)))
    own = next(taken for taken, so_far in stamps if percent_right(so_far.predict(test)) >= TARGET)

    trainer = crfsuite.trainer(train.tokens(), train.labels())
    for words, labels in zip(test.tokens(), test.labels(), strict=True):
        trainer.append(crfsuite.features(words), labels, group=1)
    with tempfile.TemporaryDirectory() as folder:
        trainer.train(str(Path(folder, "model")), holdout=1)
    log = "".join(trainer.logparser.log)
    seconds = np.cumsum([float(taken) for taken in re.findall(r"Seconds required for this iteration: (\S+)", log)])
    accuracy = np.array(
        [round(100 * int(right) / int(of), 1) for right, of in re.findall(r"Item accuracy: (\d+) / (\d+)", log)]
    )
    goal = min(TARGET, accuracy.max())
    print(f"CRFsuite's L-BFGS converges at {accuracy[-1]}% after {seconds[-1]:.0f} s, and first has {goal}% as below")
    timing.print_ratio(
        f"training to {TARGET}%, compile included", own, {"CRFsuite": seconds[(accuracy >= goal).argmax()]}
    )


def layer() -> None:
    import torch
    from torchcrf import CRF

    random = np.random.default_rng(0)
    unary, labels = random.normal(size=(64, 128, 32)).astype(np.float32), random.integers(32, size=(64, 128))
    peer, scores = CRF(32, batch_first=True), torch.tensor(unary, requires_grad=True)
    params = jax.device_put(
        [unary, *(p.detach().numpy() for p in (peer.transitions, peer.start_transitions, peer.end_transitions))]
    )

    @jax.jit
    @jax.value_and_grad
    def own(params: list, labels: jax.Array) -> jax.Array:
        return emjax.crf_loss(params[0], params[1], labels, start=params[2], end=params[3]).sum()

    def theirs() -> tuple:
        loss = -peer(scores, torch.tensor(labels))
        return loss.item(), [part.numpy() for part in torch.autograd.grad(loss, [scores, *peer.parameters()])]

    (loss, gradient), (peer_loss, peer_gradient) = own(params, labels), theirs()
    np.testing.assert_allclose(loss, peer_loss, rtol=1e-5)
    np.testing.assert_allclose(gradient[0], peer_gradient[0], atol=1e-3)
    times = timing.warm_seconds(lambda: own(params, labels), 20), timing.warm_seconds(theirs, 20)
    timing.print_ratio("the layer's loss and gradient, 64 x 128 x 32", times[0], {"pytorch-crf": times[1]})


if __name__ == "__main__":
    timing.print_setup("python-crfsuite", "pytorch-crf", "torch")
    cases = {"command": command, "target": time_to_target, "layer": layer}
    for case in sys.argv[1:] or cases:
        cases[case]()
