"""The `emjax` command. JAX is imported only after the arguments are parsed, so that help comes at once."""

import gc
import glob
import math
import os
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from emjax.cli.arguments import parser
from emjax.errors import InputError

SMALL_INPUT = 4_000_000  # bytes, which the defaults get through in a few seconds
TINY_INPUT = 500_000  # the same under one of these options, which can make each token cost much more
TRIVIAL_INPUT = 30_000  # a fit of hidden states compiles the most, and on this little no optimisation repays it
COSTLY_OPTIONS = ("model", "learner", "rules", "states", "iterations", "restarts", "top_k")
UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(.+?)'")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command line."""
    _carry_out(parser().parse_args(arguments))


def run() -> None:
    """`main`, as a process of its own: with the settings that a library must leave to its caller."""
    warnings.formatwarning = lambda message, *_, **__: f"emjax: warning: {message}\n"  # type: ignore[assignment]
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # for labels that the locale lacks
    options = parser().parse_args()
    cache_programs()  # both settings must be made before JAX is imported
    hurry_if_small(options)
    gc.set_threshold(1_000_000)  # importing and tracing make many objects and little garbage
    try:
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
        (options.run if "run" in options else getattr(commands, options.command))(options)
    except InputError as error:
        sys.exit(f"emjax: error: {error}")


def cache_programs() -> None:
    """In the user's own cache folder, unless JAX's variables say otherwise."""
    try:
        folder = platformdirs.user_cache_path("emjax") / "compiled"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    _replace_damaged_programs(Path(os.environ["JAX_COMPILATION_CACHE_DIR"]))


def _replace_damaged_programs(folder: Path) -> None:
    """JAX warns of an entry that it cannot read, and compiles again. It saves the result only if the entry is gone."""
    show = warnings.showwarning

    def delete_or_show(message: Warning | str, *where: Any, **options: Any) -> None:
        if found := UNREADABLE.match(str(message)):
            with suppress(OSError):
                for entry in folder.glob(f"{glob.escape(found[1])}-*-cache"):  # the warning names only the function
                    entry.unlink(missing_ok=True)
                return
        show(message, *where, **options)

    warnings.filterwarnings("always", UNREADABLE.pattern)
    warnings.showwarning = delete_or_show


def hurry_if_small(options: Namespace) -> None:
    """On small files, compiling is most of the wait. These flags halve it, for programs that run up to half slower."""
    from jaxlib.version import __version__

    files = getattr(options, "files", [options.file] if "file" in options else [])
    costly = {name for name in COSTLY_OPTIONS if getattr(options, name, None)}
    size = sum(os.path.getsize(path) if os.path.isfile(path) else math.inf for path in files)
    own = os.environ.get("XLA_FLAGS", "")
    names_file = bool(own.strip()) and not own.lstrip().startswith("--")  # which XLA reads only if nothing is added
    if names_file or size > (TINY_INPUT if costly else SMALL_INPUT):
        return
    is_trivial = size <= TRIVIAL_INPUT and costly == {"states"}
    flags = [f"--xla_backend_optimization_level={0 if is_trivial else 1}"]
    if __version__.startswith("0.10."):  # later versions drop this flag, and XLA aborts on one that it does not know
        flags.append("--xla_cpu_use_fusion_emitters=false")
    # Of two values for one flag the last counts, so the user's own stand.
    os.environ["XLA_FLAGS"] = " ".join([*flags, own])
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")  # source lines that only a profiler would read
