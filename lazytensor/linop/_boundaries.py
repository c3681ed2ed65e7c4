"""What lies beyond an array's edge: the extension of one axis, and its adjoint."""

import lazytensor as lt
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import total
from lazytensor.linop._arithmetic import along, padded

# "reflect" repeats the edge, as in scipy.ndimage: c b a | a b c | c b a.
PAD_MODES = {"zero": "constant", "periodic": "wrap", "reflect": "symmetric"}


def extended(x: Tensor, axis: int, before: int, after: int, boundary: str) -> Tensor:
    return padded(x, axis, before, after, PAD_MODES[boundary])


def folded(y: Tensor, axis: int, before: int, after: int, boundary: str) -> Tensor:
    """The adjoint of `extended`: each element of the margins is added to the one it copies."""
    n = y.shape[axis] - before - after
    terms = [along(y, axis, before, before + n)]
    if boundary == "zero":
        return terms[0]
    for image in (*range(-before // n, 0), *range(1, 1 - (-after // n))):
        start = before + image * n
        piece = along(y, axis, max(start, 0), start + n)
        missing = max(-start, 0), max(start + n - y.shape[axis], 0)
        if boundary == "reflect" and image % 2:
            piece, missing = lt.flip(piece, axis), missing[::-1]
        terms.append(padded(piece, axis, *missing))
    return total(terms)
