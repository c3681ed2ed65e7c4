"""A second call sees what has changed since the first, however the function reaches it."""

import dataclasses
import enum
from types import SimpleNamespace

import numpy as np
import pytest

import lazytensor as lt
from tests.capture.agreement import same

X = np.arange(6.0)


@dataclasses.dataclass(order=True)
class Level:
    energy: float


class Material(enum.Enum):
    STEEL = 1
    WOOD = 2, 3

    @property
    def weight(self):
        return self.density * 2

    def __neg__(self):
        return -self.density


def material(density):
    Material.STEEL.density = density
    return Material.STEEL


def named(name):
    def function(x):
        return x * 2

    function.__name__ = str(name)
    return function


def replaced_in_a_branch(weights):
    if X.max() > 10:
        weights = [0.5, 0.5]
    return X[1] * weights[0]


def replaced_in_a_loop(search):
    for v in X:
        if v > search.best["value"]:
            search.best = {"value": v}
    return search.best["value"]


def chosen_and_changed(a, b):
    chosen = a if X.sum() > 0 else b
    chosen.stats["count"] += 1


def pairs(k):
    first = k, 1.0
    return first, first if k != 2 else (k, 1.0)


def levels(k):
    return ({"a": Level(k), "b": Level(4.0)},)


WHOLE = {
    "list in a branch": (replaced_in_a_branch, lambda k: ([k, 1.0],)),
    "dict in a loop": (
        replaced_in_a_loop,
        lambda k: (SimpleNamespace(best={"value": np.float64(k)}),),
    ),
    "one of two objects": (
        chosen_and_changed,
        lambda k: [SimpleNamespace(stats={"count": k}) for _ in range(2)],
    ),
    "gathered lists": (lambda *rows: X * np.array(rows).sum(), lambda k: ([k, 2.0], [3.0, 4.0])),
    "identity of tuples": (lambda a, b: X + (a is b), pairs),
    "name": (lambda f: {f.__name__: f(X)}, lambda k: (named(k),)),
    "member": (
        lambda m: X * m.weight * m.value * Material.WOOD.value[1] + -m,
        lambda k: (material(k),),
    ),
    "type of a key": (
        lambda table: [key * np.arange(2) for key in table],
        lambda k: ({1 if k > 5 else 1.0: 0},),
    ),
}
SPLIT = {
    "sorted values": (lambda d: X * sorted(d.values())[0].energy, levels),
    "sorted by key": (lambda d: X * sorted(d.items(), key=lambda x: x[1])[0][1].energy, levels),
    "found among values": (lambda d: X * (d["b"] in {1: d["a"]}.values()), levels),
    "formatted": (lambda d: (X * 2, "%s" % (d["a"],)), levels),  # noqa: UP031
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", WHOLE | SPLIT)
def test_later_calls_agree_with_python(name):
    function, arguments = (WHOLE | SPLIT)[name]
    compiled = lt.compile(function, backend="numpy", strict=name in WHOLE)
    for k in 9.0, 2.0, 4.0:
        theirs, ours = arguments(k), arguments(k)
        assert same(compiled(*ours), function(*theirs))
        assert repr(ours) == repr(theirs) or same(ours, theirs)


def test_lists_among_gathered_keywords_are_read_anew():
    total = lt.compile(lambda **rows: np.sum(list(rows.values())), backend="numpy", strict=True)
    assert [total(a=[k, 2.0]) for k in (1.0, 5.0)] == [3, 7]
