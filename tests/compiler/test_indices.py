"""Index algebra against Python's own integers."""

import itertools
import random

import numpy as np
import pytest

from codegen.schedule import index as ix


def evaluate(index, point):
    return index.substitute({k: ix.fixed(value) for k, value in enumerate(point)}).offset


def as_c_would(index, point):
    """Term by term, refusing the negative dividends on which C and Python differ."""

    def atom_value(atom):
        if isinstance(atom, ix.Axis):
            return point[atom.number]
        dividend = as_c_would(atom.dividend, point)
        assert dividend >= 0
        return divmod(dividend, atom.divisor)[isinstance(atom, ix.Remainder)]

    return index.offset + sum(c * atom_value(atom) for atom, c in index.terms)


def random_index(rng, box, depth):
    """An index, and the same as a Python function."""
    if not depth:
        number = rng.randrange(len(box))
        return ix.axis(number, box[number]), lambda point: point[number]
    (x, f), (y, g) = (random_index(rng, box, depth - 1) for _ in range(2))
    a, b, c = (rng.choice([-8, -3, -1, 1, 1, 2, 4, 6, 12]) for _ in range(3))
    combined, d = ix.total([(x, a), (y, b)], c), rng.choice([1, 2, 3, 4, 6, 8, 24])
    return rng.choice(
        [
            (combined, lambda p: a * f(p) + b * g(p) + c),
            (ix.quotient(combined, d), lambda p: (a * f(p) + b * g(p) + c) // d),
            (ix.remainder(combined, d), lambda p: (a * f(p) + b * g(p) + c) % d),
        ]
    )


@pytest.mark.parametrize("seed", range(10))
def test_simplification_keeps_every_value_within_its_bounds(seed):
    rng = random.Random(seed)
    for _ in range(30):
        box = [rng.randint(1, 6) for _ in range(3)]
        index, expected = random_index(rng, box, rng.randint(1, 3))
        for point in itertools.product(*map(range, box)):
            assert as_c_would(index, point) == evaluate(index, point) == expected(point)
            assert index.low <= expected(point) <= index.high


@pytest.mark.parametrize(
    ("old", "new"), [((6, 4), (3, 8)), ((2, 3, 4), (24,)), ((5, 6), (5, 1, 2, 3))]
)
def test_a_reshape_follows_numpy_and_leaves_a_flat_address_alone(old, new):
    axes = [ix.axis(k, n) for k, n in enumerate(new)]
    source = ix.reshaped(axes, new, old)
    numbers = np.arange(np.prod(old)).reshape(old)
    for point in np.ndindex(new):
        assert numbers[tuple(evaluate(i, point) for i in source)] == numbers.reshape(new)[point]
    assert ix.ravel(source, old) == ix.ravel(axes, new)
