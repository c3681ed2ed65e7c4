"""The comparisons of `python -m benchmarks`, by part, as one Markdown report."""

from benchmarks import markdown as md
from benchmarks import topics
from benchmarks.harness import Comparison
from benchmarks.parts import DECADE_SIDES, POWER_OF_TWO_SIDES, SWEEP_ITERATIONS, neighbours
from benchmarks.problems import ADDED, REFERENCE

ARRAY_PEERS = "NumPy", "JAX", "torch.compile"
GROUPS = {
    "TV, CG and heat": ["tv_small", "tv_large", "cg_small", "cg_large", "heat"],
    "nine reference": REFERENCE,
    "seven added": ADDED,
}


def render(machine: dict[str, str], results: dict[str, list[Comparison]]) -> str:
    return md.paragraphs(
        "# Benchmarks",
        md.bullets(f"{name}: {value}" for name, value in machine.items()),
        _workloads(results.get("peers", []), results.get("first-call", [])),
        _hand_tuned(results.get("hand", [])),
        _tiny_call(results.get("tiny-call", [])),
        _sweep(results.get("sweep", [])),
        *(topics.render(name, results.get(name, [])) for name in topics.TOPICS),
    )


def _workloads(comparisons: list[Comparison], first_calls: list[Comparison]) -> str:
    if not comparisons and not first_calls:
        return ""
    named = {c.name: c for c in comparisons} or {c.name: Comparison(c.name) for c in first_calls}
    extra = {c.name: c.facts.get("extra_seconds") for c in first_calls}
    ran = [n for n in ("lazytensor", *ARRAY_PEERS, "PyTensor") if _any_ran(comparisons, n)]
    array_peers = [name for name in ARRAY_PEERS if name in ran]
    rivals = {"vs NumPy": ["NumPy"], "vs fastest": array_peers, "vs PyTensor": ["PyTensor"]}
    rivals = {title: names for title, names in rivals.items() if set(names) & set(ran)}

    rows = [
        [
            c.name,
            *(md.duration(c.seconds(name)) for name in ran),
            *(md.ratio(c.speedup("lazytensor", *names)) for names in rivals.values()),
            md.duration(extra.get(c.name)),
        ]
        for c in named.values()
    ]
    for group, members in GROUPS.items():
        if rivals and set(members) <= set(named):
            means = (
                md.geometric_mean([named[m].speedup("lazytensor", *names) for m in members])
                for names in rivals.values()
            )
            rows.append([f"Geometric mean, {group}", *[""] * len(ran), *map(md.ratio, means), ""])
    return md.paragraphs(
        "## Workloads",
        "Time per iteration, and lazytensor's speed-up. "
        + (f'"Fastest" is the fastest of {", ".join(array_peers)}. ' if array_peers else "")
        + '"First call" is its time beyond a warm call, in a new process with an empty cache.',
        md.table(["Workload", *ran, *rivals, "First call"], rows),
        md.notes(comparisons),
        md.notes(first_calls),
        md.fastest_forms(comparisons, [n for n in ran if n not in ("lazytensor", "NumPy")]),
    )


def _any_ran(comparisons: list[Comparison], contender: str) -> bool:
    return any(contender in c.times for c in comparisons)


def _hand_tuned(comparisons: list[Comparison]) -> str:
    if not comparisons:
        return ""
    names = "lazytensor", "hand-tuned C"
    ratios = [c.speedup("hand-tuned C", "lazytensor") for c in comparisons]
    rows = [
        [c.name, *(md.duration(c.seconds(name)) for name in names), md.ratio(ratio)]
        for c, ratio in zip(comparisons, ratios, strict=True)
    ]
    rows.append(["Geometric mean", "", "", md.ratio(md.geometric_mean(ratios))])
    return md.paragraphs(
        "## Beside hand-tuned C",
        "Time per iteration on two threads, with the state donated. Below 1, lazytensor is faster.",
        md.table(["Workload", *names, "Ratio"], rows),
        md.notes(comparisons),
    )


def _tiny_call(comparisons: list[Comparison]) -> str:
    if not comparisons:
        return ""
    (c,) = comparisons
    return md.paragraphs(
        "## The cost of a call",
        f"`{c.name}` on NumPy arrays of eight elements.",
        md.table(["Library", "Per call"], [[n, md.duration(c.seconds(n))] for n in c.times]),
        md.notes(comparisons),
    )


def _sweep(comparisons: list[Comparison]) -> str:
    if not comparisons:
        return ""
    points = {(c.facts["kind"], c.facts["side"]): c for c in comparisons}
    decades = [
        [
            kind,
            f"{side**2:,}",
            md.duration(c.seconds("lazytensor")),
            md.duration(c.seconds("NumPy")),
            md.ratio(c.speedup("lazytensor", "NumPy")),
            md.size(c.facts.get("peak_bytes")),
            md.size(c.facts["bound_bytes"]),
        ]
        for (kind, side), c in points.items()
        if side in DECADE_SIDES
    ]
    powers = []
    for kind, power in points:
        sides = power, *neighbours(power)
        if power in POWER_OF_TWO_SIDES and all((kind, side) in points for side in sides):
            own, *beside = each = [_per_element(points[kind, side]) for side in sides]
            excess = None if None in each else own / min(beside)
            powers.append([kind, f"{power**2:,}", *map(md.duration, each), md.ratio(excess)])
    return md.paragraphs(
        "## From small to large",
        f"Time per iteration of a {SWEEP_ITERATIONS}-iteration solve. Peak memory is from "
        "`explain()`; its bound is the inputs, the results and one more copy of the state.",
        md.table(
            ["Workload", "Elements", "lazytensor", "NumPy", "vs NumPy", "Peak memory", "Bound"],
            decades,
        ),
        "lazytensor's time per element and iteration at a power of two, and with sides 3% shorter "
        "and longer. The ratio is to the faster neighbour.",
        md.table(["Workload", "Elements", "Power of two", "Shorter", "Longer", "Ratio"], powers),
        md.notes(comparisons),
    )


def _per_element(point: Comparison) -> float | None:
    seconds = point.seconds("lazytensor")
    return seconds and seconds / point.facts["elements"]
