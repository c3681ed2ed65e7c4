"""Derivatives of functions, with JAX's signatures.

Inside, a cotangent is a row vector and nothing is conjugated. `grad` and `vjp` conjugate on the way
in and out, so that for a complex `x` too, `x - step * grad` descends.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import Node, toposort
from lazytensor._capture import pure
from lazytensor._language import arrays, nests, promotion
from lazytensor._language.control import tensors_of
from lazytensor._language.errors import public
from lazytensor._language.sources import Data, State, is_cut
from lazytensor._language.tensor import Tensor
from lazytensor._transforms import linearity
from lazytensor._transforms.activity import Maybe, or_zeros
from lazytensor._transforms.forward import push_forward
from lazytensor._transforms.linearity import Kind
from lazytensor._transforms.reverse import pull_back, pull_back_graph
from lazytensor._transforms.tracing import Traced, delivered, is_eager, own, trace

Function = Callable[..., Any]
Argnums = int | Sequence[int]


def conjugated(x: Node) -> Node:
    return prim.elementwise("conjugate", x) if x.dtype.kind == "c" else x


def require_inexact(values: Sequence[Tensor]) -> None:
    for value in values:
        if value.dtype.kind not in "fc":
            raise TypeError(
                f"A derivative is taken by real or complex values, not {value._value.type}.\n"
                "Convert it to a float, or leave that argument out."
            )


def matched(nest: Any, models: Sequence[Tensor], structure: nests.Structure, what: str) -> Maybe:
    """A tangent or cotangent for each of `models`. An integer has none, whatever is given."""
    given, actual = tensors_of(nest)
    leaves = nests.aligned(given, actual, structure)
    if leaves is None:
        raise TypeError(
            f"The {what} are {nests.describe(actual)}, but must be {nests.describe(structure)}."
        )
    nodes: list[Node | None] = []
    for leaf, model in zip(leaves, models, strict=True):
        if model.dtype.kind not in "fc":
            nodes.append(None)
        elif leaf.shape != model.shape:
            raise ValueError(f"One of the {what} has shape {leaf.shape}, not {model.shape}.")
        elif leaf.dtype.kind == "c" and model.dtype.kind != "c":
            raise TypeError(f"One of the {what} is complex, but belongs to {model.dtype}.")
        else:
            nodes.append(promotion.convert(promotion.as_operand(leaf), model.dtype))
    return nodes


def as_tensors(values: Maybe, models: Sequence[Tensor]) -> list[Tensor]:
    return [Tensor(or_zeros(x, model._value)) for x, model in zip(values, models, strict=False)]


def trace_by(fun: Function, argnums: Argnums, args: Any, kwargs: Any, has_aux: bool) -> Traced:
    """As a function of the arguments `argnums`, which gives (value, aux)."""
    if not callable(fun):
        raise TypeError(f"Expected a function to differentiate, not a {type(fun).__name__}.")
    several = isinstance(argnums, Sequence)
    numbers = [operator.index(k) for k in (argnums if isinstance(argnums, Sequence) else [argnums])]
    if not all(-len(args) <= k < len(args) for k in numbers):
        raise TypeError(f"argnums is {argnums}, but {len(args)} positional argument(s) were given.")
    numbers = [k % len(args) for k in numbers]
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"argnums names an argument twice: {argnums}.")

    def restricted(varied: Any) -> tuple[Any, Any]:
        given = dict(zip(numbers, varied if several else [varied], strict=True))
        result = pure.call(
            fun, *(given[k] if k in given else own(x) for k, x in enumerate(args)), **own(kwargs)
        )
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError("With has_aux=True, the function must return a pair: (value, aux).")
        return tuple(result) if has_aux else (result, None)

    varied = tuple(args[k] for k in numbers)
    traced = trace(restricted, varied if several else varied[0], args, kwargs)
    require_inexact(traced.inputs)
    return traced


def value_part(traced: Traced) -> tuple[list[Tensor], nests.Structure]:
    assert traced.structure
    structure = traced.structure[2][0]
    return traced.outputs[: len(nests.leaf_paths(structure))], structure


def called(traced: Traced) -> Any:
    return nests.unflatten(traced.structure, iter(traced.results(traced.graph(traced.operands))))


def transposed(traced: Traced, cotangents: Maybe, conjugate: bool) -> Any:
    """The cotangents of the inputs, in their nest."""
    turn = conjugated if conjugate else lambda x: x
    given = [x and turn(x) for x in cotangents]
    given += [None] * (len(traced.graph.outputs) - len(given))
    wanted = traced.padded([True] * len(traced.inputs), False)
    found = pull_back_graph(traced.graph, traced.operands, given, wanted)
    tensors = as_tensors([x and turn(x) for x in found], traced.inputs)
    return nests.unflatten(traced.input_structure, iter(tensors))


def _seed(cost: Any) -> Node:
    if not isinstance(cost, Tensor) or cost.shape or cost.dtype.kind != "f":
        found = cost._value.type if isinstance(cost, Tensor) else f"a {type(cost).__name__}"
        raise TypeError(
            f"A gradient is that of a real scalar, not of {found}.\n"
            "Sum it, or use has_aux=True, lt.jacobian or lt.vjp."
        )
    return prim.constant(1, cost.dtype)


def _gradient_function(fun: Function, argnums: Argnums, has_aux: bool, value: bool) -> Function:
    @functools.wraps(fun, updated=())
    @public
    def gradient(*args: Any, **kwargs: Any) -> Any:
        traced = trace_by(fun, argnums, args, kwargs, has_aux)
        cost, aux = called(traced)
        found = transposed(traced, [_seed(cost)], conjugate=True)
        if value:
            return delivered(((cost, aux) if has_aux else cost, found), traced.is_eager)
        return delivered((found, aux) if has_aux else found, traced.is_eager)

    return gradient


def _symbolic_gradient(cost: Tensor, wrt: Any) -> Any:
    leaves: list[Any] = []
    structure = nests.flatten(wrt, leaves)
    if not all(isinstance(leaf, Tensor) for leaf in leaves):
        raise TypeError("lt.grad(cost, wrt) takes the tensors by which to differentiate.")
    require_inexact(leaves)
    sources = [leaf._node for leaf in leaves]
    if not all(any(x.op == "input" for x in toposort([source])) for source in sources):
        raise ValueError(
            "This tensor is a constant, which cannot be told from equal ones in the cost.\n"
            "Make it with lt.tensor or lt.shared, or differentiate a function: lt.grad(f)(x)."
        )
    twins = (x._node for x in leaves if x._is_copy or (x._node.inputs and x._node.is_repeated))
    if twin := next(twins, None):
        raise ValueError(
            f"The value from {twin.origin.short} was computed twice or copied, and the uses of "
            "equal values cannot be told apart.\n"
            "Differentiate a function of this one alone: lt.grad(lambda hidden: ...)(hidden)."
        )
    _refuse_if_cut(cost._node, sources)
    found = pull_back([cost._node], [_seed(cost)], sources)
    return nests.unflatten(
        structure, iter(as_tensors([x and conjugated(x) for x in found], leaves))
    )


def _refuse_if_cut(cost: Node, sources: Sequence[Node]) -> None:
    """Only what is made of plain data is ever replaced by its value."""

    def is_plain_data(node: Node) -> bool:
        leaves = (x.source for x in toposort([node]) if isinstance(x, ops.Input))
        return all(isinstance(leaf, Data) and not isinstance(leaf, State) for leaf in leaves)

    stops = set(sources)
    between = (x for x in toposort([cost], stops.__contains__) if x not in stops)
    if any(map(is_plain_data, sources)) and any(map(is_cut, between)):
        raise ValueError(
            "Part of the cost has been computed, and no longer records what it was made from.\n"
            "Call lt.grad before reading any value, or differentiate a function: lt.grad(f)(x)."
        )


@public
def grad(fun: Any, argnums: Any = 0, has_aux: bool = False, *, wrt: Any = None) -> Any:
    """The gradient of a real scalar, by reverse mode.

    `lt.grad(f)` is a function that gives it by the arguments `argnums`; with `has_aux`, `f` returns
    (value, aux) and the result is (gradient, aux). `lt.grad(cost, wrt)` gives it by a nest of
    tensors. By a complex `x` it is d/d(x.real) + 1j * d/d(x.imag).

    `wrt` is refused if it cannot be told from an equal tensor: a constant, a copy, or an expression
    that was written twice. So is plain data, once part of the cost has been computed.
    """
    if isinstance(fun, Tensor):
        return _symbolic_gradient(fun, argnums if wrt is None else wrt)
    if wrt is not None or not callable(fun):
        raise TypeError("lt.grad takes a function and `argnums`, or a tensor and `wrt`.")
    return _gradient_function(fun, argnums, has_aux, value=False)


@public
def value_and_grad(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `lt.grad`, but the function gives (value, gradient), or ((value, aux), gradient)."""
    return _gradient_function(fun, argnums, has_aux, value=True)


@public
def jvp(
    fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    """`fun(*primals)` and its derivative along `tangents`, by forward mode; then aux, if any."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("lt.jvp takes a tuple of arguments and a tuple of their tangents.")
    traced = trace_by(fun, range(len(primals)), primals, {}, has_aux)
    given = matched(tuple(tangents), traced.inputs, traced.input_structure, "tangents")
    outputs, derivatives = push_forward(traced.graph, traced.operands, traced.padded(given))
    value, aux = nests.unflatten(traced.structure, iter(traced.results(outputs)))
    models, structure = value_part(traced)
    found = nests.unflatten(structure, iter(as_tensors(derivatives, models)))
    return delivered((value, found, aux)[: 2 + has_aux], is_eager(primals, tangents))


def _transpose_of(traced: Traced, conjugate: bool) -> Function:
    @public
    def transpose(cotangents: Any) -> Any:
        given = matched(cotangents, *value_part(traced), "cotangents")
        found = transposed(traced, given, conjugate)
        return delivered(found, (traced.is_eager or not conjugate) and is_eager(cotangents))

    return transpose


@public
def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> Any:
    """`fun(*primals)`, and a function that applies the conjugate transpose of its derivative.

    That takes cotangents like the value, and gives a tuple with one for each argument.
    """
    traced = trace_by(fun, range(len(primals)), primals, {}, has_aux)
    value, aux = delivered(called(traced), traced.is_eager)
    return (value, _transpose_of(traced, conjugate=True), aux)[: 2 + has_aux]


def _is_zero(x: Tensor) -> bool:
    data = ops.source_of(x._value)
    return isinstance(data, Data) and data.is_snapshot and not data.at(None).any()


@public
def linear_transpose(fun: Function, *primals: Any) -> Function:
    """The transpose, not conjugated, of a linear function. Any other, also an affine one, raises.

    Only the shapes and dtypes of `primals` count. The transpose gives a tuple, like `lt.vjp`'s.
    """

    def zeros(model: Any) -> Tensor:
        model = model if hasattr(model, "dtype") else promotion.as_tensor(model)
        dtype = arrays.check_dtype(model.dtype)
        return Tensor(prim.full(tuple(model.shape), 0, dtype), is_array=True)

    traced = trace_by(fun, range(len(primals)), nests.map_leaves(zeros, primals), {}, False)
    kinds = [Kind.ZERO if _is_zero(x) else Kind.FIXED for x in traced.captured]
    verdicts = linearity.judge(traced.graph, [Kind.LINEAR] * len(traced.inputs) + kinds)
    for verdict in verdicts[: len(traced.outputs)]:
        if isinstance(verdict, Node):
            raise ValueError(
                f"The function is not linear, because of `{verdict.op}` at {verdict.origin.short}."
                "\nTake any constant term out, or use lt.vjp for the transpose of its derivative."
            )
        if verdict is Kind.FIXED:
            raise ValueError("The function is not linear: a result does not depend on its input.")
    return _transpose_of(traced, conjugate=False)


@public
def stop_gradient(x: Any) -> Any:
    """The nest `x`, as a constant for every derivative."""

    def stopped(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor) or leaf.dtype.kind not in "fc":
            return own(leaf)
        return Tensor(prim.stop_gradient(leaf._node), weak=leaf._weak, is_array=not leaf._scalar)

    return nests.map_leaves(stopped, x)
