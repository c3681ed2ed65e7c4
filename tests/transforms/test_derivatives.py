import numpy as np
import pytest
import scipy.optimize
import scipy.special

import lazytensor as lt
from tests.helpers import assert_close, assert_same, uniform

X = uniform(5)


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def test_arrays_in_give_arrays_out_that_match_scipy():
    value, gradient = lt.value_and_grad(rosenbrock)(X)
    assert type(gradient) is np.ndarray
    assert_close((value, gradient), (scipy.optimize.rosen(X), scipy.optimize.rosen_der(X)))
    assert_close(lt.hessian(rosenbrock)(X), scipy.optimize.rosen_hess(X))


def test_a_gradient_by_shared_values_trains_as_in_theano(backend):
    a, b = uniform((6, 3)), uniform(6, seed=1)
    x, target = lt.shared(np.zeros(3), backend=backend), lt.tensor("b", (6,))
    cost = 0.5 * lt.sum((a @ x - target) ** 2)
    step = lt.function([target], cost, updates={x: x - 0.1 * lt.grad(cost, x)}, backend=backend)
    expected = np.zeros(3)
    for _ in range(3):
        step(b)
        expected -= 0.1 * a.T @ (a @ expected - b)
    assert_close(x.get(), expected)


def test_nests_aux_and_unused_arguments(backend):
    def loss(params, scale, name):
        return lt.sum(params["w"] ** 2) * scale, {name: params["b"] + 1}

    params = {"w": X.astype("f4"), "b": np.ones(2)}
    compiled = lt.jit(lt.value_and_grad(loss, (0, 1), has_aux=True), backend=backend)
    (value, aux), (by_params, by_scale) = compiled(params, 3.0, "label")
    assert_close((by_params["w"], by_params["b"]), (6 * params["w"], np.zeros(2)))
    assert_close((value, aux["label"]), (3 * np.sum(params["w"] ** 2), np.full(2, 2.0)))
    assert by_scale == pytest.approx(np.sum(X**2), rel=1e-6)


def test_the_gradient_by_a_complex_value_is_the_direction_of_ascent():
    a, z, b = (uniform(shape) + 1j * uniform(shape, seed=1) for shape in ((4, 3), 3, 4))
    gradient = lt.grad(lambda z: lt.sum(abs(a @ z - b) ** 2) / 2)(z)
    assert_close(gradient, a.conj().T @ (a @ z - b))
    assert_close(lt.linear_transpose(lambda z: a @ z, z)(b)[0], a.T @ b)
    assert_close(lt.jacobian(lambda z: a @ (z * z), holomorphic=True)(z), 2 * a * z)


def test_jacobians_have_the_outputs_axes_first_in_either_mode():
    a = uniform((2, 3, 5))
    wide, tall = lt.jacobian(lambda x: (a @ x)[0])(X), lt.jacobian(lambda x: a @ x)(X)
    assert_close((wide, tall), (a[0], a))
    ((by_x, by_y),) = lt.jacobian(lambda x, y: (x * y,), (0, 1))(X, 2.0)
    assert_close((by_x, by_y), (2 * np.eye(5), X))


def test_third_derivatives_and_nested_closures_are_not_confused():
    assert_close(lt.grad(lt.grad(lt.grad(lt.sin)))(0.3), -np.cos(0.3))
    assert lt.grad(lambda x: x * lt.grad(lambda y: x + y)(1.0))(1.0) == 1


def test_log_add_exp_is_smooth_at_ties_and_finite_at_extremes(backend):
    x = np.array([-1e4, -30, 0, 2, 1e4])
    first = lt.grad(lambda x: lt.logaddexp(0, x))
    found = lt.jit(lambda x: (lt.vmap(first)(x), lt.vmap(lt.grad(first))(x)), backend=backend)(x)
    assert_close(found, (scipy.special.expit(x), scipy.special.expit(x) * scipy.special.expit(-x)))


@pytest.mark.parametrize("steps", [0, 1, 127, 128, 129, 9000, 40_000])
def test_checkpoints_give_the_gradient_for_any_number_of_steps(steps, backend):
    if steps > 200 and backend != "cpu":
        pytest.skip("too slow in Python")
    x, expected = 1.2, 1.0
    for k in range(steps):
        x, expected = (
            x + 1e-4 * np.sin(x * (k % 3)),
            expected * (1 + 1e-4 * (k % 3) * np.cos(x * (k % 3))),
        )
    assert_close(lt.jit(lt.grad(_drift), backend=backend)(1.2, steps), expected, double=1e-10)


def _drift(x, steps):
    return lt.fori_loop(0, steps, lambda k, x: x + 1e-4 * lt.sin(x * (k % 3)), x)


def test_ten_thousand_steps_of_a_stencil_are_reversed_in_under_100_mb():
    def final_energy(u):
        def step(_, u):
            around = sum(lt.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
            return u + 0.1 * (around - 4 * u) + 0.01 * u * (1 - u * u)

        return lt.sum(lt.fori_loop(0, 10_000, step, u) ** 2)

    plan = lt.jit(lt.grad(final_energy), backend="cpu").explain(np.zeros((256, 256), "f4"))
    assert plan.peak_bytes < 100e6


def test_reversing_a_scan_costs_a_row_for_each_step():
    def total(rows):
        return lt.scan(lambda x, row: (lt.tanh(x + row), x), rows[0], rows)[1].sum()

    rows = np.zeros((5000, 100))
    plan = lt.jit(lt.grad(total), backend="cpu").explain(rows)
    assert plan.bytes_per_iteration < 40 * rows[0].nbytes


def test_the_gradient_of_a_logistic_loss_reads_the_matrix_once():
    a, y = np.zeros((4000, 200)), np.ones(4000)
    gradient = lt.grad(lambda w, a, y: lt.mean(lt.logaddexp(0, -y * (a @ w))))
    assert lt.jit(gradient, backend="cpu").explain(a[0], a, y).bytes_per_iteration < 1.1 * a.nbytes


def test_a_branch_that_is_not_taken_leaks_no_nan(backend):
    def root(x):
        return lt.cond(x > 0, lambda: lt.sqrt(x), lambda: -x)

    x = np.array([4.0, 0.0, -1.0])
    gradient = lt.jit(lt.grad(lambda x: lt.vmap(root)(x).sum()), backend=backend)
    assert_same(gradient(x), np.array([0.25, -1, -1]))


def test_stop_gradient_holds_in_loops_and_both_modes():
    def f(x):
        return lt.fori_loop(0, 2, lambda _, y: y * lt.stop_gradient(x), x)

    assert (lt.grad(f)(3.0), lt.jvp(f, (3.0,), (1.0,))[1]) == (9, 9)


@lt.custom_vjp
def _exp_by_numpy(x):
    return lt.callback(np.exp, x, x, pure=True)


_exp_by_numpy.defvjp(lambda x: (_exp_by_numpy(x),) * 2, lambda y, ct: (y.conj() * ct,))


def test_a_custom_rule_serves_every_transformation(backend):
    def everything(x):
        twice = lt.grad(lambda x: lt.fori_loop(0, 2, lambda _, y: _exp_by_numpy(y), x).sum())(x)
        mapped = lt.grad(lambda x: lt.vmap(_exp_by_numpy)(x).sum())(x)
        second = lt.vmap(lt.grad(lt.grad(_exp_by_numpy)))(x)
        along = lt.jvp(_exp_by_numpy, (x + 1j,), (x + 2j,))[1]
        return twice, mapped, second, along

    expected = np.exp(X + np.exp(X)), np.exp(X), np.exp(X), np.exp(X + 1j) * (X + 2j)
    assert_close(lt.jit(everything, backend=backend)(X), expected)


def test_a_custom_rule_replaces_the_true_one_but_not_for_what_it_captures():
    def f(x, scale):
        clipped = lt.custom_vjp(lambda limit, x: x * scale, nondiff_argnums=(0,))
        clipped.defvjp(
            lambda limit, x: (x * scale, None), lambda limit, _, ct: (lt.clip(ct, -limit, limit),)
        )
        return 10 * clipped(2.0, x)

    assert lt.grad(f, (0, 1))(3.0, 5.0) == (2, 30)


def test_linear_transpose_passes_the_dot_test_through_loops_and_scatters(backend):
    index = np.array([4, 0, 4])

    def operator(x):
        smooth = lt.fori_loop(
            0, 3, lambda k, u: lt.diff(lt.pad(u, (1, 0))) / 2 + k * x, np.zeros(5)
        )
        return lt.cumsum(smooth.at[index].add(x[::2] * 1j.imag)) * (1 + 2j)

    def both(x, y):
        return operator(x), lt.linear_transpose(operator, x)(y)[0]

    y = uniform(5, seed=2) + 1j * uniform(5, seed=3)
    image, back = lt.jit(both, backend=backend)(X, y)
    assert (image @ y).real == pytest.approx(X @ back, rel=1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1,
        lambda x: x * x,
        lambda x: 1 / x,
        abs,
        lambda x: lt.pad(x, 1, constant_values=2),
        lambda x: lt.where(x > 0, x, 0),
        lambda x: x.astype(int) * 1.0,
        lambda x: x.max(),
        lambda x: lt.ones(5),
        lambda x: lt.fori_loop(0, 3, lambda _, u: u + x, np.ones(5)),
        lambda x: lt.while_loop(lambda u: u[0] < 1, lambda u: 2 * u, x, max_steps=9),
    ],
)
def test_linear_transpose_refuses_what_is_not_linear(function):
    with pytest.raises(ValueError, match=r"(?s)not linear.*test_derivatives.py:\d+"):
        lt.linear_transpose(function, X)


def _halved(x):
    return lt.while_loop(lambda y: y > 1, lambda y: y / 2, x)


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda: lt.grad(lt.sin)(X), TypeError, "real scalar"),
        (lambda: lt.grad(lambda x: x * 1j)(1.0), TypeError, "real scalar"),
        (lambda: lt.grad(lt.sin)(1), TypeError, "int64"),
        (lambda: lt.grad(lt.sin, 1)(1.0), TypeError, "argnums"),
        (lambda: lt.grad(lt.sin, has_aux=True)(1.0), TypeError, "pair"),
        (lambda: lt.jvp(lt.sin, (X,), (X[1:],)), ValueError, "shape"),
        (lambda: lt.jvp(lt.sin, X, X), TypeError, "tuple"),
        (lambda: lt.vjp(lt.sin, X)[1](X * 1j), TypeError, "complex"),
        (lambda: lt.jacobian(lt.sin)(X * 1j), TypeError, "holomorphic"),
        (
            lambda: lt.grad(lambda x: lt.callback(np.sin, x, x))(1.0),
            NotImplementedError,
            "custom_vjp",
        ),
        (lambda: lt.grad(2 * lt.asarray(2.0), lt.asarray(2.0)), ValueError, "constant"),
    ],
)
def test_mistakes_are_named(call, kind, text):
    with pytest.raises(kind, match=text) as caught:
        call()
    assert "test_derivatives.py:" in str(caught.value)


def test_forward_mode_needs_no_bound_on_a_loop():
    assert lt.jvp(_halved, (9.0,), (1.0,)) == (9 / 16, 1 / 16)
    assert lt.grad(_halved)(9.0) == 1 / 16


def test_a_rule_that_calls_its_own_function_keeps_the_rule():
    double = lt.custom_vjp(lambda x: lt.callback(lambda y: 2 * y, x, x, pure=True))
    double.defvjp(lambda x: (double(x), None), lambda _, ct: (double(ct),))
    assert lt.grad(lt.grad(lambda x: double(x) ** 2))(1.0) == 8


def test_a_rule_holds_inside_another_call_of_the_same_function():
    halved = lt.custom_vjp(lambda f, x: f(x), nondiff_argnums=(0,))
    halved.defvjp(lambda f, x: (halved(f, x), x), lambda f, x, ct: (lt.grad(f)(x) * ct / 2,))
    assert lt.grad(lambda x: halved(lambda y: halved(lambda z: z, y), x))(1.0) == 0.25


def test_a_rule_that_is_not_linear_serves_reverse_mode_alone():
    clipped = lt.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, ct: (lt.clip(ct, -1, 1),))
    assert lt.jacobian(lambda x: 3 * clipped(x))(1.0) == 1
    with pytest.raises(NotImplementedError, match="not plainly linear"):
        lt.jvp(clipped, (1.0,), (3.0,))


@pytest.mark.parametrize(("read", "wrt"), [(2, 0), (1, 0), (1, 1), (2, 1)])
def test_a_gradient_by_data_is_refused_once_the_way_to_it_has_been_computed(read, wrt):
    x = lt.asarray(np.arange(3.0))
    y = 2 * x
    tensors = x, y, lt.sum(y * y)
    before = lt.grad(tensors[2], tensors[wrt])
    lt.evaluate(tensors[read], backend="numpy")
    assert_close(lt.evaluate(before, backend="numpy"), (8, 4)[wrt] * np.arange(3.0))
    with pytest.raises(ValueError, match="has been computed"):
        lt.grad(tensors[2], tensors[wrt])


def test_computed_values_may_be_constants_or_the_point_of_a_gradient():
    y, w = 2 * lt.asarray(np.arange(3.0)), lt.shared(np.ones(3))
    lt.evaluate(y, backend="numpy")
    gradients = lt.grad(lt.sum(y * w), w), lt.grad(lt.sum(y * y), y)
    assert_close(lt.evaluate(gradients, backend="numpy"), [2 * np.arange(3.0), 4 * np.arange(3.0)])


def test_forward_mode_uses_a_custom_rule_beside_an_array_of_booleans():
    masked = lt.custom_vjp(lambda mask, x: lt.where(mask, x, 0))
    masked.defvjp(lambda mask, x: (masked(mask, x), mask), lambda mask, ct: (None, 2 * mask * ct))

    def slope(mask, x):
        return lt.jvp(lambda x: masked(mask, x), (x,), (x,))[1]

    assert lt.jit(slope, backend="numpy")(np.array([True, False]), np.ones(2)).tolist() == [2, 0]
