import dataclasses

import numpy as np
import pytest
import scipy.sparse as sp

import lazytensor as lt
from tests.helpers import assert_close, assert_names_line, assert_same, integers

full = pytest.mark.full


def untidy(dtype="f8", kind=sp.csr_array):
    """With duplicates, unsorted indices, an explicit zero, and empty rows at both ends."""
    data = np.array([1, 2, 3, 0, 5, 6, 7]) * (1 + 2j if np.dtype(dtype).kind == "c" else 1)
    return kind((data.astype(dtype), [3, 1, 1, 0, 2, 3, 3], [0, 0, 3, 3, 5, 7, 7]), shape=(6, 4))


def products(a, x, y):
    """`x` has a row for each column of `a`, and `y` one for each row."""
    return [
        *(a @ x[:, 0], a @ x, a.dot(x[:, :1]), (x[0, 0] * a) @ x, (a * x[0, 0]) @ x),
        *(y[:, 0] @ a, y.T @ a, a.T @ y, a.conj().T @ y[:, 1], (-2 * a) @ x),
        (a / (x[0, 0] / x[0, 0] * 2)) @ x,
    ]


def as_argument(backend, function, a, *dense):
    return lt.jit(function, backend=backend)(a, *dense)


def as_capture(backend, function, a, *dense):
    return lt.jit(lambda *traced: function(a, *traced), backend=backend)(*dense)


@pytest.mark.parametrize(
    ("passed", "a", "dtype"),
    [
        (as_argument, untidy("c8"), "f8"),
        (as_capture, untidy("f4", sp.csr_matrix), "f4"),
        pytest.param(as_argument, untidy("i4").tocsc(), "f4", marks=full),
        pytest.param(as_capture, untidy("i8").tocoo(), "c16", marks=full),
        pytest.param(as_argument, sp.csr_array((6, 4)), "f8", marks=full),
        pytest.param(as_argument, sp.csr_array((0, 4)), "f8", marks=full),
    ],
)
def test_products_agree_with_scipy(backend, passed, a, dtype):
    x, y = integers((4, 2), dtype), integers((a.shape[0], 3), dtype)
    expected = products(a.toarray(), x, y)
    assert_same(passed(backend, products, a, x, y), expected, zero_signs=False)


@pytest.mark.parametrize("passed", [as_argument, as_capture])
@pytest.mark.parametrize("kind", [sp.csr_array, sp.csr_matrix])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
def test_every_format_is_an_operand(passed, kind, format):
    def forms(a, x, y):
        return a @ x, y @ a, lt.matmul(a, x), np.matmul(y, a), a.dot(x)

    a, x, y = untidy(kind=kind).asformat(format), integers(4), integers(6)
    assert_same(passed("numpy", forms, a, x, y), [a @ x, y @ a, a @ x, y @ a, a @ x])


@pytest.mark.parametrize("format", ["csr", pytest.param("csc", marks=full)])
def test_an_argument_has_scipys_simple_methods(backend, format):
    def methods(a):
        assert (a.shape, a.T.shape, a.ndim, a.dtype, a.nnz) == ((6, 4), (4, 6), 2, "f8", 7)
        diagonals = [a.diagonal(k) for k in (0, 2, -1, -3, 5, -7)]
        return *diagonals, (a / 2).toarray(), (-a).T.astype("f4").toarray(), np.ones(6) @ a

    a = untidy().asformat(format)
    assert_same(as_argument(backend, methods, a), methods(a), zero_signs=False)


def test_stacks_multiply_as_dense_ones_do():
    a, x = untidy(), integers((3, 4, 6))
    actual = as_argument("numpy", lambda a, x: (a @ x, x @ a), a, x)
    assert_same(actual, (a.toarray() @ x, x @ a.toarray()))


def test_a_new_matrix_with_as_many_elements_does_not_retrace(backend):
    @dataclasses.dataclass
    class Problem:
        matrices: dict

    @lt.jit(backend=backend)
    def iterate(problem, x):
        a = problem.matrices["a"]
        return lt.fori_loop(0, 3, lambda _, x: x - 0.1 * (a.T @ (a @ x)), x)

    traces = lt.cache_info().traces
    for seed in (0, 1):
        a, x = sp.random_array((30, 20), density=0.1, format="csr", rng=seed), integers(20)
        step = np.eye(20) - 0.1 * (a.T @ a).toarray()
        assert_close(iterate(Problem({"a": a}), x), np.linalg.matrix_power(step, 3) @ x)
    assert lt.cache_info().traces == traces + 1


def test_an_attribute_of_self_counts_as_an_argument():
    class Model:
        @lt.jit(backend="numpy")
        def apply(self, x):
            return self.a @ x

    model, x = Model(), integers(4)
    for model.a in (untidy(), 2 * untidy()):
        assert_same(model.apply(x), model.a @ x)


def test_a_matrix_comes_back_as_scipys():
    a = untidy(kind=sp.csr_matrix)
    doubled = lt.jit(lambda a: lt.fori_loop(0, 2, lambda _, a: 2 * a, a).T, backend="numpy")(a)
    assert type(doubled) is sp.csc_matrix
    assert_same(doubled.toarray(), 4 * a.toarray().T)


def test_a_matrix_stays_on_a_device():
    a, x = untidy(), integers(4)
    resident = lt.to_device(a, "cuda-sim")
    assert_same(lt.to_host(lt.jit(lambda a, x: a @ x)(resident, x)), a @ x)
    assert_same(lt.to_host(resident).toarray(), a.toarray())


def test_placeholders_multiply_outside_a_trace():
    a, x = untidy(), lt.tensor("x", (4,))
    assert_same(lt.function([x], a @ x, backend="numpy")(integers(4)), a @ integers(4))


@pytest.mark.parametrize("passed", [as_argument, as_capture])
@pytest.mark.parametrize(
    ("kind", "call"),
    [
        (ValueError, lambda a, x: a @ x[:3]),  # here
        (ValueError, lambda a, x: x @ a),  # here
        (ValueError, lambda a, x: a @ x[0]),  # here
        (TypeError, lambda a, x: a * x),  # here
        (TypeError, lambda a, x: lt.matmul(a, a.T)),  # here
    ],
)
def test_misuse_is_an_error_at_the_users_line(passed, kind, call):
    with pytest.raises(kind) as caught:
        passed("numpy", call, untidy(), integers(4))
    assert_names_line(caught.value, call)


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        (AttributeError, lambda a, x: a.todense()),  # here
        (TypeError, lambda a, x: a + a),  # here
    ],
)
def test_what_a_traced_matrix_lacks_is_named(kind, call):
    with pytest.raises(kind, match="traced sparse matrix") as caught:
        as_argument("numpy", call, untidy(), integers(4))
    assert_names_line(caught.value, call)
