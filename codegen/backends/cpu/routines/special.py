"""Plans special functions. They call SciPy's own, by the addresses that it gives to Cython."""

import functools
import importlib
import re

from codegen.backends.cpu import native
from codegen.backends.cpu.routines import stacks
from codegen.backends.cpu.routines.native import Native, members_for
from codegen.graph.routine import Invocation, SpecialFunction


@functools.cache
def _address(name: str, arity: int) -> int | None:
    """Of its version for doubles. A function of several types has a numbered name for each."""
    exported = vars(importlib.import_module("scipy.special.cython_special"))["__pyx_capi__"]
    signature = f'"double ({"double, " * arity}int __pyx_skip_dispatch)"'
    for key, capsule in exported.items():
        if re.sub(r"^__pyx_fuse[\d_]+", "", key) == name and signature in repr(capsule):
            return native.capsule_address(capsule)
    return None


def planned(what: SpecialFunction, invocation: Invocation, team: int) -> Native | None:
    (result,), arity = invocation.results, len(invocation.operands)
    if not (function := _address(what.name, arity)):
        return None
    return stacks.planned(
        "lt_special",
        invocation.types,
        dtype=result.dtype,
        batch=1,
        sizes=(result.size, 1, arity),
        grid=stacks.Grid(1, members_for(invocation.routine.work(invocation.operands), team)),
        functions=lambda: [function],
    )
