"""An operator from any linear function of a tensor."""

from collections.abc import Callable
from dataclasses import field
from typing import Any

import lazytensor as lt
from lazytensor._capture import pure
from lazytensor._language import scope
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_tensor
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import matched
from lazytensor.linop._arguments import checked_shape
from lazytensor.linop._arithmetic import by_parts
from lazytensor.linop._base import LinearOperator


@nest
class Function(LinearOperator):
    function: Callable[..., Any]
    adjoint: Callable[..., Any] | None
    args: tuple[Any, ...]
    gives_complex: bool = field(metadata=STATIC)
    orthogonal: bool = field(metadata=STATIC)

    def __init__(
        self, function: Any, shape: Any, args: Any, adjoint: Any, orthogonal: bool
    ) -> None:
        def probe(function: Any, x: Tensor) -> Tensor:
            return as_tensor(lt.jit(function)(x, *args))

        with scope.tracing():  # nothing here is ever computed
            result = probe(function, x := lt.zeros(shape, "float32"))
            if adjoint is None:
                lt.linear_transpose(lambda x: probe(function, x), x)  # refuses what is not linear
            elif (found := probe(adjoint, result).shape) != shape:
                raise ValueError(f"The adjoint gives shape {found}, but must give {shape}.")
        settings = {"gives_complex": result.dtype.kind == "c", "orthogonal": orthogonal}
        self._define(shape, result.shape, function=function, adjoint=adjoint, args=args, **settings)

    def _forward(self, x: Tensor) -> Tensor:
        return self._linear(self.function, x)

    def _adjoint(self, y: Tensor) -> Tensor:
        if self.adjoint:
            return self._linear(self.adjoint, y)
        return super()._adjoint(y)

    def _linear(self, function: Callable[..., Any], x: Tensor) -> Tensor:
        """A real function gets real arrays, as it may use `rfft`, or `.real` after `ifft`."""

        def call(x: Tensor) -> Tensor:
            return matched(
                pure.call(function, x.copy(), *self.args), x
            )  # it may write to its argument

        return call(x) if self.gives_complex else by_parts(call, x)

    @property
    def _is_complex(self) -> bool:
        return self.gives_complex

    @property
    def is_orthogonal(self) -> bool:
        return self.orthogonal


@public
def from_function(
    function: Callable[..., Any],
    shape: Any,
    *,
    args: tuple[Any, ...] = (),
    adjoint: Callable[..., Any] | None = None,
    orthogonal: bool = False,
) -> LinearOperator:
    """The operator `x -> function(x, *args)` on tensors of `shape`. Its adjoint is derived.

    Args:
        args: Arrays and nests that the function needs. New ones of the same shape do not recompile.
        adjoint: `adjoint(y, *args)`, if you would rather write it. `dottest` checks it.
        orthogonal: Promises that the adjoint is the inverse.
    """
    if not callable(function) or not (adjoint is None or callable(adjoint)):
        raise TypeError("from_function takes a function of a tensor, and then the tensor's shape.")
    return Function(function, checked_shape(shape), tuple(args), adjoint, bool(orthogonal))
