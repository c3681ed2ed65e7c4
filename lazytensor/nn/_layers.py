"""Layers with weights, and chains of them. A layer is a frozen description, free of data."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import lazytensor as lt
from lazytensor._arguments import check_count
from lazytensor._language import arrays
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_tensor
from lazytensor._language.records import STATIC
from lazytensor.nn._initializers import Initializer, glorot_uniform


class Layer:
    """A function `layer(params, x)`, whose first parameters `layer.init(seed)` makes.

    A layer of your own is a frozen dataclass that defines `draw` and `apply`, on tensors.
    """

    def draw(self, key: Any, dtype: Any) -> Any:
        """Random parameters for a key of `lt.random`."""
        raise NotImplementedError

    def apply(self, params: Any, x: Any) -> Any:
        """The output for the tensor `x`."""
        raise NotImplementedError

    @public
    def init(self, seed: Any = 0, dtype: Any = "float32") -> Any:
        """The first parameters, for an integer seed or a key of `lt.random`."""
        return _draw(self, seed, arrays.check_dtype(dtype))

    @public
    def __call__(self, params: Any, x: Any) -> Any:
        """Arrays in give arrays out; tensors stay lazy."""
        return _apply(self, params, x)


@lt.jit
def _draw(layer: Layer, seed: Any, dtype: Any) -> Any:
    return layer.draw(seed if as_tensor(seed).ndim else lt.random.key(seed), dtype)


@lt.jit
def _apply(layer: Layer, params: Any, x: Any) -> Any:
    return layer.apply(params, x)


def affine_params(
    initializer: Initializer, key: Any, shape: tuple[int, ...], dtype: Any, bias: bool
) -> dict[str, Any]:
    weights = {"weights": initializer(key, shape, dtype)}
    return weights | {"bias": lt.zeros(shape[-1], dtype)} if bias else weights


def weights_of(layer: Layer, params: Any, shape: tuple[int, ...]) -> Any:
    if not isinstance(params, dict) or getattr(params.get("weights"), "shape", None) != shape:
        raise ValueError(
            f"{layer!r} needs a dict of parameters whose 'weights' have shape {shape}.\n"
            "Call it as layer(params, x), with what its `init` gave."
        )
    return params["weights"]


@dataclass(frozen=True)
class Dense(Layer):
    """`x @ weights + bias`, along the last axis of `x`."""

    inputs: int = field(metadata=STATIC)
    outputs: int = field(metadata=STATIC)
    bias: bool = field(default=True, kw_only=True, repr=False)
    initializer: Initializer = field(default=glorot_uniform, kw_only=True, repr=False)

    @public
    def __post_init__(self) -> None:
        check_count("inputs", self.inputs, least=1)
        check_count("outputs", self.outputs, least=1)

    def draw(self, key: Any, dtype: Any) -> Any:
        return affine_params(self.initializer, key, (self.inputs, self.outputs), dtype, self.bias)

    def apply(self, params: Any, x: Any) -> Any:
        weights = weights_of(self, params, (self.inputs, self.outputs))
        if x.shape[-1:] != (self.inputs,):
            raise ValueError(f"{self!r} takes the shape (..., {self.inputs}), not {x.shape}.")
        return x @ weights + params["bias"] if self.bias else x @ weights


@dataclass(frozen=True, init=False)
class Sequential(Layer):
    """Layers and plain functions in turn. Its parameters are a list, one item per layer."""

    steps: tuple[Callable[..., Any], ...]

    @public
    def __init__(self, *steps: Callable[..., Any]) -> None:
        for step in steps:
            if not callable(step) or isinstance(step, type):
                raise TypeError(
                    f"Sequential takes layers and functions, not {step!r}.\n"
                    "Write Sequential(Dense(4, 8), relu, Dense(8, 1))."
                )
        object.__setattr__(self, "steps", steps)

    def _layers(self) -> list[Layer]:
        return [step for step in self.steps if isinstance(step, Layer)]

    def draw(self, key: Any, dtype: Any) -> Any:
        layers = enumerate(self._layers())
        return [layer.draw(lt.random.fold_in(key, k), dtype) for k, layer in layers]

    def apply(self, params: Any, x: Any) -> Any:
        count = len(self._layers())
        if not isinstance(params, list | tuple) or len(params) != count:
            raise ValueError(
                f"This network needs a list of parameters, with an item for each of {count} layers."
                "\nCall it as network(params, x), with what its `init` gave."
            )
        own = iter(params)
        for step in self.steps:
            x = step.apply(next(own), x) if isinstance(step, Layer) else step(x)
        return x


class MLP(Sequential):
    """Dense layers from `sizes[0]` inputs to `sizes[-1]` outputs, with `activation` between."""

    @public
    def __init__(
        self,
        sizes: Sequence[int],
        activation: Callable[[Any], Any] = lt.tanh,
        *,
        initializer: Initializer = glorot_uniform,
    ) -> None:
        if len(sizes) < 2:
            raise ValueError(f"MLP needs the sizes of its input and its output, not {sizes!r}.")
        layers = (Dense(*pair, initializer=initializer) for pair in itertools.pairwise(sizes))
        super().__init__(*[step for layer in layers for step in (layer, activation)][:-1])
