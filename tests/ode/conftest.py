import pytest

from tests.conftest import BACKENDS


def _sampled_on(*sample):
    marks = {name: () if name in sample else pytest.mark.full for name in BACKENDS}
    return [pytest.param(name, marks=marks[name]) for name in BACKENDS]


@pytest.fixture(params=_sampled_on("numpy"))
def each_backend(request):
    """Like `backend`, but the sample compiles nothing, since a solver takes seconds to compile."""
    return request.param
