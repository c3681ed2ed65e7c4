"""Plans sorts. CuPy's allocate as they run, and put a NaN first if its sign bit is set."""

import functools
from collections.abc import Sequence
from importlib import resources
from typing import Any

import numpy as np

from codegen.alignment import round_up
from codegen.backends.cuda.target import THREADS
from codegen.backends.device import INT_MAX, Device, Queued
from codegen.emit.interface import TYPES, value_type
from codegen.graph.node import DType, Type

TILE = 4 * THREADS


def workspace_bytes(operand: Type, gives_order: bool) -> int:
    """Merges go back and forth between two arrays of keys, and two of positions."""
    if operand.shape[-1] <= TILE:
        return 0
    return round_up(operand.nbytes) * (1 + gives_order) + 8 * operand.size * gives_order


def source(dtype: DType, gives_order: bool) -> str:
    key = "u8" if dtype.kind == "b" else value_type(dtype)
    settings = f"typedef {key} Key;\nconstexpr int THREADS = {THREADS}, TILE = {TILE};\n"
    settings += f"constexpr bool ORDERS = {int(gives_order)};\n\n"
    return TYPES + settings + resources.files(__package__).joinpath("sort.cuh").read_text("utf-8")


@functools.cache
def _kernels(device: Device, dtype: DType, gives_order: bool) -> list[Any]:
    names = "lt_sort_tiles", "lt_merge_runs"
    return device.load(source(dtype, gives_order), names, fastmath=False, counted=False)


def prepare(operand: Type, gives_order: bool, device: Device) -> Queued:
    kernels, length = _kernels(device, operand.dtype, gives_order), operand.shape[-1]
    rows, tiles = operand.size // length, -(-length // TILE)
    blocks = min(rows * tiles if tiles > 1 else -(-rows // (TILE // length)), INT_MAX)
    merges, keys_bytes = (tiles - 1).bit_length(), round_up(operand.nbytes)

    def queue(addresses: Sequence[int], _: int) -> None:
        given, result, spare = (*addresses, 0)[:3]
        places = [(result, 0), (spare, 0)]
        if gives_order:
            places = [(spare, result), (spare + keys_bytes, spare + 2 * keys_bytes)]
        old = given, 0
        for step in range(merges + 1):
            keys, order = places[(merges - step) % 2]
            new = 0 if gives_order and step == merges else keys, order
            pointers, sizes = map(np.uintp, (*old, *new)), (rows, length, TILE << step >> 1)
            device.launch(kernels[step > 0], blocks, THREADS, (*pointers, *map(np.int64, sizes)))
            old = new

    return Queued(0, queue)
