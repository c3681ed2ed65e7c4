"""Runs programs on a back end, in a process that may crash or hang without ending the search."""

import faulthandler
import itertools
import multiprocessing
import os
import traceback
from typing import NamedTuple

import numpy as np

import lazytensor as lt
from tests.fuzz.lazy import LAZY
from tests.fuzz.program import DIFFERENCED, ROUNDED
from tests.helpers import assert_close, assert_same

PATIENCE = 60  # seconds for one program
_VARIABLES = "DISABLE", "NUM_THREADS", "STRESS", "CUDA_LOOP", "LARGEST_FIXED"


class Fault(NamedTuple):
    kind: str  # what shrinking must preserve
    detail: str


class Mismatch(Exception):
    pass


def _call(function, program, settings, backend):
    arguments = program.values()
    if settings.on_device:
        arguments = lt.to_device(arguments, backend)
    results = lt.to_host(function(*arguments))
    named = zip(program.arguments, lt.to_host(arguments), program.values(), strict=True)
    kept = [(now, before) for name, now, before in named if name not in program.donated]
    for now, before in kept:
        if np.asarray(now).tobytes() != np.asarray(before).tobytes():
            raise Mismatch("an argument changed")
    pairs = [*itertools.combinations(results, 2), *itertools.product(results, (x for x, _ in kept))]
    if any(np.may_share_memory(a, b) for a, b in pairs):
        raise Mismatch("a result shares memory with another, or with an argument")
    return results


def compare_result(name, actual, wanted, zero_signs):
    try:
        if name.startswith(DIFFERENCED):
            assert_close(actual, wanted, double=1e-6, floor=1.0)
        elif name.startswith(ROUNDED):
            assert_close(actual, wanted, single=1e-4, double=1e-11, floor=1.0)
        else:
            assert_same(actual, wanted, zero_signs=zero_signs)
    except AssertionError as error:
        raise Mismatch(f"{name}: {error}") from None


def _compare(program, settings, backend):
    expected, zero_signs = program.expected()
    body = program.function()
    donate = [k for k, name in enumerate(program.arguments) if name in program.donated]
    function = lt.jit(lambda *arguments: body(LAZY, *arguments), backend=backend, donate=donate)
    first, second = (_call(function, program, settings, backend) for _ in range(2))
    for name, actual, again, wanted in zip(program.outputs, first, second, expected, strict=True):
        compare_result(name, actual, wanted, zero_signs)
        if actual.tobytes() != again.tobytes():
            raise Mismatch(f"{name}: a second call gave other bits")


def is_fair_refusal(error):
    """A write through a reshape may be refused."""
    return "depends on the array's memory layout" in str(error)


def check(program, settings, backend):
    """The fault that `program` shows in this process, or None. Changes the environment."""
    for name in _VARIABLES:
        os.environ.pop(f"LAZYTENSOR_{name}", None)
    os.environ.update(settings.environment, LAZYTENSOR_VERIFY="1")
    if backend == "cuda-sim":
        from codegen.backends.cuda import sim

        sim.open_device().reverse = settings.reverse
    try:
        _compare(program, settings, backend)
    except Mismatch as error:
        return Fault("mismatch", str(error))
    except Exception as error:
        if is_fair_refusal(error):
            return None
        frame = traceback.extract_tb(error.__traceback__)[-1]
        kind = f"{type(error).__name__} in {frame.name}"
        return Fault(kind, "".join(traceback.format_exception(error, limit=-6)))
    return None


def _serve(connection):
    faulthandler.enable()
    connection.send("ready")
    while True:
        connection.send(check(*connection.recv()))


class Checker:
    """`check` in a child process, which is replaced when it dies."""

    def __init__(self):
        self._child = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._child = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._child.start()
        theirs.close()
        self._connection.recv()

    def _stop(self):
        child, self._child = self._child, None
        if child:
            child.kill()
            child.join()
            self._connection.close()
        return child and child.exitcode

    def __call__(self, program, settings, backend):
        if not self._child:
            self._start()
        self._connection.send((program, settings, backend))
        if not self._connection.poll(PATIENCE):
            self._stop()
            return Fault("hang", f"no answer in {PATIENCE} s")
        try:
            return self._connection.recv()
        except (EOFError, ConnectionError):
            self._child.join(5)
            return Fault("crash", f"the process ended with code {self._stop()}")
