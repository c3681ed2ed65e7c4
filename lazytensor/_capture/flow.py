"""Branches and loops whose way is known only at run time, as `cond` and `loop` nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, INDEX, Graph, Node, Type
from lazytensor._capture import forms
from lazytensor._capture.forms import Either, Form, OneOf, Packed, Same
from lazytensor._capture.signals import (
    DEAD,
    UNBOUND,
    Raised,
    Unsupported,
    cause_of,
    is_genuine,
    origin_of,
    pass_on_interruption,
)
from lazytensor._capture.state import (
    Contents,
    Link,
    Memory,
    Region,
    State,
    Variable,
    failure,
    require,
    root_of,
)
from lazytensor._language import scope, views
from lazytensor._language.tensor import Tensor

CHEAP_BRANCH = 24  # scalar operations, which are better computed on both sides
MAX_PASSES = 12

_TRUE, _FALSE = prim.constant(True, BOOL), prim.constant(False, BOOL)
Pair = tuple[int, int | Memory]  # an array that crosses, and another such or one that stays


@dataclass(frozen=True)
class Border:
    """What crosses where paths meet: values, the elements of older arrays, and aliasing."""

    values: dict[Variable | Contents, Form] = field(default_factory=dict)
    memories: dict[Memory, bool] = field(default_factory=dict)  # whether written, or only following
    links: dict[Pair, bool] = field(default_factory=dict)  # whether partial
    permuted: frozenset[int] = frozenset()  # arrays that NumPy may not hold densely, by rows
    kept: frozenset[int] = frozenset()  # and those that a list has a copy of
    layouts: dict[int, views.Layout | None] = field(default_factory=dict, compare=False)

    def with_changes(self, region: Region) -> Border:
        """To be called outside `region`. A new place starts with the form that it has there."""
        values, memories = dict(self.values), dict(self.memories)
        for place in region.before:
            if isinstance(place, Memory):
                memories[place] = memories.get(place, False) or place in region.written
            elif place not in values:
                values[place] = Same(DEAD)
        return replace(self, values=values, memories=memories)

    def covering(self, state: State, region: Region | None) -> Border:
        """With forms that also hold the present values."""
        values = {}
        for place, form in self.values.items():
            values[place] = forms.join(form, forms.form_of(place.value, state, region), state)
            if isinstance(place, Contents) and isinstance(values[place], OneOf):
                state.grown(place.container, values[place])
        return self if values == self.values else Border(values, self.memories)

    def _packed(self, state: State) -> Packed:
        packed = Packed()
        for place, form in self.values.items():
            packed.add(form, place.value, state)
        return packed

    def linking(self, state: State, region: Region | None) -> Border:
        """With every way in which the present arrays may be aliases."""
        links, given = dict(self.links), self._packed(state).arrays
        for k, array in given.items():
            own = state.memory(root_of(array))
            others: dict[int | Memory, Tensor] = {j: x for j, x in given.items() if j < k}
            others |= {x: x.root for x in (own, *own.links) if _stays(x, state, region)}
            for other, partner in others.items():
                if link := state.link_between(array, partner):
                    links[k, other] = links.get((k, other)) or link.is_partial
        permuted = self.permuted.union(k for k, x in given.items() if _may_be_strided(x))
        kept = self.kept.union(k for k, x in given.items() if state.memory(root_of(x)).is_kept)
        layouts = self.layouts | {
            k: x._layout if self.layouts.get(k, x._layout) == x._layout else views.UNKNOWN
            for k, x in given.items()
        }
        return replace(self, links=links, permuted=permuted, kept=kept, layouts=layouts)

    @property
    def types(self) -> list[Type]:
        own = [each for form in self.values.values() for each in forms.types_of(form)]
        return own + [x.root._value.type for x in self.memories] + [_TRUE.type] * len(self.links)

    def nodes(self, state: State, region: Region | None) -> list[Node]:
        packed = self._packed(state)
        given, nodes = packed.arrays, packed.nodes
        for number, narrowed in packed.narrowed:
            state.require_equal(number, narrowed)
        crossing = {state.memory(x) for x in given.values() if x._root is None}
        for memory, is_written in self.memories.items():
            if is_written or memory.base is None or not region or memory not in region.before:
                nodes.append(memory.root._node)
            else:  # it will follow those that outlast the region anyway
                ending = (
                    x for x in memory.followed if x not in crossing and not _stays(x, state, region)
                )
                nodes.append(memory.following({x: memory.followed[x] for x in ending}))
        for k, other in self.links:
            partner = given.get(other) if isinstance(other, int) else other.root
            link = k in given and partner is not None and state.link_between(given[k], partner)
            nodes.append(link.flag._node if link else _FALSE)
        return [x or _unused(type) for x, type in zip(nodes, self.types, strict=True)]

    def take(self, state: State, nodes: Sequence[Node]) -> None:
        """Gives every place its value in `nodes`."""
        numbered, made = iter(enumerate(nodes)), dict[int, Tensor]()
        for place, form in self.values.items():
            state.set(place, forms.unpack(form, numbered, made, state))
        for k, layout in self.layouts.items():
            made[k]._layout = layout
        for k in self.kept:
            state.memory(made[k]).is_kept = True
        for k in self.permuted:
            made[k]._first = views.STRIDED
            if _may_be_permuted(made[k]):
                views.permuted.add(made[k]._value)
        contents = {memory: next(numbered)[1] for memory in self.memories}
        for ((k, other), is_partial), (_, flag) in zip(self.links.items(), numbered, strict=True):
            a, b = (
                state.memory(made[k]),
                state.memory(made[other]) if isinstance(other, int) else other,
            )
            a.links[b] = b.links[a] = Link(Tensor(flag, weak=True), is_partial)
        followers = [memory for memory, is_written in self.memories.items() if not is_written]
        for memory, node in contents.items():
            if _may_be_permuted(memory.root):
                views.permuted.add(node)
            state.overwrite(memory, node)
        for memory in (each for each in contents if each not in followers):
            if state.regions:
                state.regions[-1].written.add(memory)
            state.lead(memory, [each for each in memory.links if each in followers])
        for memory in map(state.memory, made.values()):
            state.lead(memory, [each for each in memory.links if each in followers])


def _stays(memory: Memory, state: State, region: Region | None) -> bool:
    home = memory.root._home
    return (home is None or home.is_open) and not state.is_fresh(memory.root, region)


def _may_be_permuted(array: Tensor) -> bool:
    if sum(n > 1 for n in array.shape) < 2:
        return False
    return array._root is not None or not (array._first is None or views.is_row_major(array._first))


def _may_be_strided(array: Tensor) -> bool:
    if sum(n > 1 for n in array.shape) != 1:
        return _may_be_permuted(array)
    link, first = array._chain, root_of(array)._first
    while link and link.view.keeps_contiguity:
        link = link.parent
    return link is not None or not (first is None or views.is_row_major(first))


def _unused(type: Type) -> Node:
    return prim.empty(type) if type.shape else prim.constant(0, type.dtype)


def never(test: Any, error: Exception) -> None:
    """Python would raise `error` if `test` held."""
    kind = error.kind if isinstance(error, Raised) else type(error)
    ok = test == 0 if isinstance(test, Tensor) else not test
    require(ok, failure(f"{cause_of(error)}.", kind, origin_of(error)))


def _is_cheap(graph: Graph) -> bool:
    computed = [node for node in graph.nodes() if not isinstance(node, ops.Param | ops.Const)]
    is_scalar = all(isinstance(node, ops.Pointwise) and not node.shape for node in computed)
    return is_scalar and len(computed) <= CHEAP_BRANCH and not any(x.shape for x in graph.outputs)


def branch(state: State, test: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
    """`yes() if test else no()`, where `test` is a truth value."""
    if not isinstance(test, Tensor) or test._value.op == "const":
        return (
            yes()
            if (prim.constant_value(test._value) if isinstance(test, Tensor) else test)
            else no()
        )
    result, regions = Variable(DEAD), []
    for holds, side, other in (test, yes, no), (test == 0, no, yes):
        try:
            with state.region() as region:
                state.set(result, side())
        except Exception as error:
            pass_on_interruption(error)
            if is_genuine(error):
                never(holds, error)
            elif not state.rules_out(holds):
                raise
            return other()
        regions.append(region)
    border = Border().with_changes(regions[0]).with_changes(regions[1])
    for widen in Border.covering, Border.linking:
        for region in regions:
            with state.inside(region):
                border = widen(border, state, region)
    parts, has_effects = [], False
    for region in regions:
        assert region.scope
        with state.inside(region):
            parts.append((region.scope, list[Node](), border.nodes(state, region)))
        has_effects |= bool(region.scope.effects)
    for inner, _, outputs in parts if has_effects else ():
        with scope.resumed(inner):
            outputs.append(scope.last_token())
    graphs, free = scope.close_together(parts)
    if all(map(_is_cheap, graphs)):
        pairs = zip(*(graph(free) for graph in graphs), strict=True)
        nodes = [a if a is b else prim.elementwise("where", test._node, a, b) for a, b in pairs]
    else:
        nodes = prim.cond(test._node, free, *graphs)
    count = len(border.types)
    border.take(state, scope.after(nodes[count:], nodes[:count]))
    for region in state.regions[-1:]:
        region.before.pop(result, None)
    return result.value


def choose(state: State, value: Either, use: Callable[[Any], Any], start: int = 0) -> Any:
    """`use` of whichever option it is."""
    first = value.options[start]
    if start == len(value.options) - 1:
        return use(first)
    rest = lambda: choose(state, value, use, start + 1)  # noqa: E731
    return branch(state, value.tag == start, lambda: use(first), rest)


class FirstIterationDiffers(Exception):
    """A variable has another form in all later ones, as with `previous = None`."""


def _settles(border: Border, state: State) -> bool:
    """Whether some variable has several forms, of which the body leaves only one."""
    return any(
        len([x for x in forms.options_of(form) if x != Same(UNBOUND)]) > 1
        and not isinstance(place.value, Either)
        for place, form in border.values.items()
    )


def loop(
    state: State,
    count: Node,
    body: Callable[[Tensor], None],
    going: Variable,
    guesses: Iterable[Variable | Memory],
    may_peel: bool,
) -> None:
    """Runs `body` at most `count` times, while `going` holds. It is traced until it settles."""
    border = Border({going: Same(DEAD)})
    for place in guesses:  # of what changes, which only save passes
        if isinstance(place, Memory):
            border.memories[place] = True
        else:
            border.values[place] = forms.loosened(forms.form_of(place.value, state), state)
    border = border.covering(state, None).linking(state, None)
    for _ in range(MAX_PASSES):
        with state.region() as region:
            assert region.scope
            counter, *params = map(region.scope.argument, (Type((), INDEX), *border.types))
            border.take(state, params)
            state.open_loops += 1
            try:
                body(Tensor(counter, weak=True))
            finally:
                state.open_loops -= 1
        wider = border.with_changes(region).covering(state, None)
        with state.inside(region):
            wider = wider.covering(state, region).linking(state, region)
            if may_peel and _settles(wider, state):
                raise FirstIterationDiffers
        if (wider := wider.linking(state, None)) == border:
            if wider.layouts != border.layouts:  # which are not worth further passes
                border = replace(border, layouts=dict.fromkeys(wider.layouts, views.UNKNOWN))
            _close(state, count, border, region, [counter, *params], going)
            return
        border = wider
    raise Unsupported("the variables of a loop keep changing their types")


def _close(
    state: State, count: Node, border: Border, region: Region, params: list[Node], going: Variable
) -> None:
    inner, (counter, *carries) = region.scope, params
    assert inner
    is_entered = going.value is True and count.op == "const" and prim.constant_value(count) > 0
    with state.inside(region):
        outputs, last = border.nodes(state, region), {x: x.value for x in border.values}
    initial, is_tested = border.nodes(state, None), border.values[going] != Same(True)
    extra = [(scope.last_token(), token) for token in inner.effects]
    if is_tested:  # reverse mode will want the number of iterations
        zero, one = prim.constant(0, INDEX), prim.constant(1, INDEX)
        extra.append((zero, prim.elementwise("add", counter, one)))
        if (trace := scope.current()) and trace.effects:  # it could spin on what a check refuses
            (count,) = scope.tied(trace.effects, [count])
    arguments = [*params, *(inner.argument(x.type) for x, _ in extra)]
    (graph,), free = scope.close_together([(inner, arguments, [*outputs, *(x for _, x in extra)])])
    state.check_worth(count, graph)
    holds = _FALSE if isinstance(border.values[going], Same) else graph.params[1]
    test = Graph(graph.params, (holds,)) if is_tested else None
    final = prim.loop([count, *initial, *(x for x, _ in extra), *free], graph, test)
    scope.after(final[len(carries) :][: len(inner.effects)], [])
    # An array that was only guessed to change must not count as written to.
    triples = zip(carries, outputs, zip(initial, final, strict=False), strict=True)
    border.take(state, [ends[output is not carry] for carry, output, ends in triples])
    for place, form in border.values.items() if is_entered else ():
        is_settled = not isinstance(last[place], Either) and last[place] is not DEAD
        if isinstance(form, OneOf) and is_settled:
            state.set(place, place.value.options[forms.option_for(form, last[place], state)])
