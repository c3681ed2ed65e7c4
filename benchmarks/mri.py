"""The NUFFT against FINUFFT, and radial multi-coil MRI against FINUFFT with SciPy's CG."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import linalg

import lazytensor as lt
from benchmarks.harness import Comparison, Contender, Runner, compare
from benchmarks.peers.gpu import synchronise
from benchmarks.topics import Setting

TITLE = "MRI"
ABOUT = (
    "Time per planned transform on radial spokes. FINUFFT has the loosest tolerance that leaves at "
    "most twice our error, as widths are whole, and its better number of threads. The "
    "reconstruction is timed from the points, maps and samples to the image, with our default "
    "arguments and SciPy's. There FINUFFT has a tolerance of 1e-4, and each answer's objective is "
    "checked against that of a tighter solve. As it is long, it has one turn, after a warm-up."
)
ACCURACIES = ("complex64", 1e-3), ("complex128", 1e-8)  # FINUFFT's single stops near 2e-5
THREADS = {"one thread": 1, "all threads": 0}
COILS, CHECKED = 8, 200


def spokes(side: int, rank: int, count: int) -> np.ndarray:
    """At golden angles, with two samples to a cell."""
    turns = np.arange(count) * (5**0.5 - 1) / 2
    if rank == 2:
        directions = np.stack([np.cos(np.pi * turns), np.sin(np.pi * turns)], 1)
    else:
        height = (np.arange(count) + 0.5) / count
        ring = np.sqrt(1 - height**2) * np.exp(2j * np.pi * turns)
        directions = np.stack([ring.real, ring.imag, height], 1)
    radii = np.linspace(-np.pi, np.pi, 2 * side, endpoint=False)
    return (directions[:, None] * radii[:, None]).reshape(-1, rank)


def _noise(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    real, imaginary = np.random.default_rng(0).standard_normal((2, *shape))
    return (real + 1j * imaginary).astype(dtype)


def _finished(call: Callable[[], Any], backend: str) -> Any:
    result = call()
    synchronise(backend)
    return result


class Transform(NamedTuple):
    """One NUFFT, with some of its answer by direct summation."""

    name: str
    points: np.ndarray
    shape: tuple[int, ...]
    is_adjoint: bool
    given: np.ndarray
    places: np.ndarray
    exact: np.ndarray
    iterations: int = 1

    @classmethod
    def radial(cls, side: int, rank: int, count: int, dtype: str, is_adjoint: bool) -> "Transform":
        points, shape = spokes(side, rank, count).astype(np.finfo(dtype).dtype), (side,) * rank
        given = _noise((len(points),) if is_adjoint else shape, dtype)
        size = side**rank if is_adjoint else len(points)
        places = np.random.default_rng(1).choice(size, min(size, CHECKED), replace=False)
        modes, angles = np.arange(side) - side // 2, points.astype(float)
        if is_adjoint:
            chosen = modes[np.transpose(np.unravel_index(places, shape))]
            exact = [np.exp(1j * (angles @ mode)) @ given for mode in chosen]
        else:
            waves, wide = np.exp(-1j * angles[places, ::-1, None] * modes), given.astype(complex)
            exact = [functools.reduce(np.dot, each, wide) for each in waves]
        name = (
            f"NUFFT type {2 - is_adjoint}, {side}{'²³'[rank - 2]}, {len(points):,} points, {dtype}"
        )
        return cls(name, points, shape, is_adjoint, given, places, np.array(exact))

    def eager(self) -> None:
        """Each contender's error is checked as it is built."""

    def error(self, result: Any) -> float:
        found = lt.to_host(result).ravel()[self.places]
        return float(np.linalg.norm(found - self.exact) / np.linalg.norm(self.exact))


def _finufft(case: Transform, threads: int, facts: dict[str, float]) -> Runner:
    import finufft

    for eps in facts["error"] * 2.0 ** np.arange(4, -4, -0.5):
        kind, dtype = 1 if case.is_adjoint else 2, case.given.dtype
        plan = finufft.Plan(kind, case.shape, eps=min(eps, 0.1), dtype=dtype, nthreads=threads)
        plan.setpts(*case.points.T.copy())
        facts["finufft_error"] = case.error(plan.execute(case.given))
        if facts["finufft_error"] <= 2 * facts["error"]:
            return Runner(functools.partial(plan.execute, case.given))
    raise ValueError(f"it gets no nearer than {facts['finufft_error']:.1e}")


def _transform(case: Transform, eps: float, setting: Setting) -> Comparison:
    facts = {"error": eps}

    def ours() -> Runner:
        A = lt.linop.NUFFT(case.points, case.shape, eps)
        arguments = setting.placed((A.H if case.is_adjoint else A, case.given))
        call = functools.partial(lt.jit(lambda A, x: A @ x, backend=setting.backend), *arguments)
        facts["error"] = case.error(call())
        if not facts["error"] <= eps:
            raise ValueError(f"its error is {facts['error']:.1e}, but {eps} was asked for")
        return Runner(functools.partial(_finished, call, setting.backend))

    forms = {form: functools.partial(_finufft, case, n, facts) for form, n in THREADS.items()}
    contenders = [
        Contender("lazytensor", lambda _: {"jit": ours}),
        Contender("FINUFFT", lambda _: forms, "finufft"),
    ]
    comparison = compare(case, contenders, setting.rounds, setting.check)
    if "finufft_error" in facts:
        comparison.notes.append("error {error:.1e}, FINUFFT's {finufft_error:.1e}".format(**facts))
    return setting.judged(comparison, {"FINUFFT": 1})


class Scan(NamedTuple):
    """Minimises |Ax - samples|^2 + weight |x|^2, by conjugate gradients on the normal equations."""

    name: str
    points: np.ndarray
    maps: np.ndarray
    samples: np.ndarray
    weight: float
    iterations: int = 1

    @classmethod
    def of_discs(cls, side: int) -> "Scan":
        y, x = np.indices((side, side)) / side - 0.5
        discs = np.random.default_rng(0).uniform(-0.3, 0.3, (12, 3))
        image = sum(np.hypot(y - a, x - b) < abs(radius) for a, b, radius in discs) / 4
        maps = 1 / (x + 1j * y - 0.9 * np.exp(2j * np.pi * np.arange(COILS) / COILS)[:, None, None])
        maps = (maps / np.linalg.norm(maps, axis=0)).astype("complex64")
        points = spokes(side, 2, side // 2).astype("float32")
        samples = lt.linop.SENSE(maps, points=points) @ image.astype("complex64")
        samples = samples + 0.01 * side * _noise(samples.shape, "complex64")
        name = f"radial MRI {side}², {COILS} coils, {side // 2} spokes"
        return cls(name, points, maps, samples, 0.1 * len(points))

    def eager(self) -> tuple[()]:
        """No array is compared, but each contender's objective is checked as it is fetched."""
        return ()

    def objective(self, x: Any) -> float:
        x = lt.to_host(x).astype(complex).reshape(self.maps.shape[1:])
        residual = lt.linop.SENSE(self.maps, points=self.points, eps=1e-9) @ x - self.samples
        return float(np.linalg.norm(residual) ** 2 + self.weight * np.linalg.norm(x) ** 2)

    def by_lazytensor(self, **options: Any) -> Any:
        A = lt.linop.SENSE(self.maps, points=self.points)
        normal = A.H @ A + self.weight * lt.linop.Identity(A.input_shape)
        return lt.solvers.cg(normal, A.H @ self.samples, **options).x

    def by_finufft(self, threads: int) -> np.ndarray:
        import finufft

        shape, conjugates = self.maps.shape[1:], self.maps.conj()
        forward, back = (
            finufft.Plan(kind, shape, COILS, 1e-4, dtype="complex64", nthreads=threads)
            for kind in (2, 1)
        )
        for plan in forward, back:
            plan.setpts(*self.points.T.copy())

        def adjoint(y: np.ndarray) -> np.ndarray:
            return (conjugates * back.execute(y)).sum(0).ravel()

        def normal(x: np.ndarray) -> np.ndarray:
            return adjoint(forward.execute(self.maps * x.reshape(shape))) + self.weight * x

        b = adjoint(self.samples)
        return linalg.cg(linalg.LinearOperator((b.size,) * 2, normal, dtype=b.dtype), b)[0]


def _reconstruction(scan: Scan, setting: Setting) -> Comparison:
    @functools.cache
    def least() -> float:
        return scan.objective(scan.by_lazytensor(tol=1e-6, backend=setting.backend))

    def checked(x: Any) -> tuple[()]:
        if not (excess := scan.objective(x) / least() - 1) <= 1e-3:
            raise ValueError(f"its objective is too large by a share of {excess:.1e}")
        return ()

    def form(solve: Callable[..., Any], **options: Any) -> Callable[[], Runner]:
        return lambda: Runner(functools.partial(solve, **options), checked)

    ours = {"cg": form(scan.by_lazytensor, backend=setting.backend)}
    theirs = {name: form(scan.by_finufft, threads=n) for name, n in THREADS.items()}
    contenders = [
        Contender("lazytensor", lambda _: ours),
        Contender("FINUFFT and SciPy", lambda _: theirs, "finufft"),
    ]
    comparison = compare(scan, contenders, 1, setting.check)
    return setting.judged(comparison, {"FINUFFT and SciPy": 3})


def comparisons(setting: Setting) -> Iterator[Comparison]:
    yield _reconstruction(Scan.of_discs(256 if setting.is_full else 8), setting)
    sizes = [(256, 2, 64), (64, 3, 1024)] if setting.is_full else [(8, 2, 4)]
    accuracies = ACCURACIES if setting.is_full else ACCURACIES[:1]
    for size, (dtype, eps), is_adjoint in itertools.product(sizes, accuracies, (False, True)):
        yield _transform(Transform.radial(*size, dtype, is_adjoint), eps, setting)
