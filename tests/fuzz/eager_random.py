"""The oracle's random numbers: Threefry-2x32-20, a round at a time as its paper gives it."""

import math

import numpy as np


def _hashed(key, counters):
    counters = np.atleast_1d(counters).astype(np.uint64)
    keys = [*key, key[0] ^ key[1] ^ np.uint32(0x1BD11BDA)]
    words = np.array([counters >> 32, counters], np.uint64).astype(np.uint32)
    for round in range(21):
        if round % 4 == 0:
            words[0] += keys[round // 4 % 3]
            words[1] += keys[(round // 4 + 1) % 3]
            words[1] += round // 4
        if round < 20:
            distance = (13, 15, 26, 6, 17, 29, 16, 24)[round % 8]
            words[0] += words[1]
            words[1] = (words[1] << distance | words[1] >> 32 - distance) ^ words[0]
    return words


def key(seed):
    return np.array(divmod(int(seed) % 2**64, 2**32), np.uint32)


def fold_in(key, data):
    return _hashed(key, int(data) % 2**64)[:, 0]


def split(key, num):
    return _hashed(key, np.arange(num)).T


def bits(key, shape, dtype):
    high, low = _hashed(key, np.arange(math.prod(shape))).astype(np.uint64)
    return (high << 32 | low if dtype == "uint64" else high ^ low).astype(dtype).reshape(shape)


def uniform(key, shape, dtype):
    unsigned, spare = ("uint32", 9) if dtype == "float32" else ("uint64", 12)
    one = np.ones((), dtype).view(unsigned)
    return np.asarray(np.asarray(bits(key, shape, unsigned) >> spare | one).view(dtype) - 1)


def permutation(key, count):
    return np.argsort(bits(key, (count,), "uint64"), kind="stable")
