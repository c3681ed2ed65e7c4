import gc
import importlib
import math
import os
import signal
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest

from codegen.backends import families, registry
from codegen.backends.cuda import serial
from codegen.errors import BackendUnavailableError


def _backends():
    if named := os.environ.get("LAZYTENSOR_TEST_BACKENDS"):
        return named.split(",")
    everywhere = ["numpy", "cpu", "cuda-sim"]
    try:
        registry.open_device("cuda")
    except BackendUnavailableError:
        return everywhere
    return [*everywhere, "cuda"]


BACKENDS = _backends()
TURNS = "cpu", "cuda-sim"


def sampled_on(sampled):
    """Every back end as a parameter. Only `--full` runs the others, as compiling takes time."""
    return [pytest.param(name, marks=[pytest.mark.full] * (name != sampled)) for name in BACKENDS]


compiled_only_in_full = pytest.mark.parametrize("backend", sampled_on("numpy"))


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the whole matrix, not a sample")


def pytest_configure(config):
    # A shell starts background jobs with Ctrl-C ignored, and tests of endless loops rely on it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["LAZYTENSOR_VERIFY"] = "1"
    if "LAZYTENSOR_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="lazytensor-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["LAZYTENSOR_CACHE_DIR"] = folder.name


def _sample(items):
    """The cases of a test take turns on the back ends that compile, and `one_in` thins them."""
    groups = defaultdict(list)
    for item in items:
        backend = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
        groups[item.path, item.originalname, backend].append(item)
    kept = set()
    for (*test, backend), group in groups.items():
        takes_turns = backend in TURNS and all(len(groups.get((*test, x), ())) > 1 for x in TURNS)
        marker = group[0].get_closest_marker("one_in")
        step = marker.args[0] if marker and backend in (None, *TURNS) else 1 + takes_turns
        kept.update(group[step > 1 and backend == TURNS[1] :: step])
    return [item for item in items if item in kept or item.get_closest_marker("gpu")]


@pytest.hookimpl(tryfirst=True)  # before `-m` reads the marks
def pytest_collection_modifyitems(config, items):
    for item in items:
        given = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if any(isinstance(each, str) and each == "cuda" for each in given):
            item.add_marker("gpu")
    if not config.getoption("--full"):
        items[:] = _sample([item for item in items if not item.get_closest_marker("full")])


@pytest.fixture(autouse=True, scope="module")
def _short_collections():
    """Or each full collection would walk all that earlier modules have imported and kept."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _first_sight():
    """A program's source must not depend on the sizes that other tests have given it."""
    families._first_sizes.clear()


@pytest.fixture(autouse=True)
def _on_the_device(monkeypatch):
    """Serial programs are to try the CUDA kernels too, and not be handed to the host."""
    monkeypatch.setattr(serial, "WORTHWHILE", math.inf)


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def default_backend(backend, monkeypatch):
    """For what takes no `backend=`, such as `A @ x`."""
    monkeypatch.setenv("LAZYTENSOR_BACKEND", backend)
    return backend


@pytest.fixture
def uncompiled(monkeypatch):
    """For what no back end has a part in."""
    monkeypatch.setenv("LAZYTENSOR_BACKEND", "numpy")


@pytest.fixture
def import_example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    return importlib.import_module


@pytest.fixture
def run_example(import_example, monkeypatch, tmp_path, capsys):
    """Runs one into `tmp_path`, with some of its constants changed, and gives what it printed."""

    def run(name, *arguments, **constants):
        module = import_example(name)
        for constant, value in constants.items():
            monkeypatch.setattr(module, constant, value)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments), "--out", str(tmp_path)])
        module.main()
        return capsys.readouterr().out

    return run


@pytest.fixture
def example(run_example, tmp_path):
    """`run_example`, for one that must also draw a picture under its own name."""
    imread = pytest.importorskip("matplotlib.image").imread

    def run(name, *arguments, **constants):
        printed = run_example(name, *arguments, **constants)
        assert imread(tmp_path / f"{name}.png").std() > 0
        return printed

    return run
