"""Times lazytensor on the CPU beside its peers, and writes a report, its data and a chart."""

import argparse
import dataclasses
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import chart, machine, markdown, report
from benchmarks.harness import LONG_SECONDS, Comparison
from benchmarks.parts import PARTS, PEERS
from benchmarks.problems import ADDED, NAMES, REFERENCE, SIZES

SETS = {"reference": REFERENCE, "added": ADDED}


def _list_of(known: Sequence[str]):
    def parse(text: str) -> list[str]:
        chosen = [] if text == "none" else text.split(",")
        for name in chosen:
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return [name for name in known if name in chosen]

    return parse


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"any of {', '.join([*NAMES, *SETS])} (default: all)")
    add(
        "--parts",
        type=_list_of(PARTS),
        help=f"some of {','.join(PARTS)} (default: all, or the first three if names are given)",
    )
    add("--peers", type=_list_of(PEERS), default=PEERS, help=f"some of {','.join(PEERS)}, or none")
    add("--rounds", type=int, default=3, help="turns that each contender gets (default: 3)")
    add("--no-check", dest="check", action="store_false", help="do not compare results with NumPy")
    add("--every-form", action="store_true", help="try all four of PyTensor's forms (slow)")
    add("--size", choices=SIZES, default="full", help="the smaller sizes only try the command")
    add("--backend", choices=["cpu", "numpy"], default="cpu")
    add("--out", type=Path, default=Path("out/bench"), help="folder (default: out/bench)")
    options = parser.parse_args(arguments)

    if options.parts is None:
        options.parts = list(PARTS)[:3] if options.names else list(PARTS)
    chosen = [each for name in options.names or NAMES for each in SETS.get(name, [name])]
    options.names = list(dict.fromkeys(chosen))
    for name in options.names:
        if name not in NAMES:
            parser.error(f"there is no workload {name!r}; choose from {', '.join(NAMES)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def _progress(part: str, c: Comparison) -> str:
    times = {name: c.seconds(name) for name in c.times} or {"extra": c.facts.get("extra_seconds")}
    figures = [f"{name} {markdown.duration(seconds)}" for name, seconds in times.items()]
    return f"[{part}] {c.name}: {', '.join(figures + c.notes)}"


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 1 if lazytensor failed or disagreed with NumPy."""
    options = parse(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    facts = machine.describe() | {
        "Method": f'back end "{options.backend}", {options.size} sizes, best of {options.rounds} '
        f"interleaved turns (of three or more, runs over {LONG_SECONDS} s skip the last), "
        f"results {'' if options.check else 'NOT '}checked against NumPy"
    }
    results: dict[str, list[Comparison]] = {part: [] for part in options.parts}
    for part, comparisons in results.items():
        for comparison in PARTS[part](options):
            comparisons.append(comparison)
            print(_progress(part, comparison), file=sys.stderr)

    data = {"machine": facts, **results}
    (options.out / "results.json").write_text(
        json.dumps(data, indent=1, default=dataclasses.asdict)
    )
    text = report.render(facts, results)
    picture = chart.draw(
        results.get("peers", []), "NumPy", facts["Processor"], options.out / "chart.png"
    )
    (options.out / "report.md").write_text(markdown.paragraphs(text, picture) + "\n", "utf-8")
    print(f"{text}\n\nSaved in {options.out}")
    return int(any(c.lazytensor_failed for part in results.values() for c in part))


if __name__ == "__main__":
    sys.exit(main())
