"""The elementwise operations, one row each. A row's name is NumPy's, which is also its dtype
rule and its reference implementation.

C text is keyed by dtype kinds. `{T}` is the operands' type, `{U}` an unsigned type in which
they wrap, and `@name` the target's math function for `{T}`. `lt_` helpers are in
`emit/helpers.py`. Every operation is total, so it may run on values that are then discarded.
"""

from collections.abc import Mapping
from typing import NamedTuple

from codegen.graph.node import DType

SLOW = 4  # a division or a root, in additions
TRANSCENDENTAL = 16
# Above this cost for each element, reading a stored value beats computing it again.
RECOMPUTED_COST = 32
SHORT_REDUCTION = 4  # terms, which are unrolled into elementwise operations


class Elementwise(NamedTuple):
    c: Mapping[str, str]
    cost: int = 1
    predicate: bool = False  # gives a Boolean

    def c_text(self, dtype: DType) -> str:
        return next(text for kinds, text in self.c.items() if dtype.kind in kinds)


def _wrapping(symbol: str, on_booleans: str) -> Elementwise:
    wrapped = f"({{T}})(({{U}}){{0}} {symbol} ({{U}}){{1}})"
    return Elementwise({"f": f"{{0}} {symbol} {{1}}", "iu": wrapped, "b": on_booleans})


def _infix(symbol: str, predicate: bool = False) -> Elementwise:
    return Elementwise({"biuf": f"{{0}} {symbol} {{1}}"}, predicate=predicate)


def _math(name: str, arity: int = 1, cost: int = TRANSCENDENTAL) -> Elementwise:
    return Elementwise({"f": f"@{name}({', '.join(['{0}', '{1}'][:arity])})"}, cost)


def _extreme(symbol: str, nan_test: str) -> Elementwise:
    floats = f"({{0}} {symbol} {{1}}) | ({nan_test}) ? {{0}} : {{1}}"
    integers = f"{{0}} {symbol} {{1}} ? {{0}} : {{1}}"
    booleans = "{0} | {1}" if symbol == ">" else "{0} & {1}"
    return Elementwise({"f": floats, "iu": integers, "b": booleans})


def _helper(name: str, cost: int, **kinds: str) -> Elementwise:
    return Elementwise({**kinds, "iuf": f"lt_{name}_{{T}}({{0}}, {{1}})"}, cost)


_NEGATED = "({T})(({U})0 - ({U}){0})"
_MAGNITUDE = f"{{0}} < 0 ? {_NEGATED} : {{0}}"
_SIGN = "{0} > 0 ? ({T})1 : {0} < 0 ? ({T})-1 : {0} == 0 ? ({T})0 : {0}"

ELEMENTWISE: dict[str, Elementwise] = {
    "add": _wrapping("+", "{0} | {1}"),
    "subtract": _wrapping("-", "{0} ^ {1}"),
    "multiply": _wrapping("*", "{0} & {1}"),
    "divide": Elementwise({"f": "{0} / {1}"}, SLOW),
    "floor_divide": _helper("floor_divide", TRANSCENDENTAL),
    "remainder": _helper("remainder", TRANSCENDENTAL),
    "fmod": _helper("fmod", TRANSCENDENTAL, f="@fmod({0}, {1})"),
    "power": _helper("power", 2 * TRANSCENDENTAL, f="@pow({0}, {1})"),
    "negative": Elementwise({"f": "-{0}", "iu": _NEGATED}),
    "absolute": Elementwise({"f": "@fabs({0})", "i": _MAGNITUDE, "bu": "{0}"}),
    "sign": Elementwise({"f": _SIGN, "iu": "({0} > 0) - ({0} < 0)"}),
    "maximum": _extreme(">", "{0} != {0}"),
    "minimum": _extreme("<", "{0} != {0}"),
    "fmax": _extreme(">", "{1} != {1}"),
    "fmin": _extreme("<", "{1} != {1}"),
    "sqrt": _math("sqrt", cost=SLOW),
    "cbrt": _math("cbrt"),
    "exp": _math("exp"),
    "exp2": _math("exp2"),
    "expm1": _math("expm1"),
    "log": _math("log"),
    "log2": _math("log2"),
    "log10": _math("log10"),
    "log1p": _math("log1p"),
    "sin": _math("sin"),
    "cos": _math("cos"),
    "tan": _math("tan"),
    "arcsin": _math("asin"),
    "arccos": _math("acos"),
    "arctan": _math("atan"),
    "arctan2": _math("atan2", 2),
    "sinh": _math("sinh"),
    "cosh": _math("cosh"),
    "tanh": _math("tanh"),
    "arcsinh": _math("asinh"),
    "arccosh": _math("acosh"),
    "arctanh": _math("atanh"),
    "hypot": _math("hypot", 2, cost=3 * SLOW),
    "floor": _math("floor", cost=1),
    "ceil": _math("ceil", cost=1),
    "trunc": _math("trunc", cost=1),
    "rint": _math("rint", cost=1),
    "copysign": _math("copysign", 2, cost=1),
    "nextafter": _math("nextafter", 2),
    "signbit": Elementwise({"f": "@copysign(({T})1, {0}) < 0"}, predicate=True),
    "isnan": Elementwise({"f": "{0} != {0}", "biu": "0"}, predicate=True),
    "isinf": Elementwise({"f": "@fabs({0}) == LT_INF_{T}", "biu": "0"}, predicate=True),
    "isfinite": Elementwise({"f": "@fabs({0}) < LT_INF_{T}", "biu": "1"}, predicate=True),
    "equal": _infix("==", predicate=True),
    "not_equal": _infix("!=", predicate=True),
    "less": _infix("<", predicate=True),
    "less_equal": _infix("<=", predicate=True),
    "greater": _infix(">", predicate=True),
    "greater_equal": _infix(">=", predicate=True),
    "bitwise_and": _infix("&"),
    "bitwise_or": _infix("|"),
    "bitwise_xor": _infix("^"),
    "invert": Elementwise({"iu": "~{0}", "b": "!{0}"}),
    "left_shift": _helper("left_shift", 2),
    "right_shift": _helper("right_shift", 2),
    # These are not ufuncs, or exist for complex values alone and never reach C.
    "where": Elementwise({"biuf": "{0} ? {1} : {2}"}),
    "cast": Elementwise({}),
    "conjugate": Elementwise({}),
    "real": Elementwise({}, cost=0),
    "imag": Elementwise({}, cost=0),
    "complex": Elementwise({}, cost=0),
}
