from tests.conftest import sampled_on

FIXTURES = {"each_backend": "numpy", "cpu_first": "cpu", "simulator_first": "cuda-sim"}


def pytest_generate_tests(metafunc):
    """A solver takes seconds to compile, so the sample runs each test on one back end."""
    for name, sampled in FIXTURES.items():
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, sampled_on(sampled))
