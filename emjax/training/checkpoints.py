"""A checkpoint is a model folder that also holds the progress of its fit, and a record of what that fit was."""

import logging
import time
import zlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from emjax import storage
from emjax.data.column import Column
from emjax.data.dataset import Dataset
from emjax.data.formats import PathLike
from emjax.data.labels import as_json
from emjax.data.parsing import tags_of
from emjax.errors import InputError
from emjax.learners import State
from emjax.models.base import Model
from emjax.models.emissions import Gaussian
from emjax.models.encoders import Neural
from emjax.module import PyTree
from emjax.tasks.rulebook import own_rules
from emjax.training.loop import Loop, Outcome, Progress
from emjax.training.stopping import NOT_FINITE, RUNNING

WORK_PER_SAVE = 10  # saving waits until training has taken this many times as long as the last save did


class Checkpoint:
    """In a cluster only the first process touches the folder."""

    def __init__(self, folder: PathLike, loop: Loop, given: Model) -> None:
        self._folder, self._loop, self._identity, self._due = folder, loop, _identity(loop, given), 0.0

    def resume(self) -> Progress:
        """The saved progress, or the start if there is none."""
        saved = self._loop.corpus.agreed(lambda: storage.load_progress(self._folder))
        if saved is None:
            return self._loop.starts([0])[0]
        if _is_rescaled(self._loop.untrained.model) and not any(" fields limits" in name for name in saved["identity"]):
            raise self._refusal("its numbers were not scaled")
        replaced = _replaced_by_quasi_newton(saved["identity"], self._identity)
        saved["identity"] = {name: value for name, value in saved["identity"].items() if not name.startswith(replaced)}
        # A setting that only one of the two releases knows of cannot have been changed.
        if changed := [name for name, value in saved["identity"].items() if self._identity.get(name, value) != value]:
            raise self._refusal(f"its {changed[0].split()[0]} differs")
        done = len(saved["current"]["history"])
        if done > self._loop.stopping.iterations or saved["restart"] >= self._loop.options.restarts:
            raise self._refusal("it has run further than this one is to")
        logging.getLogger("emjax").info("going on after iteration %d of %s", done, self._folder)
        (start,) = self._loop.starts([saved["restart"]])

        def outcome(fields: dict[str, Any]) -> Outcome:
            return Outcome(**fields | {"params": self._restored(start.state.params, fields["params"])})

        if replaced:  # each of its iterations begins afresh, so the optimiser's state at the start will do
            before, memory, after = map(jax.tree.leaves, (_learned(start)[:2], start.state.memory, start.last_good))
            saved["state"] = [*saved["state"][: len(before)], *memory, *saved["state"][-len(after) :]]
        current = outcome(saved["current"])
        current = current._replace(stop_reason=NOT_FINITE if current.stop_reason == NOT_FINITE else RUNNING)
        params, e_step, memory, last_good = self._restored(_learned(start), saved["state"])
        state = State(params, np.int32(done), start.state.key, e_step, memory)
        return Progress(start.restart, state, last_good, current, saved["earlier"] and outcome(saved["earlier"]))

    def offer(self, progress: Progress, *, insist: bool) -> None:
        """Save it, unless the last save was too recent."""
        self._loop.corpus.agreed(lambda: self.save(progress) if insist or time.monotonic() >= self._due else None)

    def save(self, progress: Progress) -> None:
        def fields(outcome: Outcome) -> dict[str, Any]:
            return outcome._replace(params=jax.tree.leaves(outcome.params))._asdict()

        began = time.monotonic()
        saved = {
            "identity": self._identity,
            "restart": progress.restart,
            "state": [_numbers(leaf) for leaf in jax.tree.leaves(_learned(progress))],
            "current": fields(progress.current),
            "earlier": progress.earlier and fields(progress.earlier),
        }
        storage.save(self._loop.fitted(progress.best), self._folder, saved)
        self._due = time.monotonic() + WORK_PER_SAVE * (time.monotonic() - began)

    def _restored(self, template: PyTree, leaves: list[Any]) -> PyTree:
        expected, structure = jax.tree.flatten(template)
        if [np.shape(_numbers(leaf)) for leaf in expected] != list(map(np.shape, leaves)):
            raise self._refusal("its optimiser or its parameters differ")
        leaves = [
            jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(like))
            if _is_key(like)
            else np.asarray(leaf, jax.typeof(like).dtype)
            for leaf, like in zip(leaves, expected, strict=True)
        ]
        return jax.device_put(jax.tree.unflatten(structure, leaves))

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"{self._folder}: holds the checkpoint of another fit: {cause}; choose another folder")


def _learned(progress: Progress) -> PyTree:
    """The rest of the state follows from the seed and the history."""
    return progress.state.params, progress.state.e_step, progress.state.memory, progress.last_good


def _replaced_by_quasi_newton(saved: dict[str, str], own: dict[str, str]) -> tuple[str, ...]:
    """The names of the settings that differ only because `FullBatch()` ran optax's L-BFGS in release 0.1.0."""
    change = storage.checksum("FullBatch"), storage.checksum("QuasiNewton")
    steps = [name.removesuffix("user type") for name, value in saved.items() if (value, own.get(name)) == change]
    return tuple(step + part for step in steps for part in ("user type", "fields optimiser", "fields steps"))


def _is_rescaled(model: Model) -> bool:
    """Whether its parameters are for scaled columns, as those of these parts were not in release 0.1.0."""
    parts = jax.tree.leaves(model, lambda node: isinstance(node, Gaussian | Neural))
    return any(isinstance(part, Gaussian | Neural) and part.centre is not None for part in parts)


def _is_key(leaf: Any) -> bool:
    """A noisy optimiser keeps one in its state."""
    return jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key)


def _numbers(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _identity(loop: Loop, given: Model) -> dict[str, str]:
    """A digest of each thing that shapes the fit. How long it may run is left open, unless there are restarts."""
    stopping = loop.stopping
    parts = {
        "data": loop.corpus.each(_data_digest),
        "dev": loop.options.dev is not None and _data_digest(loop.options.dev),
        "seed": loop.options.seed,
        "start": jax.tree.leaves(loop.params),
        "limit": loop.options.restarts > 1 and (stopping.iterations, stopping.tolerance, stopping.patience),
        "rule": (loop.untrained.constraints, loop.untrained.precision),
        "learner": loop.learner.replace(m_step=loop.learner.update_for(loop.untrained.model), iterations=None),
        "model as given": given,
        "model": loop.untrained.model,
    }
    identity = {}
    for name, part in parts.items():
        form = storage.encode(part, arrays := {})
        # A prepared model's arrays follow from the data, but their last bits depend on the machine.
        for path, leaf in _leaves(form, name, None if name == "model" else arrays):
            identity[path] = storage.checksum(leaf)
    return identity


def _leaves(form: Any, path: str, arrays: dict[str, np.ndarray] | None) -> Iterator[tuple[str, Any]]:
    match form:
        case {"array": name}:
            yield path, arrays and arrays[name]
        case dict():
            yield path, {}
            for key, each in form.items():
                yield from _leaves(each, f"{path} {key}", arrays)
        case [dict(), *_]:
            yield path, len(form)
            for place, each in enumerate(form):
                yield from _leaves(each, f"{path} {place}", arrays)
        case _:
            yield path, form


def _data_digest(data: Dataset) -> str:
    """The same for the same examples, whatever file they came from and however their words are numbered."""
    votes, rules = data.cast_votes, own_rules(data) or Column.of([])
    columns = (data.observations, data.annotations, tags_of(data), votes.source, votes.label, rules)
    arrays = [
        column.array(lambda value: zlib.crc32(ascii(as_json(value)).encode()), np.uint32)
        if isinstance(column, Column)
        else column
        for column in (*columns, data.offsets, data.weights, votes.token, votes.polled)
    ]
    arrays += [] if data.covariates is None else [data.covariates]
    dictionary = sorted((word, str(as_json(entry))) for word, entry in (data.dictionary or {}).items())
    return storage.checksum([*map(storage.checksum, arrays), dictionary])
