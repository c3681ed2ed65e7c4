"""Programs give the one-process result however their arguments are split."""

import itertools

import numpy as np
import pytest

import lazytensor as lt
from benchmarks import problems
from tests.dist.launch import on_ranks
from tests.dist.on_each_rank import gathered, kinds_per_iteration, split_at_random
from tests.fuzz.check import compare_result, is_fair_refusal
from tests.fuzz.generate import generate
from tests.fuzz.lazy import LAZY
from tests.helpers import assert_close
from tests.transforms.cases import COMPLEX, REAL
from tests.transforms.test_each_primitive import draw

MESSAGES = {"cg": ["allreduce", "allreduce", "halo exchange"], "lasso": ["allreduce"]}


def workloads(backend, names=problems.NAMES):
    def split(arrays):
        return tuple(lt.dist.scatter(x) if np.ndim(x) else x for x in arrays)

    for name in names:
        problem, family = problems.load(name, "odd"), name.partition("_")[0]
        is_row_split = family in ("lasso", "logistic")
        arguments = problem.state if is_row_split else split(problem.state), split(problem.data)
        solve = problem.jit(backend)
        problems.check_agreement(gathered(solve(*arguments)), problem.eager())
        plan = solve.explain(*arguments)
        if family not in ("sinkhorn", "nmf", "nbody"):  # in which every row meets every other
            assert "gather" not in {each.kind for each in plan.messages}, name
        if family in MESSAGES and lt.dist.size() > 1:
            assert kinds_per_iteration(plan) == MESSAGES[family], name


def primitives(backend, step):
    """Each case with its gradient."""
    rng, axes = np.random.default_rng(step), [*itertools.product((0, 1, None), repeat=2)][:-1]
    for name, case in list((COMPLEX | REAL).items())[::step]:

        def both(a, b, case=case):
            gradient = lt.grad(lambda a, b: lt.sum(abs(case(lt, a, b) + 1) ** 2), (0, 1))
            return case(lt, a, b), gradient(a, b)

        arrays = draw("c16" if name in COMPLEX and rng.random() < 0.3 else "f8", 2)
        split = map(split_at_random, arrays, axes[rng.integers(len(axes))], [rng, rng])
        found = gathered(lt.jit(both, backend=backend)(*split))
        try:
            assert_close(found, lt.jit(both, backend="numpy")(*arrays), double=1e-10, floor=1.0)
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None


def random_program(backend, seed):
    program, rng = generate(seed), np.random.default_rng(seed)
    body, (expected, _) = program.function(), program.expected()
    donate = [k for k, name in enumerate(program.arguments) if name in program.donated]
    arguments = [
        split_at_random(x, rng.integers(x.ndim), rng) if np.ndim(x) and rng.random() < 0.8 else x
        for x in program.values()
    ]
    try:
        results = lt.jit(lambda *xs: body(LAZY, *xs), backend=backend, donate=donate)(*arguments)
        for name, found, wanted in zip(program.outputs, gathered(results), expected, strict=True):
            compare_result(name, found, wanted, zero_signs=False)
    except Exception as error:
        if not is_fair_refusal(error):
            error.add_note(f"Seed {seed}, with {arguments}:\n{program.source}")
            raise


def random_programs(backend, first, last):
    for seed in range(first, last):
        random_program(backend, seed)


def members(backend):
    """Each rank loops over its own members, for as long as they need."""

    def halvings(x):
        return lt.while_loop(lambda s: s[0] > 1, lambda s: (s[0] / 2, s[1] + 1), (x, 0))[1]

    starts = 1.5 * 2.0 ** np.arange(7)
    split = lt.dist.scatter(starts, sizes=[0] * (lt.dist.size() - 1) + [7]), lt.dist.scatter(starts)
    count = lt.jit(lambda a, b: (lt.vmap(halvings)(a), lt.vmap(halvings)(b)), backend=backend)
    for x, counts in zip(split, count(*split), strict=True):
        assert counts.sizes == x.sizes
        assert_close(counts.gather(), np.arange(1, 8))
    assert not count.explain(*split).messages


def libraries(backend):
    """A stack of problems is solved where it lies."""
    rng = np.random.default_rng(0)
    a = rng.normal(size=(5, 20, 20)) + 9 * np.eye(20)

    def routines(xp, a):
        square = a @ a.mT
        return (
            *(xp.fft.rfft2(a), xp.fft.ifft(a, axis=1), xp.sort(a), xp.linalg.solve(a, square)),
            *(xp.linalg.cholesky(square), xp.linalg.eigvalsh(square), xp.linalg.det(a)),
        )

    function, split = lt.jit(lambda a: routines(lt, a), backend=backend), split_at_random(a, 0, rng)
    assert_close(gathered(function(split)), routines(np, a), double=1e-10)
    assert {each.kind for each in function.explain(split).messages} <= {"allreduce"}  # of checks
    assert_close(gathered(function(split_at_random(a, 2, rng))), routines(np, a), double=1e-10)


def extremes(backend):
    """A later block's product overflows by itself, and the largest element is -0."""

    def folds(xp, x, zeros):
        return xp.cumprod(x), xp.prod(x), 1 / zeros.max()

    given = np.float32([1e-30, 1e-5, 1e20, 1e20]), np.array([-0.0, -1, -2, -3])
    got = lt.jit(lambda *xs: folds(lt, *xs), backend=backend)(*map(lt.dist.scatter, given))
    with np.errstate(divide="ignore"):
        assert_close(gathered(got), folds(np, *given))


def listing(backend):
    def program(x):
        x = lt.fori_loop(0, 2, lambda _, x: x / x.max(), lt.sort(x) + x)
        return lt.fori_loop(0, 5, lambda _, x: lt.roll(x, 1) * x.sum() + lt.exp(x), x)

    plan = lt.jit(program, backend=backend).explain(lt.dist.scatter(np.ones(60)))
    if lt.dist.size() > 1:
        assert kinds_per_iteration(plan) == ["allreduce", "halo exchange"]
        assert (plan.messages_per_iteration, plan.message_bytes_per_iteration) == (2, 16)
        heading, *lines = str(plan).splitlines()[-5:]
        assert heading == "Between ranks: 2 messages and 16 B per iteration."
        assert lines[2].startswith("  gather of ")
        assert [line.partition(", ")[2] for line in lines] == ["", "", "once", "in another loop"]


def run(*jobs):
    for name, *arguments in jobs:
        globals()[name](*arguments)


def test_a_sample_on_two_ranks():
    on_ranks(
        2,
        run,
        *([name, "numpy"] for name in ("workloads", "members", "libraries", "listing")),
        ["extremes", "numpy"],
        ["primitives", "numpy", 7],
        ["random_programs", "numpy", 0, 8],
        ["workloads", "cpu", ["cg_small"]],
        ["workloads", "cuda-sim", ["lasso_small"]],
    )


@pytest.mark.full
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_workloads(ranks, backend):
    names = problems.NAMES if backend == "numpy" else problems.REFERENCE
    on_ranks(ranks, run, ["workloads", backend, names], ["members", backend])


@pytest.mark.full
def test_primitives_and_random_programs():
    on_ranks(
        3,
        run,
        ["primitives", "numpy", 1],
        ["libraries", "numpy"],
        ["random_programs", "numpy", 8, 36],
        ["random_programs", "cpu", 150, 153],
        ["random_programs", "cuda-sim", 154, 155],
    )
