"""A test case: the source of a function and of its arguments, and the settings to compile it."""

import ast
import linecache
import random
import textwrap
import warnings
from dataclasses import dataclass, field

import numpy as np

from codegen.options import LOOP_FORMS, OPTIMISATIONS
from tests.fuzz.eager import Eager

ROUNDED = "r"  # begins the names of values that are compared with a tolerance
DIFFERENCED = "rd"  # and of those whose oracle is a finite difference
FACTORS = "parts"  # and of decompositions, which are never compared


def data(seed, shape, dtype, values="small", layout="C"):
    """An argument. Small values are integers, whose sums are exact in any order."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        array = rng.random(shape) < 0.5
    elif dtype.kind in "iu" and values == "wild":
        limits = np.iinfo(dtype)
        array = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    elif dtype.kind in "iu" or values == "small":
        array = rng.integers(0 if dtype.kind == "u" else -4, 5, shape)
    else:
        array = rng.uniform(-2, 2, shape)
    if dtype.kind == "f" and values == "wild":
        special = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, 1e30, -1e-30, 1e-42], shape)
        array = np.where(rng.random(shape) < 0.1, special, array)
    if dtype.kind == "c":
        array = array + 1j * (
            rng.uniform(-1, 1, shape) if values == "smooth" else rng.integers(-4, 5, shape)
        )
    array = np.array(array, dtype, order="F" if layout == "F" else "C")
    if layout == "strided" and shape:
        spaced = np.zeros((*shape[:-1], 2 * shape[-1]), dtype)[..., ::-2]
        spaced[...] = array
        return spaced
    if layout == "offset":  # aligned for its elements, but not for vectors of them
        return np.concatenate([np.zeros(1, dtype), array.ravel()])[1:].reshape(shape)
    return array


@dataclass(frozen=True)
class Settings:
    environment: dict[str, str] = field(default_factory=dict)
    reverse: bool = False  # the simulator's order of threads
    on_device: bool = False  # whether arguments are uploaded beforehand

    @classmethod
    def draw(cls, seed, backend):
        """Odd seeds turn the optimisations off in turn, so any 2n seeds cover n of them."""
        rng = random.Random(f"settings {seed}")
        off = {OPTIMISATIONS[seed // 2 % len(OPTIMISATIONS)]} if seed % 2 else set()
        if off and rng.random() < 0.4:
            off |= set(rng.sample(OPTIMISATIONS, rng.randint(1, len(OPTIMISATIONS))))
        on_gpu = backend.startswith("cuda")
        environment = {
            "LAZYTENSOR_DISABLE": ",".join(sorted(off)),
            "LAZYTENSOR_NUM_THREADS": rng.choice(["1", "2", "3", "16"]),
            "LAZYTENSOR_STRESS": rng.choice(["", "1"]),
            "LAZYTENSOR_CUDA_LOOP": rng.choice(["", *LOOP_FORMS]) if on_gpu else "",
            "LAZYTENSOR_LARGEST_FIXED": ["", "", "1", "4"][seed // 3 % 4],
        }
        return cls(
            {name: value for name, value in environment.items() if value},
            reverse=backend == "cuda-sim" and rng.random() < 0.5,
            on_device=on_gpu and rng.random() < 0.5,
        )

    def __str__(self):
        words = [f"{name}={value}" for name, value in self.environment.items()]
        words += ["LAZYTENSOR_SIM_ORDER=reverse"] * self.reverse
        words += ["(arguments from lt.to_device)"] * self.on_device
        return " ".join(words) or "(default settings)"


@dataclass(frozen=True)
class Program:
    arguments: dict[str, str]  # from names to source
    body: str  # ends by returning a tuple of names
    donated: tuple[str, ...] = ()

    @property
    def source(self):
        header = f"def program({', '.join(['xp', *self.arguments])}):"
        return f"{header}\n{textwrap.indent(self.body, '    ')}\n"

    @property
    def outputs(self):
        return [ast.unparse(each) for each in ast.parse(self.body).body[-1].value.elts]

    def function(self):
        file, namespace = "fuzzed.py", {}
        linecache.cache[file] = 0, None, self.source.splitlines(keepends=True), file
        exec(compile(self.source, file, "exec"), namespace)
        return namespace["program"]

    def values(self):
        return [eval(text, {"data": data}) for text in self.arguments.values()]

    def expected(self):
        """NumPy's results, and whether the signs of their zeros count."""
        xp = Eager()
        with warnings.catch_warnings(action="ignore"):
            return self.function()(xp, *self.values()), xp.zero_signs

    def without_unused_arguments(self):
        used = {node.id for node in ast.walk(ast.parse(self.body)) if isinstance(node, ast.Name)}
        arguments = {name: text for name, text in self.arguments.items() if name in used}
        return Program(arguments, self.body, tuple(x for x in self.donated if x in used))

    def script(self, backend):
        """A file that can be run as it is."""
        names = ", ".join(self.arguments)
        donate = f", donate={self.donated}" if self.donated else ""
        return "\n".join(
            [
                "import lazytensor as lt",
                "from tests.fuzz.lazy import LAZY",
                "from tests.fuzz.program import data\n",
                self.source,
                *(f"{name} = {text}" for name, text in self.arguments.items()),
                f"f = lt.jit(lambda {names}: program(LAZY, {names}), backend={backend!r}{donate})",
                f"print(f({names}))",
            ]
        )
