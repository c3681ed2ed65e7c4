"""SciPy's functions in the tensor language. The interpreter calls them in place of SciPy's own.

Each has SciPy's names for the parameters that it supports, and is given all of those, with SciPy's
defaults. One whose annotation is `Data` may be a run-time value; the others are constants.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any

Data = Any

# Ours for each of SciPy's.
MODULES = {
    "scipy.fft": "fft",
    "scipy.fftpack": "fftpack",
    "scipy.linalg": "linalg",
    "scipy.ndimage": "ndimage",
    "scipy.signal": "signal",
    "scipy.sparse.linalg": "sparse_linalg",
    "scipy.special": "special",
}
# These only make constants, so SciPy itself runs them as the program is traced.
_DESIGNS = {
    "scipy.fft": "next_fast_len",
    "scipy.linalg": "dft hadamard hilbert",
    "scipy.ndimage": "generate_binary_structure iterate_structure",
    "scipy.signal": "bessel butter cheby1 cheby2 ellip firwin get_window iirnotch savgol_coeffs",
    "scipy.signal.windows": "blackman gaussian hamming hann kaiser tukey",
    "scipy.special": "comb factorial",
}


def _is_in(module: str, function: Any) -> bool:
    name = getattr(function, "__name__", "")
    return (
        isinstance(name, str)
        and getattr(sys.modules.get(module), "__dict__", {}).get(name) is function
    )


def counterpart(function: Any) -> Callable[..., Any] | None:
    for theirs, ours in MODULES.items():
        if _is_in(theirs, function):
            table: dict[str, Callable[..., Any]] = importlib.import_module(
                f"{__name__}.{ours}"
            ).FUNCTIONS
            if function.__name__ in table:
                return table[function.__name__]
    return None


def is_design(function: Any) -> bool:
    return any(
        _is_in(x, function) and function.__name__ in names.split() for x, names in _DESIGNS.items()
    )


def by_name(*functions: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return {function.__name__: function for function in functions}
