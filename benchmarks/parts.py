"""The measurements of `python -m benchmarks`. Each takes its options and yields comparisons."""

import functools
import tempfile
from argparse import Namespace
from collections.abc import Iterator

import numpy as np

import lazytensor as lt
from benchmarks import problems, topics, workloads
from benchmarks.harness import Comparison, Contender, Runner, compare, seconds_of
from benchmarks.isolation import isolated
from benchmarks.peers import hand_tuned, host, jax_jit, pytensor_function, torch_compile
from benchmarks.problems import Problem

PEERS = "numpy", "jax", "torch", "pytensor"

SWEEP_ITERATIONS = 100
DECADE_SIDES = 10, 32, 100, 316, 1000, 3162  # a problem has side**2 elements
POWER_OF_TWO_SIDES = 64, 256, 1024, 2048


def peers(options: Namespace) -> Iterator[Comparison]:
    known = {
        "numpy": host.NUMPY,
        "jax": jax_jit.contender(),
        "torch": torch_compile.contender(),
        "pytensor": pytensor_function.contender(options.every_form),
    }
    contenders = [host.lazytensor(options.backend), *(known[name] for name in options.peers)]
    for name in options.names:
        yield compare(problems.load(name, options.size), contenders, options.rounds, options.check)


def first_call(options: Namespace) -> Iterator[Comparison]:
    for name in options.names:
        comparison = Comparison(name)
        work = functools.partial(_first_call_cost, name, options.size, options.backend)
        with tempfile.TemporaryDirectory() as empty:
            try:
                comparison.facts["extra_seconds"] = isolated(work, LAZYTENSOR_CACHE_DIR=empty)
            except RuntimeError as error:
                comparison.record_failure("lazytensor", error, "first call")
        yield comparison


def _first_call_cost(name: str, size: str, backend: str) -> float:
    problem = problems.load(name, size)
    call = functools.partial(problem.jit(backend), problem.state, problem.data)
    first, *warm = (seconds_of(call) for _ in range(3))
    return first - min(warm)


def hand(options: Namespace) -> Iterator[Comparison]:
    # The C is right only for the full sizes, so --size does not apply.
    for name in options.names:
        if name in problems.REFERENCE:
            work = functools.partial(_beside_hand_tuned, name, options)
            try:
                yield isolated(work, LAZYTENSOR_NUM_THREADS=str(hand_tuned.THREADS))
            except RuntimeError as error:
                comparison = Comparison(name)
                comparison.record_failure("lazytensor or the C", error)
                yield comparison


def _beside_hand_tuned(name: str, options: Namespace) -> Comparison:
    contenders = host.lazytensor(options.backend, donate=True), hand_tuned.HAND_TUNED
    return compare(problems.load(name), contenders, options.rounds, options.check)


def tiny_call(options: Namespace) -> Iterator[Comparison]:
    x, y = workloads.normal(2, 8)
    problem = Problem("x * y + 1", lambda xp, _, data: (_tiny(*data),), 1000, (x,), (x, y))

    def repeated(call) -> Runner:
        def run():
            for _ in range(problem.iterations):
                result = call(x, y)
            return (result,)

        return Runner(run)

    def with_jax() -> Runner:
        import jax

        jax.config.update("jax_default_device", jax.devices("cpu")[0])
        compiled = jax.jit(_tiny)
        return repeated(lambda x, y: compiled(x, y).block_until_ready())

    # As users call it: finding the default back end is part of the cost.
    compiled = lt.jit(_tiny, backend=None if options.backend == "cpu" else options.backend)
    contenders = [Contender("lazytensor", lambda _: {"jit": lambda: repeated(compiled)})]
    if "numpy" in options.peers:
        contenders.append(Contender("NumPy", lambda _: {"eager": lambda: repeated(_tiny)}))
    if "jax" in options.peers:
        contenders.append(Contender("JAX", lambda _: {"jit": with_jax}, "jax"))
    yield compare(problem, contenders, options.rounds, options.check)


def _tiny(x, y):
    return x * y + 1


def neighbours(side: int) -> tuple[int, int]:
    """Sides 3% away: near enough to fit the same caches, far enough not to alias in them."""
    return side - side // 32, side + side // 32


def sweep(options: Namespace) -> Iterator[Comparison]:
    largest = np.inf if options.size == "full" else 100
    ours = host.lazytensor(options.backend)
    for kind in "heat", "lasso":
        for side in (side for side in DECADE_SIDES if side <= largest):
            yield _sweep_point(kind, side, [ours, host.NUMPY], options)
        for power in (side for side in POWER_OF_TWO_SIDES if side <= largest):
            # The three sizes take turns, so that a slow spell of the machine falls on all alike.
            sides = sorted([power, *neighbours(power)])
            one_turn = Namespace(**vars(options) | {"rounds": 1})
            rounds = [
                [_sweep_point(kind, side, [ours], one_turn) for side in sides]
                for _ in range(options.rounds)
            ]
            for turns in zip(*rounds, strict=True):
                yield min(turns, key=lambda turn: turn.seconds(ours.name) or 0)  # a failure shows


def _sweep_point(
    kind: str, side: int, contenders: list[Contender], options: Namespace
) -> Comparison:
    if kind == "heat":
        step, (state, data) = workloads.heat_step, workloads.make_heat(side)
    else:
        step, (state, data) = workloads.fista_step, workloads.make_lasso(side // 2, 2 * side)
    problem = Problem(f"{kind} {side}", step, SWEEP_ITERATIONS, state, data)
    comparison = compare(problem, contenders, options.rounds, options.check)
    comparison.facts = {
        "kind": kind,
        "side": side,
        "elements": side**2,
        # The inputs, the results and one more copy of the state.
        "bound_bytes": sum(array.nbytes for array in 3 * state + data),
    }
    if not comparison.lazytensor_failed:
        plan = problem.jit(options.backend).explain(state, data)
        comparison.facts["peak_bytes"] = plan.peak_bytes
    return comparison


def topic(name: str, options: Namespace) -> Iterator[Comparison]:
    is_full = options.size == "full"
    setting = topics.Setting(options.backend, is_full, options.rounds, options.check, options.names)
    return topics.measure(name, setting)


PARTS = {
    "peers": peers,
    "first-call": first_call,
    "hand": hand,
    "tiny-call": tiny_call,
    "sweep": sweep,
    **{name: functools.partial(topic, name) for name in topics.TOPICS},
}
