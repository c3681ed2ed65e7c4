"""`sde`: an ensemble of stochastic paths, in fixed steps."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import lazytensor as lt
from codegen.graph import ops
from codegen.graph.node import toposort
from lazytensor import Tensor
from lazytensor._arguments import one_of
from lazytensor._language import nests, scope
from lazytensor._language.errors import public
from lazytensor._language.records import STATIC
from lazytensor._language.sources import Named
from lazytensor.ode import _arguments, _model
from lazytensor.ode._problem import TIME, Member, Rhs
from lazytensor.ode._solution import NON_FINITE, SUCCESS, UNSTABLE, Status
from lazytensor.ode._sparsity import pattern_of
from lazytensor.ode._stochastic import STEPPERS, Equation, Noise, Stepper, bridged
from lazytensor.ode._timetable import Samples, Timetable

MOST_STEPS = 2**31 - 2
SLIVER = 1e-6  # of a step, which is joined to the one before
UNSTABLE_STEPS = 4  # in a row, at which a path has failed


@dataclass(frozen=True, eq=False)
class Paths:
    """What `sde` gives. Every field has a leading member axis.

    Attributes:
        y_end: The state at the end of the span; NaN if the path failed.
        w_end: The Brownian motions there, which start at zero.
        ys: The state at each time of `t_eval`, or None.
        success: Whether the path stayed finite and stable.
        status: "success", "non_finite", or "unstable" if `dt` is too long for the drift.
    """

    y_end: Any
    w_end: Any
    ys: Any
    success: Any
    status: Status


@dataclass(frozen=True)
class _Settings:
    drift: Rhs
    diffusion: Rhs
    method: str
    dt: Any
    key: Any
    members: Any
    count: int | None = field(metadata=STATIC)  # of the members, if they have no numbers given


class _Stability(NamedTuple):
    """Both methods blow up where one step's drift pulls a move back by more than twice itself."""

    y: Tensor
    drift: Tensor
    run: Tensor  # of such steps

    def after(self, y: Tensor, drift: Tensor, h: Tensor) -> "_Stability":
        move = y - self.y
        excess = ((drift - self.drift) * h.astype(y.real.dtype) + 2 * move) * move.conj()
        goes_on = (lt.sum(excess.real) < 0) | (self.run >= UNSTABLE_STEPS)
        return _Stability(y, drift, lt.where(goes_on, self.run + 1, 0))


class _Walk(NamedTuple):
    y: Tensor
    w: Tensor
    samples: Samples | None
    stability: _Stability


def _spread_of(value: Any, y: Tensor) -> Tensor:
    if value is None:
        raise TypeError("The diffusion returned None.\nIt must return the factor of dW.")
    g = lt.asarray(value)
    if g.shape not in ((), y.shape) and g.shape[:-1] != y.shape:
        raise ValueError(
            f"The diffusion gives the shape {g.shape} for a state of shape {y.shape}.\n"
            "Give one value for each state's own noise, or add a last axis for shared noises."
        )
    if g.dtype.kind == "c" and y.dtype.kind != "c":
        raise TypeError("The diffusion is complex, but y0 is real.\nMake y0 complex.")
    return (g if g.ndim else lt.broadcast_to(g, y.shape)).astype(y.dtype)


def _stepper(name: str, model: _model.Model, operands: Sequence[Tensor]) -> Stepper:
    """SRIW1 has no Lévy areas, and so only suits noises that do not act on each other."""
    (diffusion,), y = model.events, model.rhs.params[1]
    shape = diffusion.outputs[0].shape
    if name == "euler" or (shape != y.shape and shape[-1] == 1):
        return STEPPERS["sriw1" if name == "auto" else name]
    pattern = pattern_of(diffusion, [x._node for x in operands], through_steps=True)
    if pattern is not None:
        rows, columns = pattern.nonzero()
        if np.array_equal(rows, columns) if shape == y.shape else not len(rows):
            return STEPPERS["sriw1"]
    if name == "sriw1":
        raise ValueError(
            '"sriw1" needs a single noise, a diffusion that does not depend on the state, or one '
            'whose entries each depend only on their own state.\nUse "euler" or "auto".'
        )
    return STEPPERS["euler"]


def _path(settings: _Settings, given: Member, number: Tensor) -> Paths:
    (t0, t1), y0, p, t_eval, _ = given.typed()
    functions = (settings.drift, _model.slope_of), (settings.diffusion, _spread_of)
    model, operands = _model.traced_together(functions, y0, p)
    f, g = (functools.partial(_model.call, x, operands) for x in (model.rhs, *model.events))
    shape = model.events[0].outputs[0].shape
    equation, stepper = (
        Equation(f, g, shape != y0.shape),
        _stepper(settings.method, model, operands),
    )
    w0 = lt.zeros(shape[-1:] if equation.is_matrix else shape, np.finfo(y0.dtype).dtype)
    key, dt = lt.random.fold_in(settings.key, number), lt.asarray(settings.dt).astype(TIME)

    steps = lt.maximum(lt.ceil((t1 - t0) / dt - SLIVER), t1 > t0)
    is_sound = (t0 <= t1) & (dt > 0) & (steps <= MOST_STEPS)
    count = lt.where(is_sound, steps, 0).astype(int)
    table = None if t_eval is None or not t_eval.size else Timetable(t_eval, lt.ones(()))

    def advance(k: Tensor, walk: _Walk) -> _Walk:
        t, later = t0 + k * dt, lt.where(k + 1 < count, t0 + (k + 1) * dt, t1)
        noise, h = Noise.of(key, k, w0), later - t
        y, samples = stepper(equation, t, walk.y, h, noise), walk.samples

        def at(time: Tensor) -> Tensor:
            x = Noise.of(key, k + 2**31, w0).end
            return bridged(equation, t, (walk.y, y), h, (time - t) / h, x)

        samples = samples.extended(table, t, later, at) if samples and table else None
        stability = walk.stability.after(walk.y, f(t, walk.y), h)
        return _Walk(y, walk.w + lt.sqrt(h).astype(w0.dtype) * noise.end, samples, stability)

    samples = Samples.blank(table, y0).extended(table, t0, t0, lambda _: y0) if table else None
    start = _Walk(y0, w0, samples, _Stability(y0, lt.zeros_like(y0), lt.zeros((), int)))
    y, w, samples, stability = lt.fori_loop(0, count, advance, start)
    is_finite = is_sound & lt.all(lt.isfinite(y))  # a sum never comes back from infinity
    success = is_finite & (stability.run < UNSTABLE_STEPS)
    status = Status(
        lt.select([success, is_finite], [SUCCESS, UNSTABLE], NON_FINITE).astype(np.int32)
    )
    ys = samples.ys if samples else None if t_eval is None else y[None][:0]
    return Paths(lt.where(success, y, lt.nan), w, ys, success, status)


def _paths(settings: _Settings, given: Member, over: tuple[str, ...]) -> Paths:
    leaves: list[Any] = []
    structure = nests.flatten(given, leaves)
    axes = _arguments.member_axes(given, over) if over else [None] * len(leaves)
    found = next((len(x) for x, axis in zip(leaves, axes, strict=True) if axis == 0), None)
    numbers = settings.members
    if numbers is None:
        numbers = lt.arange(found if settings.count is None else settings.count)
    if found not in (None, len(numbers)):
        raise ValueError(f"members names {len(numbers)} paths, but over={over} has {found}.")
    shared = dataclasses.replace(settings, members=None)

    def one(number: Tensor, *own: Any) -> Paths:
        return _path(shared, nests.unflatten(structure, iter(own)), number)

    paths: Paths = lt.vmap(one, [0, *axes])(numbers, *leaves)
    return paths


@functools.cache
def _compiled(backend: str | None) -> Callable[..., Paths]:
    return lt.jit(_paths, backend=backend)


def _members(members: Any, over: tuple[str, ...]) -> tuple[Any, int | None]:
    """Their numbers, or how many there are."""
    if members is None:
        if not over:
            raise ValueError("sde needs members=, or over= for what differs between them.")
        return None, None
    numbers = members if isinstance(members, Tensor) else np.asarray(members)
    if numbers.dtype.kind not in "iu" or numbers.ndim > 1:
        raise TypeError(f"members must be a count, or a list of integers, not {members!r}.")
    if not numbers.ndim and operator.index(members) < 0:
        raise ValueError(f"members must not be negative, but is {members}.")
    return (numbers, None) if numbers.ndim else (None, operator.index(members))


def _check_steps(t_span: tuple[Any, Any], dt: Any) -> None:
    if all(isinstance(x, float) for x in (*t_span, dt)):
        if t_span[1] < t_span[0]:
            raise ValueError(f"t_span is {t_span}, but an Itô equation only runs forwards.")
        if not (t_span[1] - t_span[0]) / dt <= MOST_STEPS or dt == np.inf:
            raise ValueError(f"dt={dt} must divide {t_span} into at most {MOST_STEPS:,} steps.")


def _is_at_hand(key: Tensor) -> bool:
    """`lt.random.key` gives a tensor, which alone should not make the solve lazy."""
    sources = map(ops.source_of, toposort([key._value]))
    return not scope.current() and not any(isinstance(x, Named) for x in sources)


@public
def sde(
    drift: Rhs,
    diffusion: Rhs,
    t_span: Any,
    y0: Any,
    p: Any = None,
    *,
    dt: Any,
    key: Any,
    members: Any = None,
    over: str | Sequence[str] = (),
    method: str = "auto",
    t_eval: Any = None,
    backend: str | None = None,
) -> Paths:
    """Paths of the Itô equation dy = drift(t, y, p) dt + diffusion(t, y, p) dW.

    A member's Brownian increments depend only on `key` and its number. They are the same for each
    method, and whatever the other members, the parameters and `t_eval` are.

    Args:
        diffusion: Gives a number or the state's shape, where each state has its own noise. With a
            further last axis, it is the matrix by which that many noises drive all the states.
        dt: The step. The last one is cut short at the end of the span.
        key: From `lt.random.key`, or an integer seed.
        members: How many paths there are, or their numbers, as in `range(1000, 2000)`.
        over: Those of "y0", "p", "t_span" and "t_eval" that have a leading member axis.
        method: "euler" (Euler-Maruyama, strong order 0.5), "sriw1" (1.5), or "auto", which is
            "sriw1" where the noise allows it.
        t_eval: Ordered times at which to sample `ys`. They do not change the steps. Between
            steps, a sample has the variance of a Brownian bridge.
    """
    for name, function in ("drift", drift), ("diffusion", diffusion):
        if not callable(function):
            raise TypeError(f"{name} must be a function of (t, y, p), not {function!r}.")
    if dt is None or key is None:
        raise TypeError("sde needs a step dt and a key, not None.")
    one_of(("auto", *STEPPERS), method, "method")
    over = _arguments.names(over) if over else ()
    given, dt = (
        _arguments.member(Member(t_span, y0, p, t_eval, None), over),
        _arguments.step("dt", dt),
    )
    _check_steps(given.t_span, dt)
    if isinstance(key, int | np.integer):
        key = np.array(divmod(int(key) % 2**64, 2**32), np.uint32)
    elif isinstance(key, Tensor) and _is_at_hand(key):
        key = np.asarray(key)
    drift, diffusion = map(_arguments.opened, (drift, diffusion))
    settings = _Settings(drift, diffusion, method, dt, key, *_members(members, over))
    return _compiled(backend)(settings, given, over)
