import gc
import os
import sys
import traceback
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The tests trace and compile far more than they compute. Variables reach the processes that tests start, too.
FLAGS = ["--xla_cpu_parallel_codegen_split_count=1"]
FLAGS += ["--xla_cpu_use_fusion_emitters=false"] if version("jaxlib").startswith("0.10.") else []
os.environ.setdefault("XLA_FLAGS", " ".join(FLAGS))
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "true")  # but for tests/structures
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # on small matrices, idle threads would spin
gc.set_threshold(200_000)

import jax  # noqa: E402
from jax.extend.core.primitives import dot_general_p  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def own_cache_folder(tmp_path_factory):
    """So that the command, run as a process, leaves nothing in the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="module")
def bounded_compiled_programs():
    """Each one holds memory mappings, and Linux allows a process only 65,530 before the compiler crashes."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()
        gc.collect()


def pytest_addoption(parser):
    parser.addoption("--whole-grid", action="store_true", help="train every cell of tests/test_grid.py, not a sample")


def pytest_make_parametrize_id(val, argname):
    """Workers must agree on each test's name, and the bytes of a file can hold the time at which it was made."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True, scope="session")
def products_ask_for_full_precision():
    """A GPU rounds the inputs of any other product to 10 bits, which no result on a CPU would show."""
    bind = dot_general_p.bind

    def checked(left, right, **options):
        if options["precision"] is None and left.dtype.kind in "fc":
            from_numpy = False  # if not, a transformation is repeating a product that was checked when it was made
            for frame, line in traceback.walk_stack(sys._getframe(1)):
                module = frame.f_globals.get("__name__", "")
                from_numpy |= module.startswith("jax._src.numpy")
                if not module.startswith("jax."):
                    assert not (from_numpy and module.startswith("emjax.")), (
                        f"{module}:{line} needs precision='highest'"
                    )
                    break
        return bind(left, right, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dot_general_p, "bind", checked)
        yield


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield
