"""The `emjax` command. JAX is imported only after the arguments are parsed, so that help comes at once."""

import gc
import math
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress

from emjax.cli.arguments import parser
from emjax.errors import InputError

SMALL_INPUT = 4_000_000  # bytes, which the defaults get through in a few seconds
TINY_INPUT = 500_000  # the same under one of these options, which can make each token cost much more
TRIVIAL_INPUT = 30_000  # a fit of hidden states compiles the most, and on this little no optimisation repays it
COSTLY_OPTIONS = ("model", "learner", "rules", "states", "iterations", "restarts", "top_k")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command line."""
    _carry_out(parser().parse_args(arguments))


def run() -> None:
    """`main`, as a process of its own: with the settings that a library must leave to its caller."""
    warnings.formatwarning = lambda message, *_, **__: f"emjax: warning: {message}\n"  # type: ignore[assignment]
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # for labels that the locale lacks
    options = parser().parse_args()
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")  # source lines that only a profiler would read
    hurry_if_small(options)  # before JAX is imported
    gc.set_threshold(1_000_000)  # importing and tracing make many objects and little garbage
    try:
        _cache_programs()
        _carry_out(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        os._exit(130)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os._exit(141)
    except OSError as error:  # such as a full disk
        print(f"emjax: error: {error.filename or 'cannot write'}: {error.strerror or error}", file=sys.stderr)
        os._exit(1)
    os._exit(0)  # all is written, and taking JAX apart would cost a quarter of a second


def _carry_out(options: Namespace) -> None:
    from emjax.cli import commands

    try:
        getattr(commands, options.command)(options)
    except InputError as error:
        sys.exit(f"emjax: error: {error}")


def _cache_programs() -> None:
    from emjax.runtime.caching import cache_programs

    with suppress(InputError):  # without a home to write to, the command is only slower
        cache_programs()


def hurry_if_small(options: Namespace) -> None:
    """On small files, compiling is most of the wait. These flags cut it, for programs that run more slowly."""
    from jaxlib.version import __version__

    files = getattr(options, "files", [options.file] if "file" in options else [])
    costly = {name for name in COSTLY_OPTIONS if getattr(options, name, None)}
    size = sum(os.path.getsize(path) if os.path.isfile(path) else math.inf for path in files)
    size /= 5 if all(path.endswith(".pairs") for path in files) else 1  # an aligner has many shapes and few passes
    own = os.environ.get("XLA_FLAGS", "")
    names_file = bool(own.strip()) and not own.lstrip().startswith("--")  # which XLA reads only if nothing is added
    if names_file or size > (TINY_INPUT if costly else SMALL_INPUT):
        return
    is_trivial = size <= TRIVIAL_INPUT and costly == {"states"}
    flags = [f"--xla_backend_optimization_level={0 if is_trivial else 1}"]
    # The old emitters compile in half the time, but make a parser's inference five times as slow. Later versions drop
    # them, and XLA aborts on a flag that it does not know.
    if __version__.startswith("0.10.") and (options.command != "fit" or options.column != "head"):
        flags.append("--xla_cpu_use_fusion_emitters=false")
    # Of two values for one flag the last counts, so the user's own stand.
    os.environ["XLA_FLAGS"] = " ".join([*flags, own])
