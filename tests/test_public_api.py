"""What is public stays for good, so public_api.txt lists it and any change must be deliberate.

After adding a name, rewrite the list with `python -m tests.test_public_api`, and read its diff.
"""

import difflib
import inspect
import re
from pathlib import Path

import pytest

import lazytensor as lt
from lazytensor import _sparse
from lazytensor._compile import explain, function, jit, residency, statistics
from lazytensor._ops import indexing, ufunc
from lazytensor._transforms import custom
from lazytensor.ode import _solution
from lazytensor.optim import _files, _optimizer
from lazytensor.solvers import _options, _result

LIST = Path(__file__).with_name("public_api.txt")
MODULES = {"lt": lt} | {f"lt.{name}": getattr(lt, name) for name in lt._SUBMODULES}

# Users are handed these, but cannot import them. Each is named by how it is reached.
REACHED = {
    "lt.cache_info()": statistics.CacheInfo,
    "lt.custom_vjp()": custom.CustomVjp,
    "lt.function()": function.Function,
    "lt.jit()": jit.Jitted,
    "lt.jit().explain()": explain.Explanation,
    "lt.jit().explain().draw()": explain.Drawing,
    "lt.jit().profile()": explain.Profile,
    "lt.jit().profile().kernels[]": explain.KernelTime,
    "lt.ode.Solution.status": _solution.Status,
    "lt.optim.Adam.init()": _optimizer.OptimizerState,
    "lt.optim.load()": _files.Saved,
    "lt.shared()": residency.Shared,
    "lt.solvers.Result.status": _result.Status,
    "lt.Tensor.at[]": indexing.At,
    "solver options": _options.Settings,
    "traced sparse matrix": _sparse.SparseMatrix,
    "ufunc": ufunc.Ufunc,
}
# Only the library calls these constructors.
NOT_CONSTRUCTED = {
    lt.Tensor,
    lt.dist.DistributedArray,
    lt.linop.LinearOperator,
    lt.ode.Solution,
    lt.optim.FitResult,
    lt.prox.Term,
    lt.solvers.Result,
    *REACHED.values(),
} - {_options.Settings}
# The special methods that are part of an interface. Each version of Python adds others of its own.
BINARY = "add|sub|mul|truediv|floordiv|mod|divmod|pow|matmul|and|or|xor|lshift|rshift"
OPERATOR = re.compile(
    rf"__([ri]?({BINARY})|abs|neg|pos|invert|[lg][te]|[gs]etitem|len|iter|contains|"
    r"bool|int|float|complex|index|round|array|array_namespace|dlpack)__"
)


class Text(str):
    __repr__ = str.__str__


def default(value):
    """Without addresses, or anything else that varies between runs and versions."""
    if type(value) is object:
        return Text("<unset>")
    is_function = callable(value) and value is not inspect.Parameter.empty
    return Text(value.__name__) if is_function else value


def signature(value):
    parameters = [
        each.replace(annotation=each.empty, default=default(each.default))
        for each in inspect.signature(value).parameters.values()
    ]
    return str(inspect.Signature(parameters))


def is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == "lazytensor"


def members(cls):
    """Its nearest public base, if it has one, and the names that it adds to that."""
    listed = {getattr(m, name) for m in MODULES.values() for name in m.__all__ if name[0].isupper()}
    bases = [base for base in cls.__mro__[1:] if base in listed and is_ours(base)]

    def names(kind):
        ours = filter(is_ours, kind.__mro__)
        return {name for each in ours for name in (*vars(each), *inspect.get_annotations(each))}

    return bases[:1], sorted(names(cls).difference(*map(names, bases)))


def class_lines(name, cls):
    bases, names = members(cls)
    is_constructed = cls not in NOT_CONSTRUCTED and not issubclass(cls, Exception)
    heritage = "".join(f": a {base.__name__}" for base in bases)
    yield f"class {name}{signature(cls) if is_constructed else ''}{heritage}"
    for member in names:
        value = inspect.getattr_static(cls, member, None)
        is_field = member in getattr(cls, "__dataclass_fields__", ())
        if member[0] != "_" or member == "__call__":
            is_method = inspect.isfunction(value) and not is_field
            yield f"    {member}{signature(value) if is_method else ''}"
        elif OPERATOR.fullmatch(member):
            yield f"    {member}"


def lines():
    for prefix, module in MODULES.items():
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{prefix}.{name}"
            if isinstance(value, ufunc.Ufunc):
                yield f"{path}: a ufunc"
            elif not is_ours(value):  # NumPy's own dtypes, constants and functions of them
                yield path
            elif isinstance(value, type):
                yield from class_lines(path, value)
            elif not callable(value):
                yield f"{path}[]"
            else:
                yield f"{path}{signature(value)}"
    for name, cls in REACHED.items():
        yield from class_lines(f"<{name}>", cls)


def test_the_public_names_and_signatures_are_those_listed():
    listed = LIST.read_text().splitlines()
    changes = list(difflib.unified_diff(listed, list(lines()), "listed", "found", lineterm="", n=1))
    assert not changes, "\n".join([*changes, __doc__])


@pytest.mark.parametrize("name", MODULES)
def test_a_module_offers_nothing_that_it_does_not_export(name):
    module = MODULES[name]
    offered = {each for each in vars(module) if each[0] != "_"} - set(module.__all__)
    assert {each for each in offered if f"{name}.{each}" not in MODULES} == set()


if __name__ == "__main__":
    LIST.write_text("\n".join([*lines(), ""]))
