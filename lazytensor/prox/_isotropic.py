"""The prox of total variation over several axes: an iteration on the dual, which stops on the
duality gap, and the derivative of its limit.

The data are in double precision, and have mean zero over the axes and no extreme scale. The dual
variable p is a flow along `Gradient`'s edges, no longer than the weight, and x is v - Dᴴ p.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import lazytensor as lt
from codegen.graph.node import Shape
from lazytensor._language.promotion import checked
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import inner, products, quotient, root, squared_norm
from lazytensor.prox._shrinkage import projected

_STEPS_PER_TEST = 20  # the gap costs as much as several steps
_ROUNDING = 2.0**-48
_DERIVATIVE_TOL = 1e-9  # of the residual


class _Ascent(NamedTuple):
    p: Tensor
    ahead: Tensor
    t: Any
    average: Tensor  # of the recent x, which is far flatter than any one of them


def _dot(a: Tensor, b: Tensor) -> Tensor:
    """At each point, of two fields of differences."""
    return lt.sum(products(a, b), 0)


def _provided(ok: Tensor, x: Tensor, what: str) -> Tensor:
    message = f"{what} is not accurate after max_iter steps.\nRaise TV's max_iter or its tol."
    return Tensor(checked(x._node, ok._node, RuntimeError, message))


@dataclass(frozen=True)
class Denoiser:
    """Each index of the other axes is a problem of its own."""

    shape: Shape
    axes: tuple[int, ...]
    tol: Any
    max_iter: Any

    def _differences(self, x: Tensor) -> Tensor:
        return lt.linop.Gradient(self.shape, self.axes)._forward(x)

    def _outflow(self, p: Tensor) -> Tensor:
        return lt.linop.Gradient(self.shape, self.axes)._adjoint(p)

    def _total(self, values: Tensor) -> Tensor:
        return lt.sum(values, self.axes, keepdims=True)

    def _start(self, v: Tensor, weight: Tensor) -> _Ascent:
        """From a flow that levels one axis after another, if the weight is heavy enough for it."""
        parts, rest = [], v
        for axis in self.axes:
            level = lt.mean(rest, axis, keepdims=True)
            parts.append(lt.broadcast_to(lt.cumsum(level - rest, axis), v.shape))
            rest = level
        p = lt.stack(parts)
        p = lt.where(lt.all(root(_dot(p, p)) <= weight, self.axes, keepdims=True), p, 0)
        return _Ascent(p, p, lt.ones(()), v)

    def _ascend(self, v: Tensor, weight: Tensor, state: _Ascent, steps: Any) -> _Ascent:
        """Fast gradient projection: Beck and Teboulle (2009), section IV."""

        def step(_: Tensor, state: _Ascent) -> _Ascent:
            x = v - self._outflow(state.ahead)
            p = state.ahead + self._differences(x) * (1 / (4 * len(self.axes)))
            p = projected(p, weight, 0)
            t = (1 + lt.sqrt(1 + 4 * state.t**2)) / 2
            average = state.average + lt.minimum(2 / t, 1) * (x - state.average)
            return _Ascent(p, p + (state.t - 1) / t * (p - state.p), t, average)

        after: _Ascent = lt.fori_loop(0, steps, step, state)
        return after

    def _best(self, v: Tensor, weight: Tensor, state: _Ascent) -> tuple[Tensor, Tensor]:
        """The x with the least gap, which is at least half its squared error, and whether that is
        too large. NaN is not, so that it comes through.
        """
        change = self._outflow(state.p)
        own = v - change
        best, least = 0 * own, self._total(products(own, own)) / 2
        for x in own, state.average:
            slopes = self._differences(x)
            slack = weight * root(_dot(slopes, slopes)) - _dot(state.p, slopes)
            gap = self._total(slack + products(x - own, x - own) / 2)
            best, least = lt.where(gap < least, x, best), lt.minimum(gap, least)
        rounding = _ROUNDING * lt.sum(abs(state.p), 0) * lt.max(abs(v), self.axes, keepdims=True)
        allowed = self._total(self.tol * products(change, change) / 2 + rounding)
        return best, lt.any(least > allowed)

    def after_all_steps(self, v: Tensor, weight: Tensor) -> Tensor:
        """Whatever the gap. Its derivatives are those of the iteration."""
        zero = lt.zeros((len(self.axes), *v.shape), v.dtype)
        state = self._ascend(v, weight, _Ascent(zero, zero, lt.ones(()), v), self.max_iter)
        return v - self._outflow(state.p)

    def _solved(self, v: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The result, and where the flow is at its limit. Only there can the result slope."""

        def several(loop: Any) -> Any:
            state = self._ascend(v, weight, loop[0], _STEPS_PER_TEST)
            return state, self._best(v, weight, state)[1], loop[2] + _STEPS_PER_TEST

        def goes_on(loop: Any) -> Any:
            return loop[1] & (loop[2] < self.max_iter)

        state, is_open, _ = lt.while_loop(goes_on, several, (self._start(v, weight), True, 0))
        x = self._best(v, weight, state)[0]
        moves = root(_dot(state.p, state.p)) >= weight * (1 - _ROUNDING)
        return _provided(~is_open, x, "TV's prox"), moves

    def __call__(self, v: Tensor, weight: Tensor) -> Tensor:
        def forward(v: Tensor, weight: Tensor) -> Any:
            x, moves = self._solved(*lt.stop_gradient((v, weight)))
            return x, (x, weight, moves)

        def backward(saved: Any, cotangent: Tensor) -> Any:
            x, weight, moves = saved
            by_data = self._response()(x, weight, moves, cotangent)
            normal = self._normal(x, moves)[0]
            return by_data, -_dot(normal, self._differences(by_data))

        prox = lt.custom_vjp(lambda v, weight: forward(v, weight)[0])
        prox.defvjp(forward, backward)
        x: Tensor = prox(v, weight)
        return x

    def _normal(self, x: Tensor, moves: Tensor) -> tuple[Tensor, Tensor]:
        """The direction and the length of each slope."""
        slopes = lt.where(moves, self._differences(x), 0)
        lengths = root(_dot(slopes, slopes))
        return quotient(slopes, lengths), lengths

    def _response(self) -> Any:
        """`_linearised`, with its own derivatives. As a map of `push`, it is its own adjoint."""

        def forward(x: Tensor, weight: Tensor, moves: Tensor, push: Tensor) -> Any:
            change = self._linearised(*lt.stop_gradient((x, weight, moves, push)))
            return change, (x, weight, moves, change)

        def backward(saved: Any, cotangent: Tensor) -> Any:
            x, weight, moves, change = saved
            back = response(x, weight, moves, cotangent)
            a, b = self._differences(back), self._differences(change)

            def curvature(x: Tensor, weight: Tensor) -> Tensor:
                normal, lengths = self._normal(x, moves)
                across = _dot(a, b) - _dot(normal, a) * _dot(normal, b)
                return -lt.sum(quotient(weight, lengths) * across)

            return *lt.grad(curvature, (0, 1))(x, weight), None, back

        response = lt.custom_vjp(lambda *args: forward(*args)[0])
        response.defvjp(forward, backward)
        return response

    def _linearised(self, x: Tensor, weight: Tensor, moves: Tensor, push: Tensor) -> Tensor:
        """The change in x for a change `push` in the data.

        Where x is flat the flow changes freely. Elsewhere it can only turn, against a stiffness
        of length / weight. That is damped least squares, solved here by conjugate gradients.
        """
        normal, lengths = self._normal(x, moves)
        give = lt.where(moves, quotient(weight, weight + lengths), 1)
        scale = lt.sqrt(give)

        def turned(p: Tensor) -> Tensor:
            return scale * (p - normal * _dot(normal, p))

        def step(loop: Any) -> Any:
            change, flow, direction, size, k = loop
            moved = self._outflow(turned(direction))
            length = size / (squared_norm(moved) + inner((1 - give) * direction, direction))
            change, flow = change - length * moved, flow + length * direction
            residual = turned(self._differences(change)) - (1 - give) * flow
            new = squared_norm(residual)
            return change, flow, residual + new / size * direction, new, k + 1

        unit = lt.max(abs(push), self.axes, keepdims=True)
        push = quotient(push, unit)
        first, allowed = turned(self._differences(push)), _DERIVATIVE_TOL**2 * squared_norm(push)
        start = push, lt.zeros_like(first), first, squared_norm(first), 0
        change, *_, size, _ = lt.while_loop(
            lambda loop: (loop[3] > allowed) & (loop[4] < self.max_iter), step, start
        )
        return _provided(~(size > allowed), unit * change, "The derivative of TV's prox")
