"""Loops and branches. Their Python bodies are traced into graphs, and run compiled."""

import operator
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import lazytensor as lt  # `_capture` is looked up on use, as it needs the language
from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, INDEX, Node, Type, toposort
from lazytensor._language import nests, promotion
from lazytensor._language.errors import located, public
from lazytensor._language.promotion import as_tensor
from lazytensor._language.scope import Scope, after, close_together, tied, tracing
from lazytensor._language.tensor import Tensor

# From the iteration's number and the carry, to the next carry and what a scan collects.
Step = Callable[[Tensor, Any], tuple[Any, Any]]
Part = tuple[Scope, list[Node], list[Node]]  # a trace, its arguments and its outputs

counters: weakref.WeakSet[Node] = weakref.WeakSet()  # of `fori_loop`s


def tensors_of(nest: Any) -> tuple[list[Tensor], nests.Structure]:
    leaves: list[Any] = []
    structure = nests.flatten(nest, leaves, static_booleans=False)
    return [as_tensor(leaf)._detached() for leaf in leaves], structure


def like(node: Node, model: Tensor) -> Tensor:
    return Tensor(node, weak=model._weak, is_array=not model._scalar)


def _rebuilt(structure: nests.Structure, nodes: Sequence[Node], models: Sequence[Tensor]) -> Any:
    return nests.unflatten(structure, map(like, nodes, models))


def _watched(body: Callable[..., Any]) -> Callable[..., Any]:
    return lt._capture.pure.body(body)


def _truth(value: Any, what: str) -> Node:
    node = promotion.as_node(value)
    if node.size != 1:
        raise ValueError(
            f"{what} must be a single value, not an array of shape {node.shape}.\n"
            "Reduce it with lt.any or lt.all, or choose elementwise with lt.where."
        )
    return prim.cast(prim.reshape(node, ()), BOOL)


def _integer(value: Any, what: str) -> Node:
    node = promotion.as_node(value)
    if node.shape or node.dtype.kind not in "iu":
        raise TypeError(f"{what} must be an integer, not {node.type}.")
    return prim.cast(node, INDEX)


def _adapts(value: Tensor, target: Tensor) -> bool:
    """Whether `value` is a Python number that fits `target`'s type without loss of kind."""
    return value._weak and promotion.common_dtype(value, target) == target.dtype


def _adapted(value: Tensor, target: Tensor) -> Node:
    node = promotion.convert(promotion.as_operand(value), target.dtype)
    return prim.broadcast(node, target.shape)


@dataclass
class _Body:
    """One trace of a loop's body."""

    scope: Scope
    arguments: list[Node]  # the iteration's number, then the carries
    carries: list[Tensor]
    outputs: list[Node]
    collected: list[Tensor]
    collected_structure: nests.Structure


def _trace_once(step: Step, initial: list[Tensor], structure: nests.Structure) -> _Body:
    with tracing() as scope:
        counter = scope.argument(Type((), INDEX))
        params = [scope.argument(x._value.type) for x in initial]
        carry, extra = step(Tensor(counter, weak=True), _rebuilt(structure, params, initial))
        leaves, returned = tensors_of(carry)
        carries = nests.aligned(leaves, returned, structure)
        if carries is None:
            raise TypeError(
                f"The loop's body takes the carry {nests.describe(structure)} but returns "
                f"{nests.describe(returned)}.\nIt must return the same structure."
            )
        outputs = [
            _adapted(new, old) if _adapts(new, old) else new._node
            for new, old in zip(carries, initial, strict=True)
        ]
        return _Body(scope, [counter, *params], carries, outputs, *tensors_of(extra))


def _trace_body(step: Step, initial: list[Tensor], structure: nests.Structure) -> _Body:
    """Traces until the carry's types are settled, converting weak values in `initial`."""
    given = list(initial)
    # A type passes from one carry to the next in each trace, so this many settle all that can.
    for _ in range(2 * len(initial) + 2):
        body = _trace_once(step, initial, structure)
        results = [*body.outputs, *(x._value for x in body.collected)]
        read = set(toposort(results, body.scope.captured.__contains__))
        stale, changes = False, []
        for k, (old, new) in enumerate(zip(initial, body.carries, strict=True)):
            if _adapts(new, old) or (not old._weak and old._value.type == new._value.type):
                continue
            param = body.arguments[1 + k]
            changes.append((k, param, new._value, _adapts(given[k], new)))
            if _adapts(given[k], new):
                initial[k] = like(_adapted(given[k], new), new)
                body.arguments[1 + k] = body.scope.argument(new._value.type)
                # Only a body that read the old value can have been traced with the wrong types.
                stale |= param in read
        if not stale:
            changes = [change for change in changes if not change[-1]]
            break
    if changes:
        k, param, output, _ = changes[0]
        raise _type_change(nests.leaf_paths(structure, "carry")[k], param, output)
    return body


def _type_change(path: str, param: Node, output: Node) -> TypeError:
    """Blames the first operation that takes the carry's data to the type that it ends with."""
    culprit, derived = output, {param}
    for node in toposort([output]):
        if not derived.isdisjoint(node.inputs):
            derived.add(node)
            if param.dtype != output.dtype and node.op == "cast" and node.dtype == output.dtype:
                culprit = node
                break
    cure = (
        f"Give the initial value that dtype, or keep this operation in {param.dtype} with astype. "
        "NumPy scalars, and the results of functions like lt.sqrt, promote; Python numbers do not."
        if param.dtype != output.dtype
        else "A carry keeps its shape."
    )
    message = f"The loop's {path} starts as {param.type}, but its body returns {output.type}."
    error = TypeError(f"{message}\n{cure}")
    return error if culprit.op == "input" else located(error, culprit.origin)


def _run(
    count: Node, body: _Body, initial: Sequence[Node], test: Part | None = None
) -> tuple[list[Node], Node | None]:
    """The last carries, and whether the test still holds for them."""
    extra = [(prim.constant(True, BOOL), token) for token in body.scope.effects]
    if test:  # reverse mode will want the number of iterations
        one = prim.constant(1, INDEX)
        extra.append((prim.constant(0, INDEX), prim.elementwise("add", body.arguments[0], one)))
    parts = [(body.scope, body.arguments, [*body.outputs, *(new for _, new in extra)])]
    parts += [test] if test else []
    parts = [
        (scope, [*arguments, *(scope.argument(x.type) for x, _ in extra)], outputs)
        for scope, arguments, outputs in parts
    ]
    graphs, operands = close_together(parts)
    final = prim.loop([count, *initial, *(first for first, _ in extra), *operands], *graphs)
    unfinished = graphs[1]([count, *final, *operands])[0] if test else None
    tokens = final[len(initial) :][: len(body.scope.effects)]
    if test and test[0].effects and not tokens:
        tokens = [prim.elementwise("equal", final[-1], final[-1])]
    return after(tokens, final[: len(initial)]), unfinished


def _loop(
    count: Node, step: Step, init: Any, test: Callable[[Any], Any] | None = None
) -> tuple[Any, Node | None]:
    initial, structure = tensors_of(init)
    body, part = _trace_body(step, initial, structure), None
    if test:
        with tracing() as scope:
            params = [scope.argument(x.type) for x in body.arguments]
            going = _truth(test(_rebuilt(structure, params[1:], initial)), "A loop's condition")
        if scope.effects and count is not prim.constant(prim.UNBOUNDED, INDEX):
            raise NotImplementedError(
                "With max_steps, a loop's condition cannot print or call back.\n"
                "Do that in the body, and carry the result."
            )
        part = scope, params, tied(scope.effects, [going])
    final, unfinished = _run(count, body, [x._node for x in initial], part)
    return _rebuilt(structure, final, initial), unfinished


@public
def while_loop(
    cond_fun: Callable[[Any], Any],
    body_fun: Callable[[Any], Any],
    init_val: Any,
    max_steps: Any = None,
) -> Any:
    """`while cond_fun(carry): carry = body_fun(carry)`, compiled whole.

    A loop that would go on after `max_steps` iterations raises RuntimeError.
    """
    count = _integer(prim.UNBOUNDED if max_steps is None else max_steps, "max_steps")
    body, test = _watched(body_fun), _watched(cond_fun)
    final, unfinished = _loop(count, lambda _, carry: (body(carry), None), init_val, test)
    if max_steps is None or unfinished is None:
        return final
    finished = prim.elementwise("invert", unfinished)
    message = "The loop's condition still held after max_steps iterations."
    leaves, structure = tensors_of(final)
    nodes = [promotion.checked(x._node, finished, RuntimeError, message) for x in leaves]
    return _rebuilt(structure, nodes, leaves)


@public
def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Callable[[Any, Any], Any],
    init_val: Any,
    *,
    unroll: int | bool | None = None,
) -> Any:
    """`for i in range(lower, upper): carry = body_fun(i, carry)`, compiled whole.

    The bounds may be run-time values. `unroll` is accepted as JAX's hint, and has no effect.
    """
    first = Tensor(_integer(lower, "fori_loop's lower bound"), weak=True)
    count = prim.elementwise("subtract", _integer(upper, "fori_loop's upper bound"), first._node)
    body = _watched(body_fun)

    def step(number: Tensor, carry: Any) -> tuple[Any, None]:
        counters.add((i := first + number)._value)
        return body(i, carry), None

    return _loop(count, step, init_val)[0]


@public
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """`for x in xs: carry, y = f(carry, x)`; gives the last carry and the `y`s, stacked."""
    inputs, input_structure = tensors_of(xs)
    lengths = {len(x) for x in inputs} | (set() if length is None else {operator.index(length)})
    if len(lengths) != 1 or min(lengths) < 0:
        raise ValueError(f"scan needs one length, from `xs` or `length`, not {sorted(lengths)}.")
    (count,) = lengths
    f = _watched(f)

    def position(counter: Node) -> Node:
        last = prim.constant(count - 1, INDEX)
        return prim.elementwise("subtract", last, counter) if reverse else counter

    def element(x: Tensor, counter: Node) -> Tensor:
        if not count:
            return Tensor(prim.full(x.shape[1:], 0, x.dtype))
        return Tensor(prim.row(x._node, position(counter)))

    def step(counter: Tensor, carry: Any) -> tuple[Any, Any]:
        elements = (element(x, counter._node) for x in inputs)
        pair = f(carry, nests.unflatten(input_structure, elements))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError("scan's function must return a pair: the carry, and an output or None.")
        return pair[0], pair[1]

    initial, structure = tensors_of(init)
    body = _trace_body(step, initial, structure)
    stacks = [prim.full((count, *y.shape), 0, y.dtype) for y in body.collected]
    for y, stack in zip(body.collected, stacks, strict=True):
        param = body.scope.argument(stack.type)
        body.arguments.append(param)
        at = position(body.arguments[0])
        body.outputs.append(prim.with_row(param, at, y._value) if count else param)
    final, _ = _run(prim.constant(count, INDEX), body, [*(x._node for x in initial), *stacks])
    ys = nests.unflatten(body.collected_structure, map(Tensor, final[len(initial) :]))
    return _rebuilt(structure, final, initial), ys


@public
def cond(
    pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`. Only the chosen branch runs."""
    choice = _truth(pred, "cond's predicate")

    def own(value: Any) -> Any:
        return as_tensor(value)._detached() if isinstance(value, Tensor | np.ndarray) else value

    def trace(branch: Callable[..., Any]) -> tuple[Scope, list[Tensor], nests.Structure]:
        with tracing() as scope:
            return scope, *tensors_of(_watched(branch)(*nests.map_leaves(own, operands)))

    true_scope, if_true, structure = trace(true_fun)
    false_scope, leaves, other = trace(false_fun)
    if_false = nests.aligned(leaves, other, structure)
    if if_false is None:
        raise TypeError(
            f"cond's branches return {nests.describe(structure)} and {nests.describe(other)}.\n"
            "They must return the same structure."
        )
    models, true_nodes, false_nodes = [], [], []
    for path, a, b in zip(nests.leaf_paths(structure, "result"), if_true, if_false, strict=True):
        model = a if _adapts(b, a) else b
        if not all(_adapts(x, model) or x._value.type == model._value.type for x in (a, b)):
            raise TypeError(
                f"cond's branches give its {path} as {a._value.type} and {b._value.type}.\n"
                "They must agree in shape and dtype."
            )
        models.append(model)
        true_nodes.append(_adapted(_reopened(a), model))
        false_nodes.append(_adapted(_reopened(b), model))
    if true_scope.effects or false_scope.effects:
        true_nodes += true_scope.effects or [prim.constant(True, BOOL)]
        false_nodes += false_scope.effects or [prim.constant(True, BOOL)]
    graphs, free = close_together([(true_scope, [], true_nodes), (false_scope, [], false_nodes)])
    results = prim.cond(choice, free, *graphs)
    return _rebuilt(structure, after(results[len(models) :], results[: len(models)]), models)


def _reopened(result: Tensor) -> Tensor:
    """A result of a finished branch, to which a conversion may still be added."""
    return like(result._value, result)
