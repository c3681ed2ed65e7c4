"""Random programs of the kinds that the scheduler treats specially: stencils and row loops."""

import math

from tests.fuzz.builder import MAX_SIZE
from tests.fuzz.control import draw_trips, statements, write_loop
from tests.fuzz.operations import PAD_MODES, converted, moved
from tests.fuzz.program import ROUNDED


def _offsets(b, rank, radius):
    star = [
        tuple(sign * radius * (k == axis) for k in range(rank))
        for axis in range(rank)
        for sign in (1, -1)
    ]
    anywhere = [tuple(b.rng.randint(-radius, radius) for _ in range(rank)) for _ in range(3)]
    return b.choice(star, star, anywhere, star[:1], star[-1:])


def _inner(x, offset, radius, step=""):
    spans = (f"{radius + k or ''}:{k - radius or ''}{step}" for k in offset)
    return f"{x}[{', '.join(spans)}]"


def _relaxed(b, centre, neighbours, weight):
    """A step that keeps floats bounded, so that no overflow hides a fault."""
    total = " + ".join(neighbours)
    if b.dtype(centre).kind != "f":
        return f"({total}) - {centre}"
    return f"{centre} + {weight} * (({total}) / {len(neighbours)} - {centre})"


def _stencil_step(b, u, source, weight):
    """The next value of the field `u`, from neighbours in `source`."""
    rank, radius = len(b.shape(u)), b.choice(1, 1, 1, 2)
    offsets, axes = _offsets(b, rank, radius), tuple(range(rank))
    form = b.choice("pad", "roll", "assign", "assign", "difference")
    if form == "pad":
        padded = b.let(f"xp.pad({source}, {radius}, {b.choice(*PAD_MODES)!r})")
        return b.let(_relaxed(b, u, [_inner(padded, k, radius) for k in offsets], weight))
    if form == "roll":
        return b.let(_relaxed(b, u, [f"xp.roll({source}, {k}, {axes})" for k in offsets], weight))
    if form == "difference":
        axis, sides = b.choice(*axes), b.choice((0, 1), (1, 0))
        widths = [sides if k == axis else (0, 0) for k in axes]
        slope = b.let(f"xp.pad(xp.diff({source}, axis={axis}), {widths})")
        if b.dtype(u).kind != "f":
            return b.let(f"{u} + {slope}")
        return b.let(f"({u} + {weight} * {slope}) / xp.sqrt(1 + 0.25 * {slope} * {slope})")
    new = u if u in b.block.writable and b.chance(0.5) else b.let(f"{u}.copy()", writable=True)
    step, middle = ":2" * b.chance(0.15), (0,) * rank
    neighbours = [_inner(source, k, radius, step) for k in offsets]
    value = _relaxed(b, _inner(u, middle, radius, step), neighbours, weight)
    b.run(f"{_inner(new, middle, radius, step)} = {value}")
    for _ in range(b.choice(0, 0, 1, 2)):
        before, (edge, inside) = ":, " * b.choice(*axes), b.choice((0, 1), (-1, -2), (0, -2))
        b.run(f"{new}[{before}{edge}] = {b.choice(f'{new}[{before}{inside}]', 1)}")
    return new


def stencil(b):
    shape = b.draw_shape(b.choice(1, 2, 2, 2, 3), least=b.choice(2, 5, 12))
    if b.chance(0.4):  # tall, so that every thread has rows enough to tile in time
        shape = b.choice(61, 128, 203, 400, 1001), *(min(n, 17) for n in shape[1:])
        shape = shape if math.prod(shape) < MAX_SIZE else shape[:2]
    dtype = b.choice(b.real, b.real, b.real, "int32")
    fields = [b.argument(shape, dtype, b.choice("real", "real", "small"))]
    fields += [b.argument(shape, dtype, "real") for _ in range(b.choice(0, 0, 1, 2))]
    forcing = b.argument(b.choice(shape, shape, shape[-1:]), dtype, "real")
    role = b.choice(None, None, None, "watched", "stops", "feeds")  # of a reduction
    trips = draw_trips(b, math.prod(shape), 0, 1, 2, 3, 5, 8, 9, 16, 17, 25, 40)

    def body(i, carries):
        *fields, t, measure = carries
        weight = b.choice("0.3", b.number_argument(0.6), t, f"(1 / ({i} + 2))")
        old = b.let(f"{fields[0]}.copy()")
        sources = fields if b.chance(0.5) else list(fields)  # the new values, or the old
        twice = b.rng.choices(range(len(fields)), k=b.choice(0, 0, 1))
        for k in [*twice, *range(len(fields))]:
            fields[k] = _stencil_step(b, fields[k], b.choice(*sources), weight)
        if b.chance(0.4):
            fields[-1] = b.let(f"{fields[-1]} + {forcing}")
        if role == "feeds":
            fields[0] = b.let(f"{fields[0]} - xp.max({fields[-1]})")
        elif role:
            total = f"xp.sum(xp.sign({fields[0]}), dtype='{dtype}')"
            measure = b.choice(f"xp.max(abs({fields[0]} - {old}))", total)
        if len(fields) > 1 and b.chance(0.3):
            fields = b.choice([fields[0], old, *fields[2:]], fields[::-1])
        if b.chance(0.1):
            fields[0] = moved(b, fields[0])
        if b.chance(0.1):
            statements(b, 2)
        return [*fields, b.choice(t, f"{t} * 0.75 + 0.125"), measure]

    going = (lambda carries: f"abs({carries[-1]}) > 0.1") if role == "stops" else None
    write_loop(b, [*fields, "0.25", f"xp.ones((), '{dtype}')"], trips, body, going=going)


def _matrix(b, values):
    rows, columns = b.draw_shape(2, least=b.choice(0, 1, 1, 1, 8))
    if b.chance(0.25):
        return f"{b.argument((columns, rows), b.real, values)}.T", rows, columns
    return b.argument((rows, columns), b.real, values), rows, columns


def gradient(b):
    """A.T @ f(A @ x - y) on small integers, once or as a descent."""
    a, rows, columns = _matrix(b, "small")
    more = b.choice((), (), (), (3,))
    x, y = (b.argument((n, *more), b.real, "small") for n in (columns, rows))
    f = b.choice("xp.sign({})", "xp.clip({}, -2, 2)", "{} % 3", "xp.where({0} > 0, {0} % 2, -1)")

    def body(_, carries):
        residual = b.let(f"xp.matmul({a}, {carries[0]}) - {y}")
        weights = b.let(f.format(residual))
        forms = [f"xp.matmul({a}.T, {weights})", f"xp.matmul({weights}.T, {a}).T"]
        forms += [f"xp.sum({a} * {weights}[:, None], axis=0)"] * (not more)
        step = b.let(b.choice(*forms))
        return [b.let(f"({carries[0]} - {step}) % 5 - 2"), f"xp.sum(abs({weights}))"]

    if b.chance(0.4):
        b.let(body(None, [x])[1])
    else:
        trips = draw_trips(b, rows * columns, 1, 2, 3, 6)
        write_loop(b, [x, f"xp.zeros((), '{b.real}')"], trips, body)


def products(b):
    """Matrix products large enough for BLAS, with any operand transposed."""
    m, k, n = b.rng.choices([2, 9, 16, 33, 64, 100], k=3)
    batch, dtype = b.choice((), (), (), (3,)), b.choice(b.real, b.real, "complex64", "complex128")

    def matrix(rows, columns):
        if b.chance(0.4):
            return f"{b.argument((*batch, columns, rows), dtype, 'small')}.mT"
        return b.argument((*batch, rows, columns), dtype, "small")

    def body(_, carries):
        hidden = b.let(f"xp.matmul({carries[0]}, {weights})")
        hidden = b.let(b.choice(f"xp.where(xp.real({hidden}) > 0, 1, -{other})", f"{hidden} + 1"))
        step = b.let(f"xp.matmul({hidden}, {weights}.mT)")
        return [b.let(converted(b, f"(xp.real({step}) % 5 - 2)", dtype))]

    x, weights, other = matrix(m, k), matrix(k, n), matrix(m, n)
    if b.chance(0.5):
        body(None, [x])
    else:
        write_loop(b, [x], b.choice(0, 1, 2, 3), body)


def pairwise(b):
    """Distances by broadcasting, the nearest centre, and a step of k-means."""
    (n, k), d = b.draw_shape(2, least=1), b.choice(1, 2, 3, 3, 8)
    n = min(n, 200_000 // (k * d) + 1)
    points, centres = (b.argument((m, d), b.real, "small") for m in (n, k))

    def body(_, carries):
        gaps = b.let(f"{points}[:, None] - {carries[0]}[None]")
        squares = b.let(f"xp.sum({gaps} * {gaps}, axis=-1)")
        if b.chance(0.4):
            pull = b.let(f"xp.sum({gaps} * ({squares} % 3)[..., None], axis=0)")
        else:
            nearest = b.let(f"xp.argmin({squares}, axis=1)")
            members = b.let(converted(b, f"({nearest}[:, None] == xp.arange({k}))", b.real))
            pull = b.let(f"xp.matmul({members}.T, {points})")
        return [b.let(f"{pull} % 7 - 3")]

    if b.chance(0.5):
        body(None, [centres])
    else:
        write_loop(b, [centres], draw_trips(b, n * k * d, 1, 2, 4), body)


def smooth(b):
    """Well-conditioned uses of the functions and sums that are promised only to a tolerance."""
    a, rows, columns = _matrix(b, "real")
    if not rows * columns:
        raise ValueError("empty")
    axis = b.choice(0, 1, 1)

    def let(text):
        return b.let(text, prefix=ROUNDED)

    def softmax():
        top = let(f"{a}.max(axis={axis}, keepdims=True)")
        powers = let(f"xp.exp({a} - {top})")
        total = let(f"{powers}.sum(axis={axis}, keepdims=True)")
        let(b.choice(f"{powers} / {total} * {b.shape(a)[axis]}", f"{top} + xp.log({total})"))

    def normalise():
        centred = let(f"{a} - {a}.mean(axis={axis}, keepdims=True)")
        let(f"{centred} / xp.sqrt({a}.var(axis={axis}, keepdims=True) + 1)")

    def functions():
        names = "sin", "cos", "tanh", "exp", "expm1", "arctan", "arcsinh", "cosh", "exp2"
        x = let(f"xp.{b.choice(*names)}({a})")
        y = let(f"xp.{b.choice('log', 'log1p', 'log2', 'cbrt')}(1 + {moved(b, x)} ** 2)")
        let(b.choice(f"xp.hypot({x}, {y})", f"(1 + {y}) ** 1.5", f"xp.logaddexp({x}, {y})"))

    def descend(_, carries):
        scores = let(f"xp.tanh({a} @ {carries[0]} / {columns} + 0.5)")
        return [let(f"0.5 * {carries[0]} - {a}.T @ {scores} / {rows}")]

    def sinkhorn(_, carries):
        f = let(f"-xp.log(xp.exp({a} + {carries[0]}).mean(axis=1))")
        return [let(f"-xp.log(xp.exp({a} + {f}[:, None]).mean(axis=0))")]

    chosen = b.choice(softmax, softmax, normalise, functions, descend, sinkhorn)
    if chosen in (descend, sinkhorn):
        start = b.argument((columns,), b.real, "real")
        write_loop(b, [start], draw_trips(b, rows * columns, 1, 2, 5), chosen, prefix=ROUNDED)
    else:
        chosen()
