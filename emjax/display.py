"""How objects print: briefly as text, and as tables in a notebook."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from itertools import islice
from typing import Any, TypeVar

import numpy as np

SHOWN_ITEMS = 20
SHOWN_NUMBERS = 6  # a larger array prints as its type and shape
CONTROLS = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")  # these break or reorder a line

Row = TypeVar("Row", bound=tuple)


def brief(value: Any) -> str:
    """Like `repr`, but arrays print as their shapes, functions as their names, and collections as their first items."""
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return _brief_array(value)
    if isinstance(value, Mapping):
        return "{" + listed((f"{key!r}: {brief(item)}" for key, item in value.items()), len(value)) + "}"
    if hasattr(value, "_fields"):
        if all(map(callable, value)):  # as in an optimiser, whose functions' names say nothing
            return f"{type(value).__name__}(...)"
        return _call(value, value._asdict(), value._field_defaults, brief)
    if isinstance(value, list | tuple | set | frozenset):
        return f"[{listed(map(brief, value), len(value))}]"
    if isinstance(value, float):
        return repr(float(f"{value:.6g}"))
    return value.__name__ if callable(value) and hasattr(value, "__name__") else repr(value)


def plain(value: Any) -> Any:
    """The value with each named tuple in it as a dict, which JSON would otherwise write as a list."""
    value = value._asdict() if hasattr(value, "_fields") else value
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    return list(map(plain, value)) if isinstance(value, list) else value


def settings(instance: Any, show: Callable[[Any], str] = brief) -> str:
    """A dataclass as the call that would make it, without the fields that are left at their defaults."""
    fields = [field for field in dataclasses.fields(instance) if field.repr]
    values = {field.name: getattr(instance, field.name) for field in fields}
    return _call(instance, values, {field.name: field.default for field in fields}, show)


def listed(texts: Iterable[str], count: int, separator: str = ", ") -> str:
    """The first of `count` texts, and how many are left out."""
    return separator.join([*islice(texts, SHOWN_ITEMS), *[f"... {count - SHOWN_ITEMS:,} more"] * (count > SHOWN_ITEMS)])


def counted(count: int, noun: str) -> str:
    """Such as "1 example" or "1,000 examples"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(value: Any) -> str:
    """A name, with anything invisible in it spelled out, so that two that differ do not look alike."""
    return text if (text := str(value)).isprintable() else repr(text)


def one_line(text: str) -> str:
    """Running text that cannot break a line or steer a terminal. It keeps the joiners that some scripts need."""
    return CONTROLS.sub(" ", text)


def text_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A column of names, and columns of numbers aligned to the right."""
    lines = [list(map(printable, line)) for line in (header, *rows)]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines)


def html_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, caption: str = "", numeric: bool = True) -> str:
    """Names in the first column, and in the others numbers or, if not `numeric`, text. Every cell is escaped."""

    def line(tag: str, cells: Sequence[str]) -> str:
        sides = ["left", *["right" if numeric else "left"] * len(cells)]
        parts = (
            f'<{tag} style="text-align:{s}">{escape(printable(c))}</{tag}>' for c, s in zip(cells, sides, strict=False)
        )
        return f"<tr>{''.join(parts)}</tr>"

    head = f"<thead>{line('th', header)}</thead>" if header else ""
    title = f"<p>{escape(caption)}</p>" if caption else ""
    body = "".join(line("td", row) for row in rows)
    # The classes stop a notebook from setting what stands between two dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{title}<table>{head}<tbody>{body}</tbody></table></div>'


class Records(tuple[Row, ...]):
    """Named tuples that print as a table. `pandas.DataFrame(records)` works too.

    The first field is a name, integers are counts, and floats are shares, which print in percent. A field that is NaN
    throughout is not printed, nor is one that the row lists as `unprinted`.
    """

    def __repr__(self) -> str:
        return text_table(*self._cells()) if self else "(no rows)"

    def _repr_html_(self) -> str:
        return html_table(*self._cells()) if self else ""

    def _cells(self) -> tuple[list[str], list[tuple[str, ...]]]:
        names: Sequence[str] = self[0]._fields  # type: ignore[attr-defined]
        columns = {name: list(map(_cell, column)) for name, column in zip(names, zip(*self, strict=True), strict=True)}
        shown = {name: cells for name, cells in columns.items() if name == names[0] or set(cells) != {"-"}}
        shown = {name: cells for name, cells in shown.items() if name not in getattr(self[0], "unprinted", ())}
        return [name.replace("_", " ") for name in shown], list(zip(*shown.values(), strict=True))


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{100 * value:.1f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _brief_array(array: Any) -> str:
    if math.prod(array.shape) <= SHOWN_NUMBERS and len(array.shape) < 2:
        try:
            return np.array2string(np.asarray(array), separator=", ", formatter={"float": "{:.4g}".format})
        except TypeError:  # it is being traced, or is a random key
            pass
    return f"{array.dtype}{list(array.shape)}"


def _call(instance: Any, values: Mapping[str, Any], defaults: Mapping[str, Any], show: Callable[[Any], str]) -> str:
    texts = {name: show(value) for name, value in values.items()}
    given = (f"{name}={text}" for name, text in texts.items() if name not in defaults or text != show(defaults[name]))
    return f"{type(instance).__name__}({', '.join(given)})"
