"""Random statements that take their positions or their order from data."""

import math

from tests.fuzz.operations import (
    array,
    converted,
    exactly,
    fitting,
    position,
    span,
    summable,
    with_axes,
)


def _filled(b, rank=None):
    x = array(b, lambda x: x.ndim and x.size, rank=rank or b.choice(1, 2, 2, 3))
    if not math.prod(b.shape(x)):
        raise ValueError("empty")
    return x


def _real(b, x):
    return f"xp.real({x})" if b.dtype(x).kind == "c" else x


def indices(b, n, shape):
    """Positions on an axis of `n`, which may repeat, count from the end, or be constants."""
    if len(shape) == 1 and 0 < shape[0] < 9 and b.chance(0.2):
        return str([b.rng.randrange(-n, n) for _ in range(shape[0])])
    if shape == (n,) and b.chance(0.3):
        return f"xp.argsort({exactly(b, shape, 'int32')}, stable=True)"
    if n > 1 and b.chance(0.1):  # which a C compiler may treat as a vector mask
        return converted(b, exactly(b, shape, "bool"), b.choice("int64", "int32"))
    source = b.choice(b.argument(shape, "int32", "wild"), exactly(b, shape, "int64"))
    dtype = b.choice("int64", "int64", "int32", *["uint8", "int8"] * (n < 128))
    below = f" - {n}" * (dtype != "uint8" and b.chance(0.2))
    return converted(b, f"({source} % {b.choice(n, n, min(n, 2))}{below})", dtype)


def _key(b, shape, rank):
    """Index arrays on some axes, among slices and integers."""
    common = b.draw_shape(rank)
    if math.prod(common) * math.prod(shape) // min(shape) > 100_000:
        common = (b.choice(2, 5),) * rank
    chosen = b.rng.sample(range(len(shape)), b.choice(1, 1, b.rng.randint(1, len(shape))))
    items = []
    for axis, n in enumerate(shape):
        if axis in chosen:
            items.append(indices(b, n, tuple(1 if b.chance(0.15) else k for k in common)))
        else:
            items.append(b.choice(":", ":", span(b, n), position(b, n)))
    return ", ".join(items) + ","


def gather(b):
    x = _filled(b)
    b.let(f"{x}[{_key(b, b.shape(x), b.choice(1, 1, 2))}]", writable=True)


def guarded(b):
    """An index that is out of range only where its branch is not taken."""
    x = _filled(b)
    n = b.shape(x)[0]
    k = b.let(f"xp.astype({exactly(b, (), 'int32')}, 'int64') % {2 * n}")
    inside = b.choice(f"{x}[k]", f"xp.at({x}, k, 'set', {x}[0])[-1]", f"{x}[xp.stack([0, k])][1]")
    b.let(f"xp.cond({k} < {n}, lambda k: {inside}, lambda k: {x}[k - {n}], {k})")


def take(b):
    x = _filled(b)
    shape = b.shape(x)
    axis = b.rng.randrange(len(shape))
    name, count = b.choice("take", "take_along_axis"), b.choice(1, 3, shape[axis])
    wanted = (count,) if name == "take" else (*shape[:axis], count, *shape[axis + 1 :])
    b.let(f"xp.{name}({x}, xp.asarray({indices(b, shape[axis], wanted)}), axis={axis})")


def scatter(b):
    owned = [x for x in b.block.writable if b.shape(x) and 0 not in b.shape(x)]
    x = owned[-1] if owned and b.chance(0.7) else b.let(f"{_filled(b)}.copy()", writable=True)
    # With indices of more axes, the write that NumPy keeps depends on their layout.
    target, dtype = f"{x}[{_key(b, b.shape(x), 1)}]", b.dtype(x)
    value = converted(b, fitting(b, b.shape(target), dtype), dtype)
    b.run(f"{target} {b.choice('=', '=', '^=' if dtype.kind == 'b' else '+=')} ({value}).copy()")


def masked(b):
    """Reads through a run-time mask on neighbouring axes, and writes back or reduces."""
    x = b.let(f"{_filled(b)}.copy()", writable=True)
    shape, dtype = b.shape(x), b.dtype(x)
    first = b.rng.randrange(len(shape))
    covered = shape[first : b.rng.randint(first + 1, len(shape))]
    mask = b.let(f"xp.asarray({exactly(b, covered, 'int32')} % 3 == 0)")
    key = ":, " * first + b.choice(mask, mask, f"*xp.nonzero({mask})")
    other = b.let(f"xp.asarray({exactly(b, shape, dtype.name)}).copy()")
    if dtype.kind in "biu" and b.chance(0.4):
        b.let(f"xp.asarray({other}[{key}].{b.choice('sum', 'any', 'all')}(axis={first}))")
    else:
        b.run(f"{x}[{key}] {b.choice('=', '^=' if dtype.kind == 'b' else '+=')} {other}[{key}]")


def fold(b):
    x = _filled(b)
    dtype, key = b.dtype(x), _key(b, b.shape(x), b.choice(1, 1, 2))
    key = key if b.chance(0.85) else position(b, b.shape(x)[0])
    names = {"c": ["add"], "f": ["add", "min", "max"]}.get(dtype.kind, ["add", "multiply", "max"])
    name = b.choice("set", "add", *names)
    value = converted(b, fitting(b, b.shape(f"{x}[{key}]"), dtype), dtype)
    if name == "add":
        x, value = summable(b, x), summable(b, value)
    b.let(f"xp.at({x}, xp.s_[{key}], {name!r}, {value})", writable=True)


def cumulate(b):
    x = with_axes(b)
    axis, kind = b.rng.randrange(len(b.shape(x))), b.dtype(x).kind
    texts = [f"xp.cumsum({summable(b, x)}, axis={b.choice(axis, axis, None)})"] * 2
    texts += [f"xp.cumprod({x} | True, axis={axis})"] * (kind in "biu")
    texts += [f"xp.accumulate({x}, {b.choice('maximum', 'minimum')!r}, {axis})"] * (kind != "c")
    b.let(b.choice(*texts), writable=True)


def sort(b):
    x = _real(b, with_axes(b))
    axis = b.rng.randrange(len(b.shape(x)))
    b.let(f"xp.{b.choice('sort', 'argsort')}({x}, axis={axis}, stable=True)", writable=True)


def search(b):
    table, side = f"xp.sort({_real(b, with_axes(b))}.ravel())", b.choice("left", "right")
    b.let(f"xp.searchsorted({table}, {_real(b, array(b))}, side={side!r})")


WEIGHTS = {gather: 3, guarded: 1, take: 1, scatter: 2, masked: 1.5, fold: 3}
WEIGHTS |= {cumulate: 2, sort: 1, search: 0.5}
