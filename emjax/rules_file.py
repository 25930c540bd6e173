"""The user's rules file: Python that the user chose to run."""

import os
import runpy
import sys
import traceback
from contextlib import redirect_stdout
from typing import Any

from emjax.data.formats import PathLike
from emjax.errors import InputError


def read_rules(path: PathLike) -> dict[str, Any]:
    """Run the file and return what it defines. What it prints goes to standard error, away from any predictions."""
    path = os.fspath(path)
    if not os.path.isfile(path):
        raise InputError(f"{path}: no such file")
    try:
        with redirect_stdout(sys.stderr):
            return runpy.run_path(path, run_name="rules")
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {getattr(error, 'msg', error)}"
        raise InputError(f"{path}, line {line}: {cause}") from None
