"""The examples and the benchmark run, at a small size, and find what they should."""

import re

import numpy as np
import pytest

from benchmarks import ode as benchmark
from benchmarks import ode_sweeps, topics
from benchmarks.harness import Runner

pytestmark = pytest.mark.usefixtures("uncompiled")


@pytest.mark.full
def test_the_bifurcation_sweep_finds_a_peak_in_each_turn(example):
    printed = example("bifurcation", "--members", "3", SETTLING=1, WATCHING=12)
    assert "3 of 3 members reached the end" in printed
    assert "6 peaks" in printed


@pytest.mark.full
def test_the_kinetics_ensemble_mixes_methods(example):
    printed = example(
        "kinetics", "--members", "2", MAX_STEPS=80, END=0.002, TIMES=np.array([1e-3, 2e-3])
    )
    steps, stiff_steps, failed = map(int, re.findall(r"\d+", printed.splitlines()[0]))
    assert 0 < stiff_steps < steps and not failed
    assert re.search("tsit5.* 1 members ran out", printed)
    assert float(re.search(r"conserved to (\S+)", printed)[1]) < 1e-12


@pytest.mark.full
def test_the_fit_recovers_the_rates(example):
    printed = example("fit_rates", GUESS=0.8, TIMES=np.array([0.5]), END=0.5, NOISE=1e-4)
    found, true = np.array(re.findall(r"(\S+) \(true: (\S+)\)", printed), float).T
    np.testing.assert_allclose(found, true, rtol=0.03)


@pytest.mark.full
def test_a_turing_pattern_grows(example):
    printed = example("turing", "--side", "12", WIDTH=12.0, TIMES=np.array([5.0, 40.0]))
    assert "288 states: success" in printed
    assert float(re.search(r"ranges over (\S+)", printed)[1]) > 1


def test_the_benchmark_times_each_solver_where_it_meets_the_target():
    sweep = ode_sweeps.lorenz_sweep(16)._replace(end=0.01)
    exact = sweep.exact()

    def erring(name, error):
        def solver(rtol):
            return Runner(lambda: exact + error(rtol) * (1 + abs(exact)), np.asarray)

        return benchmark.Entrant(name, lambda _: solver)

    entrants = [
        erring("lazytensor", lambda rtol: 9 * rtol),
        erring("lucky", lambda rtol: 0 if rtol > 9e-6 else rtol / 9),
        erring("wrong", lambda rtol: 1e-3),
        erring("absent", lambda rtol: 0)._replace(package="no_such_package"),
    ]
    comparison = benchmark.compare("Lorenz", sweep, entrants, rounds=1)
    assert comparison.facts["lazytensor"]["rtol"] == pytest.approx(1e-9)
    assert comparison.facts["lucky"]["rtol"] == pytest.approx(10**-7.25)
    assert (list(comparison.times), comparison.failed) == (["lazytensor", "lucky"], ["wrong"])
    assert "absent was skipped" in topics.render("ode", [comparison])
