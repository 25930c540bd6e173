"""The file of results, and the tables of the manual that are written from it."""

import json
import re
from itertools import groupby
from pathlib import Path

from benchmarks.sweep.measuring import SIZES
from benchmarks.timing import readable

RESULTS = Path(__file__).parents[1] / "results.json"
PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
HEADINGS = "Work", "Size", "First call", "Later calls", "Peer", "Speed-up", "At a tenth", "At ten times"
MARKED = re.compile(r"(<!-- sweep: ([\w -]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def merge(row: dict, setup: str, names: list[str], path: Path) -> None:
    """Put the row in the file, in the order of `names`. Rows of cases that no longer exist are dropped."""
    rows = json.loads(path.read_text())["results"] if path.exists() else []
    kept = {
        (names.index(each["name"]), list(SIZES).index(each["size"])): each
        for each in [*rows, row]
        if each["name"] in names
    }
    lines = ",\n".join(json.dumps(kept[place]) for place in sorted(kept))
    path.write_text(f'{{"setup": {json.dumps(setup)}, "results": [\n{lines}\n]}}\n')


def write_tables(path: Path = RESULTS, page: Path = PAGE) -> None:
    """Rewrite what stands between each `<!-- sweep: case case ... -->` and the next `<!-- end -->`.

    The page names the cases that it shows. Each needs a peer, and a row at the usual size.
    """
    results = json.loads(path.read_text("utf-8"))
    cases = {name: list(rows) for name, rows in groupby(results["results"], lambda row: row["name"])}

    def filled(found: re.Match[str]) -> str:
        names = found[2].split()
        text = f"Measured on {results['setup']}." if names == ["setup"] else table([cases[name] for name in names])
        return f"{found[1]}\n{text}\n\n{found[3]}"

    page.write_text(MARKED.sub(filled, page.read_text("utf-8")), "utf-8")


def table(cases: list[list[dict]]) -> str:
    lines = [HEADINGS, ["---"] * len(HEADINGS), *map(_cells, cases)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cells(rows: list[dict]) -> list[str]:
    by_size = {row["size"]: row for row in rows}
    usual = by_size["usual"]
    peer = min(usual["peers"], key=usual["peers"].get)
    return [
        usual["work"],
        f"{usual['tokens']:,}",
        readable(usual["cold"]),
        readable(usual["warm"]),
        f"{peer}, {readable(usual['peers'][peer])}",
        *(_speed_up(by_size[size]) if size in by_size else "-" for size in ("usual", "small", "large")),
    ]


def _speed_up(row: dict) -> str:
    ratio = min(row["peers"].values()) / row["warm"]
    return f"**{ratio:.2g}x**" if ratio < 1 else f"{ratio:.1f}x" if ratio < 10 else f"{ratio:.0f}x"
