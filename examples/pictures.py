"""Reads and draws the demo's pictures, which are float32 (channels, height, width) from 0 to 1."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps

MOST_PIXELS = 1_000_000  # beyond this, the run in eager NumPy keeps the demo waiting


def load_picture(path: Path) -> np.ndarray:
    """A grey or colour picture, upright, on white where it is transparent, and not too large."""
    path = path.expanduser()
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ValueError(
            f"cannot read {path} as a picture ({reason}). Give a PNG, JPEG or TIFF file."
        ) from error

    channels = _channels(image)
    if not np.isfinite(channels).all():
        raise ValueError(f"{path} has pixels that are infinite or not a number.")
    factor = int(np.ceil(np.sqrt(channels[0].size / MOST_PIXELS)))
    if factor > 1:
        print(f"Shrinking {path.name} by {factor}, so that eager NumPy finishes soon.\n")
        channels = np.stack([Image.fromarray(channel).reduce(factor) for channel in channels])
    return np.ascontiguousarray(channels)


def _channels(image: Image.Image) -> np.ndarray:
    if image.mode[0] in "IF":  # 16 or 32 bits, of which a camera seldom uses the whole range
        grey = np.asarray(image, np.float32)[None]
        return (grey - grey.min()) / (np.ptp(grey) or 1)
    rgba = np.moveaxis(np.asarray(image.convert("RGBA"), np.float32) / 255, 2, 0)
    colour, alpha = rgba[: 1 if image.mode in ("1", "L", "LA") else 3], rgba[3]
    return colour * alpha + (1 - alpha)


def save_comparison(panels: dict[str, np.ndarray], path: Path) -> None:
    """Draws pictures of one shape side by side, each under its title."""
    _, height, width = next(iter(panels.values())).shape
    size = 5 * len(panels), 0.4 + 5 * np.clip(height / width, 0.2, 2)
    figure = Figure(figsize=size, layout="constrained")
    for axes, (title, picture) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        axes.imshow(np.moveaxis(picture.clip(0, 1), 0, 2), cmap="gray", vmin=0, vmax=1)
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(path, dpi=120)
