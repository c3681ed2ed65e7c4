"""Linear operators with true adjoints, written in the tensor language so that they fuse."""

from lazytensor.linop import _algebra as _algebra  # the base class finds it on use
from lazytensor.linop import _toeplitz as _toeplitz
from lazytensor.linop._base import LinearOperator
from lazytensor.linop._convolution import Convolution
from lazytensor.linop._cosines import DCT
from lazytensor.linop._density import density_compensation
from lazytensor.linop._differences import Derivative, Gradient, Laplacian
from lazytensor.linop._dottest import dottest
from lazytensor.linop._espirit import espirit
from lazytensor.linop._foreign import aslinearoperator
from lazytensor.linop._fourier import FFT
from lazytensor.linop._functions import from_function
from lazytensor.linop._interpolation import Interpolation
from lazytensor.linop._kronecker import Kronecker
from lazytensor.linop._layout import Broadcast, Crop, Pad, Reshape, Restriction, Transpose
from lazytensor.linop._matrices import Diagonal, Identity, Matrix
from lazytensor.linop._nufft import NUFFT
from lazytensor.linop._parts import Imag, Real
from lazytensor.linop._radon import Radon
from lazytensor.linop._sense import SENSE
from lazytensor.linop._stacks import BlockDiagonal, HStack, VStack
from lazytensor.linop._starlets import Starlet
from lazytensor.linop._undecimated import UndecimatedWavelet
from lazytensor.linop._wavelets import Wavelet

__all__ = [
    "DCT",
    "FFT",
    "NUFFT",
    "SENSE",
    "BlockDiagonal",
    "Broadcast",
    "Convolution",
    "Crop",
    "Derivative",
    "Diagonal",
    "Gradient",
    "HStack",
    "Identity",
    "Imag",
    "Interpolation",
    "Kronecker",
    "Laplacian",
    "LinearOperator",
    "Matrix",
    "Pad",
    "Radon",
    "Real",
    "Reshape",
    "Restriction",
    "Starlet",
    "Transpose",
    "UndecimatedWavelet",
    "VStack",
    "Wavelet",
    "aslinearoperator",
    "density_compensation",
    "dottest",
    "espirit",
    "from_function",
]
