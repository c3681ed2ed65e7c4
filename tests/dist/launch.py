"""Runs a script or a function on real MPI ranks, which talk on the loopback interface alone."""

import importlib.util
import inspect
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LOOPBACK = ["-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1", "-iface", "lo"]
ENVIRONMENT = {
    "UCX_TLS": "self,sm",
    "UCX_NET_DEVICES": "lo",
    "FI_TCP_IFACE": "lo",
    "FI_SOCKETS_IFACE": "lo",
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",  # there may be more ranks than cores
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
# Not `python -m mpi4py`: a failure on one rank has to end the job without that help.
CALL = (
    "import importlib, json, sys; module, name, args = sys.argv[1:]; "
    "getattr(importlib.import_module(module), name)(*json.loads(args))"
)


def launch(ranks, target, *args, timeout=240, env=None):
    """Gives the finished job, with both its streams in `stdout`. A job that hangs fails the test.

    `target` is a script's path, or a module-level function whose `args` are JSON values.
    """
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent)
    if not (mpiexec and importlib.util.find_spec("mpi4py")):
        pytest.skip("needs the mpich and mpi4py packages")
    if callable(target):
        module = ".".join(Path(inspect.getfile(target)).relative_to(ROOT).with_suffix("").parts)
        program = ["-c", CALL, module, target.__name__, json.dumps(args)]
    else:
        program = [str(target), *map(str, args)]
    command = [mpiexec, *LOOPBACK, "-n", str(ranks), sys.executable, *program]
    environment = os.environ | ENVIRONMENT | {"PYTHONPATH": str(ROOT)} | (env or {})
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=ROOT, env=environment, text=True, **streams) as job:
        try:
            output, _ = job.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            job.send_signal(signal.SIGTERM)  # which mpiexec passes on to the ranks
            pytest.fail(f"The job still ran after {timeout} s:\n{job.communicate(timeout=30)[0]}")
    return subprocess.CompletedProcess(command, job.returncode, output)


def on_ranks(ranks, target, *args, **options):
    """Like `launch`, for a job that must succeed. Gives what it printed."""
    job = launch(ranks, target, *args, **options)
    assert job.returncode == 0, job.stdout
    return job.stdout
