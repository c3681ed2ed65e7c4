"""Proves that a loop's iterations are independent, or says why it cannot.

Each carry must be a fold, whose order does not matter, or else an array of which no iteration
touches what another writes.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.attributes import Iterations
from codegen.graph.node import BOOL, INDEX, Graph, Node, Nodes
from codegen.graph.optimise.affine import (
    TYPICAL,
    Facts,
    Form,
    Symbol,
    is_impossible,
    over_loops,
    with_laws,
)
from codegen.graph.optimise.simplify import uniform, uniform_value
from codegen.graph.origin import Origin
from codegen.graph.regions import Line, Region, region_of
from codegen.graph.writes import written_from

UNKNOWN_TRIPS = 100
MAX_PAIRS = 400  # of accesses that are compared
IN_ORDER = "add in order"  # a sum that is not to be rounded differently

_FOLDS = {"add": "add", "subtract": "add", "maximum": "maximum", "minimum": "minimum"}
_BOOLEAN_FOLDS = {"bitwise_or": "maximum", "bitwise_and": "minimum"}


class _Dependent(Exception):
    """The message completes "in order, as"."""


class _Access(NamedTuple):
    positions: Sequence[Form] | None  # along each axis, if they are regular
    given: Sequence[Form]
    is_write: bool
    origin: Origin


def described(graph: Graph, reorders: bool) -> Graph:
    """With the `iterations` of each loop. If it `reorders`, sums of floats are folds too."""

    def change(loop: ops.Loop, facts: Facts) -> Nodes:
        found = analyse(loop, facts, reorders)
        if not found.obstacle and IN_ORDER in dict(found.folds).values():
            found = found._replace(obstacle="a sum of floats is rounded in order")
        return prim.results(ops.Loop(loop.inputs, loop.types, loop.body, loop.predicate, found))

    return over_loops(graph, Facts(), change)


def most_trips(loop: ops.Loop, facts: Facts) -> int:
    """By its count, and by the arrays along which it walks."""
    inner = facts.entering(loop, loop.body)
    counter = inner.form(loop.body.params[0])
    most = counter.bounds.high + 1
    for region in filter(None, map(region_of, loop.body.nodes())):
        for line, size in zip(region.lines, region.array.shape, strict=True):
            step = dict(inner.form(line.start).terms).get(counter.terms[0][0])
            most = min(most, (size - 1) // abs(step) + 1) if step and not region.lengths else most
    return most


def expected_trips(loop: ops.Loop, facts: Facts) -> int:
    """A count that comes from outside all loops most likely spans the arrays that it indexes."""
    count = facts.form(loop.count).if_positive
    if loop.predicate or not count.terms:
        return max(min(count.bounds.high, UNKNOWN_TRIPS if loop.predicate else 2**40), 0)
    ((symbol, factor), *others) = count.terms
    if not (others or symbol.depth or symbol.guess) and factor == 1:
        most = most_trips(loop, facts)
        guess = most if most < 2**30 else UNKNOWN_TRIPS
        facts.expect(loop.count, guess)
    is_data = any(x.depth and not x.guess for x, _ in count.terms)
    return int(min(max(count.typical, TYPICAL if is_data else 1), count.bounds.high))


def analyse(loop: ops.Loop, facts: Facts, reorders: bool) -> Iterations:
    """`facts` are those of the body that the loop lies in."""
    body, expected, shared, folds = loop.body, expected_trips(loop, facts), [], []
    try:
        if loop.predicate:
            raise _Dependent("each decides whether there is another")
        if body.contains("call", "effect", "members"):
            raise _Dependent("each calls a library or Python")
        for k, (param, output) in enumerate(zip(body.params[1:], body.outputs, strict=False)):
            if param.shape and written_from(output) is param:
                shared.append(k)
            elif fold := None if param.shape else _fold(body, frozenset([param]), k, {}):
                is_rounded = fold == "add" and param.dtype.kind in "fc" and not reorders
                folds.append((k, IN_ORDER if is_rounded else fold))
            else:
                raise _Dependent(
                    f"each needs a value of the last, from {_line(output.origin, loop)}"
                )
        for k in shared:
            _check_disjoint(loop, k, facts.entering(loop, body))
    except _Dependent as cause:
        return Iterations(expected, str(cause))
    return Iterations(expected, "", tuple(shared), tuple(folds))


def _line(origin: Origin, loop: Node) -> str:
    """A small node may first have been built by quite another function."""
    return (origin if origin.file == loop.origin.file else loop.origin).short


def _step(node: Node, chain: set[Node]) -> str | None:
    """How a node folds something into a running value: "" if it only passes that on."""
    flags = tuple(x in chain for x in node.inputs)
    if node.op == "check" or (node.op == "where" and flags == (False, True, True)):
        return "" if node.op == "where" or flags == (True, False) else None
    if node.op == "where":  # Python's `max` and `min`, or a flag that is set
        test, yes, no = node.inputs
        if flags == (False, False, True) and yes.op == "const" and node.dtype == BOOL:
            return "maximum" if prim.constant_value(yes) else "minimum"
        if test.op not in ("less", "greater") or flags[1:] != (False, True):
            return None
        sides = {(yes, no): test.op == "greater", (no, yes): test.op == "less"}
        return {True: "maximum", False: "minimum", None: None}[sides.get(test.inputs)]  # type: ignore[arg-type]
    fold = (_BOOLEAN_FOLDS if node.dtype == BOOL else _FOLDS).get(node.op)
    is_step = flags == (True, False) or (flags == (False, True) and node.op != "subtract")
    return fold if is_step and (fold == "add" or node.dtype.kind != "c") else None


_Folds = dict[tuple[Graph, frozenset[Node], int], str | None]


def _fold(body: Graph, params: frozenset[Node], position: int, known: _Folds) -> str | None:
    """What makes an output from these parameters, on which nothing else may depend.

    A branch is tried for each of its results, which without `known` is exponential in the nesting.
    """
    if (key := (body, params, position)) not in known:
        known[key] = _traced_fold(body, set(params), position, known)
    return known[key]


def _traced_fold(body: Graph, chain: set[Node], position: int, known: _Folds) -> str | None:
    found: set[str | None] = set()
    tests: set[Node] = set()  # comparisons with a running value, which only `_step` may use
    results: dict[Node, set[int]] = {}
    for node in body.nodes():
        if isinstance(node, ops.Result):
            chain |= {node} if node.position in results.get(node.maker, ()) else set()
        elif not tests.isdisjoint(node.inputs[node.op == "where" :]):
            return None
        elif chain.isdisjoint(node.inputs):
            found |= {None} if not tests.isdisjoint(node.inputs) else set()
        elif node.op in ("less", "greater"):
            tests.add(node)
        elif node.bodies:
            found |= _folds_within(node, chain, results.setdefault(node, set()), known)
        elif node.has_results or (node.inputs[0] in tests and node.inputs[1] in chain):
            return None
        else:
            found.add(_step(node, chain))
            chain.add(node)
    leaving = [k for k, x in enumerate(body.outputs) if x in chain or x in tests]
    if (
        None in found
        or len(found - {""}) > 1
        or leaving != [position]
        or body.outputs[position] in tests
    ):
        return None
    return max(filter(None, found), default="token")


def _folds_within(
    node: Node, chain: set[Node], results: set[int], known: _Folds
) -> set[str | None]:
    given = [k for k, x in enumerate(node.inputs) if x in chain]
    if isinstance(node, ops.Loop):
        is_carried = len(given) == 1 and 0 < given[0] < node.carried.stop
        is_tested = node.predicate and node.body.params[given[0]] in node.predicate.nodes()
        if not is_carried or is_tested:
            return {None}
        results.add(given[0] - 1)
        found = {_fold(node.body, frozenset([node.body.params[given[0]]]), given[0] - 1, known)}
    elif isinstance(node, ops.Cond) and given[0]:
        params = frozenset(node.if_true.params[k - 1] for k in given)
        fits = (k for k, x in enumerate(node.types) if x == node.inputs[given[0]].type)
        ways = ((k, {_fold(x, params, k, known) for x in node.bodies}) for k in fits)
        position, found = next((way for way in ways if None not in way[1]), (-1, set()))
        found |= {None} if position < 0 else set()
        results.add(position)
    else:
        return {None}
    return {"" if each == "token" else each for each in found}


def _check_disjoint(loop: ops.Loop, carry: int, facts: Facts) -> None:
    body, counter = loop.body, facts.form(loop.body.params[0])
    accesses = list(_accesses(body, {body.params[1 + carry]}, [carry], facts))
    pairs = [(a, b) for a in accesses if a.is_write for b in accesses]
    if len(pairs) > MAX_PAIRS:
        raise _Dependent("it has too many accesses to compare")
    for write, other in pairs:
        if _may_meet(write, other, counter):
            verb = "write" if other.is_write else "read"
            here, there = (_line(each.origin, loop) for each in (other, write))
            raise _Dependent(f"one may {verb} at {here} what another writes at {there}")


def _may_meet(a: _Access, b: _Access, counter: Form) -> bool:
    """In different iterations. The second has symbols of its own for what gets its value in one."""
    if a.positions is None or b.positions is None:
        return True
    ((first, _),), twins = counter.terms, dict[Symbol, Symbol]()

    def twin(form: Form) -> Form:
        total = Form((), form.offset)
        for symbol, c in form.terms:
            if symbol.depth >= first.depth and symbol not in twins:
                twins[symbol] = Symbol(symbol.bounds, symbol.depth)
                twins[symbol].laws = list(map(twin, symbol.laws))
            total = total.plus(Form.of(twins.get(symbol, symbol)), c)
        return total

    gaps = [x.minus(twin(y)) for x, y in zip(a.positions, b.positions, strict=True)]
    apart = counter.minus(twin(counter))
    if any(
        gap.terms == apart.times(gap.terms[0][1]).terms and not gap.offset
        for gap in gaps
        if gap.terms
    ):
        return False
    system = [*a.given, *map(twin, b.given), *gaps, *(gap.times(-1) for gap in gaps)]
    return not all(is_impossible(with_laws([*system, apart.times(k).minus(1)])) for k in (1, -1))


def _accesses(
    body: Graph, versions: set[Node], kept: Sequence[int], facts: Facts
) -> Iterator[_Access]:
    """To the array of which `versions` are values. It may leave only as the outputs `kept`.

    A run in which a check fails gives no result, so every check is taken to hold.
    """
    for check in (x for x in body.nodes() if isinstance(x, ops.Check)):
        facts.assume(check.ok)
    views: dict[Node, Region] = {}
    results: dict[Node, Sequence[int]] = {}
    whole = _Access(None, (), False, body.outputs[0].origin)
    for node in body.nodes():
        region = region_of(node)
        for k, x in enumerate(node.inputs):
            if x in views and not (region and not k and not node.is_write):
                yield _access(views[x], facts, False, x.origin)
            elif x in versions and not node.bodies and (k or not (region or node.is_write)):
                yield _irregular(node, facts) if not k else whole._replace(origin=node.origin)
        source = node.inputs[0] if node.inputs else None
        if isinstance(node, ops.Result) and node.position in results.get(node.maker, ()):
            versions.add(node)
        elif node.bodies and not versions.isdisjoint(node.inputs):
            results[node] = yield from _accesses_within(node, versions, facts)
        elif source in versions and node.is_write:
            versions.add(node)
            yield _access(region, facts, True, node.origin) if region else _irregular(node, facts)
        elif region and not node.is_write and (source in versions or source in views):
            views[node] = region.within(views[source]) if source in views else region
            if source in views and views[source].lengths:
                yield _access(views[source], facts, False, node.origin)
    for k, x in enumerate(body.outputs):
        if x in views:
            yield _access(views[x], facts, False, x.origin)
        elif (x in versions) != (k in kept):
            yield whole


def _accesses_within(
    node: Node, versions: set[Node], facts: Facts
) -> Generator[_Access, None, list[int]]:
    given = [k for k, x in enumerate(node.inputs) if x in versions]
    if len(given) > 1:
        raise _Dependent(f"two values of one array enter {node.origin.short}")
    is_loop, kept = isinstance(node, ops.Loop), list[int]()
    param = node.bodies[0].params[given[0] - (not is_loop)]
    for k, outputs in enumerate(zip(*(x.outputs for x in node.bodies[: 2 - is_loop]), strict=True)):
        if all(written_from(x) is param for x in outputs) and (not is_loop or k + 1 == given[0]):
            kept.append(k)
    if is_loop and given[0] <= len(node.types) and not kept:
        yield _Access(None, (), False, node.origin)
    for body in node.bodies[: 2 - is_loop]:
        yield from _accesses(body, {param}, kept, facts.entering(node, body))
    return kept


def _access(region: Region, facts: Facts, is_write: bool, origin: Origin) -> _Access:
    for each in *(line.start for line in region.lines), *region.lengths.values():
        facts.form(each)  # so that all accesses have the same symbols for them
    own = facts.copy()
    return _Access(own.positions(region), own.given, is_write, origin)


def _irregular(node: Node, facts: Facts) -> _Access:
    """A gather or a scatter may still stay within one row."""
    if not isinstance(node, ops.Gather | ops.Scatter):
        return _Access(None, (), False, node.origin)
    lines: dict[int, Region] = {}
    for k, x in zip(node.axes, node.indices, strict=True):
        while x.op == "where" and uniform_value(x.inputs[2]) == -1 and node.is_write:
            x = x.inputs[1]
        if (line := _as_line(x, node.source.shape[k], node.is_write, facts)) is not None:
            lines[k] = line
    own = facts.copy()
    positions = [
        own.positions(lines[k])[0] if k in lines else own.counter(Form((), max(n, 2)))
        for k, n in enumerate(node.source.shape)
    ]
    return _Access(positions, own.given, node.is_write, node.origin)


def _as_line(index: Node, size: int, is_dropped: bool, facts: Facts) -> Region | None:
    """If an index is one number. Outside the array, a gather would clamp it."""
    if not (start := uniform(index)) or start.dtype != INDEX:
        return None
    form = facts.form(start)
    is_inside = is_dropped or (facts.holds(form) and facts.holds(form.times(-1).plus(size - 1)))
    return Region(index, (Line(start, ()),), (), {}) if is_inside else None
