import pytest

from codegen.backends.cpu.runtime import CpuExecutable
from tests.conftest import BACKENDS


@pytest.fixture(autouse=True)
def _default_settings(monkeypatch):
    for name in "BACKEND", "CUDA_LOOP", "DISABLE", "NUM_THREADS", "STRESS":
        monkeypatch.delenv(f"LAZYTENSOR_{name}", raising=False)


@pytest.fixture(params=[name for name in BACKENDS if name != "numpy"])
def fusing(request):
    """Each back end that runs a Program."""
    return request.param


@pytest.fixture
def executables(monkeypatch):
    """The CPU executables that are planned during the test."""
    made, plan = [], CpuExecutable.__init__

    def recording(self, *arguments):
        plan(self, *arguments)
        made.append(self)

    monkeypatch.setattr(CpuExecutable, "__init__", recording)
    return made
