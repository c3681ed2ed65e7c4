"""Ends a call that is part of the caller's own stream capture, where the host can look at nothing.

Kernels then do what the host would: report a failed check, and find the results that have moved.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from codegen.backends.cuda.target import ENOUGH_BLOCKS, THREADS
from codegen.backends.device import Device, DeviceArray
from codegen.emit.interface import STATUS, TYPES
from codegen.graph.attributes import Failure
from codegen.graph.origin import with_origin
from codegen.schedule.program import Program

# No one can tell when the caller's graph is replayed for the last time, so what it uses stays.
_kept: list[object] = []
keep = _kept.append

MESSAGE_BYTES = 512

SOURCE = f"""{TYPES}
extern "C" __device__ void __assertfail(
    const char *, const char *, u32, const char *, decltype(sizeof 0));

extern "C" __global__ void lt_report(const i64 *state, const char *messages) {{
    if (const i64 failure = state[{STATUS}])
        __assertfail(messages + (failure - 1) * {MESSAGE_BYTES}, "lazytensor", 0, "a call", 1);
}}

extern "C" __global__ void lt_deliver(const u8 *const *slot, u8 *target, i64 bytes) {{
    const i64 first = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    const i64 step = (i64)gridDim.x * blockDim.x;
    for (i64 k = first; k < bytes / 8; k += step) ((u64 *)target)[k] = ((const u64 *)*slot)[k];
    if (first < bytes % 8) target[bytes - 1 - first] = (*slot)[bytes - 1 - first];
}}
"""


@functools.cache
def kernels(device: Device) -> list[Any]:
    return device.load(SOURCE, ("lt_report", "lt_deliver"), fastmath=False, counted=False)


def refuse_python(program: Program) -> None:
    for call in (each for each in program.calls if each.is_on_host):
        text = (
            f"Python must call {call.what.routine.name}, which a stream capture cannot record.\n"
            "Call the function outside the capture."
        )
        raise RuntimeError(with_origin(text, call.origins[0]))


def messages(failures: Sequence[Failure]) -> Any:
    """As data, for a device-side assertion to print."""
    texts = (f"{each.kind.__name__}: {each.exception()}".encode() for each in failures)
    return np.array([text[: MESSAGE_BYTES - 1] for text in texts], f"S{MESSAGE_BYTES}").view(
        np.uint8
    )


def report(device: Device, state: int, texts: DeviceArray) -> None:
    device.launch(kernels(device)[0], 1, 1, (np.uintp(state), np.uintp(device.address(texts))))


def deliver(device: Device, slot: int, target: DeviceArray, nbytes: int) -> None:
    blocks = min(nbytes // (8 * THREADS) + 1, 4 * ENOUGH_BLOCKS)
    arguments = np.uintp(slot), np.uintp(device.address(target)), np.int64(nbytes)
    device.launch(kernels(device)[1], blocks, THREADS, arguments)
