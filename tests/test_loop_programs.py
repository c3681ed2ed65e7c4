"""The benchmarks' programs of plain loops give Python's results, and their report is honest."""

import pytest

import lazytensor as lt
from benchmarks import loops, topics
from benchmarks.harness import Comparison
from benchmarks.loop_programs import PROGRAMS
from benchmarks.peers import vectorised
from tests.conftest import sampled_on
from tests.helpers import assert_close
from tests.test_benchmarks import row

each_program = pytest.mark.parametrize("name", PROGRAMS)


def assert_like_python(name, function):
    program = PROGRAMS[name]
    ours, theirs = program.arguments(is_full=False), program.arguments(is_full=False)
    assert_close((function(*ours), ours), (program.function(*theirs), theirs))


@each_program
@pytest.mark.parametrize("backend", sampled_on("cpu"))
@pytest.mark.filterwarnings("error")  # a call that Python runs again only warns
def test_a_compiled_program_agrees_with_python(name, backend):
    assert_like_python(name, lt.compile(PROGRAMS[name].function, backend=backend, strict=True))


@each_program
def test_the_vectorised_reference_agrees_with_python(name):
    assert_like_python(name, getattr(vectorised, name))


@each_program
def test_a_marked_loop_may_run_in_another_order(name):
    shared = []

    def backwards(*bounds):
        shared.append(bounds)
        return reversed(range(*bounds))

    assert_like_python(name, loops.with_prange(PROGRAMS[name].function, backwards))
    assert shared


def timed(name, ours, peers=loops.PEERS):
    times = {peer: {"": seconds} for peer, seconds in zip(peers, (16, 8, 32), strict=False)}
    comparison = Comparison(name, times | ({"lazytensor": {"": ours}} if ours else {}))
    return topics.Setting("cpu", True, 1).judged(comparison, {loops.FASTEST: loops.TARGET})


def test_the_report_judges_each_program_and_the_mean_against_the_fastest_peer():
    text = topics.render("loops", [timed("quick", 1), timed("slow", 16)])
    assert row(text, "quick")[-2:] == ["8.00", "0.90, met"]
    assert row(text, "slow")[-2:] == ["0.50", "0.90, MISSED"]
    assert row(text, "Geometric mean")[-2:] == ["2.00", "1.50, met"]


def test_no_target_is_met_by_leaving_out_a_program_or_a_peer():
    text = topics.render("loops", [timed("quick", 1), timed("broken", None)])
    assert row(text, "Geometric mean")[-2:] == ["-", "1.50, MISSED"]
    text = topics.render("loops", [timed("alone", 1, ["NumPy"])])
    assert row(text, "alone")[-2:] == row(text, "Geometric mean")[-2:] == ["16.0", "-"]
