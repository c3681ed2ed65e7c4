"""Functions that exercise each primitive, for derivatives and for batching.

Each takes `xp` and two (3, 4) arrays with entries in (0.2, 0.9), and runs under NumPy too.
"""

import itertools

import numpy as np

import lazytensor as lt
from codegen.graph import primitives as prim

REPEATED = np.array([2, 0, 2, -1, 0])


def _at(xp, x, key, fold, values):
    if xp is lt:
        return getattr(x.at[key], fold)(values)
    x = x.copy()
    if fold == "set":
        x[key] = values
    else:
        {"add": np.add, "min": np.minimum, "max": np.maximum, "multiply": np.multiply}[fold].at(
            x, key, values
        )
    return x


def _written(xp, a, b):
    c = a * 1
    c[1:, ::2] = b[:2, 1:3] ** 2
    c[::-1, -1] += c[:, 0]
    return c


def _pick(b, count):
    """An index that depends on the data, and not on its last digits."""
    return (b.real * 7).astype(int) % count


def _written_at_run_time(xp, a, b):
    c = a * 1
    c[_pick(b[0, 0], 3)] = b[1] * a[_pick(b[0, 1], 3)]
    c[1, _pick(b[0, 2], 4)] += a[2, 2]
    start = _pick(b[0, 3], 3)
    return c * c[:, start : start + 2].sum()


def _segments(xp, a, b):
    offsets = xp.stack(
        [_pick(b[0, 0], 3), 4 + 0 * _pick(b[0, 0], 3), 4 + _pick(b[0, 1], 2), 9 + _pick(b[0, 2], 3)]
    )
    values = (a * b).ravel()
    if xp is lt:
        return lt.Tensor(prim.fold_segments("add", values._node, offsets._node))
    return np.array([values[i:j].sum() for i, j in itertools.pairwise(offsets)])


def fori(xp, count, body, state):
    if xp is lt:
        return lt.fori_loop(0, count, body, state)
    for k in range(count):
        state = body(k, state)
    return state


def while_(xp, test, body, state):
    if xp is lt:
        return lt.while_loop(test, body, state, max_steps=50)
    while test(state):
        state = body(state)
    return state


def cond(xp, test, yes, no):
    return lt.cond(test, yes, no) if xp is lt else yes() if test else no()


def _scanned(xp, a, b):
    def step(carry, row):
        carry = xp.sin(carry) * row + b[0]
        return carry, carry * carry

    if xp is lt:
        last, rows = lt.scan(step, b[1], a, reverse=True)
        return rows + last
    carry, rows = b[1], []
    for row in a[::-1]:
        carry, y = step(carry, row)
        rows.insert(0, y)
    return np.stack(rows) + carry


def _until_small(xp, a, b):
    def step(state):
        x, _ = state
        x = x * b * 0.8
        return x, xp.sqrt(xp.sum(abs(x) ** 2))

    return while_(xp, lambda state: state[1] > 0.1, step, (a, 1.0))[0]


def _nested_control(xp, a, b):
    def outer(i, x):
        def inner(j, y):
            return cond(
                xp,
                (j + _pick(b[0, 0], 2)) % 2 == 0,
                lambda: _at(xp, y, i, "add", y[j] * b[j]),
                lambda: y * a,
            )

        return xp.tanh(fori(xp, i + _pick(b[1, 1], 2), inner, x))

    return fori(xp, 3, outer, a)


def _unary(name, shift=0):
    return lambda xp, a, b: getattr(xp, name)(a + shift)


def _binary(name):
    return lambda xp, a, b: getattr(xp, name)(3 * a, b)


_SMOOTH = "negative sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan"
_SMOOTH += " sinh cosh tanh arcsinh arctanh absolute sign conjugate real imag angle"

COMPLEX = {
    **{name: _unary(name) for name in _SMOOTH.split()},
    **{name: _binary(name) for name in ("add", "subtract", "multiply", "divide", "power")},
    "arccosh": _unary("arccosh", 1),
    "constant_powers": lambda xp, a, b: a**3 + a**-2 + 2.0**b,
    "where": lambda xp, a, b: xp.where(b.real > 0.5, a, a * b),
    "to_complex": lambda xp, a, b: a.real * (1 + 2j) + 1j * b,
    "views": lambda xp, a, b: a.T.reshape(2, 6)[::-1, 1::2] * b[None, 0, 2::-1],
    "joins": lambda xp, a, b: xp.pad(xp.concat([a, xp.roll(b, 1, 1)]), 1, "reflect") ** 2,
    "sums": lambda xp, a, b: xp.sum(a * b, axis=0) * xp.mean(a),
    "prod": lambda xp, a, b: xp.prod(a * np.array([0, 1, 1, 1]), axis=1) + xp.prod(b),
    "running": lambda xp, a, b: xp.cumsum(a, axis=0) * xp.cumprod(b, axis=1),
    "products": lambda xp, a, b: (a @ b.T) @ a @ b[0] + xp.stack([a, b]) @ b[1],
    "stacked_products": lambda xp, a, b: a.reshape(2, 2, 3) @ b.reshape(2, 3, 2),
    "written": _written,
    "written_at_run_time": _written_at_run_time,
    "gather": lambda xp, a, b: a[REPEATED][:, _pick(b, 4)] * a[_pick(b, 3), _pick(b, 4)],
    "scatter_add": lambda xp, a, b: _at(xp, a, (_pick(b, 3), 1), "add", a * b) ** 2,
    "scatter_set": lambda xp, a, b: _at(xp, a, REPEATED, "set", b.ravel()[:5, None]) ** 2,
    "segments": _segments,
    "scan": _scanned,
    "while": _until_small,
    "cond": lambda xp, a, b: cond(xp, b[0, 0].real > 0.5, lambda: a * b, lambda: xp.exp(a)),
    "nested_control": _nested_control,
    "linear_loop": lambda xp, a, b: fori(xp, 4, lambda k, x: x * 0.5 + xp.roll(x, 1) * k + b, a),
}

_EXTREMES = "maximum", "minimum", "fmax", "fmin"
REAL = {
    **{name: _unary(name) for name in ("cbrt", "floor", "ceil", "trunc", "rint")},
    **{name: _binary(name) for name in ("remainder", "fmod", "floor_divide", "arctan2", "hypot")},
    **{name: _binary(name) for name in ("logaddexp", "nextafter")},
    **{name: (lambda xp, a, b, name=name: getattr(xp, name)(a, b)) for name in _EXTREMES},
    "copysign": lambda xp, a, b: xp.copysign(a, b - 0.5),
    "extremes": lambda xp, a, b: xp.max(a, axis=0) * xp.min(b),
    "running_maximum": lambda xp, a, b: np.maximum.accumulate(a, axis=1),
    "scatter_max": lambda xp, a, b: _at(xp, a, (_pick(b, 3), 1), "max", b),
    "sort": lambda xp, a, b: (
        xp.sort(a, axis=0) * xp.sort(xp.tile(b.ravel(), 4) + xp.arange(48) / 999)[:4]
    ),
}
