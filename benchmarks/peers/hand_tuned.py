"""Builds hand_tuned.c with gcc, and runs it on the reference workloads."""

import ctypes
import functools
import itertools
import math
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Contender, Forms, Runner, Unavailable
from benchmarks.peers.host import refill
from benchmarks.problems import Problem

THREADS = 2
FLAGS = "-O3 -march=native -ffp-contract=off -fno-math-errno -fno-trapping-math -fopenmp"
_page_offsets = itertools.cycle(range(0, 4096, 320))


@functools.cache
def library() -> ctypes.CDLL:
    if not shutil.which("gcc"):
        raise Unavailable("it needs gcc")
    if int(os.environ.get("OMP_THREAD_LIMIT") or THREADS) < THREADS:
        raise Unavailable("it needs two threads, and OMP_THREAD_LIMIT allows one")
    command = ["gcc", *FLAGS.split(), "-shared", "-fPIC", Path(__file__).with_suffix(".c"), "-lm"]
    if platform.machine() == "x86_64":
        command.append("-mprefer-vector-width=512")  # gcc stops at 256 bits unless told
    with tempfile.TemporaryDirectory() as folder:
        binary = f"{folder}/hand_tuned.so"
        built = subprocess.run([*command, "-o", binary], capture_output=True, text=True)
        if built.returncode:
            raise Unavailable(f"gcc could not build it with OpenMP: {built.stderr}")
        return ctypes.CDLL(binary)


def _staggered(array: np.ndarray) -> np.ndarray:
    """A cache-line-aligned copy at its own page offset, so streams do not share cache sets."""
    raw = np.empty(array.nbytes + 8192, np.uint8)
    start = -raw.ctypes.data % 4096 + next(_page_offsets)
    copy = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _c_argument(value):
    if isinstance(value, int):
        return value
    # The pointer keeps its array alive.
    return value.ctypes.data_as(ctypes.c_void_p) if value.ndim else np.ctypeslib.as_ctypes(value)


def _build(problem: Problem) -> Runner:
    kind, count = problem.name.split("_")[0], problem.iterations
    state = [_staggered(array) for array in problem.state]
    data = [_staggered(array.T if kind == "sinkhorn" else array) for array in problem.data]
    arrays, n = [array for array in state if array.ndim], len(state[0])
    match kind:
        case "lasso":
            arguments = *data[0].shape, count, *arrays, *data
        case "tv":
            arguments = n, count, math.gcd(count, 16 if n > 1000 else 4), *arrays, *data
        case "cg":
            arguments = n, count, *state, _staggered(state[0])
        case "heat":
            arguments = n, count, math.gcd(count, 16), *arrays, _staggered(state[0])
        case "logistic":
            arguments = len(data[0]), count, *arrays, *data
        case "sinkhorn":
            arguments = n, count, *arrays, *data
    call = functools.partial(getattr(library(), kind), *map(_c_argument, arguments))
    return Runner(call, lambda _: tuple(arrays), lambda: refill(state, problem), len(arrays))


def _forms(problem: Problem) -> Forms:
    library()
    return {"OpenMP": lambda: _build(problem)}


HAND_TUNED = Contender("hand-tuned C", _forms)
