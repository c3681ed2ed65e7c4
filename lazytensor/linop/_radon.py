"""The Radon transform of an image, for parallel rays or a fan."""

import math
from collections.abc import Callable
from dataclasses import field
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._arguments import check_count, held, one_of, required
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_tensor, inexact
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor.linop._arguments import checked_shape
from lazytensor.linop._arithmetic import by_parts
from lazytensor.linop._backprojection import WINDOWS, reconstructed
from lazytensor.linop._base import Bound, LinearOperator
from lazytensor.linop._following import now, rechecked
from lazytensor.linop._scanner import Scanner


def _checked_angles(angles: Any) -> Any:
    given = held(angles, "The angles")
    if given.dtype.kind == "c" or not 0 < math.prod(given.shape) == max(given.shape, default=1):
        raise ValueError(
            f"The angles must be a list of real numbers, not {given.dtype} of shape {given.shape}."
        )
    demand = "must be in radians, within two turns of 0 (use np.deg2rad, or % (2 * np.pi))"
    return required(given, "An angle", lambda x: abs(x) <= 4.001 * math.pi, demand)


def _checked_center(center: Any) -> Any:
    if np.shape(center):
        raise ValueError("center is one number: the detector on which the axis falls.")
    return required(center, "center", lambda x: abs(x) < math.inf, "must be finite")


def _length(value: Any, name: str, least: float, meaning: str) -> float:
    if not least < (length := float(value)) < math.inf:
        raise ValueError(f"{name} is {value}, but must be {meaning}.\nLengths are in pixels.")
    return length


@nest
class Radon(LinearOperator):
    """Line integrals through an image, with a row for each angle and a column for each detector.

    By default that is `skimage.transform.radon(x, np.rad2deg(angles)).T`. Lengths are in pixels.

    Args:
        shape: The image's, after any axes of slices.
        angles: In radians.
        circle: The object lies within the image's inscribed circle. If not, rays cover all of it.
        detectors: Their number, by default enough to see the object.
        spacing: Between detectors, by default such that rays pass the axis a pixel apart.
        center: The detector on which the axis falls, by default `detectors // 2`. It may be a
            fraction.
        source_distance: From the axis. It makes the rays a fan, onto a flat detector.
        detector_distance: From the axis, for a fan.
    """

    angles: Any
    center: Any
    _scanner: Scanner = field(metadata=STATIC)
    _circle: bool = field(metadata=STATIC)

    @public
    def __init__(
        self,
        shape: Any,
        angles: Any,
        *,
        circle: bool = True,
        detectors: int | None = None,
        spacing: float | None = None,
        center: Any = None,
        source_distance: float | None = None,
        detector_distance: float = 0.0,
    ) -> None:
        if len(shape := checked_shape(shape)) < 2:
            raise ValueError(f"Radon takes an image, with two axes or more, not shape {shape}.")
        sides, circle = shape[-2:], bool(one_of([False, True], circle, "circle"))
        depth = min(sides) if circle else math.ceil(math.sqrt(2) * max(sides))
        source, zoom, field_of_view = None, 1.0, float(depth)
        if source_distance is not None:
            outside = f"more than {depth / 2:g}, outside the object"
            source = _length(source_distance, "source_distance", depth / 2, outside)
            behind = _length(detector_distance, "detector_distance", -source, "beyond the source")
            zoom = 1 + behind / source
            field_of_view /= math.sqrt(1 - (depth / 2 / source) ** 2)
        elif detector_distance:
            raise ValueError("detector_distance belongs to a fan.\nGive source_distance too.")
        pitch = 1.0 if spacing is None else _length(spacing, "spacing", 0, "positive") / zoom
        detectors = math.ceil(field_of_view / pitch) if detectors is None else detectors
        check_count("detectors", detectors, least=1)
        angles = rechecked(_checked_angles, angles)
        height, width = (depth, depth) if circle else sides
        self._define(
            shape,
            (*shape[:-2], math.prod(now(angles).shape), int(detectors)),
            angles=angles,
            center=rechecked(_checked_center, detectors // 2 if center is None else center),
            _scanner=Scanner(height, width, depth, int(detectors), pitch, source),
            _circle=circle,
        )

    @property
    def _margins(self) -> list[tuple[int, int]]:
        """Around the part of the image that is scanned."""
        *_, height, width = self.input_shape
        spare = height - self._scanner.height, width - self._scanner.width
        return [(0, 0), *((n - n // 2, n // 2) for n in spare)]

    def _pose(self, like: Tensor) -> tuple[Tensor, Tensor]:
        angles = as_tensor(self.angles).reshape(-1).astype(float)
        return angles, as_tensor(self.center).astype(like.real.dtype)

    def _frames(self, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        angles, center = self._pose(like)
        return lt.cos(angles).astype(center.dtype), lt.sin(angles).astype(center.dtype), center

    def _forward(self, x: Tensor) -> Tensor:
        scanner, (_, (top, _), (left, _)) = self._scanner, self._margins
        x = x.reshape(-1, *x.shape[-2:])[:, top : top + scanner.height, left : left + scanner.width]
        y = by_parts(lambda part: scanner.projected(part, *self._frames(part)), x)
        return y.reshape(self.output_shape)

    def _adjoint(self, y: Tensor) -> Tensor:
        return self._image(lambda part: self._scanner.smeared(part, *self._frames(part)), y)

    def _image(self, back: Callable[[Tensor], Tensor], y: Tensor) -> Tensor:
        x = by_parts(back, y.reshape(-1, *self.output_shape[-2:]))
        return lt.pad(x, self._margins).reshape(self.input_shape)

    def _bound(self) -> Bound:
        """No entry is negative, so the row sums of AᴴA bound its eigenvalues, and closely."""
        scanner = self._scanner
        frames = self._frames(flat := lt.ones((1, scanner.height, scanner.width), "float32"))
        sums = scanner.smeared(scanner.projected(flat, *frames), *frames)
        return lt.sqrt(1.001 * lt.max(sums))  # with room for rounding

    @public
    def fbp(self, sinogram: Any, filter_name: str = "ramp") -> Any:
        """The image, by filtered back-projection, as `skimage.transform.iradon` gives it.

        Parallel views should be evenly spread over half a turn or a whole one. A fan's should be
        over any arc from half a turn and the fan's own angle to a whole turn.

        Args:
            filter_name: "ramp", or from sharp to smooth "shepp-logan", "cosine", "hamming", "hann".
        """
        y = held(sinogram, "The sinogram")
        if tuple(y.shape) != self.output_shape:
            raise ValueError(
                f"The sinogram has shape {tuple(y.shape)}, but {self!r} gives {self.output_shape}."
                "\nIt has a row for each angle, so transpose one of scikit-image's."
            )
        return _fbp(self, y, one_of(list(WINDOWS), filter_name, "filter_name"))


@lt.jit(static="window")
def _fbp(A: Radon, y: Tensor, window: str) -> Tensor:
    return A._image(
        lambda part: reconstructed(A._scanner, part, *A._pose(part), window, A._circle), inexact(y)
    )
