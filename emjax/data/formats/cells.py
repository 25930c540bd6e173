"""What tables of tokens, numbers and votes share: how a cell is read and written."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Sequence

from emjax.data.column import Column
from emjax.data.formats.source import Options, Source
from emjax.data.labels import UNKNOWN

DELIMITERS = ",;\t|"
CONFIDENCE = "emjax_confidence"  # a heading that no column of the user's will have
NO_LABEL = ("", UNKNOWN)
MISSING = (*NO_LABEL, "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?")  # with either decimal mark
WHOLE_NUMBER = re.compile(r"-?\d+[.,]0")  # as pandas writes the integers of a column that has gaps
# A spreadsheet would run such a cell. An apostrophe in front keeps it text, and is taken off again on reading.
FORMULA = re.compile(rf"'*(?!{NUMBER.pattern}\Z)[-=+@\t\r]")
FORMULA_STARTS = frozenset("'-=+@\t\r")


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def name_of(cell: str) -> str:
    """The label or id in a cell."""
    return name[:-2] if WHOLE_NUMBER.fullmatch(name := unguarded(cell).strip()) else name


def is_fraction(cell: str) -> bool:
    return NUMBER.fullmatch(name := name_of(cell)) is not None and not name.lstrip("-").isalnum()


def label_in(cell: str, options: Options) -> str | None:
    """None if the cell says that there is no label."""
    markers = MISSING if options.missing is None else (*NO_LABEL, *options.missing)
    return None if (name := name_of(cell)) in markers else name


def labels_in(source: Source, heading: str, cells: Column) -> Column:
    """The labels in a column, with a warning about markers such as NA, which may be meant as classes."""
    options, names = source.options, cells.map(name_of)
    if options.labelled and options.missing is None:
        counts = dict(zip(names.values, names.counts().tolist(), strict=True))
        if found := [f"{counts[name]:,} x {name!r}" for name in MISSING if name in counts and name not in NO_LABEL]:
            advice = "to keep a class of that name give --missing '' (in Python: missing=[]), or list the real markers"
            warnings.warn(f"{source}: {', '.join(found)} in {heading!r} read as no label; {advice}", stacklevel=2)
    return cells.map(lambda cell: label_in(cell, options))


def guarded(cells: Iterable[str]) -> list[str]:
    return ["'" + cell if cell[:1] in FORMULA_STARTS and FORMULA.match(cell) else cell for cell in cells]


def written(rows: Iterable[Sequence[str]], delimiter: str) -> str:
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter, lineterminator="\n").writerows(map(guarded, rows))
    return output.getvalue()
