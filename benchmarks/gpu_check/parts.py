"""The parts of the GPU check. Each is stopped before five minutes, so a hang costs only itself."""

import contextlib
import functools
import importlib.util
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import lazytensor as lt
from benchmarks import machine, problems, topics
from benchmarks.gpu_check import calibration, mri
from benchmarks.harness import Comparison, compare
from benchmarks.isolation import alone, environment, isolated, taking_turns
from benchmarks.peers import gpu, jax_jit, torch_compile
from codegen.errors import BackendUnavailableError
from codegen.options import LOOP_FORMS

PART_SECONDS = 285
# The first part, which is to say the most in three minutes.
FIRST_SECONDS = 180
HEADLINES = "tv_large", mri.NAME, "lasso_small", "cg_large"
NAMES = [*problems.NAMES, mri.NAME]
PARTS = ["first", "check", "calibration", "tests", "workloads", *topics.TOPICS]
ONE_CORE_EACH = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"
# The simulator has the whole suite already; here it only shows that the command works.
SIMULATED_TESTS = "tests/test_workloads.py", "-k", "matches_numpy and heat"


@dataclass
class Outcome:
    status: str  # "passed", "skipped" or "FAILED"
    summary: str
    log: str = ""
    comparisons: list[Comparison] = field(default_factory=list)
    stamp: str = field(default_factory=machine.stamp)


def run(part: str, backend: str, names: Sequence[str]) -> Outcome:
    if part in topics.TOPICS:
        return _topic(part, backend, names)
    if part == "check":
        return _command(backend, "lazytensor", "check", "--backend", backend)
    if part == "first":
        return _first(backend, names)
    if part == "calibration":
        return _isolated(functools.partial(calibration.measure, backend))
    return _tests(backend) if part == "tests" else _workloads(backend, names)


def _first(backend: str, names: Sequence[str]) -> Outcome:
    """Known answers in each form, and then the headline workloads beside their peers."""
    deadline = time.monotonic() + FIRST_SECONDS
    checked = _command(
        backend, "lazytensor", "check", "--backend", backend, seconds=FIRST_SECONDS / 3
    )
    if checked.status != "passed":
        return checked
    chosen = [name for name in HEADLINES if name in names]
    outcome = _workloads(backend, chosen, deadline - time.monotonic(), forms=())
    status = "FAILED" if outcome.status == "FAILED" else "passed"
    return Outcome(status, f"{checked.summary} {outcome.summary}", checked.log, outcome.comparisons)


def _tests(backend: str) -> Outcome:
    if importlib.util.find_spec("pytest") is None:
        return Outcome("skipped", "pytest is not installed; the part `check` needs none")
    chosen = list(SIMULATED_TESTS) if backend == "cuda-sim" else ["--full", "-m", "gpu"]
    if backend == "cuda" and importlib.util.find_spec("xdist"):
        chosen += ["-n", str(machine.cores()), "--dist", "worksteal"]
    # A file that needs a missing package should not keep the others from running.
    flags = "-q", "--tb=short", "--continue-on-collection-errors", "-p", "no:cacheprovider"
    return _command(backend, "pytest", *flags, *chosen)


def _command(backend: str, *module_and_arguments: str, seconds: float = PART_SECONDS) -> Outcome:
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", "-m", *module_and_arguments],
            cwd=machine.ROOT,
            env=os.environ | {"LAZYTENSOR_TEST_BACKENDS": backend},
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # so that its workers can be stopped with it
        )
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        output.seek(0)
        log = output.read().strip()
    summary = f"stopped after {seconds:.0f} s" if status is None else log.rpartition("\n")[2]
    command = f"$ python -m {shlex.join(module_and_arguments)}"
    return Outcome("passed" if status == 0 else "FAILED", summary, f"{command}\n{log}")


def _workloads(
    backend: str,
    names: Sequence[str],
    seconds: float = PART_SECONDS,
    forms: Sequence[str] = LOOP_FORMS,
) -> Outcome:
    if not names:
        return Outcome("skipped", "none of its workloads was chosen")

    def measured(name: str) -> Comparison:
        """In a process of its own, since a faulting kernel spoils its CUDA context for good."""
        work = functools.partial(measure, name, backend, forms)
        try:
            return isolated(work, deadline - time.monotonic())
        except (RuntimeError, TimeoutError) as error:
            comparison = Comparison(name)
            comparison.record_failure("lazytensor or a peer", error)
            return comparison

    # NumPy's answers and the peers' compilers take most of the time, and leave the GPU idle.
    deadline, settings = time.monotonic() + seconds, dict.fromkeys(ONE_CORE_EACH, "1")
    with taking_turns(), environment(**settings), ThreadPoolExecutor(machine.cores()) as pool:
        return _judged(list(pool.map(measured, names)))


def _topic(topic: str, backend: str, names: Sequence[str]) -> Outcome:
    chosen = [name for name in names if name in problems.NAMES]
    return _isolated(functools.partial(_measure_topic, topic, backend, chosen))


def _isolated(work: Callable[[], list[Comparison]]) -> Outcome:
    try:
        return _judged(isolated(work, PART_SECONDS))
    except (RuntimeError, TimeoutError) as error:
        return Outcome("FAILED", str(error).partition("\n")[0], str(error))


def _measure_topic(topic: str, backend: str, names: Sequence[str]) -> list[Comparison]:
    real = backend == "cuda"
    setting = topics.Setting(backend, real, rounds=3 if real else 1, names=names)
    return list(topics.measure(topic, setting))


def _judged(comparisons: list[Comparison]) -> Outcome:
    if failed := [c.name for c in comparisons if c.lazytensor_failed]:
        return Outcome("FAILED", f"see the notes on {'; '.join(failed)}", comparisons=comparisons)
    names = "; ".join(c.name for c in comparisons)
    return Outcome("passed", f"right on {names}", comparisons=comparisons)


def measure(name: str, backend: str, forms: Sequence[str]) -> Comparison:
    real = backend == "cuda"
    problem = (
        mri.load(real) if name == mri.NAME else problems.load(name, "full" if real else "small")
    )
    contenders = [gpu.lazytensor(backend, form) for form in ("", *forms)]
    if real:
        contenders += [gpu.CUPY] + [gpu.CUPY_FUSE] * bool(forms and name != mri.NAME)
        contenders += jax_jit.contender("gpu"), torch_compile.contender("cuda")
    plan = problem.jit(backend).explain(*lt.to_device((problem.state, problem.data), backend))
    facts = {
        "bytes_per_iteration": plan.bytes_per_iteration,
        "kernels_per_iteration": plan.kernels_per_iteration,
        "plan": str(plan),
    }
    with contextlib.suppress(BackendUnavailableError):  # the simulator may have no NVRTC
        model = plan.modelled()
        times = {x: model.seconds(x) / problem.iterations for x in model.kernels[0].seconds}
        facts |= {"modelled": times, "model": str(model)}
    comparison = compare(problem, contenders, rounds=3 if real else 1)
    with alone():
        copy = gpu.copy_bandwidth(backend, 2**29 if real else 2**20)  # far beyond a GPU's L2 cache
    comparison.facts |= facts | {"copy_bytes_per_second": copy}
    return comparison
