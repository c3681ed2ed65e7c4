"""Writes a program line by line, running each line in NumPy to learn its shape and dtype."""

import contextlib
import itertools
import math
import random
from dataclasses import dataclass, field

import numpy as np

from tests.fuzz.eager import Eager
from tests.fuzz.program import data
from tests.fuzz.unspecified import Unspecified
from tests.helpers import DTYPES

# What NumPy, or the oracle, raises for a line that was drawn badly.
REJECTED = (Unspecified, TypeError, ValueError, IndexError, OverflowError, TimeoutError)

_EXTENTS = [
    (0.08, [0, 1, 1, 2, 3]),
    (0.30, [1, 2, 3, 3, 4, 5, 7, 8]),
    (0.42, [3, 4, 5, 8, 9, 13, 16, 17, 24, 31, 32, 33, 40]),
    (0.20, [2, 3, 16, 37, 64, 65, 100, 128, 129, 250, 256, 300, 1000, 4099, 32768, 100003]),
]
MAX_SIZE = 110_000


@dataclass
class Block:
    """The body of one function."""

    lines: list[str] = field(default_factory=list)
    arrays: list[str] = field(default_factory=list)  # includes NumPy's scalars
    numbers: list[str] = field(default_factory=list)  # Python's
    writable: list[str] = field(default_factory=list)
    trips: int = 1  # how often it runs, at most
    is_mapped: bool = False  # it runs for each member of a vmap


class Builder:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        weights, pools = zip(*_EXTENTS, strict=True)
        self.pool = self.rng.choices(pools, weights)[0]
        self.extents = self.rng.choices(self.pool, k=3)  # few, so that shapes meet again
        floats = ["float32", "float64"]
        self.real = self.rng.choice(floats)
        others = self.rng.choices([each.name for each in DTYPES] + floats, k=2)
        self.dtypes = self.rng.choice([[self.real], [self.real, *others], others])
        self.emphases = self.rng.choices([0.3, 1, 6], k=2)  # on indexing, and on library calls
        self.arguments = {}
        self.blocks = [Block()]
        self.values = {"xp": Eager()}
        self._serial = itertools.count()

    @property
    def block(self):
        return self.blocks[-1]

    def chance(self, probability):
        return self.rng.random() < probability

    def choice(self, *options):
        return self.rng.choice(options)

    def name(self, prefix="v"):
        return f"{prefix}{next(self._serial)}"

    def value(self, text):
        return eval(text, self.values)

    def shape(self, text):
        return np.shape(self.value(text))

    def dtype(self, text):
        return np.asarray(self.value(text)).dtype

    def draw_shape(self, rank=None, least=0):
        rank = self.choice(0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4) if rank is None else rank
        shape = [max(n, least) for n in self.rng.choices(self.extents, k=rank)]
        while math.prod(shape) > MAX_SIZE:
            shape[self.rng.randrange(rank)] = max(self.choice(1, 3, 8, 37), least)
        return tuple(shape)

    def argument(self, shape=None, dtype=None, values=None):
        shape = self.draw_shape() if shape is None else tuple(shape)
        dtype = str(dtype or self.choice(*self.dtypes))
        values = values or self.choice("small", "small", "real", "wild")
        layout = self.choice("C", "C", "C", "C", "F", "strided", "offset")
        name = self._bind("a", f"data{self.rng.randrange(1000), shape, dtype, values, layout}")
        self.blocks[0].arrays.append(name)
        self.blocks[0].writable.append(name)
        return name

    def number_argument(self, value):
        name = self._bind("p", repr(value))
        self.blocks[0].numbers.append(name)
        return name

    def _bind(self, prefix, text):
        name = self.name(prefix)
        self.arguments[name], self.values[name] = text, eval(text, {"data": data})
        return name

    def pick(self, wanted=lambda x: True):
        """A visible array, more likely a recent one; None if none will do."""
        names = [x for block in self.blocks for x in block.arrays if wanted(self.values[x])]
        return names[-1 - int(self.rng.expovariate(0.45)) % len(names)] if names else None

    def number(self, kinds=(int, float)):
        """A Python number: a literal, an argument, a loop's index or a weak carry."""
        names = [x for block in self.blocks for x in block.numbers if type(self.values[x]) in kinds]
        if names and self.chance(0.55):
            return self.choice(*names)
        numbers = 0, 1, 2, 3, 7, -1, -2, 0.5, 0.25, 0.1, -1.5, 2.0, 0.0
        value = self.choice(*(x for x in numbers if type(x) in kinds))
        return self.number_argument(value) if self.chance(0.3) else f"({value})"

    def run(self, line):
        exec(line, self.values)
        self.block.lines += line.splitlines()

    def let(self, text, *, writable=False, prefix="v"):
        """Names a value. Only exact arrays are offered to later lines."""
        value, name = self.value(text), self.name(prefix)
        if np.size(value) > 3 * MAX_SIZE or np.asarray(value).dtype not in DTYPES:
            raise ValueError("too large, or float16")
        self.block.lines.append(f"{name} = {text}")
        self.declare(name, value, writable=writable)
        return name

    def declare(self, name, value, *, writable=False):
        self.values[name] = value
        if not isinstance(value, np.ndarray | np.generic):
            self.block.numbers.append(name)
        elif name.startswith("v"):
            self.block.arrays.append(name)
            self.block.writable += [name] * writable

    @contextlib.contextmanager
    def function(self, header, trips=1, is_mapped=False):
        """Lines written inside go into a nested function, which is defined on leaving."""
        trips, is_mapped = self.block.trips * max(trips, 1), is_mapped or self.block.is_mapped
        self.blocks.append(Block(trips=trips, is_mapped=is_mapped))
        try:
            yield
        finally:
            inner = self.blocks.pop()
        self.run("\n    ".join([f"def {header}:", *inner.lines]))

    def parameters(self, models, prefix="v"):
        """Names for a body's own copies of these values."""
        names = [self.name(prefix) for _ in models]
        for name, model in zip(names, models, strict=True):
            value = self.value(model)
            value = value.copy() if isinstance(value, np.ndarray) else value
            self.declare(name, value, writable=True)
        return names

    def unpack(self, call, count, prefix="v", pattern="{}"):
        names = [self.name(prefix) for _ in range(count)]
        self.run(f"{pattern.format(listed(names))} = {call}")
        for name in names:
            self.declare(name, self.values[name], writable=True)
        return names

    def attempt(self, statement):
        """Adds `statement`'s lines, or nothing if NumPy rejects them."""
        lengths = [(x, len(x)) for x in vars(self.block).values() if isinstance(x, list)]
        try:
            statement(self)
            if len(self.blocks) == 1:
                self._replay()
        except REJECTED:
            for items, length in lengths:
                del items[length:]
            if len(self.blocks) == 1:
                self._replay()
            return False
        return True

    def _replay(self):
        """Drawing a line evaluates its parts, perhaps twice; this is the run that counts."""
        values = {name: eval(text, {"data": data}) for name, text in self.arguments.items()}
        values["xp"] = Eager()
        exec("\n".join(self.block.lines), values)
        self.values = values


def listed(texts):
    """The source of a tuple."""
    texts = list(map(str, texts))
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"
