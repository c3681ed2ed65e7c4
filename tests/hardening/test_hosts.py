"""Hosts unlike the developer's: limits in nested cgroups, and a BLAS with 64-bit integers."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

import lazytensor as lt
from codegen.backends.cpu import blas, machine
from tests.helpers import assert_close

VERSION_2 = {
    "/proc/self/cgroup": "0::/slurm/job_7/step_0",
    "/sys/fs/cgroup/slurm/job_7/step_0/cpu.max": "max 100000",
    "/sys/fs/cgroup/slurm/job_7/cpu.max": "250000 100000",
    "/sys/fs/cgroup/slurm/job_7/step_0/memory.max": "max",
    "/sys/fs/cgroup/slurm/job_7/memory.max": "4096",
    "/sys/fs/cgroup/slurm/memory.max": "8192",
}
VERSION_1 = {
    "/proc/self/cgroup": "5:cpuset:/other\n4:cpu,cpuacct:/job/step\n3:memory:/job:7",
    "/sys/fs/cgroup/cpu/job/step/cpu.cfs_quota_us": "-1",
    "/sys/fs/cgroup/cpu/job/cpu.cfs_quota_us": "300000",
    "/sys/fs/cgroup/cpu/job/cpu.cfs_period_us": "100000",
    "/sys/fs/cgroup/memory/job:7/memory.limit_in_bytes": "4096",
}
CONTAINER = {
    "/proc/self/cgroup": "0::/",
    "/sys/fs/cgroup/cpu.max": "300000 100000",
    "/sys/fs/cgroup/memory.max": "4096",
}


@pytest.mark.parametrize("files", [VERSION_2, VERSION_1, CONTAINER])
def test_the_tightest_enclosing_limit_holds(files, monkeypatch):
    files = files | {"/proc/meminfo": "MemTotal: 1000 kB"}
    monkeypatch.setattr(machine, "_read", lambda path: files.get(path, ""))
    monkeypatch.setattr(machine, "allowed_cores", lambda: set(range(64)))
    assert (machine.usable_cores(), machine.memory_bytes()) == (3, 4096)


def test_products_work_on_a_blas_with_long_integers(monkeypatch):
    libraries = list(Path(np.__file__).parents[1].glob("numpy.libs/libscipy_openblas64_*"))
    if not libraries:
        pytest.skip("needs the BLAS in NumPy's wheel")
    gemm = ctypes.cast(ctypes.CDLL(libraries[0]).scipy_dgemm_64_, ctypes.c_void_p).value
    asked = []
    monkeypatch.setattr(machine, "registers", lambda: machine.Registers(16, 32))
    monkeypatch.setattr(blas, "function", lambda name, dtype: asked.append(dtype) or gemm)
    a, b = np.random.default_rng(0).normal(size=(2, 700, 600))
    assert_close(lt.jit(lambda a, b: a @ b.T, backend="cpu")(a, b), a @ b.T)
    assert asked
