"""What compiling costs: for many sizes of one program, and for large programs, cold and warm."""

import functools
import tempfile
import warnings
from collections.abc import Iterator, Sequence

import numpy as np

import lazytensor as lt
from benchmarks import markdown as md
from benchmarks import problems, topics
from benchmarks.harness import Comparison, seconds_of
from benchmarks.isolation import environment, isolated
from benchmarks.topics import Case, Setting, contender

TITLE = "New sizes and first calls"
ABOUT = (
    "Images of different sizes through one total-variation solver, from an empty cache. Then each "
    "workload's general binary, which serves all sizes, beside its specialised one. Last, "
    "the first calls of large programs in a new process, with an empty cache and with a full one."
)
STEPS = 100


def chambolle(image, weight, steps):
    px, py, gx, gy = (np.zeros_like(image) for _ in range(4))
    for _ in range(steps):
        d = -(px + py)
        d[1:] += px[:-1]
        d[:, 1:] += py[:, :-1]
        out = image + d
        gx[:-1], gy[:, :-1] = np.diff(out, axis=0), np.diff(out, axis=1)
        norm = 1 + np.sqrt(gx**2 + gy**2) * 0.25 / weight
        px, py = (px - 0.25 * gx) / norm, (py - 0.25 * gy) / norm
    return out


def _denoise_all(setting: Setting) -> Comparison:
    from skimage.restoration import denoise_tv_chambolle

    rng, ours, theirs = np.random.default_rng(0), [], []
    count, sides = (50, (128, 512)) if setting.is_full else (3, (40, 48))
    images = [rng.random(rng.integers(*sides, 2)) for _ in range(count)]
    solve, steps = lt.compile(chambolle, backend=setting.backend), STEPS if setting.is_full else 2
    peer = functools.partial(denoise_tv_chambolle, weight=0.1, eps=0, max_num_iter=steps)
    times = {
        "lazytensor": {"": seconds_of(lambda: ours.extend(solve(x, 0.1, steps) for x in images))},
        "scikit-image": {"": seconds_of(lambda: theirs.extend(map(peer, images)))},
    }
    problems.check_agreement(ours, theirs)
    name = f"{count} sizes, {steps} iterations, {lt.cache_info().compiles} compilations"
    return setting.judged(Comparison(name, times), {"scikit-image": 1})


def _generalised(setting: Setting, name: str) -> Case:
    problem = problems.load(name, "full" if setting.is_full else "odd")

    def built(**settings):
        solve, given = problem.jit(setting.backend), setting.placed((problem.state, problem.data))
        with environment(LAZYTENSOR_DISABLE="generalise", **settings):
            solve(*given)
        return functools.partial(solve, *given)

    general = contender("lazytensor", lambda: built(LAZYTENSOR_LARGEST_FIXED="32"))
    contenders = [general, contender("specialised", built)]
    return Case(
        f"{name}, general", problem.iterations, problem.eager, contenders, {"specialised": 0.8}
    )


def _sines(rng, n):
    def steps(x):
        for shift in [0.01 * k for k in range(n)]:
            x = lt.sin(x) + shift
        return x

    return functools.partial(lt.jit(steps), rng.random(1000))


def _listed_equations(rng, n):
    def rhs(t, y, p):
        return [lt.sin(y[k - 1]) * y[(k + 1) % n] - (1 + k / n) * y[k] for k in range(n)]

    return functools.partial(lt.ode.ensemble, rhs, (0, 1), rng.random((64, n)))


def _deep_network(rng, n):
    def loss(layers, x):
        for weights, bias in layers:
            x = lt.tanh(x @ weights + bias)
        return (x**2).mean()

    layers = [(rng.normal(size=(32, 32)) / 6, np.zeros(32)) for _ in range(n)]
    return functools.partial(lt.jit(lt.grad(loss)), layers, rng.normal(size=(128, 32)))


def _stacked_operators(rng, n):
    stack = lt.linop.VStack([lt.linop.Matrix(rng.normal(size=(10, 50))) for _ in range(n)])
    return functools.partial(lt.jit(lambda A, x: A.H @ (A @ x)), stack, rng.random(50))


LARGE = {
    "{} unrolled sines": (_sines, 100),
    "{} listed differential equations": (_listed_equations, 100),
    "The gradient of {} layers": (_deep_network, 40),
    "A VStack of {}": (_stacked_operators, 200),
}


def _first_call(make, n: int) -> float:
    call = make(np.random.default_rng(0), n)
    with warnings.catch_warnings(action="ignore"):
        return seconds_of(call) - seconds_of(call)


def comparisons(setting: Setting) -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as empty:
        yield isolated(functools.partial(_denoise_all, setting), LAZYTENSOR_CACHE_DIR=empty)
    for name in setting.names if setting.is_full else setting.names[:1]:
        yield setting.compare(_generalised(setting, name))
    for name, (make, n) in list(LARGE.items())[: None if setting.is_full else 1]:
        n = n if setting.is_full else 3
        with tempfile.TemporaryDirectory() as empty:
            settings = {"LAZYTENSOR_CACHE_DIR": empty, "LAZYTENSOR_BACKEND": setting.backend}
            work = functools.partial(isolated, functools.partial(_first_call, make, n), **settings)
            yield Comparison(name.format(n), facts={"cold": work(), "warm": work()})


def table(found: Sequence[Comparison]) -> str:
    starts = [c for c in found if "cold" in c.facts]
    rows = [[c.name, *(md.duration(c.facts[x]) for x in ("cold", "warm"))] for c in starts]
    others = topics.speedups([c for c in found if c not in starts])
    return md.paragraphs(others, md.table(["Program", "Cold", "Warm"], rows))
