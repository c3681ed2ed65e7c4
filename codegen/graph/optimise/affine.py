"""What is known of a body's integers: each is an affine form in symbols, which have bounds and
obey inequalities. Questions are settled by intervals, or else by Fourier-Motzkin elimination.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, INDEX, Graph, Node, Nodes, map_bodies, rewrite, toposort
from codegen.graph.regions import Region

MOST_TRIPS = 2**48  # of a loop, which would take days
TYPICAL = 12  # of an integer of which nothing is known
MAX_INEQUALITIES = 200  # of one elimination, which then proves nothing


class Range(NamedTuple):
    low: int
    high: int


ANY = Range(-(2**63), 2**63 - 1)
_numbers = itertools.count()


@dataclass(eq=False)
class Symbol:
    bounds: Range
    depth: int  # of the loops around the body in which it gets its value
    laws: list[Form] = field(default_factory=list)  # forms that are never negative
    if_positive: Form | None = None  # what it equals wherever it is above zero
    guess: Callable[[], float] | None = None  # at its value, for the cost models
    number: int = field(default_factory=_numbers.__next__)


class Form(NamedTuple):
    terms: tuple[tuple[Symbol, int], ...] = ()
    offset: int = 0

    @classmethod
    def of(cls, symbol: Symbol) -> Form:
        return cls(((symbol, 1),))

    def plus(self, other: Form | int, factor: int = 1) -> Form:
        if isinstance(other, int):
            return Form(self.terms, self.offset + factor * other)
        sums = dict(self.terms)
        for symbol, c in other.terms:
            sums[symbol] = sums.get(symbol, 0) + factor * c
        terms = sorted((x for x in sums.items() if x[1]), key=lambda x: x[0].number)
        return Form(tuple(terms), self.offset + factor * other.offset)

    def minus(self, other: Form | int) -> Form:
        return self.plus(other, -1)

    def times(self, factor: int) -> Form:
        return Form().plus(self, factor)

    @property
    def typical(self) -> float:
        guesses = (
            (x.guess() if x.guess else min(max(TYPICAL, x.bounds.low), x.bounds.high), c)
            for x, c in self.terms
        )
        return self.offset + sum(guess * c for guess, c in guesses)

    def guessed(self, guess: Callable[[], float]) -> Form:
        """Of a new symbol."""
        self.terms[0][0].guess = functools.cache(guess)
        return self

    @property
    def if_positive(self) -> Form:
        """What it equals wherever it is above zero."""
        exact = self.terms and self == Form.of(self.terms[0][0]) and self.terms[0][0].if_positive
        return exact.if_positive if exact else self

    @property
    def bounds(self) -> Range:
        ends = [sorted((c * x.bounds.low, c * x.bounds.high)) for x, c in self.terms]
        return Range(*(self.offset + sum(each[k] for each in ends) for k in (0, 1)))


def with_laws(forms: Iterable[Form]) -> list[Form]:
    """And all that their symbols obey, with their bounds."""
    found, seen = list(forms), set[Symbol]()
    for form in found:
        for symbol, _ in form.terms:
            if symbol not in seen:
                seen.add(symbol)
                own, (low, high) = Form.of(symbol), symbol.bounds
                found += *symbol.laws, own.minus(low), Form((), high).minus(own)
    return found


def is_impossible(forms: Iterable[Form]) -> bool:
    """Whether it can be shown that no integers make all of them non-negative."""
    tightest: dict[tuple[tuple[Symbol, int], ...], int] = {}
    while True:
        for terms, offset in forms:
            if not terms and offset < 0:
                return True
            if factor := math.gcd(*(c for _, c in terms)):
                key = tuple((x, c // factor) for x, c in terms)
                tightest[key] = min(offset // factor, tightest.get(key, offset // factor))
        if not tightest or len(tightest) > MAX_INEQUALITIES:
            return False
        sides: dict[Symbol, tuple[list[tuple[Form, int]], ...]] = {}
        for form in itertools.starmap(Form, tightest.items()):
            for symbol, c in form.terms:
                sides.setdefault(symbol, ([], []))[c > 0].append((form, abs(c)))

        def price(symbol: Symbol) -> tuple[bool, int]:
            """A unit coefficient loses nothing that rounding could show."""
            above, below = sides[symbol]  # noqa: B023
            return any(c > 1 for _, c in above + below), len(above) * len(below)

        above, below = sides[min(sides, key=price)]
        for form, _ in above + below:
            del tightest[form.terms]
        forms = [a.times(d).plus(b, c) for (a, c), (b, d) in itertools.product(above, below)]


_GAPS = {"less": (-1, 1), "less_equal": (-1, 0), "greater": (1, 1), "greater_equal": (1, 0)}


class Facts:
    """They hold whenever the body runs."""

    def __init__(self, depth: int = 0, given: Sequence[Form] = ()) -> None:
        self.depth, self.given = depth, list(given)  # forms that are not negative here
        self._forms: dict[Node, Form] = {}
        self._truths: dict[Node, bool | None] = {}

    def symbol(self, bounds: Range, *laws: tuple[int, Form]) -> Form:
        """Each law is a multiple of the new symbol and a form, whose sum is not negative."""
        symbol = Symbol(Range(max(bounds.low, ANY.low), min(bounds.high, ANY.high)), self.depth)
        symbol.laws += [rest.plus(Form.of(symbol), c) for c, rest in laws]
        return Form.of(symbol)

    def counter(self, length: Form) -> Form:
        """A new symbol that counts up to `length`, which so is positive."""
        length = length.if_positive
        counter = self.symbol(Range(0, max(min(length.bounds.high, MOST_TRIPS) - 1, 0)))
        self.given.append(length.minus(counter).minus(1))
        return counter.guessed(lambda: max(length.typical - 1, 0) / 2)

    def expect(self, node: Node, value: float) -> None:
        """Corrects the guess at a value that has a symbol to itself."""
        if (form := self.form(node).if_positive).terms:
            (symbol, factor), guess = form.terms[-1], form.typical
            own = Form.of(symbol).typical + (value - guess) / factor
            symbol.guess = lambda: own

    def positions(self, region: Region) -> list[Form]:
        """Of any one of its elements, for which there are new symbols."""
        lengths = {k: self.form(n).if_positive for k, n in region.lengths.items()}
        totals = [self.form(line.start) for line in region.lines]
        for k, n in enumerate(region.box):
            index = self.counter(Form((), n)) if n > 1 else Form()
            self.given += [lengths[k].minus(index).minus(1)] if k in lengths else []
            totals = [x.plus(index, y.steps[k]) for x, y in zip(totals, region.lines, strict=True)]
        return totals

    def copy(self) -> Facts:
        other = Facts(self.depth, self.given)
        other._forms, other._truths = dict(self._forms), dict(self._truths)
        return other

    def entering(self, node: Node, body: Graph, knows_side: bool = True) -> Facts:
        """For a body of `node`. Unless it `knows_side`, they hold for both sides of a branch."""
        outer = self
        if isinstance(node, ops.Cond) and knows_side and node.if_true != node.if_false:
            (outer := self.copy()).assume(node.inputs[0], body == node.if_true)
        if not isinstance(node, ops.Loop):
            return outer.passing(body, node.inputs[1:])
        count, inner = self.form(node.count), self.passing(body, node.inputs[node.fixed])
        inner.depth += 1
        inner._forms[body.params[0]] = inner.counter(count)
        return inner

    def passing(self, body: Graph, operands: Nodes) -> Facts:
        """For a body whose last parameters are these."""
        inner = Facts(self.depth)
        for param, x in zip(body.params[len(body.params) - len(operands) :], operands, strict=True):
            if x.type == ((), INDEX):
                inner._forms[param] = self.form(x)
            elif x.type == ((), BOOL):
                inner._truths[param] = self.decide(x)
        inner.given += self.given
        return inner

    def holds(self, form: Form) -> bool:
        """Whether it is surely not negative."""
        low, high = form.bounds
        if low >= 0 or high < 0:
            return low >= 0
        related, symbols = [form.times(-1).minus(1)], set[Symbol]()
        while len(symbols) < len(symbols := {x for f in with_laws(related) for x, _ in f.terms}):
            related[1:] = [f for f in self.given if any(x in symbols for x, _ in f.terms)]
        is_alone = not related[1:] and not any(x.laws for x in symbols)
        return not is_alone and is_impossible(with_laws(related))

    def form(self, node: Node) -> Form:
        """Of an index with no axes."""

        def is_settled(x: Node) -> bool:
            is_scalar = isinstance(x, ops.Pointwise | ops.Check) and not x.shape
            return x in self._forms or x in self._truths or not is_scalar or x.dtype.kind in "fc"

        for each in () if node in self._forms else toposort([node], is_settled):
            if each.type == ((), INDEX) and each not in self._forms:
                self._forms[each] = self._derived(each)
            elif each.type == ((), BOOL) and each not in self._truths:
                self._truths[each] = self._decided(each)
        return self._forms.get(node, Form())

    def decide(self, test: Node) -> bool | None:
        if test not in self._truths:
            self.form(test)
        return self._truths[test]

    def _derived(self, node: Node) -> Form:
        if node.op == "const":
            return Form((), int(prim.constant_value(node)))
        if node.op == "check":
            return self._forms[node.inputs[0]]
        if node.op == "cast" and (given := node.inputs[0].dtype).kind in "biu" and given != "u8":
            limits = (0, 1) if given == BOOL else (np.iinfo(given).min, np.iinfo(given).max)
            return self.symbol(Range(*limits))
        if not isinstance(node, ops.Pointwise) or node.op == "cast":
            return self.symbol(ANY)
        if node.op == "where":
            return self._chosen(*node.inputs)
        found = self._arithmetic(node.op, *(self._forms[x] for x in node.inputs))
        fits = found and ANY.low <= found.bounds.low and found.bounds.high <= ANY.high
        return found if found and fits else self.symbol(ANY)

    def _arithmetic(self, op: str, a: Form, b: Form | None = None) -> Form | None:
        if b is None:
            return a.times(-1) if op == "negative" else None
        (low, high), other = a.bounds, b.bounds
        match op:
            case "add" | "subtract":
                return a.plus(b, 1 if op == "add" else -1)
            case "multiply" if not (a.terms and b.terms):
                return a.times(b.offset) if a.terms else b.times(a.offset)
            case "multiply":
                corners = [x * y for x in (low, high) for y in other]
                is_exact = max(map(abs, corners)) <= ANY.high
                return self.symbol(Range(min(corners), max(corners))) if is_exact else None
            case "minimum" | "maximum":
                return self._extreme(a, b, 1 if op == "maximum" else -1)
            case "floor_divide" if not b.terms and (d := b.offset) > 0:
                laws = (-d, a), (d, a.times(-1).plus(d - 1))
                return self.symbol(Range(low // d, high // d), *laws).guessed(
                    lambda: a.typical // d
                )
            case "remainder" if self.holds(b.minus(1)):
                is_itself = self.holds(a) and self.holds(b.minus(a).minus(1))
                return a if is_itself else self.symbol(Range(0, other.high - 1), (-1, b.minus(1)))
            case "bitwise_and" if masks := [x.high for x in (a.bounds, other) if x.low >= 0]:
                return self.symbol(Range(0, min(masks)))
        return None

    def _extreme(self, a: Form, b: Form, sign: int) -> Form:
        for winner, loser in (a, b), (b, a):
            if self.holds(winner.minus(loser).times(sign)):
                return winner
        bounds = Range(*map(max if sign > 0 else min, a.bounds, b.bounds))
        found = self.symbol(bounds, (sign, a.times(-sign)), (sign, b.times(-sign)))
        if sign > 0 and b.bounds.high <= 0:
            found.terms[0][0].if_positive = a
        is_clamp = (
            max(a.bounds.high, b.bounds.high) > 2**30
            and not any(x.guess for x, _ in a.terms + b.terms)
            and len(a.terms + b.terms) == 1
        )
        return (
            found
            if is_clamp
            else found.guessed(lambda: (max if sign > 0 else min)(a.typical, b.typical))
        )

    def _chosen(self, test: Node, yes: Node, no: Node) -> Form:
        a, b = self._forms[yes], self._forms[no]
        if (truth := self._truths[test]) is not None or a == b:
            return a if truth else b
        if test.op in _GAPS and {*test.inputs} == {yes, no}:  # Python's own `min` and `max`
            return self._extreme(a, b, _GAPS[test.op][0] * (1 if test.inputs[0] is yes else -1))
        first, second, shift = a.bounds, b.bounds, a.minus(b)
        if test.op == "less" and test.inputs == (no, prim.constant(0, INDEX)) and not shift.terms:
            first, second = Range(first.low, shift.offset - 1), Range(0, second.high)  # a wrap
        found = self.symbol(Range(min(first.low, second.low), max(first.high, second.high)))
        if second.high <= 0:
            found.terms[0][0].if_positive = a
        return found.guessed(lambda: (b if test.op == "less" else a).typical)

    def _gap(self, test: Node, truth: bool) -> Form:
        """What is not negative if a comparison comes out so."""
        (a, b), (sign, margin) = map(self.form, test.inputs), _GAPS[test.op]
        gap = a.minus(b).times(sign).minus(margin)
        return gap if truth else gap.times(-1).minus(1)

    def _decided(self, test: Node) -> bool | None:
        if test.op == "const":
            return bool(prim.constant_value(test))
        if not isinstance(test, ops.Pointwise):
            return None
        if test.inputs[0].dtype == INDEX and test.op in _GAPS:
            return next((x for x in (True, False) if self.holds(self._gap(test, x))), None)
        if test.inputs[0].dtype == INDEX and test.op in ("equal", "not_equal"):
            gap = self.form(test.inputs[0]).minus(self.form(test.inputs[1]))
            differ = gap != Form() and (
                self.holds(gap.minus(1)) or self.holds(gap.plus(1).times(-1))
            )
            return differ == (test.op == "not_equal") if differ or gap == Form() else None
        given = [self._truths.get(x) for x in test.inputs]
        if test.op in ("bitwise_and", "bitwise_or"):
            settling = test.op == "bitwise_or"
            return settling if settling in given else None if None in given else not settling
        if test.op == "where":
            return (
                given[1]
                if given[0] or given[1] == given[2]
                else given[2]
                if given[0] is False
                else None
            )
        return not given[0] if test.op == "invert" and given[0] is not None else None

    def assume(self, test: Node, truth: bool = True) -> None:
        """What was found before stays true, but gains nothing from this."""
        if test.op in _GAPS and test.inputs[0].dtype == INDEX:
            self.given.append(self._gap(test, truth))
        elif test.op == ("equal" if truth else "not_equal") and test.inputs[0].dtype == INDEX:
            gap = self.form(test.inputs[0]).minus(self.form(test.inputs[1]))
            self.given += gap, gap.times(-1)
        elif test.op == "invert":
            self.assume(test.inputs[0], not truth)
        elif test.op == ("bitwise_and" if truth else "bitwise_or"):
            for each in test.inputs:
                self.assume(each, truth)
        elif test.op == "where":  # Python's `and` and `or`
            for side, other in (1, 2), (2, 1):
                is_test = test.inputs[other] is test.inputs[0] and (other == 1) != truth
                if is_test or test.inputs[other] is prim.constant(not truth, BOOL):
                    self.assume(test.inputs[0], side == 1)
                    self.assume(test.inputs[side], truth)
        self._truths[test] = truth


def over_loops(
    graph: Graph,
    facts: Facts,
    change: Callable[[ops.Loop, Facts], Nodes | None],
    outermost_first: bool = False,
) -> Graph:
    """Replaces each loop by the results that `change` gives, if any, from the facts around it."""

    def rule(node: Node, inputs: list[Node]) -> Node | Nodes:
        old = node.with_inputs(inputs)
        if outermost_first and isinstance(old, ops.Loop) and (results := change(old, facts)):
            return results
        node = map_bodies(
            old, inputs, lambda x: over_loops(x, facts.entering(old, x), change, outermost_first)
        )
        is_due = isinstance(node, ops.Loop) and not outermost_first
        return (change(ops.narrowed(node, ops.Loop), facts) if is_due else None) or node

    return Graph(graph.params, rewrite(graph.outputs, rule)) if graph.contains("loop") else graph
