"""Writes random Python functions with branches, loops, views and writes, and compares each with
CPython: its result, its arguments afterwards, what it printed and the class of its exception.

Run it as `python -m tests.capture.fuzzer --seconds 1200`. All values are small whole numbers, so
that no order of summation matters.
"""

import argparse
import contextlib
import io
import itertools
import linecache
import random
import re
import sys
import time
import types
import warnings
from collections import Counter

import numpy as np

import lazytensor as lt
from tests.capture import nest_fuzzer
from tests.fuzz import sanitizers

HEADER = """\
import math
import numpy as np

def bump(z, amount):
    for q in range(len(z)):
        if z[q] > amount:
            return q
        z[q] += 1
    return -1

def f(a, b, m, n, s, box, rng):
    c, v, t, k = np.zeros(6), m[1], 1.0, 2
"""
VECTORS, FLOATS, INTEGERS = "abcv", ["s", "t", "box.x"], ["n", "k", "box.count"]


class Writer:
    def __init__(self, seed):
        self.random, self.names = random.Random(seed), itertools.count()
        self.counters, self.items, self.loops = [], [], 0

    def pick(self, *makers):
        chosen = self.random.choice(makers)
        return chosen() if callable(chosen) else chosen

    def name(self):
        return self.random.choice(VECTORS)

    def index(self, length=6):
        wild = [self.integer] * (self.random.random() < 0.08)
        fixed = str(self.random.randrange(-length, length))
        return self.pick(fixed, lambda: f"({self.integer(1)}) % {length}", *wild)

    def integer(self, depth=2):
        leaves = (*INTEGERS, *self.counters * 2, str(self.random.randrange(-2, 5)))
        if not depth or self.random.random() < 0.5:
            return self.pick(*leaves)
        x, y = self.integer(depth - 1), self.integer(depth - 1)
        return self.pick(
            f"({x} + {y})",
            f"({x} - {y})",
            f"({x} * {y} % 7)",
            f"({x} // {self.pick('2', '3', '-2', y)})",
            f"{self.pick('min', 'max')}({x}, {y})",
            f"abs({x})",
            lambda: f"int({self.number(depth - 1)})",
            lambda: f"({x} if {self.test(depth - 1)} else {y})",
            lambda: f"int(np.argmax({self.vector(0)}))",
        )

    def number(self, depth=2):
        if not depth or self.random.random() < 0.4:
            return self.pick(
                *FLOATS,
                *self.items,
                "2.0",
                lambda: f"{self.name()}[{self.index()}]",
                lambda: f"m[{self.index(4)}, {self.index()}]",
            )
        x, y = self.number(depth - 1), self.number(depth - 1)
        return self.pick(
            f"({x} - {y})",
            f"({x} * {y} % 11)",
            f"max({x}, {y})",
            f"float(math.floor({x} / 2))",
            lambda: f"({x} + {self.integer(depth - 1)})",
            lambda: f"{self.vector(depth - 1)}.{self.pick('sum', 'max')}()",
            lambda: f"({x} if {self.test(depth - 1)} else {y})",
        )

    def vector(self, depth=2):
        if not depth or self.random.random() < 0.4:
            view = self.pick(lambda: f"m[{self.index(4)}]", lambda: f"{self.name()}[::-1]", "box.u")
            return self.pick(self.name, self.name, self.name, view)
        x = self.vector(depth - 1)
        return self.pick(
            lambda: f"(({x} + {self.vector(depth - 1)}) % 13)",
            lambda: f"({x} * {self.number(depth - 1)} % 7)",
            lambda: f"np.where({x} > 3, {self.vector(depth - 1)}, 1.0)",
            lambda: f"({x} if {self.test(depth - 1)} else {self.vector(depth - 1)})",
            f"np.roll({x}, 1)",
            f"{x}.copy()",
        )

    def test(self, depth=1):
        order = self.pick("<", ">", "==", "!=", "<=")
        plain = (
            lambda: f"{self.number(depth)} {order} {self.number(0)}",
            lambda: f"{self.integer(depth)} {order} {self.integer(0)}",
            lambda: f"0 < {self.number(0)} <= 4",
        )
        joined = (
            lambda: f"({self.test(0)} {self.pick('and', 'or')} {self.test(0)})",
            lambda: f"not {self.test(0)}",
        )
        return self.pick(*plain, *joined * bool(depth))

    def simple(self):
        x, y = self.name(), self.name()
        rare = (
            lambda: f"print({self.integer(1)}, f'{{{self.pick(*FLOATS)} + 0.0:.1f}}')",
            lambda: f"{x}[{self.index()}] = rng.integers(5)",
            lambda: f"assert {self.test(0)} or {self.test(0)} or {self.test(0)}",
            lambda: f"box.u = {self.vector(1)}",
            lambda: f"{x}[{self.index()}] = len(np.trim_zeros({y}))",  # which stays in Python
            lambda: f"np.add({self.vector(0)}, 1, out={x})",
            lambda: f"k = bump({x}, {self.number(0)})",
        )
        return self.pick(
            lambda: f"{self.pick(*FLOATS)} {self.pick('=', '+=')} {self.number()} % 17",
            lambda: f"{self.pick(*INTEGERS)} {self.pick('=', '+=')} {self.integer()} % 5",
            lambda: f"{x}[{self.index()}] {self.pick('=', '+=')} {self.number()} % 9",
            lambda: f"m[{self.index(4)}] = {self.vector()}",
            lambda: f"m[{self.index(4)}, {self.index()}] -= 1",
            lambda: f"{x}[1:] {self.pick('=', '+=')} {self.vector(1)}[:-1] % 5",
            lambda: f"{x} += {self.vector(1)} % 3",
            lambda: f"{x} = {self.vector()}",
            f"{x}, {y} = {y}, {x}",
            lambda: self.pick(*rare),
        )

    def result(self):
        parts = self.pick(self.number, self.vector, self.name), self.pick(self.integer, self.name)
        return f"return {', '.join(parts)}"

    def jump(self):
        inside = ("break", "continue") * 3 * bool(self.loops)
        return self.pick(*inside, self.result, self.result, "raise KeyError('x')")

    def loop(self, depth):
        i, item = f"i{next(self.names)}", f"x{next(self.names)}"
        start = []
        header, counters, items = self.pick(
            (f"for {i} in range({self.pick('3', '7', 'n', '1, k', '6, 0, -2', '0')}):", [i], []),
            (f"for {i} in range({self.pick('6', '2, n + 3')}):", [i], []),
            (f"for {item} in {self.name()}:", [], [item]),
            (f"for {i}, {item} in enumerate({self.vector(1)}):", [i], [item]),
            (f"while {i} < 5 and {self.test()}:", [i], []),
        )
        if header.startswith("while"):
            start = [f"{i} = 0"]
        outer = self.counters, self.items
        self.counters, self.items, self.loops = (
            outer[0] + counters,
            outer[1] + items,
            self.loops + 1,
        )
        body = [f"    {i} += 1"] * bool(start) + self.block(depth - 1)
        (self.counters, self.items), self.loops = outer, self.loops - 1
        otherwise = ["else:", *self.block(0)] if self.random.random() < 0.15 else []
        return [*start, header, *body, *otherwise]

    def statement(self, depth):
        draw = self.random.random() if depth else 1
        if draw < 0.25:
            return self.loop(depth)
        if draw < 0.4:
            otherwise = ["else:", *self.block(depth - 1)] * (self.random.random() < 0.5)
            return [f"if {self.test()}:", *self.block(depth - 1), *otherwise]
        if draw < 0.5 or self.random.random() < 0.08 * bool(self.loops):
            before = self.block(0) * (self.random.random() < 0.3)
            return [f"if {self.test()}:", *before, f"    {self.jump()}"]
        return [self.simple()]

    def block(self, depth, most=3):
        count = self.random.randint(1, most)
        return [f"    {line}" for _ in range(count) for line in self.statement(depth)]


def source(seed):
    writer = Writer(seed)
    return HEADER + "\n".join([*writer.block(3, most=5), f"    {writer.result()}"]) + "\n"


def arguments(seed):
    rng = np.random.default_rng(seed)
    a, b, u, *m = rng.integers(0, 8, (7, 6)).astype(float)
    box = types.SimpleNamespace(x=1.0, count=0, u=u.copy())
    b = [b.copy(), b.copy(), b.copy()[::-1], a][seed % 4]
    return a, b, np.array(m), int(rng.integers(0, 5)), float(rng.integers(0, 6)), box, rng


def outcome(function, seed):
    """As plain values, with which of the arrays are arguments."""
    given = a, b, m, _, _, box, rng = arguments(seed)
    arrays = a, b, m, box.u

    def plain(x):
        is_array = isinstance(x, np.ndarray) and x.ndim
        return (x.tolist(), [np.shares_memory(x, y) for y in arrays]) if is_array else float(x)

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            result = list(map(plain, function(*given)))
        except Exception as error:
            result = type(error)
    after = [*(x.tolist() for x in arrays), *map(plain, vars(box).values())]
    return result, after, printed.getvalue(), int(rng.integers(1000))


class TooLong(BaseException):
    """A loop that adds to its own bound may take CPython for ever."""


def cpythons(function, seed, most_lines=10**5):
    lines, before = itertools.count(), sys.gettrace()

    def counting(*_):
        if next(lines) > most_lines:
            raise TooLong
        return counting

    sys.settrace(counting)
    try:
        return outcome(function, seed)
    finally:
        sys.settrace(before)


def check(seed, backend):
    """Raises if a call differs from CPython's. Gives how the calls ran."""
    text, name, space = source(seed), f"<fuzz {seed}>", {"__name__": "fuzzed"}
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), space)
    compiled, how = lt.compile(space["f"], backend=backend), Counter()
    for data in range(4 * seed, 4 * seed + 4):
        try:
            expected = cpythons(space["f"], data)
        except TooLong:
            how["too long for CPython"] += 1
            continue
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            got = outcome(compiled, data)
        assert got == expected, f"seed {seed}, data {data}, {backend}:\n{text}\n{got}\n{expected}"
        reruns = [str(x.message) for x in caught if "ran again" in str(x.message)]
        # Running again in Python would hide any fault, so only aliases may call for it.
        aliased = re.compile("overlaps|share part|is a view")
        assert all(map(aliased.search, reruns)), f"seed {seed}, {backend}:\n{text}{reruns}"
        compiled._warned.clear()
        breaks = compiled.explain(*arguments(data)).breaks
        how[breaks[0].cause if breaks else "ran again" if reruns else "whole"] += 1
    del linecache.cache[name]
    return how


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1200)
    parser.add_argument("--seed", type=int, default=random.randrange(10**9))
    parser.add_argument("--backends", default="cpu,numpy,numpy")
    parser.add_argument("--only", choices=("functions", "nests"))
    options = parser.parse_args()
    ways = ["cpu"] * 8 + ["cuda-sim", "numpy", *filter(sanitizers.is_usable, sanitizers.SANITIZERS)]
    end, total, failures = time.monotonic() + options.seconds, Counter(), 0
    for seed, backend in enumerate(itertools.cycle(options.backends.split(",")), options.seed):
        if time.monotonic() > end or failures > 4:
            break
        try:
            if options.only != "nests":
                total += check(seed, backend)
            if options.only != "functions":
                nest_fuzzer.check(seed, way := random.Random(seed).choice(ways))
                total[f"nests, by {way}"] += 1
        except AssertionError as error:
            failures += 1
            print(error, flush=True)
    print(f"{seed - options.seed} seeds from {options.seed}, {failures} failures. Calls:")
    print("\n".join(f"{count:8} {how}" for how, count in total.most_common()))
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
