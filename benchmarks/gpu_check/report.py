"""The outcomes of the GPU check's parts as one Markdown report."""

from pathlib import Path

from benchmarks import chart, topics
from benchmarks import markdown as md
from benchmarks.gpu_check import calibration
from benchmarks.gpu_check.parts import NAMES, PARTS, Outcome
from benchmarks.harness import Comparison
from codegen.options import LOOP_FORMS

PEERS = "CuPy", "cupy.fuse", "JAX", "torch.compile"
LOG_LINES = 60


def render(backend: str, machine: dict[str, str], outcomes: dict[str, Outcome], out: Path) -> str:
    simulated = backend == "cuda-sim"
    workloads = (outcomes[x] for x in ("first", "workloads") if x in outcomes)
    # A workload's own part has more forms and peers than the first, and replaces it.
    comparisons = [*{c.name: c for outcome in workloads for c in outcome.comparisons}.values()]
    label = " (simulated)" * simulated
    comparisons.sort(key=lambda c: NAMES.index(c.name))
    statuses = (
        f"{part}: {o.status}, {o.summary} ({o.stamp})"
        if (o := outcomes.get(part))
        else f"{part}: not run"
        for part in PARTS
    )
    sections = [
        "# GPU check" + ", SIMULATED" * simulated,
        "No GPU ran this. The kernels ran on the CPU, in the simulator and at small sizes, so the "
        "times say nothing about a GPU, and the GPU peers were left out." * simulated,
        md.bullets(f"{name}: {value}" for name, value in machine.items()),
        "## Parts",
        md.bullets(statuses),
    ]
    if comparisons:
        if not simulated:
            picture = chart.draw(
                comparisons, "CuPy", machine["GPU, memory, driver"], out / "chart.png"
            )
            sections += "## Beside the peers", _peers(comparisons), picture
            sections.append(md.fastest_forms(comparisons, ["JAX", "torch.compile"]))
        sections += f"## Loop forms{label}", _loop_forms(comparisons)
        sections += f"## Bandwidth{label}", _bandwidth(comparisons)
        sections += f"## Measured{label} beside modelled", _beside_model(comparisons)
        if notes := md.notes(comparisons):
            sections += "## Notes", notes
    for part, outcome in outcomes.items():
        if part in topics.TOPICS:
            sections.append(topics.render(part, outcome.comparisons, label))
        if part == "calibration" and outcome.comparisons:
            sections += f"## Thresholds{label}", calibration.render(outcome.comparisons)
        if outcome.log and (outcome.status == "FAILED" or part == "check"):
            end = "\n".join(outcome.log.splitlines()[-LOG_LINES:])
            sections += f"## Output of {part}", f"```\n{end}\n```"
    return md.paragraphs(*sections) + "\n"


def _peers(comparisons: list[Comparison]) -> str:
    names, rivals = ["lazytensor", *PEERS], {"vs CuPy": ["CuPy"], "vs fastest": PEERS}
    rows = [
        [
            c.name,
            *(md.duration(c.seconds(name)) for name in names),
            *(md.ratio(c.speedup("lazytensor", *peers)) for peers in rivals.values()),
        ]
        for c in comparisons
    ]
    means = (
        md.geometric_mean([c.speedup("lazytensor", *peers) for c in comparisons])
        for peers in rivals.values()
    )
    rows.append(["Geometric mean", *[""] * len(names), *map(md.ratio, means)])
    return md.paragraphs(
        "Time per iteration with the data on the device, and lazytensor's speed-up.",
        md.table(["Workload", *names, *rivals], rows),
    )


def _loop_forms(comparisons: list[Comparison]) -> str:
    names = ["lazytensor", *(f"lazytensor, {form}" for form in LOOP_FORMS)]
    rows = [[c.name, *(md.duration(c.seconds(name)) for name in names)] for c in comparisons]
    return md.paragraphs(
        "Time per iteration in the cost model's choice, and with `LAZYTENSOR_CUDA_LOOP` set.",
        md.table(["Workload", "chosen", *LOOP_FORMS], rows),
    )


def _beside_model(comparisons: list[Comparison]) -> str:
    modelled, devices = [c for c in comparisons if "modelled" in c.facts], ("A100", "H100")
    rows = [
        [
            c.name,
            *map(md.duration, (c.seconds("lazytensor"), *map(c.facts["modelled"].get, devices))),
        ]
        for c in modelled
    ]
    return md.paragraphs(
        "Time per iteration. The results' JSON file has each workload's model, kernel by kernel.",
        md.table(["Workload", "Measured", *(f"{x}, modelled" for x in devices)], rows),
    )


def _bandwidth(comparisons: list[Comparison]) -> str:
    rows = []
    for c in comparisons:
        if seconds := c.seconds("lazytensor"):
            moved, copy = c.facts["bytes_per_iteration"], c.facts["copy_bytes_per_second"]
            rates = (f"{md.size(rate)}/s" for rate in (moved / seconds, copy))
            kernels = str(c.facts["kernels_per_iteration"])
            rows.append([c.name, kernels, md.size(moved), *rates, f"{moved / seconds / copy:.0%}"])
    return md.paragraphs(
        "The bytes that `explain()` counts per iteration, over the time, beside a copy within the "
        "device. Data that fits in cache can beat the copy; heavy arithmetic falls short of it.",
        md.table(["Workload", "Kernels", "Moved", "Achieved", "Copy", "Share"], rows),
    )
