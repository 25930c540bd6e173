"""Applying a learner's `step` to several starts, in the way that suits the size of the data."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, partial
from threading import Event
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from emjax import tuned
from emjax.data.batch import Batch, Blocks
from emjax.learners import Learner, State
from emjax.learners.learner import initial_params
from emjax.learners.methods.em import ClosedForm, block_statistics, m_step
from emjax.learners.steps import EStep, Info
from emjax.models.base import Model
from emjax.module import PyTree
from emjax.runtime.runner import Runner, host_zeros, in_this_precision

SLOW_START = 0.02  # seconds; a start that takes longer is being compiled


class Stretch(NamedTuple):
    """Successive iterations of one start."""

    objectives: list[float]
    data_terms: list[float]
    state: Callable[[int], State]  # after this many of them


class Stepper:
    """One iteration of one start at a time. It serves any learner and any data, and each pass uses every core."""

    together = 1  # how many starts it would advance at once
    width = 1  # the lanes in a stack of starts

    def __init__(self, learner: Learner, model: Model, blocks: Blocks) -> None:
        self.learner, self.model, self.blocks = learner, jax.device_put(model), blocks

    def stretches(self, states: Mapping[int, State], most: int) -> list[Stretch]:
        """From the state of each numbered start, at least one iteration and at most this many."""
        steps = [self.learner.step(self.model, state, self.blocks) for state in states.values()]
        return [
            Stretch([float(info.objective)], [float(info.data_term)], (before, after).__getitem__)
            for before, (after, info) in zip(states.values(), steps, strict=True)
        ]

    @contextmanager
    def compiling(self, key: jax.Array) -> Iterator[None]:
        """Compile batch EM's step while its start is compiled. A small fit is mostly these compilations."""
        if not _is_batch_em(self.learner, self.model, self.blocks):
            yield
            return
        params = initial_params(self.model, key, self.blocks.batch, only_shapes=True)
        begun = Event()

        @in_this_precision
        def compile_if_slow() -> None:
            if not begun.wait(SLOW_START):
                self._compile(self.learner.init(key, self.model, self.blocks, host_zeros(params)))

        with ThreadPoolExecutor(1) as thread:
            thread.submit(compile_if_slow)  # any error is met again, and reported, by the first iteration
            try:
                yield
            finally:
                begun.set()

    def _compile(self, state: State) -> None:
        assert isinstance(self.blocks, Runner)
        statistics, _ = self.blocks.compile_sum(block_statistics, self.model, state.params, state.e_step)
        m_step.lower(self.model, state.params, statistics).compile()


class SmallStepper(Stepper):
    """On one small block a step costs less than its launch. So one program runs a stretch of them, on the threads.

    It gives back the state after each, so the loop may stop at any. Many starts run as stacks, under `vmap`. Lanes
    may round differently, so a start's number decides its lane: then its result does not depend on which others run.
    """

    blocks: Runner

    def __init__(self, learner: Learner, model: Model, blocks: Runner, size: int, starts: int) -> None:
        super().__init__(Learner(learner.completion, learner.update_for(model)), model, blocks)
        self._length = int(np.clip(tuned.STRETCH_WORK // size, 1, tuned.LONGEST_STRETCH))
        self.width = tuned.STACK if starts >= tuned.STACK and size <= tuned.STACKED_BLOCK else 1
        self.together = tuned.STACKS_TOGETHER * self.width

    def stretches(self, states: Mapping[int, State], most: int) -> list[Stretch]:
        count, places = min(most, self._length), self._places(states)
        stacks = self._stacks(dict(zip(places, states.values(), strict=True)))
        while True:
            trails = jax.device_get(list(self.blocks.on_threads(partial(self._run, count), stacks)))
            if not any(np.isnan(info.objective[:, 1]).any() for _, info in trails) or not self.blocks.fall_back():
                break
            del self._batch
        flat = [(*jax.tree.flatten(trail), info) for trail, info in trails]

        def stretch(stack: int, lane: int) -> Stretch:
            leaves, form, info = flat[stack]
            # A later NaN may lie past the start's end, so it waits until it is first before a fallback is compiled.
            end = min([count + 1, *(2 + np.flatnonzero(np.isnan(info.objective[lane, 2:])))])
            objectives, data_terms = (part[lane, 1:end].tolist() for part in info)
            return Stretch(objectives, data_terms, lambda n: jax.tree.unflatten(form, [x[lane, n] for x in leaves]))

        return [stretch(*place) for place in places]

    def _places(self, numbers: Iterable[int]) -> list[tuple[int, int]]:
        """For each start, the first stack in which its lane is free, and that lane."""
        stacks = [itertools.count() for _ in range(self.width)]
        return [(next(stacks[number % self.width]), number % self.width) for number in numbers]

    def _stacks(self, placed: Mapping[tuple[int, int], State]) -> list[State]:
        """Spare lanes hold copies. Nothing here draws at random, so the keys are left out."""

        def stacked(stack: int) -> State:
            states = [placed.get((stack, lane), spare)._replace(key=None) for lane in range(self.width)]
            return jax.tree.map(lambda *leaves: np.array(leaves), *states)

        spare = next(iter(placed.values()))
        return [stacked(stack) for stack in range(max(placed)[0] + 1)]

    def _run(self, count: int, stack: State) -> tuple[State, Info]:
        return _stretch(self.learner, self.model, self._batch, stack, count, self._length)

    def _compile(self, state: State) -> None:
        self._run(0, *self._stacks({(0, 0): state}))

    @cached_property
    def _batch(self) -> Batch:
        return jax.device_put(_OneBlock(**vars(self.blocks.batch)).replace(buckets=(self.blocks.first_block,)))


def stepper_for(learner: Learner, model: Model, blocks: Blocks, starts: int) -> Stepper:
    """Only for packed chains is the cost of a step known beforehand. An E-step that changes may need the host."""
    e_step = type(learner.completion)
    if _is_batch_em(learner, model, blocks) and (e_step.advance, e_step.with_key) == (EStep.advance, EStep.with_key):
        assert isinstance(blocks, Runner)
        examples = blocks.first_block.examples
        if blocks.summary.blocks == 1 and examples.positions is not None:
            size = examples.real.size * model.state_count + sum(map(np.size, jax.tree.leaves((model, examples.inputs))))
            if size <= tuned.SMALL_BLOCK:
                return SmallStepper(learner, model, blocks, size, starts)
    return Stepper(learner, model, blocks)


def _is_batch_em(learner: Learner, model: Model, blocks: Blocks) -> bool:
    return type(learner.update_for(model)) is ClosedForm and isinstance(blocks, Runner)


class _OneBlock(Batch):
    """A sum of one term needs no loop."""

    def sum(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        return function(self.buckets[0], *args)


@partial(jax.jit, static_argnames="length")
def _stretch(learner: Learner, model: Model, batch: Batch, stack: State, count: Any, length: int) -> tuple[State, Info]:
    """[starts, 1 + length]: the given states, and then what each of `count` iterations gives."""

    def trail(state: State) -> tuple[State, Info]:
        def advance(number: jax.Array, carry: tuple) -> tuple:
            state, info = learner.step(model, carry[0], batch)
            return state, jax.tree.map(lambda rows, row: rows.at[number + 1].set(row), carry[1], (state, info))

        blank = jax.tree.map(lambda row: jnp.repeat(row[None], 1 + length, 0), (state, Info(*jnp.zeros(2))))
        return jax.lax.fori_loop(0, count, advance, (state, blank))[1]

    if len(stack.iteration) > 1:
        return jax.vmap(trail)(stack)
    # An axis of size 1 would hide plain matrix products and real branches from XLA.
    return jax.tree.map(lambda rows: rows[None], trail(jax.tree.map(lambda lanes: lanes[0], stack)))
