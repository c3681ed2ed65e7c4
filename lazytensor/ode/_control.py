"""Chooses the size of each step, and judges it. No derivative passes through these choices."""

from typing import NamedTuple

import lazytensor as lt
from lazytensor import Tensor
from lazytensor.ode._methods import Field, Point, Trial, squared

# With the commoner 0.9, Tsit5 takes steps too long for its estimate, and more work for equal error.
SAFETY = 0.8
MOST_SHRINKAGE, MOST_GROWTH = 0.2, 10.0
LEAST_LOG_ERROR = -9.2  # that is remembered: log(1e-4)
STRETCH = 1.001  # a step grows by this much rather than leave a sliver before its target


class Pace(NamedTuple):
    size: Tensor  # of the next step, without its sign
    log_error: Tensor  # of the last accepted one


class Adaptive(NamedTuple):
    """Gustafsson's PI control (1991) of the root-mean-square error."""

    rtol: Tensor
    atol: Tensor
    first_step: Tensor | None
    max_step: Tensor | None
    error_power: int

    def weights(self, y: Tensor, y_new: Tensor) -> Tensor:
        """One over the error that each state may have."""
        limits, magnitude = lt.finfo(y.dtype), lt.maximum(abs(y), abs(y_new))
        atol, rtol = lt.maximum(self.atol, limits.tiny), lt.maximum(self.rtol, limits.eps)
        return 1 / (atol + rtol * magnitude)

    def _limited(self, size: Tensor) -> Tensor:
        return size if self.max_step is None else lt.minimum(size, self.max_step / STRETCH)

    def begin(self, f: Field, start: Point, span: Tensor) -> Pace:
        size = self._guess(f, start, span) if self.first_step is None else self.first_step
        size = lt.maximum(size, 16 * least_step(start.t))
        return Pace(lt.stop_gradient(self._limited(size)), lt.full_like(size, LEAST_LOG_ERROR))

    def _guess(self, f: Field, start: Point, span: Tensor) -> Tensor:
        """Hairer, Nørsett and Wanner, Solving ODEs I, section II.4."""
        (t, y, slope), weights = start, self.weights(start.y, start.y)

        def norm(x: Tensor) -> Tensor:
            return lt.sqrt(lt.mean(squared(x * weights)))

        small, size, speed = 1e-6 * lt.minimum(abs(span), 1), norm(y), norm(slope)
        is_telling = (size > 1e-5) & (speed > 1e-5) & lt.isfinite(speed)
        probe = lt.minimum(lt.where(is_telling, 0.01 * size / speed, small), abs(span))
        h = lt.copysign(probe, span)
        change = lt.maximum(speed, norm(f(t + h, y + h * slope) - slope) / probe)
        guess = lt.minimum(100 * probe, lt.exp(lt.log(0.01 / change) / self.error_power))
        return lt.where(guess > 0, guess, probe)

    def reach(self, pace: Pace, t: Tensor, direction: Tensor) -> Tensor:
        """The signed size of the next step, such that the time can advance by just that."""
        return (t + direction * pace.size) - t

    def error(self, start: Point, trial: Trial) -> Tensor:
        """The mean square of the error over what is allowed; NaN unless the new state is finite."""
        ratios = squared(trial.error * self.weights(start.y, trial.y))
        is_finite = lt.isfinite(trial.y) & lt.isfinite(trial.slope)
        return lt.sum(lt.where(is_finite, ratios, lt.nan)) * (1 / ratios.size)

    def adapted(self, pace: Pace, h: Tensor, error: Tensor, was_cut: Tensor) -> Pace:
        accepted = error <= 1
        log_error = 0.5 * lt.log(lt.maximum(error, lt.finfo(error.dtype).tiny))
        exponent = lt.where(accepted, 0.4 * pace.log_error, 0) - 0.7 * log_error
        factor = SAFETY * lt.exp(exponent * (1 / self.error_power))
        factor = lt.where(factor > MOST_SHRINKAGE, lt.minimum(factor, MOST_GROWTH), MOST_SHRINKAGE)
        # A step that was cut short to land on a stop says little about the next.
        size = lt.where(was_cut, pace.size, factor * lt.minimum(abs(h), pace.size))
        memory = lt.where(accepted, lt.maximum(log_error, LEAST_LOG_ERROR), pace.log_error)
        return Pace(self._limited(size), memory)

    def is_stuck(self, pace: Pace, t: Tensor, error: Tensor) -> Tensor:
        return ~(pace.size >= least_step(t))


class Fixed(NamedTuple):
    """Steps between the times origin + k dt, which are not summed, so that they cannot drift.

    Its pace is the k of the next such time.
    """

    dt: Tensor  # with its sign
    origin: Tensor

    def begin(self, f: Field, start: Point, span: Tensor) -> Tensor:
        return lt.ones((), "int32")

    def reach(self, pace: Tensor, t: Tensor, direction: Tensor) -> Tensor:
        return self.origin + pace.astype(t.dtype) * self.dt - t

    def error(self, start: Point, trial: Trial) -> Tensor:
        return lt.where(lt.all(lt.isfinite(trial.y)), lt.zeros_like(self.dt), lt.nan)

    def adapted(self, pace: Tensor, h: Tensor, error: Tensor, was_cut: Tensor) -> Tensor:
        return pace + ~was_cut

    def is_stuck(self, pace: Tensor, t: Tensor, error: Tensor) -> Tensor:
        return lt.isnan(error) | ~(abs(self.dt) >= least_step(t))


def least_step(t: Tensor) -> Tensor:
    """One that is sure to change `t`, and whose reciprocal is far from overflow."""
    limits = lt.finfo(t.dtype)
    return abs(t) * float(limits.eps) + float(limits.tiny / limits.eps)
