"""Random smooth functions from a small matrix to one of its type, and their derivatives."""

from tests.fuzz.indexing import indices
from tests.fuzz.operations import PAD_MODES
from tests.fuzz.program import DIFFERENCED, ROUNDED

# Of two values. None grows fast, and none is flat or has a pole where the values are.
_ANY = [
    *("{0} * {1} * 0.5", "{0} - 0.3 * {1}", "{0} / (2 + abs({1}) ** 2)", "xp.conj({0}) + {1}"),
    *("xp.sin(0.5 * {0})", "xp.exp(0.2 * {0}) * {1}", "xp.tanh(0.1 * {0})", "{0} ** 2 * 0.3"),
    *("xp.log(9 + {0})", "xp.sqrt(9 + {0})", "(9 + {0}) ** (0.1 * {1})", "xp.arctan(0.1 * {0})"),
    *("xp.where(xp.real({0}) > 0.123, {1}, -{0})", "{0} * xp.real({1})", "{1} * abs({0} + 0.3)"),
    *("{0} - {1}.mean(axis=0)", "{0} * {1}.sum(axis=1, keepdims=True) * 0.2", "{0} + {1}[0, -1]"),
    *("{0} * (0.5 * {1}).prod(axis=0)", "{0} / (1 + {1}.var())", "{0}[::-1] + xp.roll({1}, 1, 1)"),
    *("0.2 * {0} @ ({1}.T @ {0})", "xp.einsum('ij,kj,kl->il', {0}, {1}, {1}) * 0.2"),
    *("xp.cumsum({0}, axis=1) * 0.5", "xp.cumprod(0.5 * {0}, axis=0)", "xp.tril({0}) + {1}"),
    *("{0}.T.reshape({0}.shape)", "xp.concat([{0}[1:], {1}[:1]])", "xp.stack([{0}, {1}]).sum(0)"),
    *("{0} / xp.linalg.norm({1} + 3)", "xp.at({0}, xp.s_[::2, -1], 'set', {1}[::2, 0])"),
]
_REAL = [
    *("xp.maximum({0}, 0.7 * {1} + 0.1)", "{0} - {1}.max(axis=1, keepdims=True)", "xp.cos({0})"),
    *("xp.hypot({0}, {1} + 3)", "xp.arctan2({0}, {1} + 9)", "xp.logaddexp({0}, {1})"),
    *("xp.clip({0}, -0.9, 1.1)", "xp.sort({0}, axis=0)", "xp.log1p({0} * {0})", "{0} % 1.7"),
    *("xp.arcsinh({0})", "xp.expm1(0.3 * {0})", "xp.cbrt(9 + {0})", "xp.real({0} * (1j + {1}))"),
    "xp.fft.irfft(xp.fft.rfft({0}) * xp.fft.rfft({1}), {0}.shape[1]) * 0.3",
    "xp.fft.irfft({0} + 1j * {1}, {0}.shape[1])",
    "abs(xp.fft.fft2({0}) + 20)",
]
_COMPLEX = [
    *("xp.imag({0}) + 1j * xp.real({1})", "{0} * xp.angle({1} + 9)", "{0} * 1j"),
    *("xp.fft.fft({0}, axis=0, norm='ortho')", "xp.fft.ifft2({0})"),
    "xp.fft.irfft({0}, {0}.shape[1]) + {1}",
]
# Of a positive definite matrix, and a value.
_FACTORED = [
    *("xp.linalg.solve({0}, {1})", "xp.linalg.inv({0}) @ {1}", "xp.linalg.cholesky({0}) @ {1} / 2"),
    *("xp.linalg.slogdet({0})[1] * {1} / 4", "xp.linalg.eigvalsh({0})[:, None] * {1} / 4"),
    *("xp.linalg.svdvals({1}).sum() * {1} / 9", "abs(xp.linalg.qr({0})[1])[:1, :1] * {1} / 4"),
    *("abs(xp.linalg.eigh({0})[1]) ** 2 @ {1}", "abs(xp.linalg.svd({0})[0]) ** 2 @ {1}"),
]


class Smooth:
    def __init__(self, b):
        self.b = b
        self.shape = b.choice(1, 2, 3, 3), b.choice(2, 3, 4)
        self.dtype = b.choice("float64", "float64", "complex128")

    def argument(self, *batch):
        return self.b.argument((*batch, *self.shape), self.dtype, "smooth")

    def body(self, values, depth):
        """Lines, and the name of their result. `values` may be read, and the last one is."""
        b, lines, values = self.b, [], list(values)
        for _ in range(b.choice(1, 2, 2, 3)):
            nested = [self.loop, self.loop, self.scan, self.cond, self.vmap] * (depth < 2)
            step = b.choice(*[self.formula] * 7, self.indexed, self.indexed, self.library, *nested)
            definitions, text = step(values[-1], b.choice(*values), values, depth + 1)
            values.append(b.name("s"))
            lines += [*definitions, f"{values[-1]} = {text}"]
        return lines, values[-1]

    def function(self, parameters, values, depth, result="{}"):
        name = self.b.name("f")
        lines, last = self.body(values, depth)
        lines.append(f"return {result.format(last)}")
        return [f"def {name}({parameters}):", *(f"    {line}" for line in lines)], name

    def formula(self, x, y, *_):
        return [], self.b.choice(*_ANY, *_REAL if self.dtype == "float64" else _COMPLEX).format(
            x, y
        )

    def indexed(self, x, y, *_):
        b, (m, n) = self.b, self.shape
        rows, mode = indices(b, m, (m,)), b.choice(*PAD_MODES)
        fold = b.choice("set", "add", *["max", "min"] * (self.dtype == "float64"))
        return [], b.choice(
            f"{x}[{rows}]",
            f"{x}[{indices(b, m, (m, n))}, {indices(b, n, (n,))}]",
            f"xp.at({x}, xp.s_[{rows}], {fold!r}, 0.9 * {y} + 0.05)",
            f"xp.at({x}, xp.s_[:, {b.number_argument(n - 1)}], 'multiply', {y}[:, 0])",
            f"xp.pad({x}, 2, {mode!r})[1:{m + 1}, :{n}]",
        )

    def library(self, x, y, *_):
        b, m = self.b, self.shape[0]
        if b.chance(0.25):
            return [], f"xp.matmul(xp.sparse{b.rng.randrange(99), (m, m), self.dtype, 'csr'}, {x})"
        matrix = f"(0.1 * {y} @ xp.conj({y}.T) + xp.diag(xp.arange(2, {m + 2})))"
        return [], b.choice(*_FACTORED).format(matrix, x)

    def loop(self, x, _, values, depth):
        b, carry = self.b, self.b.name("s")
        trips = b.choice(0, 1, 2, 3, 5, *[11, 17] * (depth == 1))  # enough for checkpoints
        if b.chance(0.6):
            result = f"({{}} * 0.5 + {carry} / (i + 2),)"
            lines, name = self.function("i, carry", [*values, carry], depth, result)
            call = f"xp.fori_loop(0, {trips}, {name}, ({x},))[0]"
        else:
            result = "(0.5 * {}, carry[1] + 1)"
            lines, name = self.function("carry", [*values, carry], depth, result)
            test = f"lambda c: (c[1] < {trips}) & (abs(c[0]).sum() > {b.choice(0.7, 2.3)})"
            call = f"xp.while_loop({test}, {name}, ({x}, 0), max_steps={trips + b.choice(0, 3)})[0]"
        return [lines[0], f"    {carry} = carry[0]", *lines[1:]], call

    def scan(self, x, y, values, depth):
        carry = self.b.name("s")
        result = f"(0.5 * {{0}} + row,), ({{0}} * {carry})[0] * 0.3"
        lines, name = self.function("carry, row", [*values, carry], depth, result)
        pair, reverse = self.b.name("s"), self.b.chance(0.3)
        lines.insert(1, f"    {carry} = carry[0]")
        lines.append(f"{pair} = xp.scan({name}, ({x},), {y}, reverse={reverse})")
        return lines, f"{pair}[0][0] + {pair}[1]"

    def cond(self, x, y, values, depth):
        own = self.b.name("s")
        (first, f), (second, g) = (self.function(own, [*values, own], depth) for _ in range(2))
        return first + second, f"xp.cond(xp.real({y}[0, 0]) > 0.123, {f}, {g}, {x})"

    def vmap(self, x, y, values, depth):
        own = self.b.name("s")
        lines, name = self.function(own, [*values, own], depth)
        return lines, f"xp.vmap({name})(xp.stack([{x}, -0.7 * {y}])).mean(axis=0)"


def derivative(b):
    smooth, own = Smooth(b), b.name("s")
    x, tangent, cotangent, captured = (smooth.argument() for _ in range(4))
    lines, f = smooth.function(own, [captured, own], 0)
    b.run("\n".join(lines))
    cost = f"lambda x: xp.real({f}(x) * {cotangent}).sum()"
    forms = [
        f"xp.jvp({f}, ({x},), ({tangent},))[1]",
        f"xp.vjp({f}, {x})[1]({cotangent})[0]",
        f"xp.grad({cost})({x})",
        f"xp.vmap(xp.grad({cost}))({smooth.argument(2)})",
        f"xp.vmap(lambda t: xp.jvp({f}, ({x},), (t,))[1])({smooth.argument(3)})",
        f"xp.grad(lambda x: xp.real(xp.jvp({f}, (x,), ({tangent},))[1]).sum())({x})",
        f"xp.jvp(xp.grad({cost}), ({x},), ({tangent},))[1]",
    ]
    b.let(b.rng.choices(forms, [3, 3, 3, 2, 1, 1, 1])[0], prefix=DIFFERENCED)
    if b.chance(0.4):
        b.let(f"xp.dot_test({f}, {x}, {tangent}, {cotangent})", prefix=ROUNDED)
