"""The geometry of a CT scanner, and the line integrals through an image that it measures.

Each view has a frame that turns with it: u runs along the detector and v along the central ray,
both in pixels from the axis. A ray is sampled at every whole v, by bilinear interpolation.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import lazytensor as lt
from codegen.graph import primitives as prim
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import total
from lazytensor.linop._arithmetic import padded

_REACH = math.sqrt(2)  # of a pixel's bilinear footprint, in any direction
_UNROLLED = 4  # detectors that share one evaluation of a pixel's position
_BLOCK = 1 << 21  # pairs of a pixel and a view, in one pass


def centred(count: int, like: Tensor) -> Any:
    return lt.arange(count, dtype="int32").astype(like.dtype) - count // 2


def looked_up(table: Tensor, index: Tensor) -> Tensor:
    """Along the last axis. Indices are in range by construction, so none is checked."""
    found = Tensor(prim.gather(lt.moveaxis(table, -1, 0)._node, [0], [index._node]))
    return lt.moveaxis(found, -1, 0)


def _tent(offset: Any, peak: Any) -> Any:
    rest = peak - abs(offset)
    return lt.where(rest > 0, rest, 0)


def within(x: Any, low: float, high: float) -> Any:
    """A clip that takes NaN to `low`, so that it always makes an index."""
    x = lt.where(x > low, x, low)
    return lt.where(x < high, x, high)


@dataclass(frozen=True)
class Scanner:
    """Its maps take and give real stacks, of images or of sinograms."""

    height: int
    width: int
    depth: int  # samples along each ray
    detectors: int
    pitch: float  # between rays, where they pass the axis
    source: float | None  # its distance from the axis, or None for parallel rays

    def spread(self, v: Any) -> Any:
        """How far apart the rays are at `v`, beside their distance at the axis."""
        return 1.0 if self.source is None else 1 + v * (1 / self.source)

    def offsets(self, center: Tensor) -> Any:
        """The u at which each ray passes the axis."""
        return (lt.arange(self.detectors, dtype="int32").astype(center.dtype) - center) * self.pitch

    def strides(self, center: Tensor) -> Any:
        """The distance between each ray's samples."""
        return 1.0 if self.source is None else lt.hypot(1, self.offsets(center) / self.source)

    def turned(self, cos: Tensor, sin: Tensor) -> tuple[Any, Any]:
        """Each pixel's u and v, as (row, view, column), from columns of cosines and sines."""
        row, column = centred(self.height, cos)[:, None, None], centred(self.width, cos)
        return column * cos - row * sin, column * sin + row * cos

    def _blocks(self, views: int) -> tuple[int, int]:
        """How many blocks of views there are, and their size.

        In a loop over blocks, no back end holds a weight for every pixel and view at once, and no
        solver's loop stores them all to spare their arithmetic, which is faster than memory.
        """
        count = min(max(2, math.ceil(views * self.depth**2 / _BLOCK)), views)
        size = math.ceil(views / count)
        return math.ceil(views / size), size

    def _split(self, x: Tensor, axis: int = 0) -> Tensor:
        """The axis of views, as a first axis of blocks and one within them. Zeros fill the last."""
        count, size = self._blocks(x.shape[axis])
        x = padded(x, axis, 0, count * size - x.shape[axis])
        return lt.moveaxis(x.reshape(*x.shape[:axis], count, size, *x.shape[axis + 1 :]), axis, 0)

    def summed(
        self, images: Callable[..., Tensor], y: Tensor, cos: Tensor, sin: Tensor, center: Tensor
    ) -> Tensor:
        """The sum of `images(y, cos, sin, center)` over blocks of views."""
        blank = lt.zeros((len(y), self.height, self.width), y.dtype)
        blocks = self._split(y, 1), self._split(cos), self._split(sin)
        x: Tensor = lt.scan(lambda x, block: (x + images(*block, center), None), blank, blocks)[0]
        return x

    def projected(self, x: Tensor, cos: Tensor, sin: Tensor, center: Tensor) -> Tensor:
        # A border of zeros stands for all that lies outside.
        table = lt.pad(x, [(0, 0), (1, 2), (1, 2)]).reshape(len(x), -1)
        blocks = self._split(cos), self._split(sin)
        _, y = lt.scan(lambda _, b: (None, self._rays(table, b[0], b[1], center)), None, blocks)
        return lt.moveaxis(y, 0, 1).reshape(len(x), -1, self.detectors)[:, : len(cos)]

    def smeared(self, y: Tensor, cos: Tensor, sin: Tensor, center: Tensor) -> Tensor:
        """The adjoint of `projected`."""
        return self.summed(self._pixels, y, cos, sin, center)

    def _rays(self, table: Tensor, cos: Tensor, sin: Tensor, center: Tensor) -> Tensor:
        cos, sin, pitch = cos[:, None], sin[:, None], self.width + 3
        v = centred(self.depth, table)
        u = self.offsets(center)[:, None, None] * self.spread(v)
        row = within(v * cos + (self.height // 2 + 1) - u * sin, 0, self.height + 1)
        column = within(v * sin + (self.width // 2 + 1) + u * cos, 0, self.width + 1)
        i, j = row.astype("int32"), column.astype("int32")
        down, right = row - i.astype(table.dtype), column - j.astype(table.dtype)
        a, b, c, d = (looked_up(table, i * pitch + j + k) for k in (0, 1, pitch, pitch + 1))
        upper, lower = a + right * (b - a), c + right * (d - c)
        sums: Tensor = lt.sum(upper + down * (lower - upper), axis=3).mT * self.strides(center)
        return sums

    def _pixels(self, y: Tensor, cos: Tensor, sin: Tensor, center: Tensor) -> Tensor:
        """Each pixel finds the samples that read it, so no two threads write to one place."""
        first, last = -(self.depth // 2), (self.depth - 1) // 2
        needed = math.ceil(2 * _REACH / (self.pitch * self.spread(first)))
        groups = math.ceil(min(needed, self.detectors) / _UNROLLED)
        count = math.ceil(min(needed, self.detectors) / groups)
        table = lt.pad(y * self.strides(center), [(0, 0), (0, 0), (0, groups * count)])
        views = lt.arange(len(cos), dtype="int32").repeat(groups)[:, None]
        skipped = lt.tile(lt.arange(groups, dtype="int32") * count, len(cos))[:, None]
        cos, sin = (each.repeat(groups)[:, None] for each in (cos, sin))
        u, v = self.turned(cos, sin)

        shares: dict[Any, list[Any]] = {}  # by the sample's place in the table
        nearest = lt.rint(v)
        for step in -1, 0, 1:
            level = nearest + step
            gap = self.pitch * self.spread(within(level, first, last))
            start = within((u - _REACH) / gap + (center + 1), 0, self.detectors).astype("int32")
            start = start + skipped
            across, along = (start.astype(y.dtype) - center) * gap - u, nearest - v
            right, down = across * cos + along * sin, along * cos - across * sin
            peak = lt.where((level >= first) & (level <= last), lt.ones((), y.dtype), 0)
            for k in range(count):
                weight = _tent(right + (k * gap * cos + step * sin), peak)
                weight *= _tent(down + (step * cos - k * gap * sin), 1)
                shares.setdefault((views * table.shape[-1] + start + k)._node, []).append(weight)
        table = table.reshape(len(y), -1)
        parts = (looked_up(table, Tensor(index)) * total(each) for index, each in shares.items())
        return lt.sum(total(parts), axis=2)
