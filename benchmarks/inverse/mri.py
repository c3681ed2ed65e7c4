"""Wavelet MRI against ModOpt and SigPy.

All contenders solve one problem in one precision, and each answer is checked before it is timed.
"""

import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pywt
import scipy.fft

import lazytensor as lt
from benchmarks.harness import Comparison, Contender, Runner, compare
from benchmarks.peers.gpu import synchronise
from benchmarks.workloads import Arrays

WAVELET, LEVEL, WEIGHT = "db4", 3, 0.01


def _as_reals(array: Any) -> Arrays:
    """The harness compares real arrays."""
    array = lt.to_host(array)
    return array.real, array.imag


def _placed(nest: Any, backend: str) -> Any:
    return lt.to_device(nest, backend) if backend.startswith("cuda") else nest


def _ours(form: str, backend: str, prepare: Callable[[], Callable[[], Any]]) -> Contender:
    def build() -> Runner:
        call = prepare()

        def run() -> Any:
            result = call()
            synchronise(backend)
            return result

        return Runner(run, _as_reals)

    return Contender("lazytensor", lambda _: {form: build})


def _extrapolations() -> Iterator[float]:
    """Beck and Teboulle's momentum."""
    t = 1.0
    while True:
        previous, t = t, (1 + (1 + 4 * t * t) ** 0.5) / 2
        yield (previous - 1) / t


class Scan(NamedTuple):
    """Undersampled k-space, with the transforms as a user of ModOpt or SigPy would write them."""

    name: str
    iterations: int
    mask: np.ndarray
    kspace: np.ndarray
    slices: list  # of the wavelet bands

    @classmethod
    def of_discs(cls, side: int, iterations: int) -> "Scan":
        rng = np.random.default_rng(0)
        y, x = np.indices((side, side)) / side - 0.5
        discs = rng.uniform(-0.3, 0.3, (12, 3))
        image = sum(np.hypot(y - a, x - b) < abs(radius) for a, b, radius in discs) / 4
        mask = rng.random((side, side)) < 0.15 + np.exp(-((np.hypot(y, x) / 0.18) ** 2))
        slices = pywt.coeffs_to_array(pywt.wavedec2(image, WAVELET, "periodization", LEVEL))[1]
        scan = cls(f"wavelet MRI {side}²", iterations, mask, image, slices)
        return scan._replace(kspace=scan.sample((image * np.exp(2j * x)).astype("complex64")))

    def sample(self, x: np.ndarray) -> np.ndarray:
        return self.mask * scipy.fft.fftshift(scipy.fft.fft2(scipy.fft.ifftshift(x), norm="ortho"))

    def fill(self, y: np.ndarray) -> np.ndarray:
        return scipy.fft.fftshift(scipy.fft.ifft2(scipy.fft.ifftshift(self.mask * y), norm="ortho"))

    def analyse(self, x: np.ndarray) -> np.ndarray:
        return pywt.coeffs_to_array(pywt.wavedec2(x, WAVELET, "periodization", LEVEL))[0]

    def synthesise(self, c: np.ndarray) -> np.ndarray:
        # ModOpt's threshold widens to double, which would slow all that follows.
        bands = pywt.array_to_coeffs(c.astype("complex64", copy=False), self.slices, "wavedec2")
        return pywt.waverec2(bands, WAVELET, "periodization")

    def eager(self) -> Arrays:
        x = z = np.zeros_like(self.kspace)
        for momentum in itertools.islice(_extrapolations(), self.iterations):
            c = self.analyse(z - self.fill(self.sample(z) - self.kspace))
            x, old = self.synthesise(c * (1 - WEIGHT / np.maximum(abs(c), WEIGHT))), x
            z = x + momentum * (x - old)
        return _as_reals(x)


def _lazytensor(scan: Scan, backend: str) -> Callable[[], Any]:
    mask, kspace, start = _placed((scan.mask, scan.kspace, np.zeros_like(scan.kspace)), backend)
    A = lt.linop.Diagonal(mask) @ lt.linop.FFT(mask.shape, centered=True)
    f = lt.loss.LeastSquares(A, kspace)
    g = lt.prox.L1(WEIGHT) @ lt.linop.Wavelet(mask.shape, WAVELET, LEVEL)
    options = {"max_iter": scan.iterations, "tol": 0, "restart": None, "backend": backend}
    return lambda: lt.solvers.fista(f, g, start, step=1.0, **options).x


def _modopt(scan: Scan) -> Runner:
    from modopt.opt import algorithms, gradient, linear, proximity

    W = linear.LinearParent(scan.analyse, scan.synthesise)
    shrink = proximity.SparseThreshold(linear.Identity(), np.float32(WEIGHT))

    def run() -> np.ndarray:
        momenta = _extrapolations()  # its own sequence is not the paper's
        solver = algorithms.ForwardBackward(
            np.zeros_like(scan.kspace),
            gradient.GradBasic(scan.kspace.copy(), scan.sample, scan.fill, verbose=False),
            proximity.LinearCompositionProx(W, shrink),
            cost=None,
            lambda_update=lambda _: 1 + next(momenta),
            lambda_param=1 + next(momenta),
            auto_iterate=False,
            progress=False,
        )
        solver.iterate(scan.iterations)
        return solver._x_new  # `x_final` is the extrapolated point

    return Runner(run, _as_reals)


def _sigpy(scan: Scan) -> Runner:
    with warnings.catch_warnings(action="ignore"):  # about GPU libraries
        import sigpy

    shape = scan.mask.shape
    A = sigpy.linop.Multiply(shape, scan.mask) * sigpy.linop.FFT(shape)

    def prox(step: float, x: np.ndarray) -> np.ndarray:
        # Its own wavelet pads with zeros, which is more work and another problem.
        return scan.synthesise(sigpy.soft_thresh(np.float32(step * WEIGHT), scan.analyse(x)))

    def run() -> np.ndarray:
        x = np.zeros_like(scan.kspace)
        solver = sigpy.alg.GradientMethod(
            lambda x: A.H(A(x) - scan.kspace), x, 1.0, prox, accelerate=True
        )
        for _ in range(scan.iterations):
            solver.update()
        return x

    return Runner(run, _as_reals)


def wavelet_mri(
    backend: str, rounds: int, check: bool = True, side: int = 256, iterations: int = 100
) -> Comparison:
    """Seconds per FISTA iteration in complex64, with a fixed step and no cost evaluation."""
    scan = Scan.of_discs(side, iterations)
    contenders = [
        _ours("fista", backend, lambda: _lazytensor(scan, backend)),
        Contender("ModOpt", lambda _: {"ForwardBackward": lambda: _modopt(scan)}, "modopt"),
        Contender("SigPy", lambda _: {"GradientMethod": lambda: _sigpy(scan)}, "sigpy"),
    ]
    return compare(scan, contenders, rounds, check)
