"""Writes random loop nests, with and without dependences, and compares each with CPython.

Indices are mostly affine and in range, so that the compiler has to prove what it may reorder. All
values are small whole numbers. `python -m tests.capture.fuzzer` runs it too.
"""

import contextlib
import copy
import linecache
import os
import random
import warnings
from unittest import mock

import numpy as np

import lazytensor as lt
from tests.capture.agreement import same
from tests.fuzz import sanitizers

SIDE = 21
HEADER = """\
import numpy as np

def f(a, b, x, y, p, n):
    s, t, count = 0.0, 1.0, 0
"""
LOOPS = "ijk"


class Writer:
    def __init__(self, seed):
        self.random, self.counters, self.locals = random.Random(seed), [], []
        self.recklessness = self.random.choice(
            [0, 0, 0.1, 0.3]
        )  # how often it invites a dependence

    def pick(self, *makers):
        chosen = self.random.choice(makers)
        return chosen() if callable(chosen) else chosen

    def is_reckless(self):
        return self.random.random() < self.recklessness

    def index(self):
        i, j = (self.random.choice(self.counters) for _ in range(2))
        return self.pick(
            *[i] * 6,
            *(f"{i} - 1", f"{i} + 1", f"{i} - 2", f"{SIDE - 1} - {i}", f"{i} - {j}", "3", "-1"),
            *(f"({i} + {j}) // 2", f"(2 * {i}) % {SIDE}", f"min({i} + 2, {SIDE - 1})", f"p[{i}]"),
        )

    def source(self, rank):
        names = ("xy", "ab")[rank - 1]
        return self.random.choice(names) if self.is_reckless() else names[1]

    def own(self, rank):
        """An element that most likely belongs to this iteration."""
        if self.is_reckless():
            return [self.index() for _ in range(rank)]
        own = [*self.counters, "2"][:rank]
        return own[::-1] if self.is_transposed else own

    def element(self, is_written=False):
        rank = self.random.choice([1, 2, 2]) if len(self.counters) < 2 or self.is_reckless() else 2
        if is_written or self.random.random() < 0.25:
            return f"{'xa'[rank - 1]}[{', '.join(self.own(rank))}]"
        return f"{self.source(rank)}[{', '.join(self.index() for _ in range(rank))}]"

    def span(self):
        i, j = (self.random.choice(self.counters) for _ in range(2))
        return self.pick(
            *(f":{i}", f"{i} + 1:", f"{j}:{i}", f"{i}::2", f"{i}::-1", f"p[{i}]:p[{i} + 1]"),
            *(f"max({i} - 2, 0):{i} + 2", ":", "2:9"),
        )

    def line(self, span):
        name = self.source(2)
        return self.pick(
            lambda: f"{name}[{self.index()}, {span}]",
            lambda: f"{name}[{span}, {self.index()}]",
            lambda: f"{self.source(1)}[{span}]",
            lambda: f"{self.source(1)}[p[{span}]]",
            lambda: f"{self.source(1)}[{span}][::-1]",
        )

    def number(self, depth=2):
        if not depth or self.random.random() < 0.3:
            return self.pick(
                *[self.element] * 4, *self.locals * 2, "2.0", "n", *["s"] * self.is_reckless()
            )
        x, y, span = self.number(depth - 1), self.number(depth - 1), self.span()
        return self.pick(
            *(f"({x} + {y})", f"({x} - {y})", f"({x} * {y})", f"max({x}, {y})") * 2,
            lambda: f"({x} if {self.test()} else {y})",
            lambda: f"({self.line(span)} @ {self.line(span)})",
            lambda: f"(lambda v: v[v > 2].sum() + v.max(initial=1))({self.line(span)})",
            lambda: f"{self.source(2)}[{span}, {self.span()}].sum()",
        )

    def test(self):
        i, order = self.random.choice(self.counters), self.pick("<", ">", "==", "!=", ">=")
        return self.pick(
            lambda: f"{self.element()} {order} {self.pick('3', self.element)}",
            lambda: f"{i} {order} {self.pick('n', '4', *self.counters)}",
            lambda: f"{i} % 3 and {self.element()} > 1",
        )

    def simple(self):
        span, new = self.span(), f"v{len(self.locals)}"
        row = (
            f"a[{span}, {self.own(1)[0]}]" if self.is_transposed else f"a[{self.own(1)[0]}, {span}]"
        )
        statement = self.pick(
            *[lambda: f"{self.element(True)} {self.pick('=', '+=')} small({self.number()})"] * 5,
            lambda: f"{row} {self.pick('=', '+=')} small({self.line(span)} * {self.number(1)})",
            lambda: f"s {self.pick('+=', '-=')} small({self.number()})",
            lambda: f"t = max(t, small({self.number(1)}))",
            lambda: f"count += {self.pick('1', '2')}",
            lambda: f"{new} = small({self.number()})",
            lambda: f"{self.pick(*self.locals or [new])} = small({self.number()})",
        )
        self.locals += [new] * statement.startswith(f"{new} =")
        return [statement]

    def loop(self):
        last, outer = SIDE - 1, self.counters
        ranges = [f"{last}", f"1, {last}", "n", f"n, {last}", f"{last - 1}, 0, -1", f"1, {last}, 2"]
        for i in outer:
            ranges += [i, f"{i} + 1, {last}", f"p[{i}], p[{i} + 1]"]
        header = f"for {LOOPS[len(outer)]} in range({self.pick(*ranges)}):"
        self.counters = [*outer, LOOPS[len(outer)]]
        body, self.counters = self.block(), outer
        return [header, *body]

    def statement(self):
        draw = self.random.random()
        if draw < 0.35 and len(self.counters) < len(LOOPS):
            return self.loop()
        if draw < 0.45:
            return [f"if {self.test()}:", *self.block(1), *["else:", *self.block(1)] * (draw < 0.4)]
        if draw < 0.48:
            return [f"if {self.test()}:", f"    {self.pick('continue', 'continue', 'break')}"]
        if draw < 0.53 and self.locals:
            v = self.pick(*self.locals)
            return [f"while {v} > 1:", f"    {v} -= 2", f"    {self.element(True)} += 1"]
        return self.simple()

    def block(self, most=3):
        before = list(self.locals)
        lines = [x for _ in range(self.random.randint(1, most)) for x in self.statement()]
        self.locals = before
        return [f"    {line}" for line in lines]

    def nest(self):
        self.is_transposed = self.random.random() < 0.3
        return [f"    {line}" for line in self.loop()]


def source(seed):
    writer = Writer(seed)
    lines = [line for _ in range(writer.random.randint(1, 2)) for line in writer.nest()]
    small = "def small(v):\n    return v - 7 * np.floor(v / 7)\n"
    return HEADER + "\n".join([*lines, "    return s, t, count", "", small])


def arguments(seed):
    rng = np.random.default_rng(seed)
    a, b = (rng.integers(0, 7, (SIDE, SIDE)).astype(float) for _ in range(2))
    positions = rng.integers(0, SIDE - 1, SIDE)
    positions = np.sort(positions) if seed % 2 else positions
    return a, b, a[0].copy(), b[1].copy(), positions, int(rng.integers(0, SIDE))


@contextlib.contextmanager
def defined(seed):
    text, name, space = source(seed), f"<nest {seed}>", {"__name__": "fuzzed"}
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), space)
    try:
        with warnings.catch_warnings(action="error"):  # such as that it ran again in Python
            yield space["f"]
    except Exception as error:
        raise AssertionError(f"nest {seed}:\n{text}\n{error!r}") from error
    finally:
        del linecache.cache[name]


def check(seed, way):
    """`way` is a back end or a sanitizer. Raises if a call differs from CPython's."""
    threads, is_stressed = (1, 3, 16)[seed % 3], seed % 5 > 1
    settings = {"LAZYTENSOR_NUM_THREADS": str(threads), "LAZYTENSOR_STRESS": str(int(is_stressed))}
    with defined(seed) as function, mock.patch.dict(os.environ, settings, LAZYTENSOR_VERIFY="1"):
        if way in sanitizers.SANITIZERS:
            compiled = lt.compile(function, backend="cpu", strict=True)
            report = sanitizers.report(way, compiled, *arguments(seed), threads=max(threads, 3))
            assert not report, report
            return
        compiled = lt.compile(function, backend=way, strict=True)
        for data in range(2 * seed, 2 * seed + 2):
            ours, theirs = copy.deepcopy(given := arguments(data)), given
            got, expected = (
                np.array(f(*xs), float) for f, xs in ((compiled, ours), (function, theirs))
            )
            assert same((got, ours), (expected, theirs), 0), f"{way}, data {data}, {settings}"
