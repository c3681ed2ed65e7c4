import pytest

from codegen.backends import registry
from codegen.backends.cuda import sim
from codegen.options import LOOP_FORMS
from tests.conftest import BACKENDS


@pytest.fixture(autouse=True)
def _default_settings(monkeypatch):
    for name in "BACKEND", "CUDA_LOOP", "DISABLE", "STRESS":
        monkeypatch.delenv(f"LAZYTENSOR_{name}", raising=False)


@pytest.fixture(params=[name for name in BACKENDS if name in registry.DEVICE_BACKENDS])
def gpu(request):
    """The name of each back end that has a device here."""
    return request.param


@pytest.fixture(params=LOOP_FORMS)
def form(request, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_CUDA_LOOP", request.param)
    return request.param


@pytest.fixture
def simulator():
    return sim.open_device()
