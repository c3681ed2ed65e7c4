"""The namespace `xp` under test: lazytensor, and the forms that need a name to have an oracle."""

import numpy as np
import scipy.sparse

import lazytensor as lt


class Common:
    """What both namespaces have."""

    s_ = np.s_

    def sparse(self, seed, shape, dtype, format):
        rng = np.random.default_rng(seed)
        crowding = rng.choice([0, 0.1, 0.3, 1], (shape[0], 1))
        entries = rng.integers(-3, 4, shape) * (rng.random(shape) < crowding)
        return scipy.sparse.coo_array(entries.astype(dtype)).asformat(format)

    @staticmethod
    def mirror(x):
        """A callback."""
        return np.flip(lt.to_host(x))


class Lazy(Common):
    def __getattr__(self, name):
        return getattr(lt, name)

    def at(self, x, key, fold, values):
        return getattr(x.at[key], fold)(values)

    def accumulate(self, x, name, axis):
        return getattr(np, name).accumulate(x, axis)

    def whole(self, x):
        """Removes the rounding from a result that is known to be integers."""
        return lt.rint(lt.real(x)) + 0

    def dot_test(self, f, x, tangent, cotangent):
        pushed, (pulled,) = lt.jvp(f, (x,), (tangent,))[1], lt.vjp(f, x)[1](cotangent)
        gap = lt.real(lt.vdot(cotangent, pushed) - lt.vdot(pulled, tangent))
        return gap / (1 + lt.sum(abs(pushed)))


LAZY = Lazy()
