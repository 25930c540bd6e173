"""The whole cold command on a file of pairs, beside eflomal if that is installed, and streaming ten copies.

Run it as `python -m benchmarks.alignment corpus.pairs`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measured(folder: Path, *commands: list[str]) -> str:
    """Each gets an empty cache of compiled programs."""
    start, peak = time.perf_counter(), 0
    for command in commands:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"failed: {' '.join(command)}")
        peak = max(peak, usage.ru_maxrss)
    return f"{time.perf_counter() - start:.1f} s, {peak / 2**20:.2f} GB"


def main(path: str) -> None:
    emjax = [sys.executable, "-m", "emjax"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        copies = [str(shutil.copy(path, folder / f"{number}.pairs")) for number in range(10)]
        print("fit:", measured(folder, [*emjax, "fit", copies[0], "--out", "model"]), flush=True)
        print("predict:", measured(folder, [*emjax, "predict", "model", copies[0]]), flush=True)
        if peer := shutil.which("eflomal-align"):
            print("eflomal:", measured(folder, [peer, "-i", copies[0], "-f", "forward", "-r", "reverse"]), flush=True)
        print("fit, ten copies:", measured(folder, [*emjax, "fit", *copies, "--stream", "--out", "model"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
