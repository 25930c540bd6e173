"""The text of a table, cut into rows and cells that stay as they were written, quotation marks included."""

import re
from functools import cache


def split_rows(text: str, delimiter: str) -> tuple[list[str], str]:
    """The rows of whole lines of text, and the rest of it from the first row with an open quotation mark."""
    if '"' not in text:
        return text.split("\n")[:-1], ""
    found = _patterns(delimiter)[1].findall(text)
    return [row for row, rest in found if not rest], found[-1][1]


def split_cells(row: str, delimiter: str) -> list[str]:
    return _patterns(delimiter)[0].findall(row + delimiter) if '"' in row else row.split(delimiter)


def contents(row: str, delimiter: str) -> list[str]:
    """What a row's cells hold."""
    return [unquoted(cell.strip(" ")) for cell in split_cells(row, delimiter)]


def unquoted(cell: str) -> str:
    """Without the quotation marks that R and spreadsheets put around a whole cell."""
    return found[1].replace('""', '"') if (found := re.fullmatch(r'"((?:[^"]|"")*+)"', cell)) else cell


@cache
def _patterns(delimiter: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """A cell with the delimiter after it; and a row, or else all that is left."""
    mark, spaces = re.escape(delimiter), "" if delimiter == " " else " *+"
    quoted = rf'{spaces}"(?:[^"]++|"")*+"{spaces}(?=[{mark}\n])'
    starts_quoted = rf'{spaces}"(?:[^"\n]++|"")*+"'
    cell = rf'(?>{quoted}|(?:{starts_quoted}|(?!{spaces}"))[^{mark}\n]*+)'
    return re.compile(rf"({cell}){mark}"), re.compile(rf"({cell}(?:{mark}{cell})*+)\n|(.+)", re.DOTALL)
