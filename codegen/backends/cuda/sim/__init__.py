"""A simulated GPU, which runs the very same CUDA source on one CPU thread, and checks it."""

from codegen.backends.cuda.sim.device import Counters, SimArray, SimDevice, open_device
from codegen.backends.cuda.sim.kernel import KernelFault

__all__ = ["Counters", "KernelFault", "SimArray", "SimDevice", "open_device"]
