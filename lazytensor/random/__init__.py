"""Random numbers as pure functions of a key, with the interface of `jax.random`.

Element `i` of a draw is a hash of the key and `i`, made of integer operations. So it fuses with
whatever reads it, and is the same on every back end and for any number of threads.

A key is a uint32 array of shape (2,). Use each once: draw from it, split it, or fold into it.
"""

from lazytensor.random._draws import (
    bernoulli,
    bits,
    choice,
    exponential,
    fold_in,
    key,
    normal,
    permutation,
    randint,
    split,
    uniform,
)

__all__ = [
    "bernoulli",
    "bits",
    "choice",
    "exponential",
    "fold_in",
    "key",
    "normal",
    "permutation",
    "randint",
    "split",
    "uniform",
]
