"""Runs the self-check, the tests and the workloads on a GPU, and writes one report.

Parts may be run at different times: the report holds the latest outcome of each.
"""

import argparse
import dataclasses
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import lazytensor as lt
from benchmarks import machine
from benchmarks.gpu_check import parts, report
from benchmarks.gpu_check.parts import NAMES, PARTS, Outcome
from benchmarks.harness import Comparison


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    add("--backend", choices=["cuda", "cuda-sim"], default="cuda")
    add("--only", nargs="+", choices=NAMES, default=NAMES, metavar="NAME", help="these workloads")
    add("--out", type=Path, help="folder (default: out/gpu-check/BACKEND)")
    options = parser.parse_args(arguments)

    asked = options.parts or PARTS
    for name in asked:
        if name not in PARTS:
            parser.error(f"there is no part {name!r}; choose from {', '.join(PARTS)}")
    options.parts = [part for part in PARTS if part in asked]
    options.out = options.out or Path("out/gpu-check") / options.backend
    return options


def _load(path: Path) -> dict[str, Outcome]:
    saved = json.loads(path.read_text()) if path.exists() else {}
    return {
        part: Outcome(**fields | {"comparisons": [Comparison(**c) for c in fields["comparisons"]]})
        for part, fields in saved.items()
    }


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 1 if a part failed, and 2 if there is no device."""
    options = parse(arguments)
    try:
        lt.to_device(np.zeros(1), options.backend)
    except RuntimeError as error:
        print(f"{error}\nWithout a GPU, try `make gpu-check BACKEND=cuda-sim`.", file=sys.stderr)
        return 2

    options.out.mkdir(parents=True, exist_ok=True)
    facts = machine.describe(gpu=options.backend == "cuda")
    # Named for the back end, so that simulated figures can never enter a GPU's report.
    results = options.out / f"{options.backend}.json"
    outcomes = _load(results)
    for part in options.parts:
        print(part, file=sys.stderr)
        outcome = outcomes[part] = parts.run(part, options.backend, options.only)
        print(f"  {outcome.status}: {outcome.summary}", file=sys.stderr)
        results.write_text(json.dumps(outcomes, indent=1, default=dataclasses.asdict))
        text = report.render(options.backend, facts, outcomes, options.out)
        (options.out / "report.md").write_text(text, "utf-8")
    print(f"{text}\nSaved in {options.out}")
    return int(any(outcomes[part].status == "FAILED" for part in options.parts))


if __name__ == "__main__":
    sys.exit(main())
