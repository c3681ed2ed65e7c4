"""Complex functions as formulas in real and imaginary parts."""

from collections.abc import Callable

from codegen.graph.optimise.reals import Pair, Real, apply


def multiply(a: Pair, b: Pair) -> Pair:
    return Pair(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


COMPLEX: dict[str, Callable[..., Pair | Real]] = {
    "add": lambda a, b: Pair(a.re + b.re, a.im + b.im),
    "subtract": lambda a, b: Pair(a.re - b.re, a.im - b.im),
    "multiply": multiply,
    "negative": lambda z: Pair(-z.re, -z.im),
    "conjugate": lambda z: Pair(z.re, -z.im),
    "absolute": lambda z: apply("hypot", *z),
}
