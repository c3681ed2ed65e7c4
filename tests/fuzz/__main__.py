"""Compares random programs with eager NumPy, on every back end in turn or on those named."""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter

import pytest

from codegen.backends.registry import BACKENDS
from tests.conftest import BACKENDS as USABLE_BACKENDS
from tests.dist.launch import launch
from tests.dist.test_sharding import random_programs
from tests.fuzz import sanitizers
from tests.fuzz.check import Checker
from tests.fuzz.generate import generate
from tests.fuzz.program import Settings
from tests.fuzz.search import try_seed

# The share of the time for each way of running a program.
SHARES = {"cpu": 9, "cuda": 5, "cuda-sim": 5, "numpy": 1, "address": 2, "thread": 1, "ranks": 2}
PROGRAMS_PER_JOB = 10


def try_seeds(way, seed, check, shrink_seconds):
    """How many programs from `seed` on were tried, and a report if one failed."""
    if way in BACKENDS:
        return 1, try_seed(seed, way, check, shrink_seconds)
    if way == "ranks":
        backend, ranks = ("cpu", "numpy", "cuda-sim")[seed % 3], 2 + seed % 2
        job = launch(ranks, random_programs, backend, seed, seed + PROGRAMS_PER_JOB)
        return PROGRAMS_PER_JOB, job.returncode and f"On {ranks} {backend} ranks:\n{job.stdout}"
    report = sanitizers.report_on_seed(way, seed)
    return int(report is not None), report and f"Seed {seed}, under the {way} sanitizer:\n{report}"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument(
        "--backend", nargs="+", choices=SHARES, help="also two sanitizers, and MPI ranks"
    )
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--only", type=int, metavar="SEED", help="print and try one program")
    parser.add_argument("--shrink", type=float, default=60, help="seconds to spend on each failure")
    parser.add_argument("--failures", type=int, default=3, help="stop after this many")
    options = parser.parse_args()
    usable = [*USABLE_BACKENDS, *filter(sanitizers.is_usable, sanitizers.SANITIZERS), "ranks"]
    spent, tried, failed = dict.fromkeys(options.backend or usable, 0.0), Counter(), []
    first = seed = options.seed if options.only is None else options.only
    if options.only is not None:
        backend = next((way for way in spent if way in BACKENDS), "cpu")
        print(f"# {Settings.draw(seed, backend)}\n{generate(seed).script(backend)}\n")
    with tempfile.TemporaryDirectory(prefix="lazytensor-fuzz-") as cache, Checker() as check:
        os.environ.setdefault("LAZYTENSOR_CACHE_DIR", cache)
        while spent:
            way, began = min(spent, key=lambda way: spent[way] / SHARES[way]), time.monotonic()
            try:
                count, report = try_seeds(way, seed, check, options.shrink)
            except pytest.skip.Exception as reason:
                print(f"Left out {way}: {reason}.")
                del spent[way]
                continue
            spent[way] += time.monotonic() - began
            tried[way] += count
            if report:
                print(report, flush=True)
                failed.append(seed)
            seed += max(count, 1)
            is_over = sum(spent.values()) > options.seconds or len(failed) >= options.failures
            if is_over or options.only is not None:
                break
    each = ", ".join(f"{count} on {way}" for way, count in tried.items())
    print(f"Tried {tried.total()} programs, from seeds {first} to {seed - 1}: {each}.")
    print(f"Failed: {failed}" if failed else "None failed.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
