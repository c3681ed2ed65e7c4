"""`lt.custom_vjp`: a function whose derivative the user supplies."""

import functools
import inspect
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, Graph, Node
from lazytensor._capture import pure
from lazytensor._language import nests, scope
from lazytensor._language.control import like
from lazytensor._language.errors import public
from lazytensor._language.promotion import checked
from lazytensor._language.tensor import Tensor
from lazytensor._transforms.activity import or_zeros
from lazytensor._transforms.derivatives import Function, conjugated, matched
from lazytensor._transforms.tracing import Traced, delivered, own, trace

MAX_DEPTH = 3  # of rules that call their own function anew, each of which is traced in turn

# The calls whose rules are being traced, each with the arguments that its forward rule got.
_under_way: ContextVar[tuple[tuple[object, list[Any]], ...]] = ContextVar("rules", default=())


def _identities(args: Sequence[Any]) -> list[Any]:
    leaves: list[Any] = []
    structure = nests.flatten(tuple(args), leaves)
    return [structure, *(x._value if isinstance(x, Tensor) else id(x) for x in leaves)]


class CustomVjp:
    """A function made by `lt.custom_vjp`."""

    def __init__(self, fun: Function, nondiff_argnums: Sequence[int]) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._fun, self._fixed = fun, sorted(nondiff_argnums)
        self._rules: tuple[Function, Function] | None = None

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd(*args)` gives (value, residuals). `bwd(*nondiff, residuals, cotangent)` applies the
        conjugate transpose of the derivative, and gives a tuple with an entry for each argument.
        """
        self._rules = fwd, bwd

    @public
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._rules is None:
            raise TypeError(
                "This custom_vjp function has no rules yet.\nCall its defvjp(fwd, bwd)."
            )
        bound = inspect.signature(self._fun).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise TypeError("A custom_vjp function cannot have keyword-only parameters.")
        outer = [given for function, given in _under_way.get() if function is self]
        if _identities(bound.args) in outer:  # a forward rule asks for the plain value
            return pure.call(self._fun, *bound.args)
        rules = self._rules if len(outer) < MAX_DEPTH else (self._plain, self._too_deep)
        seen: list[Any] = []
        token = _under_way.set((*_under_way.get(), (self, seen)))
        try:
            return self._marked(bound.args, seen, *rules)
        finally:
            _under_way.reset(token)

    def _plain(self, *args: Any) -> tuple[Any, Any]:
        return pure.call(self._fun, *args), tuple(
            x for k, x in enumerate(args) if k not in self._fixed
        )

    def _too_deep(self, *args: Any) -> Any:
        message = f"This derivative needs custom_vjp rules nested more than {MAX_DEPTH} deep."
        never = prim.constant(False, BOOL)
        return nests.map_leaves(
            lambda x: Tensor(checked(x._node, never, NotImplementedError, message)), args[-2]
        )

    def _marked(self, args: Sequence[Any], seen: list[Any], fwd: Function, bwd: Function) -> Any:
        """The value of `fwd`, passed through a node that does nothing but hold the rule."""

        def forward(varied: Any) -> Any:
            rest = iter(varied)
            given = [own(x) if k in self._fixed else next(rest) for k, x in enumerate(args)]
            seen[:] = _identities(given)
            pair = pure.call(fwd, *given)
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError("A custom_vjp's forward rule must return (value, residuals).")
            return tuple(pair)

        traced = trace(forward, tuple(x for k, x in enumerate(args) if k not in self._fixed), args)
        operands, arity = traced.operands, len(traced.inputs)
        # By what the function captured, it is differentiated like any other.
        stopped = [*map(prim.stop_gradient, operands[:arity]), *operands[arity:]]
        assert traced.structure
        count = len(nests.leaf_paths(structure := traced.structure[2][0]))
        values = [x._node for x in traced.results(traced.graph(stopped))[:count]]
        outputs = traced.graph(operands)
        fixed = [own(args[k]) for k in self._fixed]
        backward, extra = _backward(traced, outputs, count, functools.partial(bwd, *fixed))
        given = [*operands[:arity], *values, *extra]
        params = prim.fresh(given)
        results = prim.custom(given, Graph.closing(params, params[arity:][:count]), backward)
        return delivered(
            nests.unflatten(structure, map(like, results, traced.outputs)), traced.is_eager
        )


def _backward(
    traced: Traced, outputs: Sequence[Node], count: int, bwd: Function
) -> tuple[Graph, list[Node]]:
    """The rule as `prim.custom` takes it, and the further operands that it needs."""
    assert traced.structure and traced.input_structure
    (value_structure, residual_structure), parts = traced.structure[2], traced.input_structure[2]
    values, residuals = outputs[:count], outputs[count : len(traced.outputs)]
    with scope.tracing() as inner:
        inner.begin_effects(None)
        unread = [inner.argument(x.type) for x in (*traced.operands[: len(traced.inputs)], *values)]
        results, cts = ([inner.argument(x.type) for x in values] for _ in range(2))
        # A residual that is the value itself keeps the rule, for the next derivative.
        same = dict(zip(values, results, strict=True))
        inner.captured.update(residuals)
        saved = (
            like(same.get(x, x), m) for x, m in zip(residuals, traced.outputs[count:], strict=True)
        )
        turned = (Tensor(conjugated(ct)) for ct in cts)
        found = pure.call(
            bwd,
            nests.unflatten(residual_structure, saved),
            nests.unflatten(value_structure, turned),
        )
        if not isinstance(found, tuple | list) or len(found) != len(parts):
            raise TypeError(
                f"A custom_vjp's backward rule must return a tuple of {len(parts)}: "
                "a cotangent, or None, for each argument."
            )
        shares: list[Node] = []
        for entry, part in zip(found, parts, strict=True):
            models = traced.inputs[len(shares) :][: len(nests.leaf_paths(part))]
            nodes = (
                [None] * len(models)
                if entry is None
                else matched(entry, models, part, "cotangents")
            )
            shares += (
                conjugated(or_zeros(x, m._value)) for x, m in zip(nodes, models, strict=True)
            )
    shares = [*scope.tied(inner.effects, shares), *cts]
    free = inner.free_values(shares)
    return Graph.closing([*unread, *free, *results, *cts], shares), free


@public
def custom_vjp(fun: Function | None = None, nondiff_argnums: Sequence[int] = ()) -> Any:
    """`fun`, with a derivative that its `defvjp(fwd, bwd)` then supplies. Also a decorator.

    A traced call computes the value with `fwd`. `bwd` applies the conjugate transpose. Forward mode
    transposes it, and raises unless it is linear; `linear_transpose` takes it on trust. Rules that
    call their own function are followed three deep.
    """
    if fun is None:
        return functools.partial(custom_vjp, nondiff_argnums=nondiff_argnums)
    if not callable(fun):
        raise TypeError(f"lt.custom_vjp takes a function, not a {type(fun).__name__}.")
    return CustomVjp(fun, nondiff_argnums)
