"""The hardware and the versions behind a set of figures."""

import datetime
import importlib.metadata
import os
import platform
import subprocess
from pathlib import Path

import lazytensor as lt

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = "numpy", "jax", "torch", "pytensor", "numba", "cupy-cuda12x", "cupy-cuda13x"


def _first_line(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=True)
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
    return done.stdout.partition("\n")[0]


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    names = [line.partition(":")[2].strip() for line in text.splitlines() if "model name" in line]
    vectors = "AVX-512" if "avx512f" in text else "AVX2" if "avx2" in text else platform.machine()
    return f"{names[0] if names else platform.processor()} ({vectors})"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def stamp() -> str:
    now = datetime.datetime.now(datetime.UTC)
    commit = _first_line("git", "describe", "--always", "--dirty")
    return f"{now:%Y-%m-%d %H:%M} UTC, commit {commit}"


def describe(gpu: bool = False) -> dict[str, str]:
    versions = [f"Python {platform.python_version()}", f"lazytensor {lt.__version__}"]
    for package in PACKAGES:
        for found in importlib.metadata.distributions(name=package):
            versions.append(f"{package} {found.version}")
    facts = {
        "Measured": stamp(),
        "Processor": f"{_processor()}, {cores()} cores",
        "System": platform.platform(),
        "C compiler": _first_line(*(os.environ.get("CC") or "cc").split(), "--version"),
        "Versions": ", ".join(versions),
    }
    if gpu:
        query = "--query-gpu=name,memory.total,driver_version"
        facts["GPU, memory, driver"] = _first_line("nvidia-smi", query, "--format=csv,noheader")
    if settings := [f"{k}={v}" for k, v in os.environ.items() if k.endswith("_NUM_THREADS")]:
        facts["Settings"] = ", ".join(settings)
    return facts
