import pytest

from codegen.backends.registry import DEVICE_BACKENDS
from codegen.options import LOOP_FORMS
from tests.conftest import BACKENDS

EACH_FORM = [
    pytest.param((name, form), marks=pytest.mark.full, id=f"{name}-{form}")
    for name in BACKENDS
    if name in DEVICE_BACKENDS
    for form in LOOP_FORMS
]


@pytest.fixture(params=[*(pytest.param((name, ""), id=name) for name in BACKENDS), *EACH_FORM])
def backend(request, monkeypatch):
    """In the whole matrix, a device also takes every test with each form of loop forced."""
    name, form = request.param
    if form:
        monkeypatch.setenv("LAZYTENSOR_CUDA_LOOP", form)
    return name
