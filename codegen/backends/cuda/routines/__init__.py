"""The routines that can be queued and captured like kernels: products, transforms and sorts.

Their plans and memory are made beforehand. Python calls any other, through CuPy.
"""

from collections.abc import Set

from codegen.backends.cuda.routines import fourier, sorting
from codegen.backends.device import Device, Queued
from codegen.graph.routine import Gemm, Invocation, Sort


def library_of(what: Invocation) -> str | None:
    """The feature on which it relies, if that is none of ours."""
    if isinstance(what.routine, Gemm):
        return f"cuBLAS in {what.routine.dtype}"
    if isinstance(what.routine, fourier.Transform):
        return f"cuFFT in {what.routine.dtype}"
    return None


def workspace_bytes(what: Invocation, lacking: Set[str]) -> int | None:
    """In the arena, or None if it is for Python."""
    if library_of(what) in lacking or not all(each.size for each in what.types):
        return None
    match what.routine:
        case Gemm():
            return 0
        case fourier.Transform():
            return fourier.workspace_bytes(what)
        case Sort(gives_order=gives_order) if what.operands[0].dtype.kind != "c":
            return sorting.workspace_bytes(what.operands[0], gives_order)
    return None


def prepare(what: Invocation, device: Device) -> Queued:
    match what.routine:
        case Gemm() as product:
            return device.plan_product(product)
        case fourier.Transform() as transform:
            return fourier.prepare(transform, what.operands[0], device)
        case Sort(gives_order=gives_order):
            return sorting.prepare(what.operands[0], gives_order, device)
    raise NotImplementedError(what.routine.name)
