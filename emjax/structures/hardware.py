"""What suits the device at hand. None of it changes a result by more than rounding.

A processor wants work in pieces that fit its cache. An accelerator pays for each launch, so it wants few large ones.
"""

from collections.abc import Callable
from typing import Any

import jax

UNROLL = 8  # steps of a scan in one turn of an accelerator's loop
MANY_LANES = 32  # enough for one step to fill the vector units by itself
WIDENING = 32  # how many times as large its blocks are
MOST_ARCS = 2**23  # positions times automaton states times labels, that inference under rules holds at once


def is_cpu() -> bool:
    return jax.default_backend() == "cpu"


def scan(step: Callable[..., tuple], carry: Any, inputs: Any, *, reverse: bool = False) -> tuple[Any, Any]:
    """`lax.scan`, for steps that are too small to keep an accelerator busy."""
    return jax.lax.scan(step, carry, inputs, reverse=reverse, unroll=1 if is_cpu() else UNROLL)


def widened(size: int) -> int:
    """A limit on the size of a block, from the one that suits a processor."""
    return size if is_cpu() else size * WIDENING


def groups(examples: int, cachefuls: int) -> int:
    """Into how many groups, to be run one after another, examples are best cut."""
    return max(min(examples, cachefuls), 1) if is_cpu() else 1
