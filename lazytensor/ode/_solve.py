"""`solve` and `ensemble`: the solve of one member, compiled, and mapped over many."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import lazytensor as lt
from lazytensor._language import nests
from lazytensor._language.errors import public
from lazytensor.ode import _arguments
from lazytensor.ode._derivatives import solved
from lazytensor.ode._events import Event
from lazytensor.ode._problem import Limits, Member, Rhs, Settings
from lazytensor.ode._solution import Solution


def _integrate(settings: Settings, given: Member, over: tuple[str, ...]) -> Solution:
    if not over:
        return solved(settings, given)
    leaves: list[Any] = []
    structure = nests.flatten(given, leaves)

    def one(*own: Any) -> Solution:
        return solved(settings, nests.unflatten(structure, iter(own)))

    solution: Solution = lt.vmap(one, _arguments.member_axes(given, over))(*leaves)
    return solution


@functools.cache
def _compiled(backend: str | None) -> Callable[..., Solution]:
    return lt.jit(_integrate, backend=backend)


def _run(
    rhs: Rhs, given: Member, over: tuple[str, ...], backend: str | None, **options: Any
) -> Solution:
    given = _arguments.member(given, over)
    settings = _arguments.settings(rhs, given, over, **options)
    return _compiled(backend)(settings, given, over)


@public
def solve(
    rhs: Rhs,
    t_span: Any,
    y0: Any,
    p: Any = None,
    *,
    method: str = "auto",
    rtol: Any = 1e-6,
    atol: Any = None,
    mass: Any = None,
    t_eval: Any = None,
    events: Event | Sequence[Event] | None = None,
    stops: Any = None,
    dt: Any = None,
    first_step: Any = None,
    max_step: Any = None,
    max_steps: Any = 1_000_000,
    max_events: int | None = None,
    backend: str | None = None,
) -> Solution:
    """Solves dy/dt = rhs(t, y, p) from `y0` at `t_span[0]` to `t_span[1]`, which may be earlier.

    Arrays in give arrays out; with tensors it stays lazy, and can be differentiated. A solve that
    fails has NaN for its `y_end` and its derivatives, and its `status` says why.

    Args:
        y0: An array of any shape. Its dtype sets the precision; times are always float64.
        p: Any nest of arrays and numbers.
        method: "tsit5" or "dopri5" (explicit), "rodas5p" or "rosenbrock23" (stiff), "eserk5"
            (stabilised, for diffusion), or "auto", which shifts between them unless `dt` is given.
        rtol, atol: A step may err by atol + rtol |y|. Each is a number or one for each state, and
            errors are judged in the root mean square. By default atol is 1e-6 rtol times the
            largest magnitude that the state has had.
        mass: A constant matrix M, dense or sparse, or its diagonal, for M dy/dt = rhs. It may be
            singular if the system has index 1. Then `y0` must meet the constraints.
        t_eval: Ordered times at which to interpolate `ys`. They do not change the steps.
        events: Conditions to locate, which may end the solve.
        stops: Times to land on and restart at, for jumps that `rhs` hides, as in a callback. A
            step sees only its own side of one. Those outside the span are ignored.
        dt: A fixed step size, in place of error control.
        first_step, max_step: The size of the first attempt, and a limit for all, which is a tenth
            of the span by default.
        max_steps: A limit for the attempts, accepted or not.
        max_events: How many occurrences of each event are kept: 16, or 1 if all are terminal.
    """
    return _run(
        rhs,
        Member(t_span, y0, p, t_eval, stops),
        (),
        backend,
        method=method,
        limits=Limits(rtol, atol, first_step, max_step, dt, max_steps),
        events=events,
        max_events=max_events,
        mass=mass,
    )


@public
def ensemble(
    rhs: Rhs,
    t_span: Any,
    y0: Any,
    p: Any = None,
    *,
    over: str | Sequence[str] = ("y0", "p"),
    method: str = "auto",
    rtol: Any = 1e-6,
    atol: Any = None,
    mass: Any = None,
    t_eval: Any = None,
    events: Event | Sequence[Event] | None = None,
    stops: Any = None,
    dt: Any = None,
    first_step: Any = None,
    max_step: Any = None,
    max_steps: Any = 1_000_000,
    max_events: int | None = None,
    backend: str | None = None,
) -> Solution:
    """`solve` for many members, each with its own steps, method and status.

    `rhs` is written for one member. Every field of the solution gains a leading member axis.

    Args:
        over: Those of "y0", "p", "t_span", "t_eval" and "stops" whose arrays have a leading member
            axis. The others are shared, as is any single number within `p`. Spans are an array of
            shape (members, 2), or a tuple of the starts and the ends.
    """
    return _run(
        rhs,
        Member(t_span, y0, p, t_eval, stops),
        _arguments.names(over),
        backend,
        method=method,
        limits=Limits(rtol, atol, first_step, max_step, dt, max_steps),
        events=events,
        max_events=max_events,
        mass=mass,
    )
