import os
import tempfile

import pytest

from codegen.backends import registry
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


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the whole matrix, not a sample")


def pytest_configure(config):
    if "LAZYTENSOR_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="lazytensor-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["LAZYTENSOR_CACHE_DIR"] = folder.name


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param
