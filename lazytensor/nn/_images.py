"""Convolution and pooling of signals, images and volumes: (batch, *space, channels)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._arguments import check_count
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_tensor
from lazytensor._language.records import STATIC
from lazytensor._language.tensor import Tensor
from lazytensor.nn._initializers import Initializer, glorot_uniform
from lazytensor.nn._layers import Layer, affine_params, weights_of

Sizes = tuple[int, ...]


def _sizes(name: str, sizes: Any) -> Sizes:
    if not isinstance(sizes, Sequence) or not sizes:
        raise TypeError(f"{name} needs a size for each axis, such as (3, 3), not {sizes!r}.")
    for size in sizes:
        check_count(f"Each size in {name}", size, least=1)
    return tuple(map(int, sizes))


def _space(layer: Any, x: Tensor, channels: int | None = None) -> Sizes:
    """The sizes of the axes that `layer.window` slides along."""
    if x.ndim != len(layer.window) + 2 or channels not in (None, x.shape[-1]):
        wanted = ", ".join(["batch", *["size"] * len(layer.window), str(channels or "channels")])
        raise ValueError(f"{layer!r} takes the shape ({wanted}), not {x.shape}.")
    return x.shape[1:-1]


def _positions(layer: Any, space: Sizes, stride: Sizes) -> Sizes:
    """How many windows fit along each axis."""
    counts = tuple((n - w) // s + 1 for n, w, s in zip(space, layer.window, stride, strict=True))
    if min(counts) < 1:
        raise ValueError(f"The window of {layer!r} does not fit in an input of size {space}.")
    return counts


@dataclass(frozen=True)
class Conv(Layer):
    """Cross-correlation from `inputs` to `outputs` channels, with weights (*window, in, out).

    Args:
        window: A size for each axis: (5,) for signals, (3, 3) for images.
        stride: One for all axes, or one for each.
        padding: "same" pads with zeros to give ceil(size / stride) outputs; "valid" does not pad.
    """

    inputs: int = field(metadata=STATIC)
    outputs: int = field(metadata=STATIC)
    window: Sizes = field(metadata=STATIC)
    stride: Any = field(default=1, kw_only=True, repr=False, metadata=STATIC)
    padding: str = field(default="same", kw_only=True, repr=False)
    bias: bool = field(default=True, kw_only=True, repr=False)
    initializer: Initializer = field(default=glorot_uniform, kw_only=True, repr=False)

    @public
    def __post_init__(self) -> None:
        check_count("inputs", self.inputs, least=1)
        check_count("outputs", self.outputs, least=1)
        window = _sizes("window", self.window)
        is_shared = not isinstance(self.stride, Sequence)
        stride = _sizes("stride", [self.stride] * len(window) if is_shared else self.stride)
        if len(stride) != len(window):
            raise ValueError(f"The stride {stride} and the window {window} differ in length.")
        if self.padding not in ("same", "valid"):
            raise ValueError(f"padding must be 'same' or 'valid', not {self.padding!r}.")
        vars(self).update(window=window, stride=stride)

    def draw(self, key: Any, dtype: Any) -> Any:
        shape = *self.window, self.inputs, self.outputs
        return affine_params(self.initializer, key, shape, dtype, self.bias)

    def apply(self, params: Any, x: Any) -> Any:
        weights = weights_of(self, params, (*self.window, self.inputs, self.outputs))
        space = _space(self, x, self.inputs)
        if self.padding == "same":
            axes = zip(space, self.window, self.stride, strict=True)
            margins = [max(w - 1 - (n - 1) % s, 0) for n, w, s in axes]
            x = lt.pad(x, [(0, 0), *((m // 2, m - m // 2) for m in margins), (0, 0)])
        counts = _positions(self, x.shape[1:-1], self.stride)

        def shifted(offset: Sizes) -> Any:
            axes = zip(offset, counts, self.stride, strict=True)
            return x[:, *(slice(k, k + (count - 1) * s + 1, s) for k, count, s in axes)]

        patches = lt.concat([shifted(offset) for offset in np.ndindex(self.window)], axis=-1)
        y = patches.reshape(-1, patches.shape[-1]) @ weights.reshape(-1, self.outputs)
        y = y + params["bias"] if self.bias else y
        return y.reshape(len(x), *counts, self.outputs)


@dataclass(frozen=True)
class _Pool:
    window: Sizes = field(metadata=STATIC)

    @public
    def __post_init__(self) -> None:
        vars(self).update(window=_sizes("window", self.window))

    def _tiles(self, x: Tensor) -> tuple[Tensor, Sizes]:
        """`x` cut into whole windows, and the axes that run within one."""
        counts = _positions(self, _space(self, x), self.window)
        pairs = list(zip(counts, self.window, strict=True))
        whole = x[:, *(slice(count * size) for count, size in pairs)]
        tiles = whole.reshape(len(x), *(n for pair in pairs for n in pair), x.shape[-1])
        return tiles, tuple(range(2, tiles.ndim - 1, 2))


class MaxPool(_Pool):
    """The maximum of each window. Windows do not overlap, and a partial one is left out."""

    @public
    def __call__(self, x: Any) -> Tensor:
        return lt.max(*self._tiles(as_tensor(x)))


class AveragePool(_Pool):
    """The mean of each window. Windows do not overlap, and a partial one is left out."""

    @public
    def __call__(self, x: Any) -> Tensor:
        return lt.mean(*self._tiles(as_tensor(x)))


@public
def flatten(x: Any) -> Tensor:
    """Each sample as one row."""
    return lt.reshape(x, (len(x), math.prod(x.shape[1:])))
