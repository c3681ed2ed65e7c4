"""Compiled functions among threads, forked and spawned workers, and joblib's."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import assert_close, assert_same, integers, run_python


@lt.jit(static="power")
def total(x, power=2):
    return lt.sum(x**power)


class Model:
    def __init__(self, weights):
        self.weights = weights

    @lt.jit
    def apply(self, x):
        return self.weights @ x


def sent(value):
    return pickle.loads(pickle.dumps(value))


def test_threads_trace_compile_and_run_different_functions_at_once(backend):
    x = integers((40, 30))

    def work(k):
        f = lt.jit(lambda x: lt.fori_loop(0, 3, lambda _, y: y + k * y.max(), x), backend=backend)
        return [f(x + j) for j in range(3)]

    def expected(k, y):
        for _ in range(3):
            y = y + k * y.max()
        return y

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, [2, 3, 2, 5]))
    assert_same(results, [[expected(k, x + j) for j in range(3)] for k in (2, 3, 2, 5)])


def test_threads_lose_no_update_of_a_shared_value(backend):
    count = lt.shared(np.zeros(4), backend=backend)
    step = lt.function([], [], {count: count + 1}, backend=backend)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: step(), range(60)))
    assert_same(count.get(), np.full(4, 60.0))


def test_a_child_forked_while_another_thread_traces_can_trace():
    source = """
        import os, signal, threading, warnings, numpy as np, lazytensor as lt
        warnings.simplefilter("ignore", DeprecationWarning)
        parent, began, may_end = os.getpid(), threading.Event(), threading.Event()
        @lt.jit(backend="cpu")
        def f(x):
            if os.getpid() == parent:
                began.set()
                may_end.wait()
            return x + 1
        threading.Thread(target=f, args=(1,)).start()
        began.wait()
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(int(f(6)))
        may_end.set()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_python(source) == "7"


@pytest.mark.one_in(2)
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_run_after_the_pool_has_started(method, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_NUM_THREADS", "3")
    inputs = [integers((1500, 1500), seed=k) for k in range(3)]
    assert "on 3 threads" in str(total.explain(inputs[0]))
    total(inputs[0])
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        assert_same(list(pool.map(total, inputs)), [np.sum(x**2) for x in inputs])


@pytest.mark.full
def test_joblib_copies_the_functions_of_a_script():
    source = """
        import joblib, numpy as np, lazytensor as lt
        scale = 3
        @lt.jit(static="depth")
        def f(x, *, depth=2):
            return f(x * scale, depth=depth - 1) if depth else x.sum()
        x = lt.tensor("x", (2,))
        functions = f, lt.jit(lt.grad(f)), lt.jit(lambda x: -x), lt.function([x], x + 1)
        f(np.ones(2))
        jobs = (joblib.delayed(each)(np.ones(2)) for each in functions)
        print(*joblib.Parallel(2)(jobs))
    """
    assert run_python(source) == "18.0 [9. 9.] [-1. -1.] [2. 2.]"


def test_an_importable_function_keeps_its_programs_and_others_their_settings(backend):
    assert sent(total) is total and copy.deepcopy(total) is total
    plain = sent(lt.jit(np.sum, static="axis", backend=backend))
    assert_same(plain(np.eye(2), axis=0), np.ones(2))
    assert f'"{backend}"' in str(plain.explain(np.eye(2), axis=0))
    model = Model(2 * np.eye(2))
    assert_same([sent(f)(np.ones(2)) for f in (model.apply, sent(model).apply)], [[2.0, 2.0]] * 2)


@pytest.mark.one_in(2)
def test_a_function_is_pickled_with_its_shared_values_however_deep_it_is(backend):
    state, x = lt.shared(np.zeros(3), backend=backend), lt.tensor("x", (3,))
    y = lt.fori_loop(0, 2, lambda _, y: y + lt.sort(x), state)
    for _ in range(400):
        y = (y + 3) - 3
    step = lt.function([x], y.sum(), {state: y}, backend=backend)
    step(np.ones(3))
    new_step, new_state = sent((step, state))
    assert lt.to_host(new_step(x=np.array([3.0, 2, 1]))) == 18
    assert_same([state.get(), new_state.get()], [np.full(3, 2.0), np.array([4.0, 6, 8])])


def test_a_problem_and_its_result_are_pickled():
    operator = lt.linop.Diagonal(np.full(8, 2.0)) @ lt.linop.Wavelet((8,), "haar", level=1)
    problem = lt.loss.LeastSquares(operator, np.arange(8.0)), lt.prox.L1(0.0), np.zeros(8)
    result = sent(lt.solvers.fista(*sent(problem), tol=1e-10, backend="numpy"))
    assert result.status == "converged"
    assert_close(operator @ result.x, np.arange(8.0), double=1e-8)
