import os
import tempfile

import pytest

BACKENDS = os.environ.get("LAZYTENSOR_TEST_BACKENDS", "numpy,cpu,cuda-sim").split(",")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the whole matrix, not a sample")


def pytest_configure(config):
    if "LAZYTENSOR_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="lazytensor-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["LAZYTENSOR_CACHE_DIR"] = folder.name


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        items[:] = [item for item in items if "full" not in item.keywords]


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param
