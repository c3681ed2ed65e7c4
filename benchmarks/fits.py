"""Times bounded fits of many small curves, beside a SciPy loop and the same method in JAX."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.optimize

import lazytensor as lt
from benchmarks.harness import Comparison, Runner, best_times, require
from benchmarks.topics import Setting

TITLE = "Fits"
ABOUT = (
    "Bounded fits of four parameters to each of 100,000 noisy curves of 16 points, in float64 and "
    "with default tolerances. Times are per curve, and SciPy's `curve_fit` is timed on a sample of "
    "200. There, every contender must bring 98% of the costs within 1e-6 of what SciPy finds at "
    "its tightest tolerances. JAX takes 25,600 of the curves in batches of 16 or 128, whichever is "
    "faster, since one `vmap` would wait for the slowest of all the curves."
)

JUDGED, CLOSE, SHARE = 200, 1e-6, 0.98
BATCHES, MAPPED = (16, 128), 25_600


def diffusion(xp, b, signal, fraction, fast, slow):
    """Intravoxel incoherent motion: Le Bihan et al., Radiology 168 (1988)."""
    return signal * (fraction * xp.exp(-b * fast) + (1 - fraction) * xp.exp(-b * slow))


def peak(xp, x, height, centre, width, floor):
    return height / (1 + ((x - centre) / width) ** 2) + floor


class Curves(NamedTuple):
    name: str
    model: Callable
    x: np.ndarray
    truths: tuple[list[float], list[float]]  # the range from which they are drawn
    noise: float
    p0: list[float]
    bounds: tuple[list[float], list[float]]

    def data(self, count: int) -> np.ndarray:
        rng = np.random.default_rng(0)
        exact = self.model(np, self.x, *rng.uniform(*self.truths, (count, 4)).T[:, :, None])
        return exact + self.noise * rng.standard_normal(exact.shape)

    def costs(self, parameters: np.ndarray, y: np.ndarray) -> np.ndarray:
        return ((self.model(np, self.x, *parameters[: len(y)].T[:, :, None]) - y) ** 2).sum(axis=1)


VOXELS = Curves(
    "Diffusion MRI voxels",
    diffusion,
    np.array([0.0, 10, 20, 30, 40, 60, 80, 100, 150, 200, 300, 400, 500, 600, 800, 1000]),
    ([500, 0.05, 0.01, 5e-4], [1500, 0.35, 0.08, 2e-3]),
    20.0,
    [1000, 0.15, 0.03, 1e-3],
    ([0, 0, 3e-3, 1e-4], [5000, 0.7, 0.3, 3e-3]),
)
PEAKS = Curves(
    "Spectral peaks",
    peak,
    np.linspace(-4, 4, 16),
    ([50, -1, 0.6, 0], [200, 1, 1.5, 10]),
    3.0,
    [100, 0.1, 1, 5],
    ([0, -3, 0.1, 0], [1000, 3, 5, 100]),
)


def _ours(curves: Curves, y: np.ndarray, setting: Setting) -> Runner:
    model, y = functools.partial(curves.model, np), setting.placed(y)
    options = {"bounds": curves.bounds, "backend": setting.backend}
    return Runner(
        lambda: lt.solvers.curve_fit(model, curves.x, y, curves.p0, **options).x, lt.to_host
    )


def _scipy(curves: Curves, y: np.ndarray, **options: float) -> Runner:
    model = functools.partial(curves.model, np)
    fit = functools.partial(scipy.optimize.curve_fit, bounds=curves.bounds, **options)
    return Runner(lambda: [fit(model, curves.x, row, curves.p0)[0] for row in y], np.array)


def _jax(curves: Curves, y: np.ndarray, batch: int, platform: str) -> Runner:
    require("jax")
    import jax

    from benchmarks.peers.jax_fits import fitter

    with jax.enable_x64(True):
        arrays = (np.array(each, float) for each in (curves.p0, *curves.bounds))
        fit = fitter(curves.model, curves.x, *arrays, tol=1e-7, max_iter=2000)
        y = jax.device_put(y, jax.devices(platform)[0])
        each = jax.jit(lambda y: jax.lax.map(fit, y, batch_size=batch)).lower(y).compile()

    def run():
        with jax.enable_x64(True):
            return each(y).block_until_ready()

    return Runner(run, np.asarray)


def compare(curves: Curves, setting: Setting) -> Comparison:
    y = curves.data(100_000 if setting.is_full else 8)
    sample, comparison = y[:JUDGED], Comparison(curves.name)
    best = _scipy(curves, sample, ftol=1e-15, xtol=1e-15, gtol=1e-15, max_nfev=10_000)
    goals = (1 + CLOSE) * curves.costs(best.fetch(best.run()), sample)
    entrants = {
        ("lazytensor", "", len(y)): functools.partial(_ours, curves, y, setting),
        ("SciPy loop", "", len(sample)): functools.partial(_scipy, curves, sample),
    }
    on_gpu = setting.backend == "cuda"
    part = y if on_gpu else y[:MAPPED]
    for batch in ((2**12, len(y)) if on_gpu else BATCHES) * setting.is_full:
        build = functools.partial(_jax, curves, part, batch, "gpu" if on_gpu else "cpu")
        entrants["JAX", f"batches of {batch}", len(part)] = build
    runners = {}
    for (name, form, count), build in entrants.items():
        try:
            runner = build()
            share = np.mean(curves.costs(runner.fetch(runner.run()), sample) <= goals)
            if setting.check and share < SHARE:
                raise AssertionError(f"only {share:.1%} of its costs are as low as they should be")
        except Exception as error:
            comparison.record_failure(name, error, form)
        else:
            runners[name, form, count] = runner
            comparison.facts[name] = {"share": float(share)}
    for (name, form, count), seconds in best_times(runners, setting.rounds).items():
        comparison.times.setdefault(name, {})[form] = seconds / count
    return comparison


def comparisons(setting: Setting) -> Iterator[Comparison]:
    yield setting.judged(compare(VOXELS, setting), {"SciPy loop": 1000, "JAX": 10})
    if setting.is_full:
        yield compare(PEAKS, setting)
