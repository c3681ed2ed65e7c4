"""Random straight-line statements, all of whose results are promised bit for bit."""

import math

import numpy as np

from tests.fuzz.builder import listed
from tests.helpers import DTYPES

PAD_MODES = "constant", "edge", "wrap", "reflect", "symmetric"

# By the dtype kinds that they take.
_UNARY = {
    "iufc": ["-{}", "+{}", "xp.conj({})", "xp.real({})", "xp.imag({}) + 1"],
    "iuf": ["abs({})", "xp.sign({})", "xp.square({})", "xp.clip({}, 1, 3)", "xp.floor({})"],
    "f": [
        *("xp.sqrt(abs({}))", "xp.sqrt({})", "xp.ceil({})", "xp.trunc({})", "xp.rint({})"),
        *("xp.signbit({})", "{} / 3", "{} * 0.1", "xp.square({}) + 1"),
    ],
    "biu": ["~{}"],
    "biufc": ["xp.isnan({})", "xp.isfinite({})", "xp.logical_not({})", "{}.copy()"],
}
_BINARY = {
    "biufc": ["{} + {}", "{} - {}", "xp.multiply({}, {})"] * 3 + ["{} == {}", "{} != {}"],
    "biuf": [
        *("{} * {}", "{} * {}", "{} / (abs({}) + 0.5)", "xp.divide({}, {})", "{} % {}"),
        *("xp.floor_divide({}, {})", "xp.fmod({}, {})", "xp.maximum({}, {})", "xp.minimum({}, {})"),
        *("xp.fmax({}, {})", "{} < {}", "{} >= {}", "xp.logical_and({}, {})"),
    ],
    "f": ["xp.copysign({}, {})"],
    "biu": ["{} & {}", "{} | {}", "{} ^ {}", "{} << {}", "{} >> {}"],
    "iu": ["{} ** ({} & 3)"],
}


def _template(b, table, dtype):
    return b.choice(*(text for kinds in table if dtype.kind in kinds for text in table[kinds]))


def array(b, wanted=lambda x: True, rank=None):
    """An array that is `wanted`, or else a new argument."""
    found = None if b.chance(0.1) else b.pick(wanted)
    return found or b.argument(b.draw_shape(rank))


def with_axes(b):
    return array(b, np.ndim, rank=b.choice(1, 2, 2, 3))


def converted(b, x, dtype):
    source, dtype = b.dtype(x), np.dtype(dtype)
    if source == dtype:
        return x
    if source.kind == "c" and dtype.kind not in "cb":
        return converted(b, f"xp.real({x})", dtype)
    if source.kind == "f" and dtype.kind in "iu":
        x = f"xp.where(abs({x}) < 100, {f'abs({x})' if dtype.kind == 'u' else x}, 1)"
    return f"xp.astype({x}, '{dtype}')"


def summable(b, x):
    """`x`, rounded to small integers unless luck may have it so already."""
    kind = b.dtype(x).kind
    if kind != "f" or b.chance(0.3):
        return x
    return b.choice(f"xp.rint(xp.where(abs({x}) < 9, {x}, 1))", f"xp.sign({x})")


def span(b, n, length=None):
    """A slice of an axis of `n`, of any length or of the one given."""
    if length is None:
        ends = [b.choice("", "", "", 0, 1, 2, -1, -2, n // 2, n + 1) for _ in range(2)]
        step = b.choice("", "", "", ":2", ":3", ":-1", ":-1", ":-2")
        text = b.choice(":", "1:", ":-1", "1:-1", f"{ends[0]}:{ends[1]}{step}", f":{step}")
        return text if len(b.value(f"range({n})[{text}]")) or b.chance(0.1) else ":"
    step = b.choice(*(k for k in (1, 1, 1, 2, 3) if (length - 1) * k < n)) if length > 1 else 1
    reach = max((length - 1) * step + 1, 0)
    start = b.choice(0, n - reach, b.rng.randint(0, n - reach))
    if length and b.chance(0.2):
        return f"{start + reach - 1}:{start - 1 if start else ''}:{-step}"
    return f"{start}:{start + reach}" + f":{step}" * (step > 1)


def position(b, n):
    """A run-time integer in [0, n)."""
    scalar = b.pick(lambda x: not x.ndim and x.dtype.kind in "iu")
    if scalar and b.chance(0.5):
        return f"xp.astype({scalar}, 'int64') % {n}"
    return f"{b.number((int,))} % {n}"


def _key(b, shape):
    items = []
    for n in shape:
        if n and b.chance(0.2):
            fixed = b.choice(0, -1, b.rng.randrange(n))
            items.append(b.choice(str(fixed), position(b, n) + b.choice("", f" - {n}")))
        else:
            items.append(span(b, n))
    if b.chance(0.1):
        items.insert(b.rng.randint(0, len(items)), "None")
    return ", ".join(items)


def _permutation(b, rank):
    return tuple(b.rng.sample(range(rank), rank))


def moved(b, x):
    """`x` in the same shape, with its elements read from other places."""
    shape = b.shape(x)
    if not shape or 0 in shape:
        return x
    axis = b.rng.randrange(len(shape))
    widths = [(1, 0) if k == axis else (0, 0) for k in range(len(shape))]
    return b.choice(
        f"xp.roll({x}, {b.choice(1, -1, 2, 5)}, axis={axis})",
        f"xp.flip({x}, {axis})",
        f"xp.pad({x}, {widths}, {b.choice(*PAD_MODES)!r})[{':, ' * axis}:-1]",
        f"{x}.T" if shape == shape[::-1] else f"{x}.T.reshape({shape})",
    )


def fitting(b, shape, dtype=None):
    """An array that broadcasts into `shape`: whole, a window of a larger one, or new."""

    def fits(x):
        sizes = zip(x.shape[::-1], shape[::-1], strict=False)
        return x.ndim <= len(shape) and all(old in (1, new) for old, new in sizes)

    def covers(x):
        return x.ndim == len(shape) and all(map(int.__ge__, x.shape, shape))

    if shape and b.chance(0.6) and (x := b.pick(covers)):
        if b.shape(x) != shape:
            return (
                f"{x}[{', '.join(span(b, *pair) for pair in zip(b.shape(x), shape, strict=True))}]"
            )
        return moved(b, x) if b.chance(0.3) else x
    if b.chance(0.6) and (x := b.pick(fits)):
        return x
    sizes = [1 if b.chance(0.25) else n for n in shape]
    return b.argument(sizes[b.choice(0, 0, 0, 1) :], dtype)


def exactly(b, shape, dtype):
    x = converted(b, fitting(b, shape, dtype), dtype)
    return x if b.shape(x) == shape else f"xp.broadcast_to({x}, {shape})"


def predicate(b):
    x = array(b)
    if b.dtype(x).kind == "c" or b.chance(0.3):
        return f"{b.number((int,))} % 2 == {b.choice(0, 1)}"
    test = f"{x} {b.choice('<', '>')} {b.choice(0, 1)}"
    return f"xp.sum({test}) % 2 == 0" if b.shape(x) else test


def unary(b):
    x = array(b)
    b.let(_template(b, _UNARY, b.dtype(x)).format(x))


def binary(b):
    x = array(b)
    y = b.number() if b.chance(0.25) else fitting(b, b.shape(x))
    if b.chance(0.1) and len(b.shape(x)) in (1, 2):
        x, y = f"{x}[..., None]", b.argument(b.draw_shape(1))
    if math.prod(np.broadcast_shapes(b.shape(x), b.shape(y))) > 200_000:
        raise ValueError("too large")
    dtype = np.result_type(b.value(x), b.value(y))
    dtype = b.dtype(x) if b.dtype(x).kind == "b" and dtype.kind in "iu" else dtype  # no bool ** 2
    b.let(_template(b, _BINARY, dtype).format(*b.rng.sample([x, y], 2)), writable=True)


def select(b):
    x = array(b)
    test = fitting(b, b.shape(x))
    test = f"{test} {'!=' if b.dtype(test).kind == 'c' else '>'} 0"
    other = b.choice("0", "1") if b.chance(0.3) else fitting(b, b.shape(x))
    b.let("xp.where({}, {}, {})".format(test, *b.rng.sample([x, other], 2)), writable=True)


def cast(b):
    b.let(converted(b, array(b), b.choice(*DTYPES, *b.dtypes * 3)))


def create(b):
    x = with_axes(b)
    shape, dtype = b.shape(x), b.dtype(x)
    text = b.choice(
        f"xp.zeros_like({x})",
        f"xp.full({shape}, {b.number((int,))} % 5, '{dtype}')",
        f"xp.arange({shape[-1]})",
        f"xp.arange({math.prod(shape)}).reshape({shape}) % 7",
        f"xp.tril({x}, {b.choice(0, -1, 1)})" if len(shape) > 1 else f"xp.ones_like({x})",
    )
    b.let(text, writable=True)


def reduce(b):
    x = with_axes(b)
    rank, is_complex = len(b.shape(x)), b.dtype(x).kind == "c"
    name = b.choice("sum", "sum", "sum", "max", "min", "argmax", "argmin", "any", "all", "prod")
    name = "sum" if is_complex else name
    axis = b.choice(None, b.rng.randrange(-rank, rank), b.rng.randrange(rank))
    if not name.startswith("arg") and b.chance(0.3):
        axis = _permutation(b, rank)[: b.rng.randint(0, rank)]
    if name == "prod" and b.dtype(x).kind == "f":
        x = f"xp.where({x} > 0, 1.0, -1.0)"
    operand = summable(b, x) if name == "sum" else x
    options = f", axis={axis}" * (axis is not None) + ", keepdims=True" * b.chance(0.4)
    b.let(f"xp.{name}({operand}{options})", writable=True)


def index(b):
    x = with_axes(b)
    b.let(f"{x}[{_key(b, b.shape(x))}]", writable=x in b.block.writable)


def window(b):
    x = with_axes(b)
    sizes = tuple(b.choice(n, min(n, 2), n // 2) for n in b.shape(x))
    starts = listed(position(b, n - k + 1) for n, k in zip(b.shape(x), sizes, strict=True))
    if b.chance(0.5):
        b.let(f"xp.dynamic_slice({x}, {starts}, {sizes})")
    else:
        b.let(f"xp.dynamic_update_slice({x}, {exactly(b, sizes, b.dtype(x))}, {starts})")


def transpose(b):
    x = array(b, lambda x: x.ndim > 1, rank=2)
    text = b.choice(f"{x}.T", f"xp.transpose({x}, {_permutation(b, len(b.shape(x)))})")
    b.let(text, writable=x in b.block.writable)


def reshape(b):
    x = with_axes(b)
    shape, left = [], math.prod(b.shape(x))
    for _ in range(b.choice(0, 1, 1, 2)):
        shape.append(b.choice(*(k for k in {*range(1, 34), *b.shape(x)} if k and left % k == 0)))
        left //= shape[-1]
    shape.insert(b.rng.randint(0, len(shape)), left)
    b.let(f"{x}.reshape({tuple(shape)})")


def join(b):
    x = with_axes(b)
    shape = b.shape(x)
    axis, stacking = b.rng.randrange(len(shape)), b.chance(0.3)
    pieces = [x]
    for _ in range(b.choice(1, 1, 2, 4)):
        n = shape[axis] if stacking else b.choice(0, 1, 1, 2, shape[axis])
        dtype = b.choice(b.dtype(x), b.dtype(x), b.choice(*b.dtypes))
        pieces.append(exactly(b, (*shape[:axis], n, *shape[axis + 1 :]), dtype))
    b.rng.shuffle(pieces)
    name, axis = ("stack", axis + b.choice(0, 1)) if stacking else ("concat", axis)
    b.let(f"xp.{name}([{', '.join(pieces)}], axis={axis})", writable=True)


def pad(b):
    x, mode = with_axes(b), b.choice(*PAD_MODES)
    widths = [tuple(b.rng.choices([0, 0, 1, 1, 2, 5], k=2)) for _ in b.shape(x)]
    fill = ", constant_values=3" * (mode == "constant" and b.chance(0.5))
    b.let(f"xp.pad({x}, {b.choice(1, widths, widths)}, {mode!r}{fill})", writable=True)


def shift(b):
    x = with_axes(b)
    axis = b.rng.randrange(len(b.shape(x)))
    text = b.choice(
        *[moved(b, x)] * 2,
        f"xp.roll({x}, {b.rng.randint(-9, 9)})",
        f"xp.diff({x}, axis={axis})",
        f"xp.repeat({x}, 2, axis={axis})",
        f"xp.tile({x}, 2)",
    )
    b.let(text)


def assign(b):
    owned = [x for x in b.block.writable if b.shape(x)]
    if owned and b.chance(0.7):
        x = b.choice(*owned[-3:])
    else:
        x = b.let(f"{with_axes(b)}.copy()", writable=True)
    dtype = b.dtype(x)
    if dtype.kind != "c" and b.chance(0.1):
        b.run(f"{x}[{x} > 1] = 0")
        return
    target = f"{x}[{_key(b, b.shape(x))}]"
    if b.shape(target) and b.chance(0.2):
        target = f"{target}.T[{_key(b, b.shape(target)[::-1])}]"
    symbols = {"b": ["|=", "^="], "c": ["+=", "-="]}.get(dtype.kind, ["+=", "-=", "*="])
    value = "True" if b.chance(0.15) else converted(b, fitting(b, b.shape(target), dtype), dtype)
    # NumPy's plain assignment looks for overlap only between equal strides in one dimension.
    symbol = b.choice("=", b.choice(*symbols))
    if symbol == "=" and np.may_share_memory(b.value(target), b.value(value)):
        value += ".copy()"
    b.run(f"{target} {symbol} {value}")


def matmul(b):
    x = array(b, lambda x: 1 <= x.ndim <= 3, rank=2)
    x = f"{x}.T" if b.chance(0.25) else x
    shape, n = b.shape(x), b.choice(*b.extents, 2, 48)
    if math.prod(shape) * n > 2e7 or math.prod(shape[:-1]) * n > 2e5 or shape[-1] * n > 2e5:
        n = 2
    other = b.choice((shape[-1],), (shape[-1], n), (*shape[:-2], shape[-1], n))
    dtype = b.choice(b.dtype(x), b.dtype(x), b.choice(*b.dtypes))
    if len(other) == 2 and b.chance(0.3):
        y = b.choice(f"{b.argument(other[::-1], dtype, 'small')}.T", f"{x}.T")
    else:
        y = b.choice(b.argument(other, dtype, "small"), exactly(b, other, dtype))
    if y == f"{x}.T" and math.prod(shape[:-1]) > 400:
        raise ValueError("too large")
    b.let(f"xp.matmul({summable(b, x)}, {summable(b, y)})", writable=True)


WEIGHTS = {unary: 5, binary: 12, select: 2, cast: 2, create: 1, reduce: 6, index: 4, window: 1}
WEIGHTS |= {transpose: 2, reshape: 2, join: 2, pad: 2, shift: 2, assign: 5, matmul: 3}
