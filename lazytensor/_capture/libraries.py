"""Calls of functions that are not the user's. While a function is compiled, only those are made
that are known to have no effect, or it would happen twice.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import itertools
import operator
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import lazytensor as lt
from codegen.graph import primitives as prim
from lazytensor import _scipy
from lazytensor._capture import (
    applying,
    assertions,
    builtin,
    draws,
    effects,
    layouts,
    logs,
    numbers,
    objects,
    scipy_calls,
)
from lazytensor._capture.forms import Either, Later
from lazytensor._capture.logs import Log
from lazytensor._capture.run import Run, leaves_of, mapped
from lazytensor._capture.signals import Unsupported
from lazytensor._capture.state import root_of
from lazytensor._capture.world import is_data
from lazytensor._language import promotion, views
from lazytensor._language.tensor import Tensor
from lazytensor._ops.ragged import Ragged

_PURE_MODULES = {"math", "cmath", "_operator", "itertools", "numpy", "lazytensor"}
_PURE = dict, set, frozenset, slice, zip, enumerate, reversed, sorted, map, filter, iter, next
_PURE += issubclass, ord, chr, functools.partial, functools.reduce, types.SimpleNamespace  # type: ignore[assignment]
_IMPURE_NUMPY = (
    *("save", "load", "set_", "seterr", "setbuf", "get", "from", "genfrom", "memmap", "info"),
    *("show", "print", "nditer", "vectorize", "errstate", "datetime64"),
    *("array2string", "array_str", "array_repr"),  # which depend on the print options
    *("shares_memory", "may_share", "require", "asfortran"),  # which depend on the layout
)
UNSET = 256  # elements, above which `np.empty` is not cleared
_CALLING = map, filter, sorted, iter, functools.reduce
_COMPARING = sorted, set, frozenset, dict
_CONVERTING = {"asarray", "asanyarray", "ascontiguousarray"}
_COPYING = {"array", "astype"}  # unless they are told not to
_EIGENVALUES = np.linalg.eig, np.linalg.eigvals
_GIVING_BOOL = np.allclose, np.array_equal, np.array_equiv
_READS = {"get", "keys", "values", "items", "copy", "index", "count", "__getitem__"}
_KEYED = {"get", "pop", "setdefault", "add", "discard", "remove", "insert"}
_SEARCHING = {"remove", "index", "count"}
_MAKERS = "zeros", "ones", "empty", "full", "array", "asarray", "eye", "identity"
_OURS = {getattr(np, name): name for name in _MAKERS}
_OURS |= {np.ndarray: "empty", np.asanyarray: "asarray"}


def name_of(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    return name or type(function).__name__


def _package(function: Any) -> str:
    """Wrappers copy `__module__`, so that comes last."""
    owner = getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        module = (owner if isinstance(owner, type) else type(owner)).__module__
    elif isinstance(function, types.FunctionType):
        module = function.__globals__.get("__name__", "")
    elif isinstance(function, np.ufunc) or type(function).__module__.startswith("lazytensor"):
        module = type(function).__module__  # which makes SciPy's ufuncs NumPy's
    else:
        module = getattr(function, "__module__", None) or ""
    return module if module.startswith("numpy.random") else module.partition(".")[0]


def _is_pure(function: Any, package: str) -> bool:
    if package == "numpy":
        return not name_of(function).startswith(_IMPURE_NUMPY) and "tofile" not in name_of(function)
    owner = getattr(function, "__self__", None)
    is_method = isinstance(
        owner, str | bytes | tuple | int | float | complex | range | slice | list | dict | set
    )
    return package in _PURE_MODULES or is_method or any(function is each for each in _PURE)


def lifted(value: Any) -> Any:
    """A result of NumPy's, with tensors for its arrays, so that they can be written to."""

    def leaf(each: Any) -> Any:
        if isinstance(each, np.ndarray) and not is_data(each):
            raise Unsupported(f"a {type(each).__name__} of {each.dtype} cannot be compiled")
        if not isinstance(each, np.ndarray):
            return each
        (tensor := lt.asarray(each))._layout = views.layout_of(each)
        return tensor

    return mapped(leaf, value)


def _passed(run: Run, value: Any, to_library: bool) -> Any:
    """The user's functions stay interpreted when others call them."""
    function = value.__func__ if isinstance(value, types.MethodType) else value
    function = function.func if isinstance(function, functools.partial) else function
    if run.is_users(function) and not isinstance(value, type | types.ModuleType):
        return functools.update_wrapper(lambda *a, **k: run.call(value, a, k), function)
    if isinstance(value, Either | Later | Log):
        raise Unsupported("a function is given a value whose type or shape changes at run time")
    if (
        to_library
        and objects.special(run, value, "__call__")
        and not hasattr(value, "__dataclass_fields__")
    ):
        return lambda *a, **k: run.call(value, a, k)
    return objects.as_record(run, value) if to_library else value


def _called_back(run: Run, value: Any) -> Any:
    """What Python's own functions call for each item is called as the user's code would."""
    is_function = callable(value) and not isinstance(value, Tensor)
    return (lambda *a, **k: run.call(value, a, k)) if is_function else value


def _options(run: Run, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Python's own code compares what `key` gives."""

    def key(item: Any) -> Any:
        builtin.refuse_instances(run, found := run.call(kwargs["key"], [item]))
        return found

    options = {name: _called_back(run, value) for name, value in kwargs.items()}
    return options if kwargs.get("key") is None else options | {"key": key}


def _method_of_container(
    run: Run, method: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    owner, name = method.__self__, method.__name__
    if name not in _READS:
        run.changing(owner)
    if name in _SEARCHING or (name == "sort" and "key" not in kwargs):
        builtin.refuse_instances(run, owner, *args)
    if name in _KEYED and args:
        args = [builtin.as_key(run, args[0]), *args[1:]]
    elif name == "extend":
        args = [list(builtin.items(run, *args))]
    elif name == "sort":
        kwargs = _options(run, kwargs)
    return method(*args, **kwargs)


def _numpy(run: Run, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    given = (*args, *kwargs.values())
    if function in (np.empty, np.empty_like, np.ndarray) and not run.is_pure:
        zeros = getattr(lt, _OURS.get(function, "empty_like"))(*args, **kwargs)
        if isinstance(zeros, Tensor) and zeros.size > UNSET and zeros._value.op == "broadcast":
            zeros._value = zeros._first = prim.empty(zeros._value.type)
        return zeros
    if function in _OURS:
        return getattr(lt, _OURS[function])(*args, **kwargs)
    if not builtin.is_deferred(*given):
        return lifted(function(*args, **kwargs))
    if isinstance(function, type) and issubclass(function, np.generic):
        x = promotion.as_tensor(*args)
        converted = lt.asarray(x._detached() if x._scalar else x, function)
        return converted[()] if x._scalar else converted
    if function in _GIVING_BOOL and not run.is_pure:
        return numbers.weak(function(*args, **kwargs))
    name = name_of(function)
    is_dispatched = any(builtin.is_deferred([x] * (not isinstance(x, list | tuple))) for x in given)
    if (
        getattr(np, name, None) is function
        and name in lt.__all__
        and not isinstance(function, np.ufunc)
    ):
        if not is_dispatched or not hasattr(function, "_implementation"):
            return getattr(lt, name)(*args, **kwargs)
    elif not is_dispatched:
        args = [promotion.as_tensor(x) if promotion.holds_tensor(x) else x for x in args]
    try:
        result = function(*args, **kwargs)
        if not any(isinstance(x, np.ndarray) for x in leaves_of(result)):
            return result
    except NotImplementedError:
        if not run.numbers_behind(x._node for x in leaves_of(given) if isinstance(x, Tensor))[1]:
            raise
    return _on_values(run, function, args, kwargs)


def _on_values(run: Run, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """For a function that takes no tensors, whose arguments must then be constants."""
    args, kwargs = run.static((tuple(args), dict(kwargs)))
    copies = [x for x in leaves_of((args, kwargs)) if isinstance(x, np.ndarray)]
    for each in copies:
        each.flags.writeable = False  # as a write would be lost
    result = function(*args, **kwargs)
    made = [x for x in leaves_of(result) if isinstance(x, np.ndarray)]
    if any(np.may_share_memory(x, y) for x in made for y in copies):
        raise Unsupported(f"`{name_of(function)}` gives a view that cannot be followed")
    return lifted(result)


def _unknown(run: Run, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A pure function may call anything, once, while it is traced."""
    name = name_of(function)
    if not run.is_pure or not run.is_straight or run.world.stores():
        package = _package(function)
        owner = f" of {package}" * (package not in ("", "builtins", "__main__"))
        raise Unsupported(f"`{name}`{owner} cannot be compiled")
    builtin.refuse_instances(run, *args, *kwargs.values())
    tensors = [x for x in leaves_of((args, kwargs)) if isinstance(x, Tensor)]
    if all(map(promotion.is_known, tensors)):
        return _on_values(run, function, args, kwargs)
    return function(*args, **kwargs)


def _ours(run: Run, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if function is lt.callback or function is lt.debug_print:
        cells = [x for x in getattr(args[0], "__closure__", None) or () if id(x) in run.cells]
        held = [x.cell_contents for x in cells if run.cells[id(x)].cell is x]
        if not run.is_pure or any(run.world.is_outside(x) or builtin.is_deferred(x) for x in held):
            raise Unsupported(f"`lt.{function.__name__}` cannot be compiled here")
        return function(*args, **kwargs)
    args, kwargs = mapped(lambda x: _passed(run, x, True), (tuple(args), dict(kwargs)))
    result = function(*args, **kwargs)
    if function is lt.asarray and args and result is args[0]:  # which NumPy's array would not be
        return (
            result.copy() if run.world.is_outside(result) or promotion.is_known(result) else result
        )
    return result


def _with_recipe(
    run: Run, result: Any, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Notes the layout of each array in it, and how NumPy can make each view again."""
    is_several = type(result) in (list, tuple) and _package(function) == "numpy"
    parts = result if is_several else [result]
    roots = {k: root for k, x in enumerate(parts) if (root := _viewed(x)) is not None}
    new = [k for k in roots if all(parts[k] is not x for x in leaves_of((args, kwargs)))]
    owner = getattr(function, "__self__", None)
    if isinstance(owner, Tensor | Ragged) or function is Tensor.__getitem__:
        args = args if owner is None else (owner, *args)
        function = functools.partial(_method, function.__name__)
    if _package(function).startswith("lazytensor"):
        return result
    is_elementwise = isinstance(function, np.ufunc) and not function.signature and not kwargs
    layouts.follow(run, result, function, args, kwargs, is_elementwise)
    if not new or id(result) in run.views:
        return result

    def copied(x: Any) -> Any:
        is_array = isinstance(x, Tensor) and not x._scalar
        is_other = is_array and all(root_of(x) is not root for root in roots.values())
        return x.copy() if is_other else x

    def kept(x: Any) -> Any:
        """A shape, a bound or a set of positions may change afterwards."""
        return mapped(copied, x.copy() if type(x) is list else x)

    made = object() if is_several else result  # the list may change too
    run.views[id(made)] = made, function, (*map(kept, args),), {k: kept(kwargs[k]) for k in kwargs}
    for k in new if is_several else ():
        run.views[id(parts[k])] = parts[k], operator.getitem, (made, k), {}
    return result


def _viewed(value: Any) -> Tensor | None:
    values = value._values if isinstance(value, Ragged) else value
    return values._root if isinstance(values, Tensor) else None


def _method(name: str, owner: Any, *args: Any, **kwargs: Any) -> Any:
    return getattr(owner, name)(*args, **kwargs)


def _check_followed(run: Run, function: Any, given: Sequence[Any]) -> None:
    """Refuses NumPy's calls whose result depends on more than a program sees."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    is_object = owner is not None or isinstance(type(function).__call__, types.FunctionType)
    holder = function if owner is None else owner
    if is_object and _package(function) == "numpy" and run.world.is_outside(holder):
        raise Unsupported(f"the state of a {type(holder).__name__} cannot be followed")
    if isinstance(function, np.ufunc) and all("O" in each for each in function.types):
        raise Unsupported(f"`{name}` calls Python for each element")
    if any(objects.is_generator(getattr(x, "__self__", None)) for x in given if callable(x)):
        raise Unsupported(f"`{name}` is given a function that draws random numbers")
    array, *options = [owner, *given] if isinstance(owner, Tensor) else given or [None]
    if run.is_pure or not isinstance(array, Tensor):
        return
    may_keep = name in _CONVERTING or (
        name in _COPYING and any(x is False or x is None for x in options)
    )
    if may_keep and options and not array._scalar:
        dtypes = run.world.dtype_of(array), *(x for x in options if isinstance(x, np.dtype))
        if not all(x.isnative for x in dtypes):
            raise Unsupported("whether an array of the other byte order is copied is not known")
    if any(function is each for each in _EIGENVALUES) and array.dtype.kind != "c":
        raise Unsupported("whether eigenvalues are real or complex is known only at run time")


@functools.cache
def _positional_names(name: str) -> list[str]:
    with contextlib.suppress(ValueError):  # before NumPy 2.4, functions in C have no signature
        parameters = inspect.signature(getattr(np, name)).parameters.values()
        return [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
    return []


def _naming_out(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """NumPy takes `out` and what follows it by position too, and we only by name."""
    name = getattr(function, "__name__", "")
    is_method = isinstance(getattr(function, "__self__", None), Tensor | Ragged)
    numpys = vars(np).get(name)
    if not hasattr(numpys, "_implementation") or not (is_method or function is numpys):
        return args, kwargs
    names = _positional_names(name)[is_method:]
    if "out" not in names[: len(args)] or len(args) > len(names):
        return args, kwargs
    first = names.index("out")
    return args[:first], dict(**dict(zip(names[first:], args[first:], strict=False)), **kwargs)


def call(
    run: Run, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    owner, package = getattr(function, "__self__", None), _package(function)
    name = getattr(function, "__name__", "")
    if getattr(sys.modules.get("cupy"), name, None) is function and package == "cupy":
        return call(run, objects.from_cupy(run, "cupy", name), args, kwargs)
    args, kwargs = _naming_out(function, args, kwargs)
    if rule := applying.rule_for(function):
        return rule(run, *args, **kwargs)
    if assertions.is_assertion(function):
        return assertions.check(function, args, kwargs)
    if function is copy.deepcopy and len(args) == 1 and isinstance(args[0], Tensor | Ragged):
        return run.call(copy.copy, args)
    if objects.is_generator(owner):
        return lifted(draws.draw(run, draws.Draw(owner, name), args, kwargs))
    if function is np.random.seed:
        return draws.draw(run, draws.Draw(np.random.mtrand._rand, "seed"), args, kwargs)
    if any(function is each for each in draws.SEEDING):
        return draws.seeding(run, function, args, kwargs)
    if package in ("numpy", "lazytensor"):
        _check_followed(run, function, [*args, *kwargs.values()])
    if isinstance(function, types.BuiltinFunctionType) and isinstance(owner, list | dict | set):
        return _method_of_container(run, function, args, kwargs)
    if isinstance(owner, Tensor) and name == "item":
        return builtin.item(run, owner, *args)
    if package == "lazytensor":
        result = _with_recipe(run, _ours(run, function, args, kwargs), function, args, kwargs)
        is_method = isinstance(owner, Tensor) or function is Tensor.__getitem__
        return run.folded(result, owner, tuple(args), dict(kwargs)) if is_method else result
    if package == "scipy" and _scipy.is_design(function):
        return run.folded(_on_values(run, function, args, kwargs))
    tensors = (x for x in leaves_of((args, kwargs)) if isinstance(x, Tensor | Ragged))
    is_constant = run.is_pure and all(
        isinstance(x, Tensor) and promotion.is_known(x) for x in tensors
    )
    if package == "scipy" and not is_constant and (ours := _scipy.counterpart(function)):
        args, kwargs = mapped(lambda x: _passed(run, x, True), (tuple(args), dict(kwargs)))
        result = scipy_calls.call(run, function, ours, args, kwargs)
        return layouts.follow(run, result, function, args, kwargs, is_costly=True)
    if not _is_pure(function, package):
        return run.folded(_unknown(run, function, args, kwargs))
    if isinstance(owner, str):
        args = [list(builtin.items(run, *args))] if name == "join" else args
        return effects.text(lambda args, kwargs: function(*args, **kwargs), args, dict(kwargs))
    if function is itertools.accumulate and len(args) == 1 and kwargs.get("func") is None:
        kwargs = {**kwargs, "func": operator.add}  # with the checks of Python's integers
    if package == "itertools" or any(function is each for each in _CALLING):
        args = [_called_back(run, x) for x in args]
        kwargs = _options(run, kwargs)
    is_container = any(
        function is each for each in (dict, zip, enumerate, reversed, types.SimpleNamespace)
    )
    builtin.refuse_instances(
        run,
        *(
            x
            for x in (*args, *kwargs.values())
            if not (is_container and isinstance(x, list | tuple | dict))
        ),
    )
    if package == "numpy":
        args = logs.as_arrays(tuple(args))
    if not is_container:
        args, kwargs = mapped(lambda x: _passed(run, x, False), (tuple(args), dict(kwargs)))
    if package == "numpy":
        result = _with_recipe(run, _numpy(run, function, args, kwargs), function, args, kwargs)
        return run.folded(result, tuple(args), dict(kwargs))
    if package in ("math", "cmath") and builtin.is_deferred(*args):
        is_scalar = all(not getattr(x, "shape", ()) for x in args)
        if function in numbers.MATH and is_scalar:
            return numbers.MATH[function](*args, **kwargs)
        args = run.static(tuple(args))
    if package == "_operator" and any(
        run.world.is_outside(root_of(x) if isinstance(x, Tensor) else x)
        or (isinstance(x, list | dict | set) and name != "getitem")
        for x in args
    ):
        raise Unsupported(f"`operator.{name}` cannot be compiled")
    result = function(*args, **kwargs)
    if any(function is each for each in _COMPARING) and kwargs.get("key") is None:
        builtin.refuse_instances(run, *result)  # which an iterator had hidden
    return result
