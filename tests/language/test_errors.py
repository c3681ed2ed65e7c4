"""An error names its cause and the user's line, which is marked `# here`."""

import math

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats

import lazytensor as lt
from tests.helpers import assert_names_line, without_source

MISTAKES = {}


def mistake(kind, cause):
    def register(function):
        MISTAKES[function.__name__] = function, kind, cause

    return register


@mistake(ValueError, r"\(3,\) and \(2,\) could not be broadcast")
def shapes_that_do_not_broadcast(x):
    y = x * 2
    return y + x[1:]  # here


@mistake(ValueError, r"cannot multiply shapes \(3,\) and \(2, 3\)")
def a_shape_mistake_inside_a_loop(x):
    def body(_, carry):
        return carry @ lt.ones((2, 3))  # here

    return lt.fori_loop(0, 2, body, x)


@mistake(np.exceptions.AxisError, "axis 1 is out of bounds")
def an_axis_given_to_numpy_s_function(x):
    return np.sum(x, axis=1)  # here


@mistake(AttributeError, "`.tobytes` is not supported")
def a_method_that_only_numpy_has(x):
    return x.tobytes()  # here


@mistake(TypeError, "bitwise_and")
def an_operator_that_the_dtype_lacks(x):
    return x & 1  # here


@mistake(TypeError, "(?s)complex.*float32")
def an_update_that_would_change_kind(x):
    x += x * 1j  # here


@mistake(TypeError, "float16 is not supported")
def an_unsupported_dtype(x):
    return x.astype("float16")  # here


@mistake(TypeError, "(?s)`if`.* needs a value.*lt.cond or lt.where")
def a_python_branch(x):
    if x.sum() > 0:  # here
        return x


@mistake(TypeError, "(?s)`while`.*lt.while_loop")
def a_python_loop(x):
    while x.max() > 1e-3:  # here
        x = x / 2


@mistake(TypeError, "(?s)`float` needs a value.*math")
def a_function_from_math(x):
    return math.sqrt(x[0])  # here


@mistake(TypeError, "Conversion to a NumPy array needs a value")
def a_conversion_to_numpy(x):
    return np.asarray(x)  # here


@mistake(TypeError, r"lt.asarray\(array\)\[i\]")
def a_numpy_array_indexed_by_a_tensor(x):
    return np.arange(3)[x.argmax()]  # here


@mistake(TypeError, r"lt.asarray\(array\)\[i\]")
def a_list_indexed_by_a_tensor(x):
    return [1, 2, 3][x.argmax()]  # here


@mistake(TypeError, "(?s)A set or a dict needs a value.*lt.isin")
def a_tensor_looked_up_in_a_set(x):
    return x * (x.argmax() in {0, 1})  # here


@mistake(TypeError, r"lt.array\(\[a, b\]\)")
def a_numpy_array_of_tensors(x):
    return np.array([x[0], x[1]])  # here


@mistake(TypeError, "make it with lt.zeros")
def a_tensor_assigned_into_an_array(x):
    np.zeros(3)[:] = x  # here


@mistake(TypeError, "make it with lt.zeros")
def a_tensor_assigned_to_an_element_of_an_array(x):
    np.zeros(3)[0] = x[0]  # here


@mistake(TypeError, "(?s)by `logm`.*lt.callback")
def a_function_that_only_scipy_has(x):
    return scipy.linalg.logm(x[:, None] * x)  # here


@mistake(TypeError, "(?s)by `rankdata`.*lt.callback calls")
def a_function_from_scipy(x):
    return scipy.stats.rankdata(x)  # here


@mistake(TypeError, "length is known only at run time")
def a_transform_of_a_selection(x):
    return np.fft.fft(x[x > 0])  # here


@mistake(TypeError, "(?s)shape that repeat gives.*static=")
def counts_that_are_computed(x):
    return x.repeat(x.argsort())  # here


@mistake(TypeError, "(?s)shape that bincount gives.*minlength")
def bins_without_a_length(x):
    return np.bincount(x.argsort())  # here


@mistake(ValueError, r"outside \[0, 2\)")
def bins_that_are_too_few(x):
    return np.bincount(x.argsort(), minlength=2)  # here


@mistake(TypeError, "unexpected keyword argument 'weights'")
def a_keyword_that_only_numpy_has(x):
    return np.quantile(x, 0.5, weights=x)  # here


@mistake(ValueError, "(?s)memory layout.*copy")
def a_write_that_numpy_might_send_to_a_copy(x):
    lt.ascontiguousarray(x[::2])[0] = 1  # here


@mistake(TypeError, "cannot be written into a NumPy array")
def a_tensor_added_into_an_array(x):
    total = np.zeros(3)
    total += x  # here


@mistake(TypeError, r"carry\[1\] starts as float32\[3\], but its body returns float64\[3\]")
def a_carry_that_is_promoted(x):
    def body(_, carry):
        k, y = carry
        y = y * 2
        y = y * np.float64(0.5)  # here
        return k, y - 1

    return lt.fori_loop(0, 2, body, (0, x))


@mistake(TypeError, r"starts as int64\[3\], but its body returns float64\[3\]")
def an_integer_carry_that_is_divided(x):
    def body(k):
        half = k / 2  # here
        return half + 1

    return lt.while_loop(lambda k: k[0] < 9, body, lt.arange(3))


@mistake(TypeError, r"starts as float32\[3\], but its body returns float32\[2\]")
def a_carry_that_changes_shape(x):
    def body(y):
        return y[1:]  # here

    return lt.while_loop(lambda y: y[0] > 0, body, x)


@mistake(TypeError, "same structure")
def a_carry_that_changes_structure(x):
    return lt.fori_loop(0, 2, lambda _, c: c[0], (x, x))  # here


@mistake(ValueError, "(?s)single value.*lt.any")
def a_loop_condition_that_is_an_array(x):
    return lt.while_loop(lambda y: y > 0, lambda y: y - 1, x)  # here


@mistake(TypeError, "upper bound must be an integer")
def a_bound_that_is_a_float(x):
    return lt.fori_loop(0, 2.5, lambda _, y: y, x)  # here


@mistake(TypeError, r"float32\[3\] and int64\[3\]")
def branches_that_disagree(x):
    return lt.cond(x[0] > 0, lambda: x, lambda: lt.arange(3))  # here


@mistake(ValueError, r"one length.*\[2, 3\]")
def a_scan_over_two_lengths(x):
    return lt.scan(lambda c, _: (c, None), 0, (x, x[1:]))  # here


@mistake(TypeError, "must return a pair")
def a_scan_without_an_output(x):
    return lt.scan(lambda c, y: c + y, 0.0, x)  # here


@mistake(TypeError, "unexpected keyword argument 'axes'")
def an_unknown_keyword_of_a_function(x):
    return lt.sum(x, axes=0)  # here


@mistake(TypeError, "unexpected keyword argument 'dim'")
def an_unknown_keyword_of_a_method(x):
    return x.max(dim=0)  # here


@mistake(TypeError, "unexpected keyword argument 'degrees'")
def an_unknown_keyword_of_a_ufunc(x):
    return lt.sin(x, degrees=True)  # here


@mistake(TypeError, "not a str")
def a_string_for_an_array(x):
    return lt.maximum(x, "0")  # here


@mistake(IndexError, "out of bounds for axis 0 with size 3")
def an_index_that_fails_at_run_time(x):
    k = x.argmax() + 3
    y = x[k]  # here
    return y * 2


RIGHT_WITH_SOURCE = [
    name
    for name in MISTAKES
    if name.startswith(("a_python_", "a_tensor_assigned", "a_tensor_added", "a_tensor_looked"))
    or name.endswith(("from_math", "to_numpy", "by_a_tensor", "array_of_tensors"))
]


@pytest.mark.parametrize("name", [x for x in RIGHT_WITH_SOURCE if x != "a_python_branch"])
def test_plain_python_is_no_mistake_where_its_source_can_be_read(name):
    function, x = MISTAKES[name][0], np.float32([1, 3, 2])
    result, expected = lt.jit(function, backend="numpy")(x), function(x)
    assert result is None if expected is None else np.allclose(result, expected)


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_in_a_traced_function(name, backend):
    function, kind, cause = MISTAKES[name]
    traced = without_source(function) if name in RIGHT_WITH_SOURCE else function
    with pytest.raises(kind, match=cause) as caught:
        lt.jit(traced, backend=backend)(np.ones(3, np.float32))
    assert_names_line(caught.value, function)
    assert str(caught.value).count("test_errors.py") == 1


def scale(x, factor=2.0):
    return x * factor


X, B = np.ones(3), lt.tensor("b", (3,), "float32")
WRONG_CALLS = [
    (TypeError, "missing 1 required", lambda: lt.jit(scale)()),
    (TypeError, "but 3 were given", lambda: lt.jit(scale)(X, X, X)),
    (TypeError, "unexpected keyword argument 'k'", lambda: lt.jit(scale)(X, k=1)),
    (TypeError, "(?s)`factor` of scale.*object.*static=", lambda: lt.jit(scale)(X, object())),
    (TypeError, r"`x\['u'\]`.*float16", lambda: lt.jit(scale)({"u": X.astype("f2")})),
    (TypeError, "`x`.*<U1", lambda: lt.jit(scale)(np.array(["a"]))),
    (TypeError, "Masked arrays", lambda: lt.jit(scale)(np.ma.masked_array(X))),
    (TypeError, "'static_argnums'", lambda: lt.jit(scale, static_argnums=1)),
    (TypeError, "takes a function", lambda: lt.jit(X)),
    (TypeError, "not a object", lambda: lt.jit(lambda: object())()),
    (TypeError, "not tensors", lambda: lt.jit(scale).explain(B)),
    (ValueError, "'gpu'.*cpu, cuda", lambda: lt.jit(scale, backend="gpu")),
    (ValueError, "'k', which is no parameter", lambda: lt.jit(scale, static="k")),
    (ValueError, "2, which is no parameter", lambda: lt.jit(scale, donate=2)),
    (ValueError, "both static and donated", lambda: lt.jit(scale, static=0, donate="x")),
    (ValueError, r"'b' must have shape \(3,\)", lambda: lt.function([B], B)(X[1:])),
    (TypeError, "'b' must have dtype float32", lambda: lt.function([B], B)(X)),
    (TypeError, "but 0 were given", lambda: lt.function([B], B)()),
    (TypeError, "keyword argument 'c'", lambda: lt.function([B], B)(c=X)),
    (TypeError, "'givens'", lambda: lt.function([B], B, givens={})),
    (ValueError, "placeholder 'b'", lambda: lt.function([], B + 1)),
    (ValueError, "placeholder 'b'", lambda: lt.evaluate(B + 1)),
    (ValueError, "appears twice", lambda: lt.function([B, B], B)),
    (TypeError, "placeholders from lt.tensor", lambda: lt.function([B + 1], B)),
    (TypeError, "placeholders from lt.tensor", lambda: lt.function([lt.ones_like(B)], B)),
    (TypeError, "from lt.shared", lambda: lt.function([B], B, {B: B + 1})),
    (TypeError, "keeps the shape and the dtype", lambda: lt.function([B], B, {lt.shared(X): B})),
    (ValueError, "must have shape", lambda: lt.shared(X).set(X[1:])),
    (TypeError, "lt.asarray", lambda: lt.tensor(X, (3,))),
    (ValueError, "have a device", lambda: lt.to_device(X, "cpu")),
]


@pytest.mark.parametrize(("kind", "cause", "call"), WRONG_CALLS)
def test_a_wrong_call(kind, cause, call):
    with pytest.raises(kind, match=cause) as caught:
        call()
    assert f"test_errors.py:{call.__code__.co_firstlineno} " in str(caught.value)


def test_the_user_s_own_exception_passes_unchanged():
    def body(_, x):
        raise KeyError("mine")

    with pytest.raises(KeyError) as caught:
        lt.jit(lambda x: lt.fori_loop(0, 2, body, x))(X)
    assert caught.value.args == ("mine",)
    assert float(lt.evaluate(lt.ones(()) + 1, backend="numpy")) == 2  # no trace is left open
