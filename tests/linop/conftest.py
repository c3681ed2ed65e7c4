import pytest


@pytest.fixture
def uncompiled(monkeypatch):
    """For what no back end has a part in."""
    monkeypatch.setenv("LAZYTENSOR_BACKEND", "numpy")


@pytest.fixture
def default_backend(backend, monkeypatch):
    """`A @ x` takes no `backend=`."""
    monkeypatch.setenv("LAZYTENSOR_BACKEND", backend)
    return backend
