"""Chooses the size of each step, and judges it. No derivative passes through these choices."""

import math
from typing import NamedTuple

import lazytensor as lt
from lazytensor import Tensor
from lazytensor.ode._problem import TIME, Limits
from lazytensor.ode._solution import NON_FINITE, RUNNING, STEP_UNDERFLOW, UNSTABLE
from lazytensor.ode._stiffness import Rates
from lazytensor.ode._trials import Field, Point, Trial, generic, least_scale, like_state, squared

# With the commoner 0.9, Tsit5 takes steps too long for its estimate, and more work for equal error.
SAFETY = 0.8
MOST_SHRINKAGE, MOST_GROWTH = 0.2, 10.0
LEAST_LOG_ERROR = -26.55  # that is remembered: log2(1e-8), of the mean square
STRETCH = 1.001  # a step grows by this much rather than leave a sliver before its target
FEWEST_STEPS = 10  # in a span, unless max_step is given

RANGE = 1e-18  # the least atol, as a fraction of another state's
# Many states are a field, whose empty part fills with ever smaller values that are of no account.
FEWEST_IN_A_FIELD, RANGE_IN_A_FIELD = 64, 1e-2
NOISE_IN_A_FIELD = 2**14  # times that of one state
INHERITED = 1e-3  # the part of rtol that a node takes over from its neighbours
NOISE_PERIOD = 16  # attempts
ROUNDING = 16  # units in the last place, which no error control should chase

MOST_DRIFT = 0.1  # the relative error, summed over the fixed steps that look unstable


class Attempt(NamedTuple):
    start: Point
    h: Tensor
    trial: Trial


class Pace(NamedTuple):
    size: Tensor  # of the next step, without its sign
    log_error: Tensor  # of the last accepted one. Single precision spares a GPU's last register.
    atol: Tensor | None  # each state's own, unless an array was given
    age: Tensor  # of its floors, in attempts


def _larger(a: Tensor, b: Tensor | float) -> Tensor:
    """`b` if either is NaN, which takes half the operations of `maximum`."""
    return lt.where(a > b, a, b)


def _smaller(a: Tensor, b: Tensor | float) -> Tensor:
    return lt.where(a < b, a, b)


class Adaptive:
    """Gustafsson's PI control (1991) of the root-mean-square error."""

    def __init__(
        self,
        limits: Limits,
        y0: Tensor,
        span: Tensor,
        error_power: int,
        is_constrained: Tensor | None,
    ) -> None:
        self._limits, self._error_power = limits, error_power
        self._eps = float(lt.finfo(limits.rtol.dtype).eps)
        self._rtol = lt.maximum(limits.rtol, self._eps)
        self._least = lt.maximum(limits.atol, least_scale(y0))
        is_empty = y0 == 0 if y0.size >= FEWEST_IN_A_FIELD else False
        self._is_constrained = is_constrained
        if is_constrained is not None:  # as such a state is a difference of others
            is_empty = is_constrained & (y0 == 0) | is_empty
        self._range = like_state(lt.where(is_empty, RANGE_IN_A_FIELD, RANGE), y0)
        self._max_step = lt.minimum(abs(span) / FEWEST_STEPS, 1e307)  # finite, so it can shrink
        if limits.max_step is not None:
            self._max_step = limits.max_step / STRETCH

    def _own_atol(self, y: Tensor) -> Tensor:
        depth = self._limits.depth
        return lt.where(depth > 0, lt.maximum(depth * self._rtol, 0.01 * self._eps), 0) * abs(y)

    def weights(self, pace: Pace, attempt: Attempt) -> Tensor:
        """One over the error that each state may have."""
        start, h, trial = attempt
        size = _larger(abs(start.y), abs(trial.y))
        if pace.atol is None:
            return 1 / (self._least + self._rtol * size)
        # A state that leaves zero like a root or a high power has one relative error in any step.
        is_brief = (abs(h) <= 4 * ROUNDING * least_step(start.t)) & (self._limits.depth > 0)
        return 1 / (pace.atol + lt.where((start.y == 0) & is_brief, ROUNDING, self._rtol) * size)

    def _in_range(self, atol: Tensor) -> Tensor:
        return lt.maximum(lt.maximum(atol, self._least), self._range * lt.max(atol))

    def _limited(self, size: Tensor, t: Tensor) -> Tensor:
        return _smaller(_larger(ROUNDING * least_step(t), self._max_step), size)

    def begin(self, f: Field, start: Point, span: Tensor) -> Pace:
        given = self._limits.first_step
        size = self._guess(f, start, span) if given is None else given
        size = lt.maximum(size, ROUNDING * least_step(start.t))
        if given is None or self._limits.max_step is not None:
            size = self._limited(size, start.t)
        own = None if self._limits.depth is None else self._in_range(self._own_atol(start.y))
        return Pace(
            size, lt.full_like(size, LEAST_LOG_ERROR, "float32"), own, lt.zeros((), "int32")
        )

    def _guess(self, f: Field, start: Point, span: Tensor) -> Tensor:
        """Hairer, Nørsett and Wanner, Solving ODEs I, section II.4."""
        (t, y, slope), atol = start, self._limits.atol
        allowed = self._rtol * abs(y)
        allowed = allowed + lt.where(atol > 0, atol, 1e-3 * lt.max(allowed))
        weights = lt.where(allowed > least_scale(y), 1 / allowed, 0)

        def norm(x: Tensor) -> Tensor:
            return lt.sqrt(lt.mean(squared(x * weights))).astype(TIME)

        small, size, speed = 1e-6 * lt.minimum(abs(span), 1), norm(y), norm(slope)
        is_telling = (size > 1e-5) & (speed > 1e-5) & lt.isfinite(speed)
        probe = lt.minimum(lt.where(is_telling, 0.01 * size / speed, small), abs(span))
        h = lt.copysign(probe, span)
        change = lt.maximum(speed, norm(f(t + h, y + like_state(h, y) * slope) - slope) / probe)
        guess = lt.minimum(100 * probe, lt.exp(lt.log(0.01 / change) / self._error_power))
        return lt.where(guess > 0, guess, probe)

    def reach(self, pace: Pace, t: Tensor, direction: Tensor) -> Tensor:
        """The signed size of the next step, such that the time can advance by just that."""
        return (t + direction * pace.size) - t

    def error(self, pace: Pace, attempt: Attempt) -> Tensor:
        """The mean square of the error over what is allowed; NaN unless the new state is finite."""
        trial = attempt.trial
        ratios = squared(trial.error * self.weights(pace, attempt))
        is_finite = lt.isfinite(trial.y) & lt.isfinite(trial.slope)
        return lt.sum(lt.where(is_finite, ratios, lt.nan)) * (1 / ratios.size)

    def adapted(
        self, pace: Pace, attempt: Attempt, error: Tensor, end: Point, was_cut: Tensor
    ) -> Pace:
        accepted = error <= 1
        # Each step waits for this chain of operations, which is half as long in single precision.
        log_error, gain = lt.log2(error.astype("float32")), 0.5 / self._error_power
        recalled = math.log2(SAFETY) + lt.where(accepted, 0.4 * gain * pace.log_error, 0)
        factor = lt.exp2(recalled - 0.7 * gain * log_error)
        factor = _smaller(_larger(factor, MOST_SHRINKAGE), MOST_GROWTH)
        # A step that was cut short at a stop or a switch says little about the next.
        size = lt.where(was_cut, pace.size, factor * _smaller(pace.size, abs(attempt.h)))
        memory = lt.where(accepted, _larger(log_error, LEAST_LOG_ERROR), pace.log_error)
        atol = None if pace.atol is None else _larger(pace.atol, self._own_atol(end.y))
        return Pace(
            self._limited(size, end.t), memory, atol, lt.where(accepted, pace.age + 1, NOISE_PERIOD)
        )

    def floored(self, pace: Pace, f: Field, start: Point, sign: Tensor, attempts: Tensor) -> Pace:
        """Now and then, raises each state's own atol to the others' range, and above its noise.

        A state whose slope cancels, as by symmetry, is nothing but noise, and has no scale.
        """
        if (atol := pace.atol) is None:
            return pace
        (t, y, slope), h = start, like_state(pace.size, atol)

        def raised() -> Pace:
            turns = lt.arange(1, y.size + 1).reshape(y.shape) * (attempts + 1) * 0.6180339887
            nudge = like_state(ROUNDING * self._eps * (turns - lt.rint(turns)), y)
            delay = sign * ROUNDING * least_step(t)
            noise = ROUNDING * h * abs(f(t + delay, y + nudge * y) - slope)
            # A stiff state damps its noise, however long the step.
            share: Tensor | float = ROUNDING * self._eps
            if y.size >= FEWEST_IN_A_FIELD:  # but at a node, it gathers that of all its neighbours
                share = lt.clip(1e-3 * self._rtol, share, NOISE_IN_A_FIELD * share)
            most = share * lt.max(abs(y)) + like_state(abs(delay), y) * abs(slope)
            if self._is_constrained is not None:  # it has the others' noise, however short the step
                noise = lt.where(self._is_constrained, most, noise)
            new = self._in_range(lt.fmax(atol, lt.minimum(noise, most)))
            if y.size >= FEWEST_IN_A_FIELD:
                new = lt.fmax(new, self._inherited(f, start, h, new))
            return pace._replace(atol=new, age=lt.zeros_like(pace.age))

        period = lt.where(self._limits.depth > 0, NOISE_PERIOD, 2**31 - 1).astype("int32")
        floored: Pace = lt.cond(pace.age >= period, raised, lambda: pace)
        return floored

    def _inherited(self, f: Field, start: Point, h: Tensor, atol: Tensor) -> Tensor:
        """An atol for the nodes of a field: what its neighbours' errors do to one in an instant."""
        t, y, slope = start
        errors = (INHERITED * self._rtol * abs(y) + atol) * generic(atol)
        effects = abs(f(t, y + errors) - slope)
        passed = effects * lt.minimum(h, lt.max(abs(errors)) / lt.max(effects)) / 4
        return lt.where(passed > abs(y), passed, 0)

    def status(self, pace: Pace, t: Tensor, error: Tensor) -> Tensor:
        failure = lt.where(lt.isnan(error), NON_FINITE, lt.full((), STEP_UNDERFLOW, "int32"))
        return lt.where(pace.size >= least_step(t), RUNNING, failure)


class Beat(NamedTuple):
    k: Tensor  # of the next time
    peak: Tensor  # the largest magnitude so far
    drift: Tensor


class Fixed:
    """Steps between the times origin + k dt, which are not summed, so that they cannot drift."""

    def __init__(self, dt: Tensor, origin: Tensor) -> None:
        self._dt, self._origin = dt, origin  # with its sign

    def begin(self, f: Field, start: Point, span: Tensor) -> Beat:
        peak = lt.max(abs(start.y))
        return Beat(lt.ones((), "int32"), peak, lt.zeros_like(peak))

    def reach(self, pace: Beat, t: Tensor, direction: Tensor) -> Tensor:
        return self._origin + pace.k * self._dt - t

    def _drift(self, pace: Beat, attempt: Attempt) -> Tensor:
        """A blow-up grows ever faster, with steps that are long for the fastest mode and err."""
        start, h, trial = attempt
        size = lt.max(abs(trial.y))
        grows = (size > pace.peak) & ~(lt.max(abs(trial.slope)) <= lt.max(abs(start.slope)))
        is_long = ~(Rates.of(start, trial, h, 1 / size).fastest <= 1)
        return pace.drift + lt.where(grows & is_long, lt.max(abs(trial.error)) / size, 0)

    def error(self, pace: Beat, attempt: Attempt) -> Tensor:
        is_sound = self._drift(pace, attempt) <= MOST_DRIFT
        error = lt.where(is_sound, lt.zeros_like(pace.peak), lt.inf)
        return lt.where(lt.all(lt.isfinite(attempt.trial.y)), error, lt.nan)

    def adapted(
        self, pace: Beat, attempt: Attempt, error: Tensor, end: Point, was_cut: Tensor
    ) -> Beat:
        peak = lt.maximum(pace.peak, lt.max(abs(end.y)))
        return Beat(pace.k + ~was_cut, peak, self._drift(pace, attempt))

    def status(self, pace: Beat, t: Tensor, error: Tensor) -> Tensor:
        status = lt.where(abs(self._dt) >= least_step(t), RUNNING, STEP_UNDERFLOW)
        return lt.where(lt.isnan(error), NON_FINITE, lt.where(error > 1, UNSTABLE, status))


def least_step(t: Tensor) -> Tensor:
    """One that is sure to change `t`, and whose reciprocal is far from overflow."""
    limits = lt.finfo(t.dtype)
    return abs(t) * float(limits.eps) + float(limits.tiny / limits.eps)
