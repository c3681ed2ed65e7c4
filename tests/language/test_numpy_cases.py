import pytest

from tests.helpers import assert_close, assert_same, compiled, eager
from tests.language.numpy_cases import CASES, RAISES

KINDS = [kind for kind in dict.fromkeys(case.kind for case in CASES.values()) if kind != "scale"]
LARGE = 100_000  # elements


def check(case, actual):
    (assert_same if case.exact else assert_close)(actual, eager(case.fn, *case.args))


def is_large(case):
    return any(argument.size > LARGE for argument in case.args)


@pytest.mark.parametrize("kind", KINDS)
def test_cases_of_a_kind_match_numpy_in_one_program(kind, backend):
    cases = {name: case for name, case in CASES.items() if case.kind == kind and not is_large(case)}

    def together(xp, arguments):
        return {name: case.fn(xp, *arguments[name]) for name, case in cases.items()}

    results = compiled(backend, together, {name: case.args for name, case in cases.items()})
    for name, case in cases.items():
        try:
            check(case, results[name])
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None


ALWAYS = "float32_sum_of_a_million", "argmax_ties_across_threads", "chained_roll_stencils"


@pytest.mark.parametrize(
    "name", [x if x in ALWAYS else pytest.param(x, marks=pytest.mark.full) for x in CASES]
)
def test_a_case_matches_numpy(name, backend):
    case = CASES[name]
    check(case, compiled(backend, case.fn, *case.args))


@pytest.mark.parametrize("name", RAISES)
def test_what_numpy_refuses_raises_the_same_class(name, backend):
    case = RAISES[name]
    with pytest.raises(Exception) as numpys:
        eager(case.fn, *case.args)
    (kind,) = {each for each in numpys.type.__mro__ if each.__name__ == case.kind}
    with pytest.raises(kind, match=r"numpy_cases\.py:\d+"):
        compiled(backend, case.fn, *case.args)
