"""The oracle: eager NumPy, with Python loops for lazytensor's.

It refuses any step whose bits lazytensor does not promise, so that whatever it accepts can be
compared exactly. Methods and operators are not watched; programs use them where they are safe, or
for results that are compared with a tolerance.
"""

import functools

import numpy as np


class Unspecified(Exception):
    """Two correct implementations could differ here."""


def _parts(x):
    x = np.asarray(x)
    return np.stack([x.real, x.imag]) if x.dtype.kind == "c" else x


def _in_quanta(x):
    """The largest finite magnitude, as a multiple of a power of two that divides them all."""
    values = np.abs(_parts(x).astype(np.float64))
    values = values[np.isfinite(values)]
    for scale in 1, 16, 4096:
        if np.array_equal(values * scale, np.rint(values * scale)):
            return values.max(initial=0) * scale
    raise Unspecified("the values have too many bits to be added in any order")


def _require_exact(quanta, dtype):
    if quanta >= 2.0 ** np.finfo(dtype).nmant:
        raise Unspecified("the result would be rounded")


def _own(nest):
    if isinstance(nest, tuple):
        return tuple(map(_own, nest))
    return nest.copy() if isinstance(nest, np.ndarray) else nest


class Eager:
    """The namespace `xp` for one run."""

    def __init__(self):
        self.zero_signs = True  # false once a zero has appeared that may have either sign

    def __getattr__(self, name):
        if name in ("maximum", "minimum", "fmax", "fmin", "max", "min", "clip"):
            return functools.partial(self._extreme, getattr(np, name))
        if name in ("divide", "floor_divide", "copysign", "signbit"):
            return functools.partial(self._sign_reader, getattr(np, name))
        return getattr(np, name)

    def _either_zero(self, result):
        if result.dtype.kind in "fc" and np.any(_parts(result) == 0):
            self.zero_signs = False
        return result

    def _extreme(self, function, *args, **options):
        result = function(*args, **options)
        negative_zero = any(np.any((x == 0) & np.signbit(np.float64(x))) for x in args)
        return self._either_zero(result) if negative_zero else result

    def _sign_reader(self, function, *args):
        if not self.zero_signs and np.any(args[-1] == 0):
            raise Unspecified("the sign of this zero")
        if function in (np.copysign, np.signbit) and np.any(np.isnan(args[-1])):
            raise Unspecified("the sign of a NaN")
        return function(*args)

    def _product(self, function, a, b, terms):
        result = function(a, b)
        if result.dtype.kind in "fc":
            if not (np.isfinite(a).all() and np.isfinite(b).all()):
                raise Unspecified("a library may skip products with zero")
            _require_exact(2 * terms * _in_quanta(a) * _in_quanta(b), result.dtype)
        return self._either_zero(result)

    def multiply(self, a, b):
        if np.result_type(a, b).kind != "c":
            return np.multiply(a, b)
        return self._product(np.multiply, a, b, 1)

    def matmul(self, a, b):
        return self._product(np.matmul, a, b, a.shape[-1])

    def sum(self, x, **options):
        result = np.sum(x, **options)
        if result.dtype.kind in "fc":
            _require_exact(_in_quanta(x) * x.size / max(result.size, 1), result.dtype)
        return self._either_zero(result)

    def prod(self, x, **options):
        if x.dtype.kind == "c" or (x.dtype.kind == "f" and not np.isin(x, (-1, 0, 1)).all()):
            raise Unspecified("the order of the factors")
        return np.prod(x, **options)

    def astype(self, x, dtype):
        if x.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
            limits, wide = np.iinfo(dtype), x.astype(np.float64)
            if not np.all((wide >= limits.min) & (wide < limits.max)):
                raise Unspecified("a float that the integer cannot hold")
        return x.astype(dtype)

    def dynamic_slice(self, x, starts, sizes):
        return x[self._window(x, starts, sizes)].copy()

    def dynamic_update_slice(self, x, value, starts):
        result = x.copy()
        result[self._window(x, starts, value.shape)] = value
        return result

    def _window(self, x, starts, sizes):
        if not all(0 <= a <= n - k for a, k, n in zip(starts, sizes, x.shape, strict=True)):
            raise IndexError("the window does not fit")
        return tuple(slice(int(a), int(a) + k) for a, k in zip(starts, sizes, strict=True))

    def _next(self, old, new):
        """Shrinking must not turn a fault into a program that lazytensor rightly refuses."""

        def types(carry):
            return [(np.shape(x), getattr(x, "dtype", type(x).__name__)) for x in carry]

        if str(types(old)) != str(types(new)):
            raise TypeError("the carry changes type")
        return _own(new)

    def fori_loop(self, lower, upper, body, carry):
        for i in range(lower, upper):
            carry = self._next(carry, body(i, _own(carry)))
        return _own(carry)

    def while_loop(self, test, body, carry):
        for _ in range(200):
            if not test(carry):
                return _own(carry)
            carry = self._next(carry, body(_own(carry)))
        raise TimeoutError("the loop does not end")

    def scan(self, body, carry, xs, reverse=False):
        order = slice(None, None, -1 if reverse else 1)
        if not len(xs):
            y = np.asarray(body(_own(carry), np.zeros(xs.shape[1:], xs.dtype)[()])[1])
            return _own(carry), np.zeros((0, *y.shape), y.dtype)
        ys = []
        for x in xs[order]:
            new, y = body(_own(carry), _own(x))
            carry = self._next(carry, new)
            ys.append(_own(y))
        return carry, np.stack(ys[order])

    def cond(self, choice, if_true, if_false, *operands):
        return _own((if_true if choice else if_false)(*_own(operands)))
