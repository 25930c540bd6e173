"""Run an experiment over several seeds, and write its table, figure and JSON."""

import argparse
import json
import platform
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

Measurement = tuple[str, Any, float]
"""A method, a setting and a value: a row of the table, a column and a cell. Numeric settings are drawn as curves."""


def run(
    measure: Callable[[int, str], Iterable[Measurement]],
    *,
    setting: str,
    value: str,
    seeds: int = 3,
    decimals: int = 1,
    log_scale: bool = False,
    peers: tuple[str, ...] = (),
) -> None:
    """The command line of an experiment. `measure(seed, split)` is its body, and its module's docstring the caption."""
    module = sys.modules[measure.__module__]
    name, caption = Path(module.__file__ or "").stem, module.__doc__ or ""
    parser = argparse.ArgumentParser(description=caption)
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()

    results: dict[str, dict[Any, list[float]]] = defaultdict(lambda: defaultdict(list))
    for seed in range(options.seeds):
        for method, column, measured in measure(seed, options.split):
            print(f"seed {seed}, {method}, {column}: {measured:.{decimals}f}", file=sys.stderr, flush=True)
            results[method][column].append(float(measured))

    columns = list(dict.fromkeys(column for row in results.values() for column in row))
    spread = f"mean ± standard deviation over {options.seeds} seeds" if options.seeds > 1 else "one seed"
    table = f"{caption.strip()}\n\n{value}; {spread}.\n\n{_table(results, columns, setting, decimals)}"
    versions = {package: version(package) for package in ("emjax", "jax", "numpy", "optax", *peers)}
    record = {"caption": caption, "setting": setting, "value": value, "split": options.split, "results": results}
    record["versions"] = versions | {"python": platform.python_version()}
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / f"{name}.md").write_text(table, encoding="utf-8")
    (options.out / f"{name}.json").write_text(json.dumps(record, indent=1), encoding="utf-8")
    _figure(results, columns, setting, value, log_scale).savefig(options.out / f"{name}.png", dpi=120)
    print(table)


def _table(results: dict, columns: list, setting: str, decimals: int) -> str:
    def cell(values: list[float] | None) -> str:
        if not values:
            return ""
        return f"{np.mean(values):.{decimals}f}" + (f" ± {np.std(values, ddof=1):.{decimals}f}" if values[1:] else "")

    rows = [[setting, *map(str, columns)], ["---"] * (len(columns) + 1)]
    rows += [[method, *(cell(row.get(column)) for column in columns)] for method, row in results.items()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _figure(results: dict, columns: list, setting: str, value: str, log_scale: bool) -> Any:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    is_curve = not any(isinstance(column, str) for column in columns)
    for number, (method, row) in enumerate(results.items()):
        dodge = 0.5 * ((number + 0.5) / len(results) - 0.5)
        places = list(row) if is_curve else [columns.index(column) + dodge for column in row]
        means, spreads = zip(*((np.mean(v), np.std(v, ddof=len(v) > 1)) for v in row.values()), strict=True)
        axes.errorbar(places, means, spreads, fmt="o-" if is_curve else "o", capsize=3, label=method)
    axes.set(xlabel=setting, ylabel=value, xscale="log" if log_scale else "linear")
    axes.set_xticks(columns if is_curve else range(len(columns)), list(map(str, columns)))
    axes.minorticks_off()
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    return figure
