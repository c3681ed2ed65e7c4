"""Attributes, by Python's rules, with each look at an object from outside recorded."""

from __future__ import annotations

import dataclasses
import enum
import functools
import importlib
import inspect
import operator
import random
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lazytensor._capture import layouts
from lazytensor._capture.forms import CONSTANTS, Either, Later
from lazytensor._capture.logs import Log
from lazytensor._capture.reshaping import set_shape
from lazytensor._capture.run import Run, model_of
from lazytensor._capture.sequences import Counted
from lazytensor._capture.signals import UNBOUND, Raised, Unsupported
from lazytensor._capture.state import Variable
from lazytensor._language.tensor import Tensor
from lazytensor._ops.ragged import Ragged
from lazytensor._sparse import SparseMatrix

_VIEWS = "T", "mT", "real", "imag"
_STEADY = "numpy", "lazytensor", "math", "cmath"  # packages whose names nobody rebinds
_LABELS = "__name__", "__qualname__", "__doc__"  # in which functions with one code may differ
_STORAGE = "data", "indices", "indptr", "format", "nnz"


class Super(NamedTuple):
    owner: type
    instance: Any


def _inherited(kind: type, name: str, after: type | None = None) -> Any:
    order = kind.__mro__
    for each in order[order.index(after) + 1 :] if after else order:
        if name in each.__dict__:
            return each.__dict__[name]
    return UNBOUND


def member(run: Run, kind: type, name: str, after: type | None = None) -> Any:
    """What a class defines under `name`, as it stands there."""
    if not run.is_users(kind):
        return _inherited(kind, name, after)
    label = name if after is None else (name, after)
    return run.world.read(run.world.enter(kind), label, lambda each: _inherited(each, name, after))


def is_instance(run: Run, value: Any) -> bool:
    """Whether its behaviour is the user's code, or is not known to us."""
    if isinstance(value, (*CONSTANTS, Tensor, list, dict, types.FunctionType)):
        return False
    if type(value).__module__.startswith("lazytensor."):
        return False
    return run.is_users(type(value)) or (
        run.world.is_outside(value) and not isinstance(value, tuple)
    )


def _is_member(run: Run, value: Any) -> bool:
    """Of the user's enumeration. It is a constant, but its attributes and methods are not."""
    return isinstance(value, enum.Enum) and run.is_users(type(value))


def _bound(run: Run, found: Any, instance: Any, kind: type, name: str) -> Any:
    if isinstance(found, staticmethod | classmethod):
        function = run.world.read(
            run.world.enter(found), "__func__", operator.attrgetter("__func__")
        )
        return types.MethodType(function, kind) if isinstance(found, classmethod) else function
    if instance is None or not hasattr(type(found), "__get__"):
        return found
    if isinstance(found, property):
        return run.call(found.fget, [instance])
    if isinstance(instance, tuple) and not callable(found):  # a field of a named tuple
        return getattr(instance, name)
    if callable(found):
        return types.MethodType(found, instance)
    raise Unsupported(f"`{kind.__name__}.{name}` is computed by code that cannot be compiled")


def _own(run: Run, instance: Any, name: str, is_slot: bool = False) -> Variable:
    def get(each: Any) -> Any:
        return getattr(each, name, UNBOUND) if is_slot else each.__dict__.get(name, UNBOUND)

    return run.world.variable(
        run.world.slots[id(instance)], name, get, lambda x, v: setattr(x, name, v)
    )


def from_cupy(run: Run, module: str, name: str) -> Any:
    """CuPy has NumPy's names, for arrays on the GPU."""
    if name == "get_array_module":
        return lambda *_: np
    is_numpys = name != "random" and module in ("cupy", "cupy.fft", "cupy.linalg")
    found = (
        getattr(importlib.import_module(module.replace("cupy", "numpy")), name, None)
        if is_numpys
        else None
    )
    if isinstance(found, types.ModuleType):
        return importlib.import_module(f"{module}.{name}")
    if found is None and name != "newaxis":
        raise Unsupported(f"`{module}.{name}` cannot be compiled")
    if callable(found) and not isinstance(found, type):
        run.uses_cupy = True
        run.world.check_places(on_device=True)
    return found


def _of_module(run: Run, module: types.ModuleType, name: str) -> Any:
    if run.is_users(module) and (found := run.world.item(vars(module), name).value) is not UNBOUND:
        return _or_else(run, found, lambda: _absent(module, name))
    if (package := module.__name__.partition(".")[0]) == "cupy":
        return from_cupy(run, module.__name__, name)
    found = getattr(module, name)
    if package in _STEADY or isinstance(found, types.ModuleType):
        return found
    if name not in vars(module):  # its `__getattr__` gives it
        return run.world.read(run.world.enter(module), name, operator.attrgetter(name))
    return run.world.item(vars(module), name).value


def attribute(run: Run, value: Any, name: str, *default: Any) -> Any:
    """`default` serves where it exists only on some paths."""
    if isinstance(value, Log | Later | Counted):
        what = (
            "a list that grows in a loop" if isinstance(value, Log) else "run-time text or ranges"
        )
        raise Unsupported(f"`.{name}` is used on {what}")
    if isinstance(value, Tensor | Ragged) and not run.is_pure:
        array = value._values if isinstance(value, Ragged) else value
        if name == "__class__":
            return type(model_of(array)) if array._scalar else run.world.class_of(array)
        if name == "dtype" and not array._scalar:
            return run.world.dtype_of(array)
    if isinstance(value, Tensor):
        if not run.is_pure and name != "at":
            getattr(model_of(value), name)
        found = getattr(value, name)
        if name in _VIEWS and found._root is not None:
            run.views[id(found)] = found, getattr, (value, name), {}
            layouts.follow(run, found, getattr, (value, name))
        return Tensor(found._node, weak=True) if value._weak and name in _VIEWS else found
    if isinstance(value, types.ModuleType):
        return _of_module(run, value, name)
    if isinstance(value, Super):
        kind = value.instance if isinstance(value.instance, type) else type(value.instance)
        return _bound(run, member(run, kind, name, value.owner), value.instance, kind, name)
    if isinstance(value, type) and run.is_users(value) and not issubclass(value, CONSTANTS):
        found = member(run, value, name)
        return getattr(value, name) if found is UNBOUND else _bound(run, found, None, value, name)
    if (
        isinstance(value, types.FunctionType)
        and run.world.is_outside(value)
        and (
            not hasattr(types.FunctionType, name)
            and (own := _own(run, value, name).value) is not UNBOUND
        )
    ):
        return own
    function = value.__func__ if isinstance(value, types.MethodType) else value
    if name in _LABELS and type(function) is types.FunctionType and run.world.is_outside(function):
        return run.world.read(run.world.enter(function), name, operator.attrgetter(name))
    if _is_member(run, value) and name not in ("name", "__class__"):
        run.world.enter(value)
        if name != "value" or not isinstance(value.value, CONSTANTS):
            return _of_instance(run, value, "_value_" if name == "value" else name, *default)
    if isinstance(value, SparseMatrix) and name in (*_STORAGE, "tocsr") and run.world.converted:
        raise Unsupported(f"`.{name}` is read of a sparse matrix that is neither CSR nor CSC")
    if not is_instance(run, value) or name == "__class__":
        return getattr(value, name)
    return _of_instance(run, value, name, *default)


def _of_instance(run: Run, value: Any, name: str, *default: Any) -> Any:
    kind = type(value)
    is_state = name == "__dict__" or (name == "gauss_next" and is_generator(value))
    if is_state or isinstance(kind.__getattribute__, types.FunctionType):
        raise Unsupported(f"the attributes of a {kind.__name__} cannot be followed")
    found, is_outside = member(run, kind, name), run.world.is_outside(value)
    own, is_slot = UNBOUND, isinstance(found, types.MemberDescriptorType)
    if is_slot or (hasattr(value, "__dict__") and not inspect.isdatadescriptor(found)):
        if is_outside:
            own = _own(run, value, name, is_slot).value
        else:
            own = getattr(value, name, UNBOUND) if is_slot else vars(value).get(name, UNBOUND)

    def inherited() -> Any:
        if found is not UNBOUND and not is_slot:
            return _bound(run, found, value, kind, name)
        if (fallback := member(run, kind, "__getattr__")) is not UNBOUND:
            return run.call(fallback, [value, name])
        return default[0] if default else _absent(value, name)

    return _or_else(run, own, inherited)


def _absent(value: Any, name: str) -> Any:
    raise Raised(AttributeError, f"'{type(value).__name__}' object has no attribute '{name}'")


def _or_else(run: Run, value: Any, missing: Callable[[], Any]) -> Any:
    """An attribute that a branch or a loop is the first to assign exists only on some paths."""
    if isinstance(value, Either) and any(x is UNBOUND for x in value.options):
        return run.split(lambda x: missing() if x is UNBOUND else x, value)
    return missing() if value is UNBOUND else value


def set_attribute(run: Run, instance: Any, name: str, value: Any) -> None:
    kind = type(instance)
    if isinstance(instance, types.ModuleType) and run.is_users(instance):
        run.set(run.world.item(vars(instance), name), value)
        return
    if isinstance(instance, Tensor) and name == "shape":
        set_shape(run, instance, value)
        return
    is_record = is_instance(run, instance) or kind is types.SimpleNamespace
    setters: Any = object.__setattr__, types.SimpleNamespace.__setattr__
    if not is_record or kind.__setattr__ not in setters:
        raise Unsupported(f"`.{name}` of a {type(model_of(instance)).__name__} is assigned to")
    found = member(run, kind, name)
    is_slot = isinstance(found, types.MemberDescriptorType)
    if isinstance(found, property):
        run.call(found.fset, [instance, value])
    elif inspect.isdatadescriptor(found) != is_slot or not (
        is_slot or hasattr(instance, "__dict__")
    ):
        raise Unsupported(
            f"`{kind.__name__}.{name}` is assigned to by code that cannot be compiled"
        )
    elif run.world.is_outside(instance):
        run.set(_own(run, instance, name, is_slot), value)
    elif is_slot:
        run.changing(instance)
        setattr(instance, name, value)
    else:
        run.changing(vars(instance))
        vars(instance)[name] = value


def special(run: Run, value: Any, name: str) -> Any:
    """The user's own special method, bound, or None."""
    if not (is_instance(run, value) or _is_member(run, value)):
        return None
    found = member(run, type(value), name)
    is_users = run.is_users(found) or hasattr(found, "__wrapped__")
    return _bound(run, found, value, type(value), name) if is_users else None


def instantiate(run: Run, kind: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if issubclass(kind, tuple) and "_fields" in vars(kind):
        given = {*vars(kind)["_fields"][: len(args)], *kwargs}
        defaults = vars(kind)["_field_defaults"]
        rest = {name: _default(run, x) for name, x in defaults.items() if name not in given}
        return kind(*args, **kwargs, **rest)
    is_plain = kind.__new__ is object.__new__ and type(kind).__call__ is type.__call__
    if not is_plain or hasattr(kind, "__del__"):
        raise Unsupported(f"a {kind.__name__} is made by code that cannot be compiled")
    instance, initialise = object.__new__(kind), member(run, kind, "__init__")
    run.born(instance)
    if dataclasses.is_dataclass(kind) and initialise.__code__.co_filename == "<string>":
        _fill_fields(
            run, instance, inspect.signature(initialise).bind(instance, *args, **kwargs).arguments
        )
    elif initialise is not object.__init__ or args or kwargs:
        run.call(initialise, [instance, *args], kwargs)
    return instance


def _default(run: Run, value: Any) -> Any:
    """Of a field. It is one object for all instances, and so from outside."""
    is_fixed = value is dataclasses.MISSING or isinstance(value, CONSTANTS)
    return value if is_fixed else run.world.opened(run.world.constant(value))


def _fill_fields(run: Run, instance: Any, given: dict[str, Any]) -> None:
    fields = dataclasses.fields(instance)
    if len(fields) != len(instance.__dataclass_fields__):
        raise Unsupported(f"the dataclass {type(instance).__name__} has more than fields")
    is_frozen = instance.__dataclass_params__.frozen
    assign: Any = object.__setattr__ if is_frozen else functools.partial(set_attribute, run)
    for field in fields:
        value = given[field.name] if field.name in given else _default(run, field.default)
        if value is dataclasses.MISSING and field.default_factory is not dataclasses.MISSING:
            value = run.call(field.default_factory, [])
        if value is not dataclasses.MISSING:
            assign(instance, field.name, value)
    if finish := special(run, instance, "__post_init__"):
        run.call(finish, [])


def as_record(run: Run, value: Any) -> Any:
    """A dataclass from outside as one that library code can read, since its fields are recorded."""
    if isinstance(value, type) or not (dataclasses.is_dataclass(value) and is_instance(run, value)):
        return value
    if not run.world.is_outside(value):
        return value
    copy, read = object.__new__(type(value)), functools.partial(attribute, run, value)
    names = [*(field.name for field in dataclasses.fields(value)), *getattr(value, "__dict__", ())]
    for name in names:
        object.__setattr__(copy, name, as_record(run, run.world.opened(read(name))))
    return copy


def is_generator(value: Any) -> bool:
    return type(value) in (np.random.Generator, np.random.RandomState, random.Random)
