"""Compiling the steps of batch EM while its starting point is still being compiled."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import jax

from emjax.data.batch import Blocks
from emjax.learners.learner import Learner, initial_params, what_init_reads
from emjax.learners.m_steps import ClosedForm, block_statistics, m_step
from emjax.learners.runner import Runner
from emjax.models.base import Model


@contextmanager
def compiling_steps(learner: Learner, key: jax.Array, model: Model, blocks: Blocks) -> Iterator[None]:
    """A small fit is mostly three compilations, which would otherwise wait for each other."""
    is_plain = type(learner.update_for(model)) is ClosedForm and model.closed_form
    if not (is_plain and isinstance(blocks, Runner)):
        yield
        return
    params = initial_params.eval_shape(model, key, what_init_reads(model, blocks.batch))
    x64 = jax.enable_x64.value

    def compile_steps() -> None:
        with jax.enable_x64(x64):
            complete = jax.device_put(learner.completion.init(model, blocks))
            statistics, _ = blocks.compile_sum(block_statistics, model, params, complete)
            m_step.lower(model, params, statistics).compile()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(compile_steps)  # any error is met again, and reported, by the first iteration
        yield
