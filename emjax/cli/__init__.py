"""The `emjax` command. JAX is imported only after the arguments are parsed, so that help comes at once."""

import gc
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from emjax.cli import compiling
from emjax.cli.arguments import parser
from emjax.errors import InputError

MODULES = {"fit": "training", "predict": "prediction"}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command line."""
    _carry_out(parser().parse_args(arguments))


def run() -> None:
    """`main`, as a process of its own: with the settings that a library must leave to its caller."""
    warnings.formatwarning = lambda message, *_, **__: f"emjax: warning: {message}\n"  # type: ignore[assignment]
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # for labels that the locale lacks
    options = parser().parse_args()
    compiling.cache_programs()
    compiling.hurry_if_small(options)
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
    module = import_module(f"emjax.cli.{MODULES.get(options.command, 'reports')}")
    try:
        getattr(module, options.command)(options)
    except InputError as error:
        sys.exit(f"emjax: error: {error}")
