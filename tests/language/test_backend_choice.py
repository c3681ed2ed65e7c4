"""Which back end runs, where results live, and what a new process has to do."""

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import assert_same, run_python

X = np.arange(3.0)


@pytest.fixture(autouse=True)
def no_default(monkeypatch):
    monkeypatch.delenv("LAZYTENSOR_BACKEND", raising=False)


@pytest.fixture
def device(backend):
    return backend if backend.startswith("cuda") else "cuda-sim"


def double(x):
    return x * 2


def test_the_option_decides_then_the_environment_then_the_data(monkeypatch):
    on_device = lt.to_device(X, "cuda-sim")
    state = lt.shared(X, backend="cuda-sim")
    assert lt.jit(double).explain(X).backend == "cpu"
    assert lt.jit(double).explain(on_device).backend == "cuda-sim"
    assert lt.function([], state * 2).explain().backend == "cuda-sim"
    monkeypatch.setenv("LAZYTENSOR_BACKEND", "numpy")
    assert lt.jit(double).explain(on_device).backend == "numpy"
    assert lt.jit(double, backend="cpu").explain(on_device).backend == "cpu"


def test_an_unknown_name_in_the_environment_raises(monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_BACKEND", "gpu")
    with pytest.raises(ValueError, match="LAZYTENSOR_BACKEND is 'gpu'"):
        lt.jit(double)(X)


def test_results_are_on_the_device_if_any_input_was(backend, device):
    f, host = lt.jit(lambda a, b: a + b, backend=backend), X.copy()
    resident = lt.to_device(X, device)
    assert type(f(X, X)) is np.ndarray
    assert type(f(resident, host)) is type(resident)
    host[0] = 5  # uploaded at every call
    assert_same(lt.to_host(f(resident, host)), X + host)


def test_to_device_and_to_host_move_the_arrays_of_a_nest(device):
    nest = lt.to_device({"x": [X, X.reshape(3, 1)[::-1]], "rate": 0.5, "name": "a"}, device)
    assert not isinstance(nest["x"][0], np.ndarray)
    assert lt.to_device(nest, device)["x"][0] is nest["x"][0]
    back = lt.to_host(nest)
    assert_same(back.pop("x"), [X, X[::-1, None]])
    assert back == {"rate": 0.5, "name": "a"}


def test_importing_loads_no_heavy_package():
    source = """
        import sys, lazytensor
        print([name for name in ("scipy", "sympy", "networkx", "cupy") if name in sys.modules])
    """
    assert run_python(source) == "[]"


def test_submodules_load_on_first_use():
    source = """
        import sys, lazytensor as lt
        print("lazytensor.linalg" in sys.modules, lt.linalg.__name__, hasattr(lt, "nonsense"))
    """
    assert run_python(source) == "False lazytensor.linalg False"


def test_without_a_compiler_the_default_warns_once_and_a_named_back_end_raises():
    source = """
        import warnings, numpy as np, lazytensor as lt
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            f = lt.jit(lambda x: x + 1)
            print(f(np.ones(2)), float(lt.ones(3).sum()), f.explain(np.ones(3)).backend)
        print(len(caught), "pip install ziglang" in str(caught[0].message))
        try:
            lt.jit(lambda x: x + 1, backend="cpu")(np.ones(2))
        except RuntimeError as error:
            print("needs a C compiler" in str(error))
    """
    assert run_python(source, CC="/nonexistent").splitlines() == [
        "[2. 2.] 3.0 numpy",
        "1 True",
        "True",
    ]


def test_with_a_compiler_that_cannot_build_the_default_is_numpy_too():
    source = """
        import warnings, numpy as np, lazytensor as lt
        with warnings.catch_warnings(record=True) as caught:
            print(lt.jit(lambda x: x + 1)(np.ones(2)), len(caught), caught[0].message)
    """
    printed = run_python(source, CC="false", LAZYTENSOR_BACKEND=None)
    assert printed.startswith("[2. 2.] 1 lazytensor is using its NumPy") and "failed" in printed


def test_cuda_without_a_gpu_is_an_error_and_no_fallback():
    source = """
        import numpy as np, lazytensor as lt
        try:
            lt.jit(lambda x: x + 1, backend="cuda")(np.ones(2))
        except RuntimeError as error:
            print(type(error).__name__)
    """
    assert run_python(source, CUDA_VISIBLE_DEVICES="") == "BackendUnavailableError"


def test_a_new_process_with_a_warm_cache_compiles_nothing(tmp_path):
    source = """
        import numpy as np, lazytensor as lt
        f = lt.jit(lambda x: lt.fori_loop(0, 3, lambda i, y: y / y.sum() + i, x), backend="cpu")
        f(np.ones(9))
        print(tuple(lt.cache_info()))
    """
    cold, warm = (
        run_python(source, LAZYTENSOR_CACHE_DIR=str(tmp_path), PYTHONHASHSEED=k) for k in "12"
    )
    assert (cold, warm) == ("(1, 1, 0)", "(1, 0, 1)")
