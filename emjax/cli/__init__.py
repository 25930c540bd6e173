"""The `emjax` command. JAX is imported only after the arguments are parsed, so that help comes at once."""

import os
import sys
import warnings
from collections.abc import Sequence

from emjax.cli.arguments import parser
from emjax.errors import InputError


def main(arguments: Sequence[str] | None = None) -> None:
    options = parser().parse_args(arguments)
    warnings.formatwarning = lambda message, *_, **__: f"emjax: warning: {message}\n"  # type: ignore[assignment]
    try:
        from emjax.cli import commands

        getattr(commands, options.command)(options)
        sys.stdout.flush()
    except InputError as error:
        sys.exit(f"emjax: error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
