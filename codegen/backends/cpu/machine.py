"""What this host offers: cores, caches, vector registers and memory."""

import functools
import math
import os
import re
from pathlib import PurePosixPath
from typing import NamedTuple

from codegen.backends.launcher import local_ranks
from codegen.backends.toolchain import processor
from codegen.errors import out_of_memory
from codegen.options import MAX_THREADS, Options

VECTOR_BYTES = LINE_BYTES = 64

_CGROUPS = "/sys/fs/cgroup"
_GRANTS = "OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"

_sharers = 1


def _read(path: str) -> str:
    try:
        # A Path would intern its parts, for dozens of files in every compilation.
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read().strip()
    except OSError:
        return ""


def allowed_cores() -> set[int]:
    has_affinity = hasattr(os, "sched_getaffinity")
    return os.sched_getaffinity(0) if has_affinity else set(range(os.cpu_count() or 1))


def _cgroups(controller: str) -> list[str]:
    """The folders of the process's own group and of all above it, since each one's limit holds."""
    folders = [_CGROUPS, f"{_CGROUPS}/{controller}"]
    for line in _read("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2, or 1
            mount, own = folders[bool(controllers)], PurePosixPath(path)
            folders += [f"{mount}{each}" for each in (own, *own.parents) if each.name]
    return folders


def _within_quota(cores: int) -> int:
    for folder in _cgroups("cpu"):
        legacy = (_read(f"{folder}/cpu.cfs_{name}_us") for name in ("quota", "period"))
        quota, period = _read(f"{folder}/cpu.max").split() or legacy
        if quota.isdigit() and period.isdigit():
            cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def usable_cores() -> int:
    """Those that the process may run on, within its cgroup's quota."""
    return _within_quota(len(allowed_cores()))


def share_cores(ranks: int) -> None:
    """Records that so many ranks, this one included, may run on the same cores."""
    global _sharers
    _sharers = max(_sharers, ranks)


def own_cores() -> int:
    """A rank's share. Cores that a launcher has bound it to alone are not divided again."""
    of_host = _within_quota(os.cpu_count() or 1) // local_ranks().number
    # joblib and batch systems say this way what a process may take. OpenMP's may be a list.
    granted = (os.environ.get(name, "").split(",")[0].strip() for name in _GRANTS)
    limits = [int(each) for each in granted if each.isdecimal() and int(each)]
    return max(min(of_host, len(allowed_cores()) // _sharers, *limits), 1)


def thread_limit(options: Options | None = None) -> int:
    return (options or Options.from_environment()).threads or min(own_cores(), MAX_THREADS)


@functools.cache
def _cache_bytes(level: int, default: int) -> int:
    size = _read(f"/sys/devices/system/cpu/cpu0/cache/index{level}/size")
    return int(size[:-1]) * 1024 if size.endswith("K") else default


def own_cache_bytes() -> int:
    return _cache_bytes(2, 1 << 20)


def shared_cache_bytes() -> int:
    return _cache_bytes(3, 2 * own_cache_bytes())


class Registers(NamedTuple):
    number: int
    nbytes: int


@functools.cache
def registers() -> Registers:
    """Those for vectors. Arm's 32 of 16 bytes count as 16 pairs."""
    return Registers(32, 64) if "avx512f" in processor() else Registers(16, 32)


@functools.cache
def lacks_long_conversions() -> bool:
    """In its vectors, between floats and 64-bit integers."""
    return "avx2" in processor() and "avx512dq" not in processor()


def description(options: Options) -> tuple[object, ...]:
    """Every fact above that shapes a program."""
    caches = own_cache_bytes(), shared_cache_bytes()
    return thread_limit(options), caches, registers(), lacks_long_conversions()


def memory_bytes() -> float:
    """Memory and swap space, within the cgroup's limit."""
    sizes = dict(re.findall(r"(\w+):\s+(\d+) kB", _read("/proc/meminfo")))
    if "MemTotal" not in sizes:
        return math.inf
    names = "memory.max", "memory.limit_in_bytes"
    caps = (_read(f"{folder}/{name}") for folder in _cgroups("memory") for name in names)
    memory = min([1024 * int(sizes["MemTotal"]), *(int(cap) for cap in caps if cap.isdigit())])
    return memory + 1024 * int(sizes.get("SwapTotal", 0))


def check_memory(nbytes: int) -> None:
    """Linux grants more memory than it has, and kills the process that then uses it."""
    if nbytes > (available := memory_bytes()):
        raise out_of_memory(nbytes, f"the machine has {available / 1e9:,.2f} GB")
