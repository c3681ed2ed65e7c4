import numpy as np
import pytest

from codegen.options import LOOP_FORMS, OPTIMISATIONS
from tests.fuzz.check import Checker, Fault
from tests.fuzz.eager import Eager
from tests.fuzz.generate import generate
from tests.fuzz.program import Program, Settings
from tests.fuzz.search import try_seed
from tests.fuzz.shrink import shrink
from tests.fuzz.unspecified import Unspecified

SAMPLE = [*range(2 * len(OPTIMISATIONS)), 64]  # the last sorts
MORE = [pytest.param(seed, marks=pytest.mark.full) for seed in range(300) if seed not in SAMPLE]


@pytest.fixture(scope="module")
def check():
    with Checker() as checker:
        yield checker


@pytest.mark.one_in(3)
@pytest.mark.parametrize("seed", [*SAMPLE, *MORE])
def test_a_random_program_matches_numpy(seed, backend, check):
    report = try_seed(seed, backend, check, shrink_seconds=20)
    assert report is None, report


def test_the_sample_covers_every_setting():
    drawn = [Settings.draw(seed, "cuda-sim") for seed in SAMPLE]

    def seen(name):
        values = [each.environment.get(f"LAZYTENSOR_{name}", "") for each in drawn]
        return set(",".join(values).split(","))

    assert seen("DISABLE") == {"", *OPTIMISATIONS}
    assert seen("CUDA_LOOP") == {"", *LOOP_FORMS}
    assert seen("LARGEST_FIXED") == {"", "1", "4"}
    assert seen("NUM_THREADS") == {"1", "2", "3", "16"}
    assert seen("STRESS") == {"", "1"}
    assert {each.reverse for each in drawn} == {False, True}


def test_the_sample_draws_every_family():
    text = "".join(generate(seed).body for seed in SAMPLE)
    names = "at", "take", "cumsum", "sort", "einsum", "linalg", "fft", "sparse", "random"
    names += "callback", "cond", "scan", "while_loop", "vmap", "grad", "dot_test"
    assert [name for name in names if f"xp.{name}" not in text] == []


def test_the_oracle_differentiates_and_refuses_a_kink():
    z = np.array([1 + 2j, -0.5j])
    assert np.allclose(Eager().grad(lambda z: (abs(z) ** 2).sum())(z), 2 * z)
    with pytest.raises(Unspecified):
        Eager().grad(lambda x: abs(x).sum())(np.array([1e-4]))


def test_a_seed_always_gives_the_same_program():
    assert generate(5) == generate.__wrapped__(5) != generate(6)


def test_the_oracle_refuses_a_sum_whose_order_matters():
    assert Eager().sum(np.arange(100, dtype=np.float32)) == 4950
    with pytest.raises(Unspecified):
        Eager().sum(np.float32([2**24, 1, 1]))


def test_a_wrong_result_and_a_crash_are_both_reported(check):
    wrong = Program({}, "v = xp.ones(3) * len(xp.zeros.__module__)\nreturn (v,)")
    assert check(wrong, Settings(), "numpy").kind == "mismatch"
    fatal = Program({}, "import os\nos._exit(3)\nreturn ()")
    assert check(fatal, Settings(), "numpy") == Fault("crash", "the process ended with code 3")
    assert check(generate(0), Settings(), "numpy") is None


def test_shrinking_leaves_only_the_faulty_operation():
    fault = Fault("mismatch", "")

    def check(program, settings, backend):
        return fault if "xp.flip" in program.body else None

    body = "v1 = a0 * 2\nv2 = xp.flip(v1 + 1, 0) - v1\nv3 = xp.sum(v2)\nreturn (v3, v1)"
    program = Program({"a0": "data(1, (40, 9), 'int32', 'wild', 'F')"}, body, ("a0",))
    small, settings, _ = shrink(program, Settings.draw(1, "cpu"), "numpy", fault, check)
    assert small == Program({"v1": "data(0, (2, 2), 'int32')"}, "v2 = xp.flip(v1, 0)\nreturn (v2,)")
    assert settings == Settings()
