"""The oracle: eager NumPy, with Python loops for lazytensor's.

It refuses any step whose bits lazytensor does not promise, so that whatever it accepts can be
compared exactly. Methods and operators are not watched; programs use them where they are safe, or
for results that are compared with a tolerance.
"""

import contextlib
import functools
import math

import numpy as np
import scipy.sparse

from tests.fuzz import differences, eager_random
from tests.fuzz.lazy import Common
from tests.fuzz.unspecified import Unspecified

_FOLDS = {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}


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


def _own(nest):
    if isinstance(nest, tuple):
        return tuple(map(_own, nest))
    return nest.copy() if isinstance(nest, np.ndarray) else nest


class Eager(Common):
    """The namespace `xp` for one run."""

    random = eager_random

    def __init__(self):
        self.zero_signs = True  # false once a zero has appeared that may have either sign
        self._is_exact = True  # false inside a derivative

    def __getattr__(self, name):
        if name in ("maximum", "minimum", "fmax", "fmin", "max", "min", "clip", "sort"):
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

    def _summed(self, result, terms, *factors):
        """`result`, if its sums of that many products are exact in any order."""
        if self._is_exact and result.dtype.kind in "fc":
            if terms * math.prod(map(_in_quanta, factors)) >= 2.0 ** np.finfo(result.dtype).nmant:
                raise Unspecified("the result would be rounded")
            return self._either_zero(result)
        return result

    def _product(self, result, terms, *factors):
        if result.dtype.kind in "fc" and not all(np.isfinite(x).all() for x in factors):
            raise Unspecified("a library may skip products with zero")
        return self._summed(result, 2 * terms, *factors)

    def multiply(self, a, b):
        if np.result_type(a, b).kind != "c":
            return np.multiply(a, b)
        return self._product(np.multiply(a, b), 1, a, b)

    def matmul(self, a, b):
        a, b = (x.toarray() if scipy.sparse.issparse(x) else x for x in (a, b))
        return self._product(np.matmul(a, b), a.shape[-1], a, b)

    def einsum(self, subscripts, *operands):
        terms = np.einsum(subscripts, *(np.ones(x.shape) for x in operands)).max(initial=0)
        return self._product(np.einsum(subscripts, *operands).copy(), 2 * terms, *operands)

    def sum(self, x, **options):
        result = np.sum(x, **options)
        return self._summed(result, x.size / max(result.size, 1), x)

    def cumsum(self, x, axis):
        return self._summed(np.cumsum(x, axis), x.size if axis is None else x.shape[axis], x)

    def accumulate(self, x, name, axis):
        return self._extreme(getattr(np, name).accumulate, x, axis=axis)

    def at(self, x, key, fold, values):
        places = np.arange(x.size).reshape(x.shape)[key]
        places, values = np.ravel(places), np.broadcast_to(values, np.shape(places)).flatten()
        result = x.flatten()
        if fold == "set":
            result[places] = values
        else:
            _FOLDS[fold].at(result, places, values)
        if fold == "add":
            self._summed(result, places.size + 1, np.concatenate([x.ravel(), values]))
        return (result if fold == "set" else self._either_zero(result)).reshape(x.shape)

    def whole(self, x):
        nearest = np.rint(x.real) + 0
        if not np.all((abs(x.real - nearest) < 0.01) & (abs(x) < 2000)):
            raise Unspecified("these are not small integers")
        return nearest

    def callback(self, function, like, *arguments, pure):
        result = np.array(function(*arguments))
        if (result.shape, result.dtype) != (like.shape, like.dtype):
            raise TypeError("the result is not as declared")
        return result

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

    def while_loop(self, test, body, carry, max_steps=200):
        for _ in range(max_steps + 1):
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

    def vmap(self, function, in_axes=0, out_axes=0):
        def mapped(*arguments):
            axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * len(arguments)
            pairs = list(zip(arguments, axes, strict=True))
            (count,) = {x.shape[axis] for x, axis in pairs if axis is not None}
            members = [
                function(*(_own(x if axis is None else x.take(k, axis)) for x, axis in pairs))
                for k in range(count)
            ]
            if isinstance(members[0], tuple):
                return tuple(np.stack(each, out_axes) for each in zip(*members, strict=True))
            return np.stack(members, out_axes)

        return mapped

    @contextlib.contextmanager
    def _rounding(self):
        before, self._is_exact = self._is_exact, False
        try:
            yield
        finally:
            self._is_exact = before

    def jvp(self, function, primals, tangents):
        with self._rounding():
            return function(*primals), differences.along(function, *primals, *tangents)

    def grad(self, function):
        return self._rounding()(functools.partial(differences.gradient, function))

    def vjp(self, function, x):
        def pull_back(cotangent):
            return (self.grad(lambda x: np.vdot(cotangent, function(x)).real)(x),)

        with self._rounding():
            return function(x), pull_back

    def dot_test(self, function, x, tangent, cotangent):
        self.vjp(function, x)[1](cotangent)  # which refuses a point that is not smooth
        return np.float64(0)
