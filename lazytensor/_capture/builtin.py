"""Python's operators and built-in functions, on values of which some are tensors."""

from __future__ import annotations

import copy
import functools
import math
import operator
import sys
import typing
from collections.abc import Callable, ItemsView, Iterable, Iterator, ValuesView
from typing import Any

import numpy as np

import lazytensor as lt
from codegen.graph.node import BOOL
from lazytensor._capture import draws, effects, layouts, numbers, objects, sequences
from lazytensor._capture.forms import LIMIT, Later
from lazytensor._capture.logs import Log
from lazytensor._capture.run import Run, leaves_of, model_of
from lazytensor._capture.signals import Raised, Unsupported
from lazytensor._capture.state import failure, require, root_of
from lazytensor._language import scope
from lazytensor._language.tensor import Tensor
from lazytensor._ops.ragged import Ragged
from lazytensor._sparse import SparseMatrix

_REFLECTED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
MAX_ITEMS = 100_000  # of an iterator that is run to its end while tracing


def is_deferred(*values: Any) -> bool:
    return any(type(x).__module__.startswith("lazytensor.") for x in leaves_of(values))


def refuse_instances(run: Run, *values: Any) -> None:
    for each in leaves_of(values):
        if objects.is_instance(run, each) and not isinstance(each, tuple):
            raise Unsupported(
                f"a `{type(each).__name__}` object is used in a way that cannot be compiled"
            )


def refuse_instance(run: Run, value: Any) -> None:
    """For a use that does not look into the items of a container."""
    if not isinstance(value, list | tuple | dict):
        refuse_instances(run, value)


def as_key(run: Run, value: Any) -> Any:
    """Python would hash or compare it, which for an instance is more than its class decides."""
    refuse_instances(run, key := run.static(value))
    for each in leaves_of(key):
        if callable(each) and run.world.is_outside(each):
            run.world.pin(each)
    return key


def truth(run: Run, value: Any) -> Any:
    """A Python Boolean, or a weak tensor."""

    def of(value: Any) -> Any:
        if method := objects.special(run, value, "__bool__") or objects.special(
            run, value, "__len__"
        ):
            return truth(run, run.call(method, []))
        if isinstance(value, Log):
            return value.length > 0
        if not isinstance(value, Tensor):
            if hasattr(value, "__len__") or hasattr(value, "__bool__"):
                refuse_instance(run, value)
            if isinstance(value, Later | sequences.Counted):
                raise Unsupported("a test needs text or a range that is known only at run time")
            return bool(value)
        if value.size != 1:
            raise Raised(
                ValueError, "The truth value of an array is ambiguous unless it has one element"
            )
        return numbers.weak(value, BOOL)

    return run.split(of, value)


def negation(value: Any) -> Any:
    return ~value if isinstance(value, Tensor) else not value


def unary(run: Run, name: str, value: Any) -> Any:
    if method := objects.special(run, value, f"__{name}__"):
        return run.call(method, [])
    refuse_instances(run, value)
    is_negation = run.is_pure and name == "invert"  # as tensors have no `not`, it is `~` there
    if not (isinstance(value, Tensor) and value._weak) or (is_negation and value.dtype == BOOL):
        if isinstance(value, Tensor) and value._weak:
            run.needs_python()
        op = getattr(operator, name)
        return run.folded(layouts.follow(run, op(value), op, [value], is_elementwise=True), value)
    result = getattr(operator, name)(numbers.weak(value, int) if value.dtype == BOOL else value)
    if result.dtype.kind == "i":
        size = max(map(abs, numbers.bounds(run, value))) + 1
        numbers.bounded(run, result, -size, size)
    return result


def _converts(operand: Any, name: str) -> bool:
    """Whether it makes an array of a list on its other side. A scalar factor would repeat that."""
    model = model_of(operand)
    return isinstance(model, np.ndarray) or (isinstance(model, np.generic) and name != "mul")


def _comes_first(left: Any, right: Any) -> bool:
    """Whether NumPy's operator keeps an instance on its right from using its own."""
    model, kind = model_of(left), type(right)
    if not isinstance(model, np.ndarray | np.generic):
        return False
    if hasattr(kind, "__array_ufunc__"):
        return kind.__array_ufunc__ is not None
    is_array = isinstance(model, np.ndarray) or hasattr(kind, "__array__")
    is_sequence = hasattr(kind, "__len__") and hasattr(kind, "__getitem__")
    return (is_array or is_sequence) and getattr(kind, "__array_priority__", 0) <= 0


def binary(run: Run, name: str, a: Any, b: Any, in_place: bool = False) -> Any:
    """`name` is that of the special method."""
    attempts = [(a, f"i{name}", b)] * in_place + [
        (a, name, b),
        (b, _REFLECTED.get(name, f"r{name}"), a),
    ]
    for owner, method_name, other in attempts:
        if not (method := objects.special(run, owner, f"__{method_name}__")):
            continue
        if owner is b and _comes_first(a, b):
            break
        if (result := run.call(method, [other])) is not NotImplemented:
            return result
    op = getattr(operator, f"__{name}__")
    if _converts(b, name) and not in_place:
        a = a.array() if isinstance(a, Log) else a
    if _converts(a, name):
        b = b.array() if isinstance(b, Log) else b
    if isinstance(a, Log) or isinstance(b, Log):
        raise Unsupported("an operator is applied to a list that grows in a loop")
    if name == "mod" and isinstance(a, str):
        return effects.text(op, a, b)
    if isinstance(a, Later) or isinstance(b, Later):
        if name not in ("add", "mod", "mul"):
            raise Unsupported("text that is known only at run time is compared")
        return effects.later(op, a, b)
    refuse_instances(
        run, *(x for x in (a, b) if name in _REFLECTED or not isinstance(x, list | tuple))
    )
    if is_deferred(a, b) and numbers.is_number(a) and numbers.is_number(b):
        return numbers.binary(run, op, a, b)
    for sequence, other in (a, b), (b, a):  # which Python repeats, and NumPy would convert
        is_count = isinstance(other, Tensor) and other._scalar and (other._weak or name == "mul")
        if is_count and isinstance(sequence, list | tuple | str):
            a, b = (run.static(x) if x is other else x for x in (a, b))
    if in_place and isinstance(a, list | dict | set):
        run.changing(a)
    if in_place and isinstance(a, SparseMatrix) and not run.is_pure:
        raise Unsupported("a sparse matrix is changed in place")
    result = (getattr(operator, f"__i{name}__") if in_place else op)(a, b)
    if (in_place and result is a) or not isinstance(result, Tensor):
        return result
    layouts.follow(run, result, op, [a, b], is_elementwise=name != "matmul")
    return result if in_place else run.folded(result, a, b)


def identical(run: Run, a: Any, b: Any) -> Any:
    if a is not b and isinstance(a, Ragged) and isinstance(b, Ragged):
        return _is_same_array(run, a._values, b._values)
    tensors = [x for x in (a, b) if isinstance(x, Tensor)]
    if a is not b and type(a) is type(b) and (run.is_merged(a) or run.is_merged(b)):
        raise Unsupported("`is` is asked of a container that depends on a branch or a loop")
    if a is not b and run.world.are_one(a, b):
        return True
    if a is b or not tensors or a is None or b is None:
        return a is b
    if len(tensors) == 1 and isinstance(other := b if tensors[0] is a else a, bool):
        return tensors[0] == other if tensors[0]._weak and tensors[0].dtype == BOOL else False
    if len(tensors) == 1 or a._scalar or b._scalar:
        if all(isinstance(x, Tensor | int | float) for x in (a, b)) and all(
            x._scalar for x in tensors
        ):
            raise Unsupported("numbers are compared with `is`")
        return False
    return _is_same_array(run, a, b)


def _is_view_of(view: Tensor, array: Tensor) -> bool:
    chain = view._chain
    while chain and chain is not array._chain:
        chain = chain.parent
    return chain is array._chain


def _is_same_array(run: Run, a: Tensor, b: Tensor) -> Any:
    """Of two objects, which a branch, a loop or a growing list may have made of one."""
    if root_of(a) is root_of(b):
        # NumPy may have given the array itself, as `ascontiguousarray` does.
        if a.shape == b.shape and (_is_view_of(a, b) or _is_view_of(b, a)):
            raise Unsupported("`is` is asked of an array and a view of all of it")
        return False
    if run.has_taken_arrays and all(run.memory(root_of(x)).is_kept for x in (a, b)):
        raise Unsupported("`is` is asked of an item of a list that grows in a loop")
    if (link := run.link_between(a, b)) and link.is_partial:
        require(~link.flag, failure("On this path `is` is asked of views of one array."))
    return link.flag if link and not link.is_partial else False


def contains(run: Run, container: Any, item: Any) -> Any:
    if method := objects.special(run, container, "__contains__"):
        return truth(run, run.call(method, [item]))
    if isinstance(container, Tensor | Ragged):
        return numbers.weak(lt.any(container == item))
    if type(container) in (set, frozenset) and run.world.is_outside(container):
        key = as_key(run, item)
        return run.world.probe(run.world.enter(container), ("has", key), lambda x: key in x)
    container = list(container) if isinstance(container, ValuesView | ItemsView) else container
    if isinstance(container, list | tuple | set) and is_deferred(item, tuple(container)):
        return _any(run, (x is item or binary(run, "eq", x, item) for x in container))
    if item is not None and not isinstance(container, dict):
        refuse_instances(run, container)
    return as_key(run, item) in (
        list(container)
        if isinstance(container, sequences.Counted)
        else run.static(container)
        if isinstance(container, Later)
        else container
    )


def items(run: Run, value: Any) -> Iterator[Any]:
    if method := objects.special(run, value, "__iter__"):
        value = run.call(method, [])
    refuse_instance(run, value)
    for number, item in enumerate(sequences.counted(run, value) or value):
        if number > MAX_ITEMS:
            raise Unsupported("an iterator is too long to be unrolled")
        yield item


def _any(run: Run, values: Iterable[Any], wanted: bool = True) -> Any:
    if isinstance(values, Tensor | Ragged) and values.ndim == 1:
        return numbers.weak(lt.any(values.astype(bool) == wanted))
    found: Any = False
    before = run.oldest_changed
    for value in items(run, values):
        if (test := truth(run, value)) is wanted:
            break
        if isinstance(test, Tensor):
            if found is False:  # Python may not compute the rest
                before, run.oldest_changed = run.oldest_changed, math.inf
            found = found | (test if wanted else ~test)
    else:
        test = None
    if found is not False and run.oldest_changed < run.born(values):
        raise Unsupported("`any` or `all` may stop early, and later items have effects")
    run.oldest_changed = min(run.oldest_changed, before)
    return test is wanted or found


def _extreme(name: str, run: Run, *args: Any, key: Any = None, **options: Any) -> Any:
    if len(args) == 1 and isinstance(x := args[0], Tensor) and x.ndim == 1 and x.size and not key:
        best = (lt.fmin if name == "lt" else lt.fmax).reduce(x)
        return lt.where(x[0] != x[0], x[0], best)[()]  # Python keeps a NaN only if it comes first
    if len(args) == 1 and isinstance(x := args[0], Ragged) and x.ndim == 1 and not (key or options):
        return (lt.min if name == "lt" else lt.max)(lt.where(x != x, x[0], x))
    given = list(items(run, args[0]) if len(args) == 1 else args)
    if not given:
        return min(given, **options)
    pairs = [(run.call(key, [x]), x) if key else (x,) for x in given]

    def better(old: Any, new: Any) -> Any:
        wins = run.split(functools.partial(binary, run, name), new[0], old[0])
        return run.branch(truth(run, wins), lambda: new, lambda: old)

    return functools.reduce(better, pairs)[-1]


def _fold(name: str, run: Run, values: Any, start: Any) -> Any:
    step = functools.partial(run.split, functools.partial(binary, run, name))
    return functools.reduce(step, items(run, values), start)


def _sum(run: Run, values: Any, start: Any = 0) -> Any:
    if isinstance(values, Log) and values.is_numbers:
        array, first = values.array(), values.like_items(lt.zeros((), values.array().dtype))
        if first._weak and array.dtype.kind == "i":
            is_small = lt.sum(abs(array), dtype=float) < LIMIT / 2
            require(is_small, failure("A sum of integers is too large.", OverflowError))
        total = lt.sum(array, dtype=np.result_type(model_of(start) + model_of(first)))
        return binary(run, "add", start, values.like_items(total))
    if isinstance(values, Ragged) or (isinstance(values, Tensor) and values.shape and len(values)):
        dtype = (model_of(start) + np.ones((), values.dtype)).dtype
        total = layouts.follow(run, lt.sum(values, 0, dtype), np.sum, [values, 0])
        return binary(run, "add", start, total)
    return _fold("add", run, values, start)


def _is_instance(run: Run, value: Any, kinds: Any) -> bool:
    if isinstance(value, Log | Later | draws.Generator | sequences.Counted) or (
        is_deferred([value] * (not isinstance(value, Tensor | Ragged | list | tuple | dict)))
        and not run.is_pure
    ):
        raise Unsupported("the class of this value is not known while compiling")
    model = model_of(value)
    if model is not value and not run.is_pure and not isinstance(model, kinds):
        return isinstance(np.empty(0).view(np.memmap), kinds) and issubclass(
            _class(run, value), kinds
        )
    return isinstance(model, kinds) or (run.is_pure and isinstance(value, kinds))


def _class(run: Run, value: Any) -> Any:
    is_ours = isinstance(value, Tensor | Ragged) and not run.is_pure
    return objects.attribute(run, value, "__class__") if is_ours else type(model_of(value))


def _number(convert: Callable[[Tensor], Any], kind: Any) -> Callable[..., Any]:
    def converted(run: Run, *args: Any) -> Any:
        if len(args) != 1 or not isinstance(value := args[0], Tensor):
            refuse_instances(run, *args)
            return kind(*run.static(args))
        if value.shape:
            raise Unsupported(f"`{kind.__name__}` is applied to an array")
        return convert(value)

    return converted


def _complex(run: Run, real: Any = 0, imag: Any = None) -> Any:
    if not is_deferred(real, imag):
        return complex(real) if imag is None else complex(real, imag)
    if imag is None:
        return numbers.weak(real, complex)
    value = lt.zeros((), complex)
    value.real, value.imag = numbers.to_float(real), numbers.to_float(imag)
    return numbers.weak(value)


def _round(run: Run, value: Any, ndigits: Any = None) -> Any:
    if isinstance(value, Tensor) and value._scalar and ndigits is None:
        return numbers.rounded(value)
    if isinstance(value, Tensor) and value._scalar and not value._weak:
        return round(value, run.static(ndigits))
    refuse_instances(run, value)
    return round(*run.static((value, ndigits)))


def _length(run: Run, value: Any) -> Any:
    if method := objects.special(run, value, "__len__"):
        return run.call(method, [])
    if isinstance(value, Ragged | Log):
        return value.length if isinstance(value, Log) else value.shape[0]
    if isinstance(value, sequences.Range):
        return numbers.weak(lt.maximum(value.length, 0))
    refuse_instance(run, value)
    return len(value)


def _attribute(run: Run, value: Any, name: str, *default: Any) -> Any:
    name = run.static(name)
    try:
        return run.world.opened(objects.attribute(run, value, name, *default))
    except (Raised, AttributeError) as error:
        is_ours = isinstance(value, Tensor | Ragged) and hasattr(model_of(value), name)
        if not default or is_ours or getattr(error, "kind", AttributeError) is not AttributeError:
            raise
        return default[0]


def _text(function: Callable[..., str]) -> Callable[..., Any]:
    def formatted(run: Run, *args: Any) -> Any:
        refuse_instances(run, *args)
        return effects.text(function, *args)

    return formatted


def _print(run: Run, *args: Any, **options: Any) -> None:
    is_tracing = run.is_pure and run.is_straight
    if is_tracing and not is_deferred(*args):  # a pure function's way to show when it is traced
        print(*args, **options)
    else:
        effects.printing(run, *args, **options)


def _exit(run: Run, status: Any = None) -> None:
    """A path that gets here fails, and Python then runs the call again and exits."""
    raise Raised(RuntimeError, "`sys.exit` is called")


def _copy(run: Run, value: Any) -> Any:
    refuse_instance(run, value)
    return layouts.follow(run, copy.copy(value), copy.copy, [value], is_elementwise=True)


def item(run: Run, value: Tensor, *index: Any) -> Tensor:
    element = value.ravel()[index[0]] if len(index) == 1 and value.ndim > 1 else value[index]
    if element.size != 1:
        raise Raised(ValueError, "can only convert an array of size 1 to a Python scalar")
    return numbers.to_integer(element) if element.dtype.kind in "iu" else numbers.weak(element)


def assertion(test: Any, message: str) -> None:
    if not isinstance(test, Tensor) and not test:
        raise Raised(AssertionError, message)
    if scope.current():
        require(test, failure(message, AssertionError))


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    range: sequences.make_range,
    len: _length,
    abs: lambda run, x: unary(run, "abs", x),
    min: functools.partial(_extreme, "lt"),
    max: functools.partial(_extreme, "gt"),
    sum: _sum,
    math.prod: lambda run, values, *, start=1: _fold("mul", run, values, start),
    any: _any,
    all: lambda run, values: negation(_any(run, values, wanted=False)),
    bool: lambda run, value=False: truth(run, value),
    int: _number(numbers.to_integer, int),
    float: _number(numbers.to_float, float),
    complex: _complex,
    round: _round,
    pow: lambda run, a, b, *modulus: (
        pow(*run.static((a, b, *modulus))) if modulus else binary(run, "pow", a, b)
    ),
    divmod: lambda run, a, b: (binary(run, "floordiv", a, b), binary(run, "mod", a, b)),
    isinstance: _is_instance,
    type: lambda run, value: _is_instance(run, value, object) and _class(run, value),
    callable: lambda run, value: callable(value),
    np.isscalar: lambda run, value: np.isscalar(model_of(value)),
    np.iterable: lambda run, x: _is_instance(run, x, object) and np.iterable(model_of(x)),
    getattr: _attribute,
    hasattr: lambda run, value, name: run.split(
        operator.is_not, _attribute(run, value, name, Raised), Raised
    ),
    setattr: objects.set_attribute,
    list: lambda run, values=(): list(items(run, values)),
    tuple: lambda run, values=(): tuple(items(run, values)),
    copy.copy: _copy,
    typing.cast: lambda run, typ, val: val,
    print: _print,
    sys.exit: _exit,
    **{each: _text(each) for each in (str, repr, format)},
    **{
        getattr(operator, f"__{name}__"): functools.partial(
            lambda name, run, a, b: binary(run, name, a, b), name
        )
        for name in (
            *_REFLECTED,
            *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "lshift"),
        )
    },
}
