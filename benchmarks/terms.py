"""Proxes and operators beside those of ModOpt, PyLops and PyWavelets."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pywt
import scipy.ndimage
import scipy.optimize

import lazytensor as lt
from benchmarks.harness import Comparison
from benchmarks.isolation import environment
from benchmarks.peers.gpu import synchronise
from benchmarks.topics import Case, Setting, contender

TITLE = "Terms and operators"
ABOUT = (
    "Time for one prox, or for an operator and then its adjoint, in double precision. The "
    "wavelet case is a soft threshold between the transform and its inverse."
)

Map = Callable[[Any], Any]


def _case(
    setting: Setting,
    name: str,
    x: Any,
    ours: Any,
    oracle: Map,
    rival: str,
    build: Callable[[], Map],
) -> Case:
    """`ours` is a function and what it takes before x. `build` imports the rival."""

    def compiled() -> Callable[[], Any]:
        program, given = lt.jit(ours[0], backend=setting.backend), setting.placed((ours[1], x))

        def run() -> Any:
            result = program(*given)
            synchronise(setting.backend)
            return (result,)

        return run

    def theirs() -> Callable[[], Any]:
        function = build()
        return lambda: (function(x).reshape(x.shape),)

    package = {"PyWavelets": "pywt"}.get(rival, rival.lower())
    contenders = [contender("lazytensor", compiled), contender(rival, theirs, package)]
    return Case(name, 1, lambda: (oracle(x),), contenders, {})


def _prox(g: Any, x: Any) -> Any:
    return g.prox(x)


def _normal(A: Any, x: Any) -> Any:
    return A.H @ (A @ x)


def _modopt(name: str, *args: Any) -> Callable[[], Map]:
    def build() -> Any:
        from modopt.opt import proximity

        return getattr(proximity, name)(*args).op

    return build


def _pylops(make: Callable[[Any], Any]) -> Callable[[], Map]:
    def build() -> Map:
        with environment(CUPY_PYLOPS="0"):  # or importing it fails where CuPy has no GPU
            import pylops

        A = make(pylops)
        return lambda x: A.rmatvec(A.matvec(x.ravel()))

    return build


def _proxes(setting: Setting) -> Iterator[Case]:
    n = 200_000 if setting.is_full else 40
    v, weights, k = np.random.default_rng(0).standard_normal(n), np.linspace(2, 0, n), n // 10

    def ordered(v: Any) -> Any:
        order, sizes = np.argsort(-abs(v)), np.empty(n)
        sizes[order] = scipy.optimize.isotonic_regression(
            abs(v[order]) - weights, increasing=False
        ).x
        return np.sign(v) * np.maximum(sizes, 0)

    def supported(v: Any) -> Any:
        def shares(alpha: float) -> Any:
            return np.clip(alpha * abs(v) - 1, 0, 1)

        theta = shares(scipy.optimize.brentq(lambda alpha: shares(alpha).sum() - k, 0, 100))
        return v * theta / (theta + 1)

    ours, theirs = (_prox, lt.prox.OrderedL1(weights)), _modopt("OrderedWeightedL1Norm", weights)
    yield _case(setting, f"ordered L1, {n:,}", v, ours, ordered, "ModOpt", theirs)
    support, theirs = (_prox, lt.prox.KSupport(1, k)), _modopt("KSupportNorm", 1.0, k)
    yield _case(setting, f"k-support, {n:,}", v, support, supported, "ModOpt", theirs)


def _operators(setting: Setting) -> Iterator[Case]:
    n, rng = 512 if setting.is_full else 8, np.random.default_rng(0)
    x, points = rng.standard_normal((n, n)), rng.uniform(0, n - 1, (n * n // 2, 2))

    def spread(x: Any) -> Any:
        samples, image = scipy.ndimage.map_coordinates(x, points.T, order=1), np.zeros_like(x)
        for corner in np.ndindex(2, 2):
            nodes = points.astype(int) + corner
            np.add.at(image, tuple(nodes.T), samples * np.prod(1 - abs(points - nodes), 1))
        return image

    def thresholded(x: Any) -> Any:
        smooth, *details = pywt.swt2(x, "db2", 2, trim_approx=True, norm=True)
        bands = [tuple(band - band.clip(-0.1, 0.1) for band in level) for level in details]
        return pywt.iswt2([smooth - smooth.clip(-0.1, 0.1), *bands], "db2", norm=True)

    def shrink(W: Any, x: Any) -> Any:
        return W.H @ lt.prox.L1(0.1).prox(W @ x)

    ours: Any = _normal, lt.linop.DCT(x.shape)
    theirs = _pylops(lambda pylops: pylops.signalprocessing.DCT(x.shape))
    yield _case(setting, f"DCT {n}²", x, ours, lambda x: x, "PyLops", theirs)
    ours = _normal, lt.linop.Interpolation(x.shape, points)
    theirs = _pylops(lambda pylops: pylops.signalprocessing.Bilinear(points.T, x.shape))
    yield _case(setting, f"bilinear interpolation {n}²", x, ours, spread, "PyLops", theirs)
    ours, name = (shrink, lt.linop.UndecimatedWavelet(x.shape, "db2", 2)), f"undecimated db2 {n}²"
    yield _case(setting, name, x, ours, thresholded, "PyWavelets", lambda: thresholded)


def comparisons(setting: Setting) -> Iterator[Comparison]:
    for case in *_proxes(setting), *_operators(setting):
        yield setting.compare(case)
