"""Compares random programs with eager NumPy: python -m tests.fuzz --backend cpu --seconds 60"""

import argparse
import itertools
import os
import sys
import tempfile
import time

from codegen.backends.registry import BACKENDS
from tests.fuzz.check import Checker
from tests.fuzz.generate import generate
from tests.fuzz.program import Settings
from tests.fuzz.search import try_seed


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--backend", default="cpu", choices=BACKENDS)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--only", type=int, metavar="SEED", help="print and try one program")
    parser.add_argument("--shrink", type=float, default=60, help="seconds to spend on each failure")
    parser.add_argument("--failures", type=int, default=3, help="stop after this many")
    options = parser.parse_args()
    backend, first = options.backend, options.seed
    seeds = itertools.count(first)
    if options.only is not None:
        seeds = [first := options.only]
        print(f"# {Settings.draw(first, backend)}\n{generate(first).script(backend)}\n")
    deadline, failed = time.monotonic() + options.seconds, []
    with tempfile.TemporaryDirectory(prefix="lazytensor-fuzz-") as cache, Checker() as check:
        os.environ.setdefault("LAZYTENSOR_CACHE_DIR", cache)
        for seed in seeds:
            if report := try_seed(seed, backend, check, options.shrink):
                print(report, flush=True)
                failed.append(seed)
            if time.monotonic() > deadline or len(failed) >= options.failures:
                break
    print(f"Tried {seed - first + 1} programs on {backend}, seeds {first} to {seed}.")
    print(f"Failed: {failed}" if failed else "None failed.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
