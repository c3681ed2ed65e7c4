"""Formulas in and out, against sympy's own evaluation, and stencils against calculus."""

import numpy as np
import pytest
import sympy as sp

import lazytensor as lt
from tests.helpers import assert_close, assert_same, run_python, uniform

x, y, z = sp.symbols("x y z")
X, Y = 0.5 + 0.4 * uniform(7), 2.5 + uniform(7, seed=1)

FORMULAS = [
    *(f(x) for f in (sp.sin, sp.cos, sp.tan, sp.sec, sp.csc, sp.cot, sp.asin, sp.acos, sp.atan)),
    *(f(x) for f in (sp.sinh, sp.cosh, sp.tanh, sp.sech, sp.csch, sp.coth, sp.asinh, sp.atanh)),
    *(f(y) for f in (sp.asec, sp.acsc, sp.acot, sp.acosh, sp.acoth, sp.acsch, sp.exp, sp.log)),
    *(f(x - y) for f in (sp.Abs, sp.sign, sp.floor, sp.ceiling, sp.frac, sp.sinc)),
    sp.asech(x) + sp.log(x, y, evaluate=False) + sp.atan2(x, -y) + sp.Mod(y, x),
    sp.pi * x**3 / 7 - sp.sqrt(2) / y**2 + sp.gamma(sp.Rational(1, 3)) * x ** sp.Rational(-3, 2),
    x**y + y ** sp.Rational(-1, 3) + 2**x + x**20 + y**-17 + x**0.3,
    sp.Min(x, y - 2, sp.Rational(1, 2)) * sp.Max(x, y - 2) + sp.Heaviside(x - sp.S.Half),
    sp.Piecewise((1, (x < 0.4) | (y >= 3)), (sp.E, ~((x > 0.7) & sp.Ne(y, 2))), (0, True)),
    sp.Abs(x + sp.I * y) + sp.arg(x - sp.I * y) + sp.im(sp.exp(sp.I * x)),
]


def evaluated(formula, values):
    """Point by point, in sympy's arbitrary precision."""
    points = [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
    return np.array([float(formula.subs(point)) for point in points])


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.full)])
def test_formulas_have_sympys_values_in_the_arrays_precision(backend, dtype):
    a, b = X.astype(dtype), Y.astype(dtype)
    actual = lt.jit(lambda a, b: lt.from_sympy(FORMULAS, {x: a, y: b}), backend=backend)(a, b)
    values = {x: a.tolist(), y: b.tolist()}
    assert_close(actual, [evaluated(formula, values).astype(dtype) for formula in FORMULAS])


def test_numbers_and_integers_do_not_promote():
    single = X.astype(np.float32)
    formula = sp.sin(y) * x + 1 / z
    actual = lt.from_sympy(formula, {x: single, y: 0.3, z: np.arange(1, 8)})
    assert_close(actual, np.float32(np.sin(0.3) * X + 1 / np.arange(1, 8)))
    assert_same(lt.from_sympy(x**-2 + 10**30, {x: 2}), 1e30)


def test_a_quotient_is_rounded_once():
    assert_same(lt.from_sympy(x / y, {x: X, y: Y}), X / Y)


def test_a_piecewise_without_a_default_is_nan_elsewhere():
    assert_same(lt.from_sympy(sp.Piecewise((x, x > 0)), {x: [-1.0, 2.0]}), np.array([np.nan, 2]))


def test_matrices_add_their_axes_last_and_nests_keep_their_form():
    jacobian = sp.Matrix([x * y, x + 2, sp.sin(y)]).jacobian([x, y])
    found = lt.from_sympy({"J": jacobian, "rest": (x > 0.5, [3])}, {x: X, y: Y})
    expected = np.array([[[b, a], [1, 0], [0, np.cos(b)]] for a, b in zip(X, Y, strict=True)])
    assert_close(found["J"], expected)
    assert_same(found["rest"], (X > 0.5, [3.0]))


def test_matrix_symbols_and_functions_of_time_can_be_bound():
    A, q, a = sp.MatrixSymbol("A", 2, 2), sp.Function("q")(z), uniform((2, 2))
    assert_close(lt.from_sympy(A * A.T + sp.Identity(2), {A: a}), a @ a.T + np.eye(2))
    assert_close(lt.from_sympy((q**2).diff(z), {q: X, q.diff(z): Y}), 2 * X * Y)


def test_deep_and_much_shared_expressions_are_read_once():
    formula, expected = x, X
    for _ in range(1500):
        twice = sp.Add(formula, formula, evaluate=False)
        formula, expected = sp.cos(twice, evaluate=False), np.cos(expected + expected)
    assert_same(lt.evaluate(lt.from_sympy(formula, {x: X}), backend="numpy"), expected)


@pytest.mark.parametrize(
    ("formula", "values", "kind", "message"),
    [
        (x + y, {x: 1.0}, ValueError, "'y' has no value"),
        (x, {sp.Symbol("x", real=True): 1.0}, ValueError, "assumptions differ"),
        (sp.Function("sin")(x), {x: 1.0}, ValueError, r"'sin\(x\)' has no value"),
        (sp.besselj(0, x), {x: 1.0}, NotImplementedError, "besselj"),
        (sp.Integral(x, (x, 0, y)), {y: 1.0}, NotImplementedError, "Integral"),
        (sp.Derivative(x**2, x), {x: 1.0}, NotImplementedError, "Derivative"),
        ("x + 1", {x: 1.0}, TypeError, "never parsed"),
        (x, {"x": 1.0}, TypeError, "sympy symbols"),
        (x, [1.0], TypeError, "dict"),
    ],
)
def test_what_cannot_be_read_is_named(formula, values, kind, message):
    with pytest.raises(kind, match=message):
        lt.from_sympy(formula, values)


def test_a_scalar_graph_gives_its_formula_with_exact_constants():
    a, b = lt.tensor("x", ()), lt.tensor("y", (), "float32")
    t = 0.1 * lt.sin(2 * np.pi * a) + a**2 * (1 / 3) - lt.where(b > 0.7, lt.sqrt(b), np.e)
    branch = sp.Piecewise((sp.sqrt(y), y > sp.Rational(7, 10)), (sp.E, True))
    assert lt.to_sympy(t) == sp.sin(2 * sp.pi * x) / 10 + x**2 / 3 - branch
    for value in (*uniform(20), 1e-300, 5e-324, 1.7e308, 2.0**60):
        assert float(lt.to_sympy(a * value) / x) == value


def test_array_graphs_survive_a_round_trip():
    def program(xp, m, v):
        w = xp.concat([v[::-2], xp.max(m, axis=1)]) * xp.arange(4)
        w[1:3] = xp.log1p(abs(m @ v))
        mixed = xp.hypot(w, 2) + (w > 0.1) + xp.any(m > 0.5) - xp.cbrt(w) + xp.trunc(9 * w)
        return mixed, m.T @ m + np.diag([1.5, 2, 3]), xp.exp(m)[None] - xp.mean(v)

    m, v = uniform((2, 3)), uniform(3, seed=1)
    tensors = program(lt, lt.tensor("m", m.shape), lt.tensor("v", v.shape))
    formulas = [lt.to_sympy(t) for t in tensors]
    assert formulas[1].is_Matrix
    again = lt.from_sympy(formulas, {sp.IndexedBase("m"): m, sp.IndexedBase("v"): v})
    assert_close(lt.evaluate(again, backend="numpy"), program(np, m, v))


def test_what_has_no_formula_is_named():
    a = lt.tensor("x", ())
    for t, kind, message in [
        (lt.fori_loop(0, 3, lambda _, c: c * c, a), NotImplementedError, "loop at test_sympy"),
        (lt.nextafter(a, 1), NotImplementedError, "nextafter"),
        (a + lt.tensor("x", ()), ValueError, "named 'x'"),
        (a + lt.shared(1.0), TypeError, "shared value"),
        (lt.tensor("big", (1000, 1000)).sum(), ValueError, "too large"),
    ]:
        with pytest.raises(kind, match=message):
            lt.to_sympy(t)


def test_sympy_is_imported_on_use():
    assert run_python("import sys, lazytensor; print('sympy' in sys.modules)") == "False"


def test_stencils_match_numpy_and_the_textbook(backend):
    def derivatives(u, h):
        return (
            lt.finite_difference(u, 0, accuracy=1, spacing=h),
            lt.finite_difference(u, 1, spacing=h),
            lt.finite_difference(u, 1, 2, 4, boundary="periodic"),
            lt.finite_difference(u, 0, 2, boundary="valid"),
        )

    u = uniform((6, 9), np.float32)
    weights = zip(range(-2, 3), [-1, 16, -30, 16, -1], strict=True)
    expected = (
        np.gradient(u, 0.3, axis=0),
        np.gradient(u, 0.3, axis=1, edge_order=2),
        sum(w * np.roll(u, k, 1) for k, w in weights) / 12,
        np.diff(u, 2, axis=0),
    )
    assert_close(lt.jit(derivatives, backend=backend)(u, np.float64(0.3)), expected)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize("accuracy", [1, 2, 3, 6])
def test_stencils_are_exact_on_polynomials_up_to_the_edges(order, accuracy):
    polynomial = np.polynomial.Polynomial(uniform(order + accuracy))
    for n in order + accuracy, 13:
        grid, h = np.linspace(-1, 1, n, retstep=True)
        found = lt.finite_difference(polynomial(grid), 0, order, accuracy, h)
        assert_close(
            lt.evaluate(found, backend="numpy"), polynomial.deriv(order)(grid), double=1e-9
        )


@pytest.mark.parametrize(
    ("boundary", "accuracy"), [("one-sided", 2), ("one-sided", 6), ("periodic", 8), ("periodic", 2)]
)
@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_a_laplacian_is_one_kernel(target, boundary, accuracy):
    def step(u, h):
        return u + sum(lt.finite_difference(u, k, 2, accuracy, h, boundary) for k in (0, 1))

    plan = lt.jit(step, backend=target).explain(np.zeros((500, 500)), 0.1)
    assert plan.kernels_per_iteration == 1, plan


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"order": 0}, ValueError, "at least 1"),
        ({"accuracy": 8}, ValueError, "needs 9 points"),
        ({"boundary": "wall"}, ValueError, "'wall'"),
        ({"spacing": X}, TypeError, "one real number"),
        ({"axis": 1}, np.exceptions.AxisError, "axis 1"),
    ],
)
def test_a_bad_stencil_is_refused(options, kind, message):
    with pytest.raises(kind, match=message):
        lt.finite_difference(X, **options)
