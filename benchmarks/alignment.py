"""The whole cold commands on a file of pairs, beside eflomal if that is installed.

Run it as `python -m benchmarks.alignment corpus.pairs [--gold gold.pairs] [--copies 10]`.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import emjax
from emjax.data.pairs import given_links

EMJAX = [sys.executable, "-m", "emjax"]


def measured(name: str, folder: Path, command: list[str]) -> str:
    """Its output. It gets an empty cache of compiled programs."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
    with (folder / "output").open("w") as output:
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, env=environment, stdout=output).pid, 0)
        seconds = time.perf_counter() - start
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    work, memory = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20
    print(f"{name}: {seconds:.1f} s, {work:.1f} s of processor time, {memory:.2f} GB", flush=True)
    return (folder / "output").read_text()


def links_in(text: str) -> list[set]:
    return [{tuple(map(int, link.split("-"))) for link in line.split()} for line in text.splitlines()]


def score(name: str, links: list[set], gold: str | None) -> None:
    if gold is not None:
        scored = [(own, *given) for own, given in zip(links, given_links(emjax.read(gold)), strict=False) if given]
        print(f"{name}: AER {100 * emjax.metrics.alignment_scores(*zip(*scored, strict=True))['AER']:.1f}%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=os.path.abspath)
    parser.add_argument("--gold", help="the first lines of the corpus, with links on those that are to be scored")
    parser.add_argument("--copies", type=int, help="only stream this many copies of the corpus")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, fit = Path(name), [*EMJAX, "fit", "--out", "model"]
        if options.copies:
            measured(f"fit, {options.copies} copies", folder, [*fit, "--stream", *[options.corpus] * options.copies])
            return
        measured("fit", folder, [*fit, options.corpus])
        score(
            "emjax", links_in(measured("predict", folder, [*EMJAX, "predict", "model", options.corpus])), options.gold
        )
        if peer := shutil.which("eflomal-align"):
            measured("eflomal", folder, [peer, "-i", options.corpus, "-f", "forward", "-r", "reverse"])
            directions = (links_in((folder / each).read_text()) for each in ("forward", "reverse"))
            score("eflomal, intersected", list(map(set.intersection, *directions)), options.gold)


if __name__ == "__main__":
    main()
