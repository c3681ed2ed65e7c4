"""Times lazytensor beside its peers: `python -m benchmarks` and `benchmarks.gpu_check`."""
