"""A table with a prediction in it. Every cell that is not the prediction's comes back as it was written."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from emjax.data.column import Column
from emjax.data.formats.cells import CONFIDENCE, written
from emjax.data.formats.headers import Header
from emjax.data.formats.prediction import Prediction
from emjax.data.formats.source import Source
from emjax.data.formats.table_rows import cells_of, hold_cells, pieces


def filled(
    source: Source, header: Header, heading: str, prediction: Prediction, places: np.ndarray, tokens: np.ndarray
) -> Iterator[str]:
    """The row at each of the `places` gets the label of one of the `tokens`, in a column that is added if need be."""
    delimiter, decimal = header.delimiter, source.options.decimal
    has_confidences = prediction.confidences is not None or CONFIDENCE in header.names
    wanted = [heading, CONFIDENCE] if has_confidences else [heading]
    added = [name for name in wanted if name not in header.names]
    names = [*header.names, *added]
    columns = list(map(names.index, wanted))

    def cell(text: str) -> str:
        return text and written([[text]], delimiter).removesuffix("\n")

    def new_cells(label: str, confidence: str = "") -> tuple[str, str]:  # an earlier confidence would be stale
        return cell(label), cell(confidence.replace(".", decimal))

    new = Column.of(prediction.by_token()).map(lambda cells: new_cells(*cells))
    choices, chosen = [*new.values, ()], np.full(places.max() + 1, -1)  # other rows get no cells
    chosen[places] = new.ids[tokens]
    of_rows = map(choices.__getitem__, chosen)
    top = delimiter.join([header.text or delimiter.join(header.names), *map(cell, added)])
    yield "".join(f"{line}\n" for line in [*islice(source.lines(), max(header.line - 1, 0)), top])
    for rows, _ in pieces(source, header):
        for number, has_cells in enumerate(hold_cells(rows, header).tolist()):
            own = next(of_rows, ())
            if has_cells:
                cells = cells_of(rows[number], header)
                cells += [""] * (len(names) - len(cells))
                for column, text in zip(columns, own, strict=False):
                    cells[column] = text
                rows[number] = delimiter.join(cells)
            elif rows[number].strip():
                rows[number] = top
        yield "\n".join([*rows, ""])
