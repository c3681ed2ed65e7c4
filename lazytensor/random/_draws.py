"""Keys, the Threefry hash that turns one into bits, and the distributions made of those."""

import math
import operator
from typing import Any

import numpy as np

import lazytensor as lt
from codegen.graph.node import DType, Shape
from lazytensor._language import arrays, promotion
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axis, as_operand, as_shape, as_tensor
from lazytensor._language.tensor import Tensor

_Words = tuple[Tensor, Tensor]  # the high and low halves of 64 bits

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_LOW_HALF = 2**32 - 1


def _threefry(key: Any, counter: _Words) -> _Words:
    """Threefry-2x32-20, of Salmon, Moraes, Dror and Shaw (2011)."""
    words = as_tensor(key)
    if words.shape != (2,) or words.dtype != np.uint32:
        raise TypeError(
            f"A key is a uint32[2], not a {words._value.type}.\n"
            "Make one with lt.random.key(seed), and use lt.vmap to draw from several."
        )
    schedule = words[0], words[1], words[0] ^ words[1] ^ _PARITY
    x, y = counter[0] + schedule[0], counter[1] + schedule[1]
    for step in range(1, 6):
        for distance in _ROTATIONS[(step - 1) % 2]:
            x = x + y
            y = ((y << distance) | (y >> (32 - distance))) ^ x
        x, y = x + schedule[step % 3], y + (schedule[(step + 1) % 3] + step)
    return x, y


def _halves(x: Tensor) -> _Words:
    return (x >> 32).astype(np.uint32), x.astype(np.uint32)


def _joined(words: _Words) -> Tensor:
    return (words[0].astype(np.uint64) << 32) | words[1].astype(np.uint64)


def _words(key: Any, shape: Shape, stream: int = 0) -> _Words:
    """64 random bits for each element. Stream 1 has 64 more, from counters beyond any array."""
    size = math.prod(shape)
    high, low = _halves(lt.arange(size).reshape(shape))
    if size <= 2**32:
        high = lt.zeros(shape, np.uint32)
    return _threefry(key, (high | (stream << 31) if stream else high, low))


def _integer_words(value: Any, name: str) -> _Words:
    number = as_tensor(value)
    if number.shape or number.dtype.kind not in "iu":
        raise TypeError(f"{name} must be one integer, not a {number._value.type}.")
    return _halves(lt.asarray(number).astype(np.uint64))


def _dtype(dtype: Any, kinds: str, description: str) -> DType:
    checked = arrays.check_dtype(dtype)
    if checked.kind not in kinds:
        raise TypeError(f"The dtype must be {description}, not {checked}.")
    return checked


def _fitted(value: Any, shape: Shape, dtype: DType) -> Tensor:
    return Tensor(promotion.broadcast_into(promotion.convert(as_operand(value), dtype), shape))


def _require(value: Tensor, ok: Any, message: str) -> Tensor:
    if ok is False:
        raise ValueError(message)
    return Tensor(promotion.checked(value._node, promotion.as_node(ok), ValueError, message))


def _fraction(random: Tensor) -> Tensor:
    """The leading bits of unsigned integers, as floats of the same width in [0, 1)."""
    dtype = np.dtype(f"f{random.itemsize}")
    digits = np.finfo(dtype).nmant
    leading = random >> (8 * random.itemsize - digits)
    # Processors convert signed integers faster.
    return leading.astype(f"i{random.itemsize}").astype(dtype) * 2.0**-digits


def _unit_exponential(random: Tensor) -> Tensor:
    """Half a step keeps the logarithm from both zero and infinity, and is added exactly."""
    fraction = _fraction(random)
    return -lt.log(fraction + np.finfo(fraction.dtype).eps / 2)


@public
def key(seed: Any) -> Tensor:
    """The key for an integer of up to 64 bits, which may be a run-time value."""
    return lt.stack(_integer_words(seed, "A seed"))


@public
def split(key: Any, num: Any = 2) -> Tensor:
    """`num` independent keys, as the rows of one array. `num` may be a shape."""
    return lt.stack(_words(key, as_shape(num)), axis=-1)


@public
def fold_in(key: Any, data: Any) -> Tensor:
    """The key for the integer `data`, such as a loop's index: `split(key, n)[data]`."""
    return lt.stack(_threefry(key, _integer_words(data, "What is folded into a key")))


@public
def bits(key: Any, shape: Any = (), dtype: Any = "uint32") -> Tensor:
    """Unsigned integers, all values being equally likely."""
    dtype = _dtype(dtype, "u", "an unsigned integer")
    high, low = _words(key, as_shape(shape))
    return _joined((high, low)) if dtype.itemsize == 8 else (high ^ low).astype(dtype)


@public
def uniform(
    key: Any, shape: Any = (), dtype: Any = "float64", minval: Any = 0.0, maxval: Any = 1.0
) -> Tensor:
    """Floats in [minval, maxval), whose ends broadcast to `shape`."""
    shape, dtype = as_shape(shape), _dtype(dtype, "f", "float32 or float64")
    fraction = _fraction(bits(key, shape, f"u{dtype.itemsize}"))
    low, high = _fitted(minval, shape, dtype), _fitted(maxval, shape, dtype)
    values = fraction * (high - low) + low
    return lt.where(values == high, low, values)  # which rounding can reach


@public
def normal(key: Any, shape: Any = (), dtype: Any = "float64") -> Tensor:
    """Normal values of mean 0 and variance 1, which complex ones share between their parts."""
    shape, dtype = as_shape(shape), _dtype(dtype, "fc", "a float or a complex")
    if np.finfo(dtype).bits == 32:
        first, second = _words(key, shape)
    else:
        first, second = (_joined(_words(key, shape, stream)) for stream in (0, 1))
    # Box and Muller (1958).
    energy, angle = _unit_exponential(first), 2 * math.pi * _fraction(second)
    if dtype.kind == "c":
        return lt.sqrt(energy) * (lt.cos(angle) + 1j * lt.sin(angle))
    return lt.sqrt(2 * energy) * lt.cos(angle)


def counted_normals(key: Any, count: Tensor, shape: Shape, dtype: DType) -> tuple[Tensor, Tensor]:
    """Two independent normal arrays for each 32-bit `count`, from one hash for each element.

    That is a fifth of the work of `fold_in` and `normal`. The tails reach 6.7 standard deviations.
    """
    positions = lt.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
    words = _threefry(key, (lt.broadcast_to(count.astype(np.uint32), shape), positions))
    first, second = (x.astype(np.int32).astype(dtype) * 2.0**-32 for x in words)
    radius = lt.sqrt(-2 * lt.log(lt.where(first < 0, first + 1, first + 2.0**-33)))
    return radius * lt.cos(2 * math.pi * second), radius * lt.sin(2 * math.pi * second)


@public
def exponential(key: Any, shape: Any = (), dtype: Any = "float64") -> Tensor:
    """Positive values with the density exp(-x)."""
    dtype = _dtype(dtype, "f", "float32 or float64")
    return _unit_exponential(bits(key, shape, f"u{dtype.itemsize}"))


@public
def bernoulli(key: Any, p: Any = 0.5, shape: Any = None) -> Tensor:
    """Booleans that are true with probability `p`, whose shape is the default."""
    chance = as_tensor(p)
    shape = chance.shape if shape is None else as_shape(shape)
    dtype = _dtype(promotion.common_dtype(chance, 1.0), "f", "real")
    return _fraction(bits(key, shape, f"u{dtype.itemsize}")) < _fitted(chance, shape, dtype)


def _high_product(a: Tensor, b: Tensor) -> Tensor:
    """The upper half of the 128-bit product."""
    a1, a0, b1, b0 = a >> 32, a & _LOW_HALF, b >> 32, b & _LOW_HALF
    middle = a1 * b0 + ((a0 * b0) >> 32)
    return a1 * b1 + (middle >> 32) + ((a0 * b1 + (middle & _LOW_HALF)) >> 32)


@public
def randint(key: Any, shape: Any, minval: Any, maxval: Any, dtype: Any = "int64") -> Tensor:
    """Integers in [minval, maxval), whose ends broadcast to `shape` and may be run-time values."""
    shape, dtype = as_shape(shape), _dtype(dtype, "iu", "an integer")
    low: Any = as_operand(minval)
    high: Any = as_operand(maxval)
    if any(promotion.common_dtype(end, 0).kind not in "iu" for end in (low, high)):
        raise TypeError("The ends of randint's range must be integers.")
    limits = np.iinfo(dtype)
    is_valid = (limits.min <= low) & (low < high) & (high - 1 <= limits.max)
    first, last = (
        lt.asarray(end % 2**64 if isinstance(end, int) else end).astype(np.uint64)
        for end in (low, high - 1)
    )
    first = _require(first, is_valid, f"randint needs minval < maxval, and both within {dtype}.")
    span = _fitted(last - first + 1, shape, first.dtype)
    # A fraction with twice the result's bits, times the span: no division, and no bias to see.
    leading = _joined(_words(key, shape))
    offset = _high_product(leading, span)
    if dtype.itemsize == 8:
        rest = leading * span
        carry = rest + _high_product(_joined(_words(key, shape, 1)), span) < rest
        offset = lt.where(span == 0, leading, offset + carry)  # 2**64 wraps to 0
    return (first + offset).astype(dtype)


def _population(x: Any, axis: Any) -> tuple[int, Tensor | None]:
    """How many there are to draw from, and the array unless `x` only counts them."""
    if not promotion.is_sequence(x):
        return arrays.check_size((operator.index(x),))[0], None
    values = as_tensor(x)
    return values.shape[as_axis(axis, values.ndim)], values


def _taken(values: Tensor | None, indices: Tensor, axis: Any) -> Tensor:
    if values is None:
        return indices
    return values[(slice(None),) * as_axis(axis, values.ndim) + (indices,)]


def _shuffled(key: Any, count: int) -> Tensor:
    numbers, low = bits(key, count, np.uint64), max(count - 1, 0).bit_length()
    order: Tensor
    if low > 20:  # too few random bits would be left to keep ties rare
        order = lt.argsort(numbers, stable=True)
    else:  # positions ride in the low bits, since sorting takes a quarter of an argsort's time
        order = lt.sort(numbers >> low << low | lt.arange(count, dtype=np.uint64)) & (2**low - 1)
    return order.astype(np.int64)


@public
def permutation(key: Any, x: Any, axis: Any = 0) -> Tensor:
    """The array `x` shuffled along `axis`; for an integer, `arange(x)` shuffled."""
    count, values = _population(x, axis)
    return _taken(values, _shuffled(key, count), axis)


def _weights(p: Any, count: int, least_positive: int) -> Tensor:
    weights = lt.asarray(p).astype(np.float64)
    if weights.shape != (count,):
        raise ValueError(f"p has shape {weights.shape}, but there are {count} to choose from.")
    is_valid = lt.all((weights >= 0) & lt.isfinite(weights))
    is_valid = is_valid & (lt.count_nonzero(weights) >= least_positive)
    message = f"p must be finite and not negative, with at least {least_positive} above zero."
    return _require(weights, is_valid, message)


@public
def choice(
    key: Any, a: Any, shape: Any = (), replace: bool = True, p: Any = None, axis: Any = 0
) -> Tensor:
    """Draws from `a` along `axis`, or from `arange(a)`, in proportion to the weights `p`."""
    shape = as_shape(shape)
    (count, values), draws = _population(a, axis), math.prod(shape)
    distinct = min(draws, 1) if replace else draws
    if distinct > count:
        raise ValueError(f"Cannot take {distinct} different items from {count}.")
    if not draws:
        indices = lt.zeros(shape, np.int64)
    elif p is None:
        indices = randint(key, shape, 0, count) if replace else _shuffled(key, count)[:draws]
    elif replace:
        weights = _weights(p, count, distinct)
        totals = lt.cumsum(weights)
        indices = lt.searchsorted(totals, totals[-1] * (1 - uniform(key, shape)))
    else:
        # The first arrivals in a race of exponential clocks: Efraimidis and Spirakis (2006).
        promptness = _weights(p, count, distinct) / exponential(key, count)
        indices = lt.argsort(-promptness, stable=True)[:draws]
    return _taken(values, indices.reshape(shape), axis)
