"""The operators and solvers beside the libraries that their users have now."""

from collections.abc import Iterator

from benchmarks.harness import Comparison
from benchmarks.inverse import by_hand, solvers
from benchmarks.topics import Setting

TITLE = "Inverse problems"
ABOUT = (
    "Time per iteration at equal precision, with set-up and monitoring included. Each "
    "contender runs the same iteration and must reach the same iterate. A speed-up of 0.87 over a "
    "loop written by hand means 1.15 times its time."
)


def comparisons(setting: Setting) -> Iterator[Comparison]:
    for make in *solvers.CASES, *by_hand.CASES:
        yield setting.compare(make(setting))

    try:
        from benchmarks.inverse import mri
    except ModuleNotFoundError as error:
        yield Comparison("MRI", notes=[f"skipped: {error.name} is not installed"])
        return
    side, iterations = (256, 100) if setting.is_full else (16, 3)
    common = setting.backend, setting.rounds, setting.check, side
    yield setting.judged(mri.wavelet_mri(*common, iterations), {"ModOpt": 6, "SigPy": 6})
