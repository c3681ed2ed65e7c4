"""Linear operators with true adjoints, written in the tensor language so that they fuse."""

from lazytensor.linop import _algebra as _algebra  # the base class finds it on use
from lazytensor.linop._base import LinearOperator
from lazytensor.linop._differences import Derivative, Gradient, Laplacian
from lazytensor.linop._dottest import dottest
from lazytensor.linop._foreign import aslinearoperator
from lazytensor.linop._fourier import FFT
from lazytensor.linop._layout import Broadcast, Crop, Pad, Reshape, Restriction, Transpose
from lazytensor.linop._matrices import Diagonal, Identity, Matrix

__all__ = [
    "FFT",
    "Broadcast",
    "Crop",
    "Derivative",
    "Diagonal",
    "Gradient",
    "Identity",
    "Laplacian",
    "LinearOperator",
    "Matrix",
    "Pad",
    "Reshape",
    "Restriction",
    "Transpose",
    "aslinearoperator",
    "dottest",
]
