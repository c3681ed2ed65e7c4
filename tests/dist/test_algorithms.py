"""Solvers, operators, training and their examples on real ranks. A job runs many checks."""

import re

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

from tests.conftest import sampled_on
from tests.dist.algorithms import operators, solvers, training
from tests.dist.launch import ROOT, on_ranks

SAMPLE = [solvers.solves_a_stencil, operators.equal_their_matrices, training.follows_local_sgd]
COMPILED = [solvers.solves_in_one_program]
QUICK = [
    solvers.solves_the_rest,
    solvers.splits_an_ensemble,
    solvers.sends_the_fewest_messages,
    solvers.refuses_on_every_rank,
    solvers.stops_together,
    operators.know_their_bounds,
    operators.are_differentiable,
    operators.refuse_what_does_not_fit,
    training.matches_one_large_batch,
    training.weighs_ranks_by_their_rows,
    training.takes_equally_many_steps,
    training.diverges_together,
    training.refuses_what_cannot_work,
]
THOROUGH = [
    solvers.solves_rarer_ones,
    solvers.solves_general_systems,
    operators.pass_the_dot_test,
    operators.serve_the_solvers,
    operators.hold_any_operator,
    training.averages_gradients,
]


def run_checks(*names):
    known = {check.__name__: check for check in SAMPLE + COMPILED + QUICK + THOROUGH}
    for name in names:
        known[name]()


def job(ranks, backend, checks):
    names = [check.__name__ for check in checks]
    return on_ranks(ranks, run_checks, *names, env={"LAZYTENSOR_BACKEND": backend})


def test_two_ranks_agree_with_one_process():
    output = job(2, "numpy", SAMPLE + QUICK)
    assert output.count("  max_iter") == 1  # the bar of rank 0 alone


@pytest.fixture
def compiling(backend):
    if backend == "numpy":
        pytest.skip("other jobs cover it")
    return backend


@pytest.mark.parametrize("backend", sampled_on("cpu"))
def test_compiled_operators_agree(compiling):
    job(2, compiling, [operators.equal_their_matrices])


@pytest.mark.full
def test_one_rank_agrees_too():
    job(1, "numpy", [*SAMPLE, solvers.solves_the_rest, solvers.stops_together])


@pytest.mark.full
def test_three_ranks_agree_although_one_has_nothing():
    job(3, "numpy", SAMPLE + QUICK + THOROUGH)


@pytest.mark.full
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_compiled_solvers_agree(ranks, compiling):
    driven = [solvers.solves_a_stencil, training.follows_local_sgd]
    job(ranks, compiling, driven if ranks == 2 else COMPILED)


def example(name, *args):
    script = ROOT / "examples" / f"distributed_{name}.py"
    return on_ranks(2, script, *args, env={"LAZYTENSOR_BACKEND": "numpy"})


@pytest.mark.full
def test_the_examples_find_their_answers():
    assert "The peak is 0.0736" in example("poisson", "--side", 33)
    assert re.search(r"converged .* error of 0\.\d%", example("stack"))


@pytest.mark.full
def test_the_ensemble_example_finds_the_critical_damping():
    def overshoot(damping):
        def pendulum(t, y):
            return y[1], -damping * y[1] - np.sin(y[0])

        return solve_ivp(pendulum, (0, 20), [0, 3], rtol=1e-8).y[0, -1] - np.pi

    share = (brentq(overshoot, 0.05, 1, xtol=1e-5) - 0.05) / 0.95
    assert float(example("ensemble").split("%")[0]) == pytest.approx(100 * share, abs=0.1)


@pytest.mark.full
def test_digits_are_as_accurate_on_an_eighth_of_the_messages():
    pytest.importorskip("sklearn")
    found = re.findall(r"([\d.]+)% of held-out digits, (\d+) averages", example("digits"))
    (often, many), (seldom, few) = ((float(a), int(b)) for a, b in found)
    assert min(often, seldom) > 96 and seldom > often - 1 and many == 8 * few
