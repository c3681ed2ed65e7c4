"""CUDA kernels, run through CuPy or the simulator."""
