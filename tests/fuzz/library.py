"""Random library calls. They are given small integers and arranged to give integers back, so that
their results can feed any other statement.
"""

import math

from tests.fuzz.operations import array, converted, exactly, position, summable, with_axes
from tests.fuzz.program import FACTORS


def _small(b, shape, dtype):
    """Integers from -1 to 1."""
    x = exactly(b, shape, b.real)
    x = f"xp.sign(xp.where(abs({x}) < 9, {x}, 1))"
    if dtype.startswith("complex"):
        return b.let(converted(b, f"({x} + 1j * xp.flip({x}))", dtype))
    return b.let(x)


def _inexact(b):
    return b.choice(b.real, b.real, "complex64" if b.real == "float32" else "complex128")


def einsum(b):
    x = array(b, lambda x: 1 <= x.ndim <= 3, rank=2)
    sizes = dict(zip("ijk", b.shape(x), strict=False))
    terms, operands = ["".join(sizes)], [summable(b, x)]
    sizes["l"] = b.choice(1, 2, 5)
    for _ in range(b.choice(0, 1, 1, 2)):
        terms.append("".join(b.rng.choices([*sizes], k=b.choice(1, 2, 2))))
        shape = tuple(sizes[letter] for letter in terms[-1])
        if math.prod(shape) > 50_000:
            raise ValueError("too large")
        operands.append(summable(b, exactly(b, shape, b.dtype(x))))
    letters = sorted(set("".join(terms)))
    kept = "".join(b.rng.sample(letters, b.rng.randint(0, len(letters))))
    b.let(
        f"xp.einsum('{','.join(terms)}->{kept}', {', '.join(operands)}).copy()"
    )  # it may be a view


def linalg(b):
    n, batch, dtype = b.choice(1, 2, 3, 3, 4, 5, 9, 17), b.choice((), (), (3,), (2, 5)), _inexact(b)
    eye = f"xp.eye({n}, dtype='{b.real}')"
    a = b.let(f"{_small(b, (*batch, n, n), dtype)} + {2 * n} * {eye}")
    name = b.choice("solve", "solve", "inv", "cholesky", "qr", "eigh", "svd", *["det"] * (n < 4))
    if name == "solve":
        x = _small(b, b.choice((*batch, n, 2), (n, 1), *[(n,)] * (not batch)), dtype)
        text = f"xp.linalg.solve({a}, {a} @ {x})"
    elif name == "cholesky":
        lower = b.let(f"xp.tril({a}, -1) + {2 * n} * {eye}")
        text = f"xp.linalg.cholesky({lower} @ xp.conj({lower}.mT))"
    elif name == "inv":
        text = f"xp.linalg.inv({a}) @ ({a} @ {a})"
    elif name == "det":
        text = f"xp.linalg.det({a})"
    else:  # the factors' signs are unspecified, so they are multiplied out
        parts, operand = b.name(FACTORS), b.choice(a, f"{a}[..., :{n // 2 + 1}]")
        options = ", full_matrices=False" * (name == "svd")
        operand = f"{a} + xp.conj({a}.mT)" if name == "eigh" else operand
        b.run(f"{parts} = xp.linalg.{name}({operand}{options})")
        text = {
            "qr": "{0}[0] @ {0}[1]",
            "eigh": "{0}[1] * {0}[0][..., None, :] @ xp.conj({0}[1].mT)",
            "svd": "{0}[0] * {0}[1][..., None, :] @ {0}[2]",
        }[name].format(parts)
    b.let(f"xp.whole({text})", writable=True)


def fft(b):
    """A circular convolution or correlation."""
    shape, dtype = b.shape(with_axes(b)), _inexact(b)
    axes = tuple(b.rng.sample(range(len(shape)), b.choice(1, min(len(shape), 2))))
    sizes = tuple(max(shape[k] + b.choice(0, 0, 0, 3, -1), 1) for k in axes)
    if not 0 < math.prod(shape) < 20_000:
        raise ValueError("empty, or too large")
    kind = "rfftn" if dtype == b.real and b.chance(0.6) else "fftn"
    x, y = (f"xp.fft.{kind}({_small(b, shape, dtype)}, {sizes}, {axes})" for _ in range(2))
    y = b.choice(y, f"xp.conj({y})")
    b.let(f"xp.whole(xp.fft.i{kind}({x} * {y}, {sizes}, {axes}))", writable=True)


def sparse(b):
    x = array(b, lambda x: 1 <= x.ndim <= 2, rank=b.choice(1, 2))
    rows, on_left = b.choice(*b.extents, 5), b.chance(0.7)
    shape = (rows, b.shape(x)[0]) if on_left else (b.shape(x)[-1], rows)
    if rows * max(*b.shape(x), 1) > 200_000:
        raise ValueError("too large")
    dtype, format = b.choice(b.real, "int32", _inexact(b)), b.choice("csr", "csr", "csc", "coo")
    operands = [f"xp.sparse{b.rng.randrange(1000), shape, dtype, format}", summable(b, x)]
    b.let("xp.matmul({}, {})".format(*operands[:: 1 if on_left else -1]), writable=True)


def random(b):
    key, shape = f"xp.random.key({b.number((int,))})", b.draw_shape()
    key = b.choice(
        key,
        f"xp.random.fold_in({key}, {position(b, 1000)})",
        f"xp.random.split({key}, 3)[{position(b, 3)}]",
        exactly(b, (2,), "uint32"),
    )
    text = b.choice(
        f"bits({key}, {shape}, {b.choice('uint8', 'uint32', 'uint64')!r})",
        f"uniform({key}, {shape}, {b.real!r})",
        f"permutation({key}, {b.choice(*b.extents)})",
    )
    b.let(f"xp.random.{text}")


def callback(b):
    x = array(b)
    b.let(f"xp.callback(xp.mirror, {x}, {x}, pure={b.chance(0.4)})")


WEIGHTS = {einsum: 1.5, linalg: 1.5, fft: 1, sparse: 1, random: 1, callback: 0.7}
