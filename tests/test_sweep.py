"""The sweep's bookkeeping. Its cases need the peers, and are run by hand."""

import json

import jax
import numpy as np
import pytest

from benchmarks.sweep import results
from benchmarks.sweep.measuring import Case, Job


def test_a_program_that_similar_data_needs_is_counted_and_a_wrong_peer_is_refused(monkeypatch):
    monkeypatch.setattr(jax, "clear_caches", lambda: None)  # other tests share those programs

    @jax.jit
    def total(values):
        return values.sum()

    def job(tokens, seed, peer=np.sum):
        values = np.ones(tokens)
        return Job(lambda: float(total(values)), {"NumPy": lambda: lambda: peer(values)}, np.testing.assert_equal)

    assert Case("sum", "a sum", job).figures(1000).recompiled == ["jit(total)"]
    assert Case("sum", "a sum", lambda tokens, seed: job(7, seed)).figures(1000).recompiled == []
    with pytest.raises(AssertionError):
        Case("sum", "a sum", lambda tokens, seed: job(7, seed, np.mean)).figures(1000)


def test_results_merge_in_order_and_fill_the_page(tmp_path):
    path, page = tmp_path / "results.json", tmp_path / "page.md"
    page.write_text("before\n<!-- sweep: read -->\nold\n<!-- end -->\nafter\n")
    row = {"group": "data", "work": "read", "cold": 1.5, "megabytes": 3.0, "recompilations": 0, "peers": {"a": 0.1}}
    results.merge(row | {"name": "gone", "size": "small", "tokens": 1, "warm": 1}, "a machine", ["gone"], path)
    for size, tokens, warm in [("usual", 5000, 9.0), ("small", 500, 0.02), ("usual", 5000, 0.2)]:
        results.merge(row | {"name": "read", "size": size, "tokens": tokens, "warm": warm}, "a machine", ["read"], path)
    assert [each["warm"] for each in json.loads(path.read_text())["results"]] == [0.02, 0.2]

    results.write_tables(path, page)
    cells = "| read | 5,000 | 1.50 s | 200 ms | a, 100 ms | **0.5x** | 5.0x | - |"
    assert page.read_text().endswith(f"{cells}\n\n<!-- end -->\nafter\n") and "old" not in page.read_text().split()


def test_the_page_shows_the_saved_results(tmp_path):
    page, text = tmp_path / "page.md", results.PAGE.read_text("utf-8")
    page.write_text(results.MARKED.sub(r"\1\3", text), "utf-8")
    results.write_tables(page=page)
    assert page.read_text("utf-8") == text
