"""Filtered back-projection: Kak and Slaney (1988), sections 3.3 and 3.4.2."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import lazytensor as lt
from lazytensor._language.tensor import Tensor
from lazytensor.linop._scanner import Scanner, centred, looked_up, within

# Each gives its values at so many frequencies, in ascending order.
WINDOWS: dict[str, Callable[[int], Any]] = {
    "ramp": np.ones,
    "shepp-logan": lambda n: np.sinc(np.arange(n) / n - 0.5),
    "cosine": lambda n: np.sin(np.pi * np.arange(n) / n),
    "hamming": np.hamming,
    "hann": np.hanning,
}
_TAPER = 0.5  # radians, over which a short scan fades in and out
_HOLE = 4  # times the usual step between views, beyond which a gap ends the scan


def _response(size: int, window: str) -> NDArray[Any]:
    """From the ramp's samples in space, as those in frequency would lose the image's mean."""
    lags = np.minimum(np.arange(size), size - np.arange(size))
    ramp = np.where(lags == 0, 0.25, -(lags % 2) / (np.pi * np.maximum(lags, 1)) ** 2)
    gains = np.fft.ifftshift(WINDOWS[window](size))
    even = (gains + np.roll(gains[::-1], 1)) / 2
    return np.asarray(np.fft.rfft(ramp).real * even[: size // 2 + 1])


def _fan_weights(angles: Tensor, tilts: Tensor) -> Any:
    """Shares each line between the two rays that may measure it: Noo et al. (2002)."""
    turn, count = 2 * math.pi, len(angles)
    order = lt.sort(angles % turn)
    gaps = lt.diff(lt.concat([order[-1:] - turn, order]))
    step = (turn - lt.max(gaps)) / max(count - 1, 1)
    place = (angles[:, None] - order[lt.argmax(gaps)] + step / 2) % turn

    def presence(place: Tensor) -> Any:
        return lt.sin(math.pi / 2 * lt.clip(lt.minimum(place, count * step - place) / _TAPER, 0, 1))

    own, opposite = presence(place) ** 2, presence((place + math.pi + 2 * tilts) % turn) ** 2
    is_short = (lt.max(gaps) > max(_HOLE, 2 * math.log(count)) * step) & (step > 0)
    return lt.where(is_short, step * own / lt.where(is_short, own + opposite, 1), math.pi / count)


def reconstructed(
    scanner: Scanner, y: Tensor, angles: Tensor, center: Tensor, window: str, circle: bool
) -> Tensor:
    """A stack of images from a stack of real sinograms."""
    weights: Any = math.pi / len(angles)
    if scanner.source is not None:
        tilts = lt.arctan(scanner.offsets(center) / scanner.source)
        weights = (_fan_weights(angles, tilts) * lt.cos(tilts)).astype(y.dtype)
    # The filter spreads each view beyond the detector, where the circle's rim may fall.
    length = math.ceil(math.sqrt(2) * scanner.detectors) if circle else scanner.detectors
    size, before = max(64, 1 << (2 * length - 1).bit_length()), length // 2 - scanner.detectors // 2
    y = lt.pad(y * weights, [(0, 0), (0, 0), (before, size - scanner.detectors - before)])
    response = (_response(size, window) / scanner.pitch).astype(y.dtype)
    filtered = lt.fft.irfft(lt.fft.rfft(y) * response, size)[..., : length + 1]

    def interpolated(views: Tensor, cos: Tensor, sin: Tensor, center: Tensor) -> Tensor:
        u, v = scanner.turned(cos[:, None], sin[:, None])
        spread = scanner.spread(within(v, -(scanner.depth // 2), scanner.depth // 2))
        place = u / (scanner.pitch * spread) + center
        seen = within(place, 0, length - 1)
        cell = seen.astype("int32")
        index = lt.arange(len(cos), dtype="int32")[:, None] * (length + 1) + cell
        left, right = (looked_up(views.reshape(len(y), -1), index + k) for k in (0, 1))
        values = (left + (seen - cell.astype(y.dtype)) * (right - left)) / spread**2
        return lt.sum(lt.where(seen == place, values, 0), axis=2)

    cos, sin = lt.cos(angles).astype(y.dtype), lt.sin(angles).astype(y.dtype)
    x = scanner.summed(interpolated, filtered, cos, sin, center + before)
    radii = centred(scanner.height, x)[:, None] ** 2 + centred(scanner.width, x) ** 2
    return lt.where(radii <= (scanner.depth // 2) ** 2, x, 0) if circle else x
