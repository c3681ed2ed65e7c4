"""Random loops, branches and vmaps, nested, around random statements."""

import numpy as np

from tests.fuzz import indexing, library, operations
from tests.fuzz.builder import listed
from tests.fuzz.operations import array, converted, exactly, moved, predicate, with_axes

MAX_WORK = 1_000_000  # elements times iterations, which bounds the time in the simulator


def statements(b, count):
    weights = dict(operations.WEIGHTS)
    for family, emphasis in zip((indexing, library), b.emphases, strict=True):
        weights |= {statement: emphasis * weight for statement, weight in family.WEIGHTS.items()}
    if len(b.blocks) < 4:
        weights |= {loop: 4, scan: 1, cond: 3, vmap: 2}
        if b.block.is_mapped:  # where members go their own ways
            weights |= {loop: 15, scan: 3, cond: 15, vmap: 8}
    for _ in range(count):
        any(b.attempt(b.rng.choices([*weights], [*weights.values()])[0]) for _ in range(5))


def draw_trips(b, size, *options):
    return min(b.choice(*options), max(MAX_WORK // (size * b.block.trips + 2000), 2))


def write_loop(b, initial, trips, body, *, prefix="v", going=None):
    """A fori_loop or a while_loop. `body` maps the index and the carries to the next carries,
    and `going` maps the carries to a further condition for going on.
    """
    name, i = b.name("body"), b.name("i")
    count = b.number_argument(trips) if b.chance(0.3) else trips
    if b.block.is_mapped and b.chance(0.4):
        count = b.let(f"xp.sum(xp.real({array(b)}) > 0) % {trips + 1}")
    is_while = going is not None or b.chance(0.3)
    lower = 0 if is_while else b.choice(0, 0, 0, 2)
    with b.function(f"{name}(carry)" if is_while else f"{name}({i}, carry)", trips):
        b.declare(i, lower)
        carries = b.parameters(initial, prefix)
        b.block.lines.append(f"{listed([*carries, *[i] * is_while])} = carry")
        results = body(i, carries)
        b.block.lines.append(f"return {listed([*results, *[f'{i} + 1'] * is_while])}")
    if not is_while:
        upper = f"{count} + {lower}" if lower else count
        call = f"xp.fori_loop({lower}, {upper}, {name}, {listed(initial)})"
        return b.unpack(call, len(initial), prefix)
    test = f"carry[-1] < {count}"
    if going:
        test = f"({test}) & ({going([f'carry[{k}]' for k in range(len(initial))])})"
    call = f"xp.while_loop(lambda carry: {test}, {name}, {listed([*initial, 0])})"
    return b.unpack(call, len(initial) + 1, prefix)[:-1]


def _initial(b):
    carries = [array(b)]
    for _ in range(b.choice(0, 1, 1, 2, 3)):
        twin = exactly(b, b.shape(carries[0]), b.dtype(carries[0]))
        carries.append(b.choice(carries[0], twin, twin, array(b), b.number((float,))))
    return carries


def _successor(b, old, carries):
    """A value of `old`'s type: itself, another carry, either one moved, or something computed."""
    if not isinstance(b.value(old), np.ndarray | np.generic):
        return b.choice(old, f"{old} * 0.5 + {b.number()}")
    shape, dtype = b.shape(old), b.dtype(old)
    typed = [x for x in carries + b.block.arrays if hasattr(b.value(x), "dtype")]
    alike = [x for x in typed if (b.shape(x), b.dtype(x)) == (shape, dtype)]
    if b.chance(0.4):
        x = b.choice(*alike, alike[-1])
        return moved(b, x) if b.chance(0.3) else x
    other = exactly(b, shape, dtype)
    if b.block.arrays and b.chance(0.3):
        # Whatever was computed last has a say, whatever its shape.
        other = converted(b, f"(xp.sum(xp.real({b.block.arrays[-1]}) > 0) % 5)", dtype)
    own = moved(b, old) if b.chance(0.3) else old
    return f"{own} {'^' if dtype.kind == 'b' else b.choice('+', '-')} {other}"


def _successors(b, carries):
    statements(b, b.choice(0, 1, 2, 2, 3, 4))
    return [_successor(b, old, carries) for old in carries]


def _size(b, texts):
    return max(np.size(b.value(text)) for text in texts)


def loop(b):
    initial = _initial(b)
    trips = draw_trips(b, _size(b, initial), 0, 1, 2, 3, 3, 4, 5, 7)

    def going(carries):
        return f"xp.sum(xp.real({carries[0]}) > 0) % 4 != 3"

    going = going if b.chance(0.7 if b.block.is_mapped else 0.2) else None
    write_loop(b, initial, trips, lambda _, carries: _successors(b, carries), going=going)


def scan(b):
    initial, xs, name = _initial(b), with_axes(b), b.name("body")
    trips = draw_trips(b, _size(b, initial), 0, 1, 4, 9, 9, 20, 20)
    xs = f"{xs}[:{trips}]" if b.shape(xs)[0] > trips else xs
    with b.function(f"{name}(carry, row)", trips):
        row = f"xp.zeros({b.shape(xs)[1:]}, '{b.dtype(xs)}')[()]"
        *carries, x = b.parameters([*initial, row])
        b.block.writable.remove(x)
        b.block.lines += [f"{listed(carries)} = carry", f"{x} = row"]
        results = listed(_successors(b, carries))
        b.block.lines.append(f"return {results}, {array(b, lambda y: y.size * trips < 2e5)}")
    call = f"xp.scan({name}, {listed(initial)}, {xs}{', reverse=True' * b.chance(0.3)})"
    ys = b.name()
    b.unpack(call, len(initial), pattern=f"{{}}, {ys}")
    b.declare(ys, b.values[ys], writable=True)


def cond(b):
    operands = [array(b) for _ in range(b.choice(1, 1, 2))]
    names = b.name("then"), b.name("otherwise")
    for name in names:
        with b.function(f"{name}(*operands)"):
            own = b.parameters(operands)
            b.block.lines.append(f"{listed(own)} = operands")
            b.block.lines.append(f"return {listed(_successors(b, own))}")
    b.unpack(f"xp.cond({predicate(b)}, {', '.join([*names, *operands])})", len(operands))


def vmap(b):
    first, name = with_axes(b), b.name("member")
    shape = b.shape(first)
    axes = [b.choice(0, b.rng.randrange(len(shape)))]
    count = min(shape[axes[0]], draw_trips(b, _size(b, [first]), 1, 2, 3, 5, 9, 35))
    operands = [f"{first}[{':, ' * axes[0]}:{count}]"]
    for _ in range(b.choice(0, 1, 1, 2)):
        own = b.choice((), b.draw_shape(1), shape[: axes[0]] + shape[axes[0] + 1 :])
        axes.append(b.choice(0, len(own), None))
        stacked = own if axes[-1] is None else (*own[: axes[-1]], count, *own[axes[-1] :])
        operands.append(b.argument(stacked, b.choice(None, "int32")))
    with b.function(f"{name}(*operands)", count, is_mapped=True):
        pairs = zip(operands, axes, strict=True)
        own = b.parameters([x if axis is None else f"{x}.take(0, {axis})" for x, axis in pairs])
        b.block.lines.append(f"{listed(own)} = operands")
        results = [*_successors(b, own), b.block.arrays[-1]]
        b.block.lines.append(f"return {listed(results)}")
    call = f"xp.vmap({name}, {tuple(axes)}, {b.choice(0, 0, -1)})({', '.join(operands)})"
    b.unpack(call, len(results))
