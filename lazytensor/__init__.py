"""Write an iterative algorithm once as array code; run it as a few fused CPU or CUDA kernels."""

import importlib as _importlib
import typing as _typing

from lazytensor import _numpy_names, _startup
from lazytensor._compile.compiled import NotCompiledError, compile
from lazytensor._compile.evaluate import evaluate
from lazytensor._compile.function import function
from lazytensor._compile.jit import jit
from lazytensor._compile.residency import shared, to_device, to_host
from lazytensor._compile.statistics import cache_info
from lazytensor._language.callbacks import callback, debug_print
from lazytensor._language.control import cond, fori_loop, scan, while_loop
from lazytensor._language.tensor import Tensor
from lazytensor._numpy_names import *  # noqa: F403
from lazytensor._ops import dispatch as _dispatch  # noqa: F401  Tensor finds it on use
from lazytensor._ops import ragged_functions as _ragged_functions  # noqa: F401  `public` finds them
from lazytensor._ops.creation import tensor
from lazytensor._ops.indexing import dynamic_slice, dynamic_update_slice
from lazytensor._symbolic.reading import from_sympy
from lazytensor._symbolic.stencils import finite_difference
from lazytensor._symbolic.writing import to_sympy
from lazytensor._transforms.custom import custom_vjp
from lazytensor._transforms.derivatives import (
    grad,
    jvp,
    linear_transpose,
    stop_gradient,
    value_and_grad,
    vjp,
)
from lazytensor._transforms.jacobians import hessian, jacobian
from lazytensor._transforms.vmap import vmap

if _typing.TYPE_CHECKING:
    from lazytensor import _compile as _compile
    from lazytensor import _ops as _ops
    from lazytensor import dist as dist
    from lazytensor import fft as fft
    from lazytensor import linalg as linalg
    from lazytensor import linop as linop
    from lazytensor import loss as loss
    from lazytensor import nn as nn
    from lazytensor import ode as ode
    from lazytensor import optim as optim
    from lazytensor import prox as prox
    from lazytensor import random as random
    from lazytensor import solvers as solvers

__all__ = [
    "NotCompiledError",
    "Tensor",
    "cache_info",
    "callback",
    "compile",
    "cond",
    "custom_vjp",
    "debug_print",
    "dynamic_slice",
    "dynamic_update_slice",
    "evaluate",
    "finite_difference",
    "fori_loop",
    "from_sympy",
    "function",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "linear_transpose",
    "scan",
    "shared",
    "stop_gradient",
    "tensor",
    "to_device",
    "to_host",
    "to_sympy",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
__all__ += _numpy_names.__all__

__version__ = "0.1.0"

_SUBMODULES = (
    "dist",
    "fft",
    "linalg",
    "linop",
    "loss",
    "nn",
    "ode",
    "optim",
    "prox",
    "random",
    "solvers",
)


def __getattr__(name: str) -> _typing.Any:
    if name in _SUBMODULES:
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"lazytensor has no attribute {name!r}.")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]


_startup.watch_for_mpi()
