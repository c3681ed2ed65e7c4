"""The dot test, which shows whether an adjoint is the true one."""

from typing import Any

import numpy as np

from lazytensor._arguments import gathered
from lazytensor._language import arrays
from lazytensor._language.errors import public
from lazytensor.linop._foreign import aslinearoperator

_TRIALS = 3


@public
def dottest(A: Any, dtype: Any = None, *, tol: float | None = None, seed: int = 0) -> bool:
    """Whether `<A x, y> = <x, A.H y>` for random arrays of `dtype`, by default the operator's.

    `tol` is relative to the size that such products typically have, so a product that happens to be
    small does not fail. By default it is 200 roundings.
    """
    A = aslinearoperator(A)
    dtype = A.dtype if dtype is None else arrays.check_dtype(dtype)
    if dtype.kind not in "fc":
        raise TypeError(f"The dot test needs a real or complex floating dtype, not {dtype}.")
    tol = 200 * float(np.finfo(dtype).eps) if tol is None else tol
    generator = np.random.default_rng(seed)

    def noise(shape: tuple[int, ...]) -> Any:
        real, imaginary = generator.standard_normal((2, *shape))
        return (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)

    def agrees() -> bool:
        x, y = noise(A.input_shape), noise(A.output_shape)
        ax, ahy = (gathered(z).astype(complex) for z in (A @ x, A.H @ y))
        typical = np.linalg.norm(ax) + np.linalg.norm(ahy)
        gap = np.vdot(y, ax) - np.vdot(ahy, x)
        # On complex arrays the real part decides the adjoint, also of one such as `Real`.
        return bool(abs(gap.real if dtype.kind == "c" else gap) <= tol * typical)

    return all(agrees() for _ in range(_TRIALS))
