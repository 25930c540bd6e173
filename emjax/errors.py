"""The one error that emjax raises for input it cannot use."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Data, a file or a combination of options that cannot be used. The message names the place and the cause."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is no known `kind`, and offer the nearest one or, failing that, the choices."""
    choices = {choice.lower(): choice for choice in known}
    if nearest := get_close_matches(str(name).lower(), choices, n=1):
        return f"unknown {kind} {name!r}; did you mean {choices[nearest[0]]!r}?"
    listed = ", ".join(list(choices.values())[:20]) + (", ..." if len(choices) > 20 else "")
    return f"unknown {kind} {name!r}; there are: {listed}"
