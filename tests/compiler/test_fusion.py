"""What the optimiser saves, in kernels, bytes moved and memory."""

import networkx
import numpy as np
import pytest

import lazytensor as lt
from codegen.schedule.demand import Analysis
from tests.helpers import assert_close, assert_same, eager, integers, uniform


def planned(backend, function, *arguments, compare=assert_close, **options):
    """The plan, once the result has been found to be NumPy's."""
    compiled = lt.jit(lambda *traced: function(lt, *traced), backend=backend, **options)
    plan, expected = compiled.explain(*arguments), eager(function, *arguments)
    compare(compiled(*arguments), expected)
    return plan


def repeat(xp, count, step, state):
    if xp is lt:
        return lt.fori_loop(0, count, step, state)
    for i in range(count):
        state = step(i, state)
    return state


GRADIENTS = {
    "transpose": lambda xp, a, x, b: a.T @ xp.tanh(a @ x - b),
    "row vector": lambda xp, a, x, b: xp.tanh(x @ a.T - b) @ a,
    "dot": lambda xp, a, x, b: xp.dot(a.T, xp.tanh(a.dot(x) - b)),
    "columns": lambda xp, a, x, b: a.T @ xp.tanh(a @ x[:, None] - b[:, None]),
    "sums": lambda xp, a, x, b: xp.sum(a * xp.tanh(xp.sum(a * x, axis=1) - b)[:, None], axis=0),
}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("spelling", GRADIENTS)
def test_a_gradient_reads_its_matrix_once(spelling, order, fusing):
    a = np.asarray(uniform((701, 300), np.float32) / 20, order=order)
    x, b = uniform(300, np.float32), uniform(701, np.float32)
    plan = planned(fusing, GRADIENTS[spelling], a, x, b)
    assert a.nbytes < plan.bytes_per_iteration < 1.2 * a.nbytes


def test_softmax_and_log_sum_exp_take_one_pass(fusing):
    def both(xp, a):
        top = xp.max(a, axis=1, keepdims=True)
        total = xp.sum(xp.exp(a - top), axis=1, keepdims=True)
        return xp.exp(a - top) / total, top + xp.log(total)

    a = uniform((300, 501), np.float32)
    plan = planned(fusing, both, a)
    assert plan.kernels_per_iteration == 1
    assert plan.bytes_per_iteration == 2 * a.nbytes + 300 * 4


def test_a_stencil_with_a_halo_moves_no_more_than_one_with_a_pad(fusing):
    def descend(xp, u, halo):
        g = xp.pad(xp.concat([u, halo]), ((1, 0), (1, 1)))
        slope = 4 * u - (g[:-2, 1:-1] + g[2:, 1:-1] + g[1:-1, :-2] + g[1:-1, 2:])
        return u - slope / xp.sum(u * slope)

    u, halo = uniform((1000, 700), np.float64), uniform((1, 700), np.float64)
    assert planned(fusing, descend, u, halo).bytes_per_iteration < 3.1 * u.nbytes


def sinkhorn(xp, p, q):
    kernel = xp.exp(-xp.sum((p[:, None] - q) ** 2, axis=2))

    def step(_, v):
        return 1 / xp.sum(kernel / xp.sum(kernel * v, axis=1, keepdims=True), axis=0)

    return repeat(xp, 2, step, xp.ones(len(q)))


def k_means(xp, p, q):
    nearest = xp.argmin(xp.sum((p[:, None] - q) ** 2, axis=2), axis=1)
    member = nearest[:, None] == xp.arange(len(q))
    return xp.sum(member[:, :, None] * p[:, None], axis=0) / (xp.sum(member, axis=0)[:, None] + 1)


def n_body(xp, p, q):
    offset = q - p[:, None]
    return xp.sum(offset * (xp.sum(offset**2, axis=2, keepdims=True) + 0.1) ** -1.5, axis=1)


@pytest.mark.parametrize("program", [sinkhorn, k_means, n_body])
def test_a_pairwise_matrix_is_never_stored(program, fusing):
    planned(fusing, program, uniform((70, 3)), uniform((45, 3), seed=1))
    large = np.empty((20_000, 3)), np.empty((3000, 3))
    plan = lt.jit(lambda p, q: program(lt, p, q), backend=fusing).explain(*large)
    matrix_bytes = 20_000 * 3000 * 8
    assert plan.peak_bytes < matrix_bytes / 5 > plan.bytes_per_iteration


def test_maps_views_and_several_reductions_share_a_kernel(fusing):
    def statistics(xp, a, b):
        c = xp.roll(a, 1, axis=1)[::-1] * b + xp.pad(a[1:], ((0, 1), (0, 0)))
        return c, xp.sum(c), xp.max(c * b), xp.sum(c, axis=1)

    a, b = integers((300, 70)), integers((300, 70), seed=1)
    plan = planned(fusing, statistics, a, b, compare=assert_same)
    assert plan.kernels_per_iteration == 1
    assert plan.bytes_per_iteration < 3.1 * a.nbytes


def test_repeated_dead_and_constant_work_is_not_done(fusing):
    def wasteful(xp, a):
        xp.tanh(a)
        return xp.arctan(a) * xp.arctan(a) * xp.cbrt(xp.float64(27))

    text = str(planned(fusing, wasteful, uniform(100)))
    assert "arctan" in text
    assert not any(word in text for word in ("2 arctan", "tanh", "cbrt"))


def test_invariant_work_leaves_the_loop(fusing):
    def solve(xp, a, b, x):
        return repeat(xp, 3, lambda _, x: x / 2 + a.T @ b, x)

    a = uniform((200, 100))
    plan = planned(fusing, solve, a, uniform(200), uniform(100))
    assert (plan.kernels_per_iteration, plan.bytes_per_iteration) == (1, 3 * 100 * 8)


def pointwise(xp, u):
    return repeat(xp, 5, lambda _, u: u * 0.5 + 1, u)


def stencil(xp, u):
    return repeat(xp, 5, lambda _, u: u + xp.roll(u, 1, axis=0), u)


def leapfrog(xp, u):
    return repeat(xp, 5, lambda _, s: (s[1], xp.roll(s[1], 1, axis=0) - s[0]), (u, 2 * u))[1]


@pytest.mark.parametrize(
    ("program", "donate", "arrays", "moved"),
    [
        (pointwise, (), 2, 2),
        (pointwise, 0, 1, 2),
        (stencil, (), 3, 2),
        (stencil, 0, 2, 2),
        (leapfrog, (), 3, 3),
    ],
)
def test_carries_are_overwritten_or_rotated_but_never_copied(
    program, donate, arrays, moved, fusing
):
    u = integers((130, 130))
    plan = planned(fusing, program, u.copy(), compare=assert_same, donate=donate)
    assert plan.bytes_per_iteration == moved * u.nbytes
    assert plan.peak_bytes // u.nbytes == arrays


def test_dead_arrays_give_their_memory_to_later_ones(fusing):
    def chain(xp, u):
        for _ in range(8):
            u = xp.tanh(u + u[::-1]) - xp.mean(u)
        return u

    u = uniform((130, 130))
    assert planned(fusing, chain, u).peak_bytes // u.nbytes <= 5


def test_writing_a_row_in_a_loop_costs_that_row(fusing):
    def recurrence(xp, a):
        def step(i, a):
            a[i + 1] = a[i] * 0.5 + a[i + 1]
            return a

        return repeat(xp, len(a) - 1, step, a.copy())

    a = integers((60, 40))
    assert planned(fusing, recurrence, a).bytes_per_iteration <= 5 * a[0].nbytes


@pytest.mark.parametrize("shape", [(700, 300, 10), (9, 300, 700), (64, 1000, 37), (200, 300, 2)])
@pytest.mark.parametrize("order", "CF")
def test_a_thin_product_is_generated_and_fused_on_the_cpu(shape, order):
    m, k, n = shape
    a, b = (np.asarray(integers(each, np.float32), order=order) for each in ((m, k), (k, n)))
    plan = planned("cpu", lambda xp, a, b: xp.maximum(a @ b, 7500), a, b, compare=assert_same)
    assert "library" not in str(plan)


def test_the_plan_says_why_kernels_are_apart(fusing):
    def apart(xp, u):
        v = xp.exp(u / xp.sum(u))
        return v[1:] - v[:-1]

    text = str(planned(fusing, apart, integers((64, 64))))
    assert "not fused: it needs a value that is known only once an earlier kernel has ended" in text
    assert "not fused: it needs other rows of" in text
    assert "test_fusion.py:" in text


def test_the_plan_is_a_graph_from_arguments_to_results(backend):
    plan = lt.jit(lambda u: u / lt.sum(u), backend=backend).explain(uniform(500))
    graph = plan.to_networkx()
    kernels = [node for node, kind in graph.nodes(data="kind") if kind == "kernel"]
    assert len(kernels) == plan.kernels_per_iteration == 2
    assert networkx.is_directed_acyclic_graph(graph)
    assert networkx.has_path(graph, *kernels)


def test_a_profile_counts_each_kernel_and_leaves_its_arguments_alone(backend):
    u = integers((600, 600))
    f = lt.jit(lambda u: stencil(lt, u) / lt.sum(u), backend=backend, donate=0)
    kernels = f.profile(u).kernels
    assert {each.calls for each in kernels} == {1, 5}
    assert all(each.seconds >= 0 and each.bytes_per_second >= 0 for each in kernels)
    assert sum(each.seconds for each in kernels) > 0
    assert_same(u, integers((600, 600)))


def swap_rows(i, u):
    saved = u[i].copy()
    u[i] = u[i + 1]
    u[i + 1] = saved
    return u


def remember_the_old_row(i, u):
    old = u[i].copy()
    u[i] = u[i + 1] * 2
    u[0] = u[i] - old
    return u


@pytest.mark.parametrize("step", [swap_rows, remember_the_old_row])
def test_a_row_that_is_needed_after_it_is_overwritten_is_saved_alone(step, fusing):
    u = integers((200, 40))
    plan = planned(fusing, lambda xp, u: repeat(xp, 9, step, u.copy()), u, compare=assert_same)
    assert plan.bytes_per_iteration <= 12 * u[0].nbytes


def test_a_strided_assignment_writes_only_its_elements(fusing):
    def step(_, u):
        u[::2, ::2] = 0.5 * u[1::2, 1::2]
        return u

    u = integers((100, 100))
    plan = planned(fusing, lambda xp, u: repeat(xp, 3, step, u.copy()), u, compare=assert_same)
    assert plan.bytes_per_iteration <= u.nbytes


def test_nested_bodies_are_not_lowered_exponentially_often(monkeypatch):
    runs, run = [], Analysis.run
    monkeypatch.setattr(Analysis, "run", lambda *call: runs.append(1) or run(*call))

    def nested(a, x, depth):
        x = a @ (a.T @ x)
        return lt.fori_loop(0, 2, lambda _, x: nested(a, x, depth - 1), x) if depth else x

    lt.jit(nested, static="depth", backend="cpu").explain(uniform((300, 200)), uniform(300), 10)
    assert len(runs) < 200
