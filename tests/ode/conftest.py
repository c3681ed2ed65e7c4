import pytest

from tests.conftest import BACKENDS

FIXTURES = {"each_backend": "numpy", "cpu_first": "cpu", "simulator_first": "cuda-sim"}


def pytest_generate_tests(metafunc):
    """A solver takes seconds to compile, so the sample runs each test on one back end."""
    for name, sampled in FIXTURES.items():
        if name in metafunc.fixturenames:
            marks = {each: () if each == sampled else pytest.mark.full for each in BACKENDS}
            metafunc.parametrize(name, [pytest.param(x, marks=marks[x]) for x in BACKENDS])
