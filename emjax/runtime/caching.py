"""Keeping compiled programs on disk, so that the next process need not compile them again."""

import glob
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

from emjax.data.formats import PathLike
from emjax.errors import InputError

UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(.+?)'")


def cache_programs(folder: PathLike | None = None) -> None:
    """Save every program that JAX compiles from now on, and load those that were saved before, as the command does.

    Whoever can write to the folder can run code in your process, so do not share it with other users.

    Args:
        folder: by default the one that JAX has been given, or else emjax's own in the user's cache folder.
    """
    given = jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
    if folder is not None or not given:
        folder = platformdirs.user_cache_path("emjax") / "compiled" if folder is None else Path(folder).absolute()
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder}: cannot keep compiled programs there: {error.strerror}") from None
        compilation_cache.set_cache_dir(str(folder))
        compilation_cache.reset_cache()  # or JAX would go on with the folder that it first used
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)  # most take less than JAX's one second
    _replace_damaged_programs(Path(folder or given))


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
