"""Programs that fusing compilers get wrong. Each is `fn(xp, *args)`, and NumPy is the oracle.

Exact cases must match bit for bit. The arguments must reach the library uncopied, as their strides,
misalignment and shared memory are the point of some.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    fn: Callable
    args: tuple[np.ndarray, ...]
    kind: str
    exact: bool


CASES: dict[str, Case] = {}
RAISES: dict[str, Case] = {}


def _register(table, kind, args, exact):
    def add(fn):
        assert fn.__name__ not in CASES and fn.__name__ not in RAISES, fn.__name__
        table[fn.__name__] = Case(fn, args, kind, exact)
        return fn

    return add


def case(kind, *args, exact=False):
    return _register(CASES, kind, args, exact)


def raises(kind, *args):
    return _register(RAISES, kind, args, False)


nan, inf = float("nan"), float("inf")
f32, f64, c64, c128 = np.float32, np.float64, np.complex64, np.complex128
i8, i16, i32, i64 = np.int8, np.int16, np.int32, np.int64
u8, u16, u32, u64 = np.uint8, np.uint16, np.uint32, np.uint64
MILLION = 1_000_003


def arr(values, dtype=None):
    return np.array(values, dtype=dtype)


def real(seed, shape, dtype=f64, lo=-1.0, hi=1.0):
    return np.random.default_rng(seed).uniform(lo, hi, shape).astype(dtype)


def ints(seed, shape, dtype=i64, lo=-50, hi=50):
    return np.random.default_rng(seed).integers(lo, hi, shape).astype(dtype)


def cplx(seed, shape, dtype=c128):
    return (real(seed, shape) + 1j * real(seed + 1000, shape)).astype(dtype)


def planted(a, where, value):
    a[where] = value
    return a


def specials(dtype=f64):
    """17 values: enough to reach both a vector body and its tail."""
    return arr(
        [0.0, -0.0, inf, -inf, nan, 1, -1, 0.5, -2.5, 3, -7, 1e30, -1e-30, nan, -inf, 0.0, -0.0],
        dtype,
    )


def misaligned(a):
    out = np.zeros(a.nbytes + 1, u8)[1:].view(a.dtype)
    out[...] = a
    return out


def record_field(a):
    """A view whose stride is not a multiple of its item size."""
    rec = np.zeros(a.shape, [("x", a.dtype), ("tag", u8, 3)])
    rec["x"] = a
    return rec["x"]


# ---- alias: writes, and reads of what is being written


@case("alias", real(1, 65537), exact=True)
def shift_right_overlapping(xp, a):
    b = a.copy()
    b[1:] = b[:-1]
    return b


@case("alias", real(2, 1023, f32), exact=True)
def shift_left_overlapping(xp, a):
    b = a.copy()
    b[:-3] = b[3:]
    return b


@case("alias", ints(4, 1023), exact=True)
def shifted_iadd_is_not_a_cumsum(xp, a):
    b = a.copy()
    b[1:] += b[:-1]
    return b


@case("alias", real(5, (129, 129)), exact=True)
def iadd_own_transpose(xp, a):
    b = a.copy()
    b += b.T
    return b


@case("alias", ints(7, (33, 17)), arr([4, 0, 31]), exact=True)
def scatter_then_add_mirror(xp, a, rows):
    b = a.copy()
    b[rows] = -a[:3]
    b += xp.flip(b, axis=0)
    return b


@case("alias", real(8, (7, 17)), exact=True)
def subtract_own_row_and_column(xp, a):
    b, c = a.copy(), a.copy()
    b -= b[0]
    c /= c[:, :1]
    return b, c


@case("alias", ints(10, (7, 5)), exact=True)
def copy_out_then_change_source(xp, a):
    src, dst = a * 2, xp.zeros_like(a)
    dst[:, :] = src[:, :]
    src -= 9
    return dst, src


@case("alias", ints(11, (5, 7)), exact=True)
def swap_rows_by_index_array(xp, a):
    b = a.copy()
    b[xp.asarray([0, 3])] = b[xp.asarray([3, 0])]
    return b


@case("alias", ints(13, 17), exact=True)
def identity_operations_make_new_arrays(xp, a):
    b = a.copy()
    p, q, r = b + 0, b * 1, b.astype(b.dtype)
    p[0], q[1], r[2] = 100, 200, 300
    return b, p, q, r


@case("alias", ints(14, 23), exact=True)
def overlapping_writes_keep_their_order(xp, a):
    b = a.copy()
    b[2:15] = 1
    b[10:20] = b[5:15] + 2
    b[::3] *= -1
    b[-1] = b[12]
    return b


@case("alias", real(16, (9, 11)), exact=True)
def periodic_ghost_cells_fill_corners(xp, a):
    u = a.copy()
    u[0], u[-1] = u[-2].copy(), u[1].copy()
    u[:, 0] = u[:, -2]
    u[:, -1] = u[:, 1]
    return u


_SHARED = ints(17, 1024)


@case("alias", _SHARED[1:], _SHARED[:-1], exact=True)
def arguments_share_memory(xp, a, b):
    c = a.copy()
    c -= b
    return c, a, b, c


# ---- simplify: algebra that is true for reals and false for floats or wrapped integers


@case("simplify", specials(), exact=True)
def times_zero_keeps_nan_and_sign(xp, a):
    return a * 0.0, a * 0, 0.0 / a


@case("simplify", specials(f32), ints(20, 17, i8, 0, 2) > 0, exact=True)
def times_false_is_not_a_select(xp, a, mask):
    return a * mask, a * ~mask


@case("simplify", specials(), exact=True)
def plus_zero_clears_negative_zero(xp, a):
    return a + 0.0, a - 0.0, 0.0 - a, -a


@case("simplify", real(21, 17), exact=True)
def negated_difference_has_negative_zero(xp, a):
    b = a.copy()
    b[::2] = 0.25
    return -(a - b), b - a, 1.0 / -(a - b)


@case("simplify", arr([-3.0, 2.0, 800.0, -800.0, 0.0]))
def inverse_pairs_do_not_cancel(xp, a):
    return xp.exp(xp.log(a)), xp.log(xp.exp(a)), xp.sqrt(a) ** 2


@case("simplify", arr([3e25, -3e25, 1e-30, -2.0], f32), exact=True)
def square_overflows_before_root(xp, a):
    return xp.sqrt(a * a), (a * a) / a


@case("simplify", real(23, 17, lo=1e8, hi=1e9), real(24, 17), exact=True)
def two_sum_error_term_survives(xp, a, b):
    s = a + b
    v = s - a
    return (a - (s - v)) + (b - v)


@case("simplify", np.arange(1023.0) * 49, exact=True)
def division_by_constant_is_not_reciprocal(xp, a):
    return a / 49.0, xp.floor(a / 49.0)


@case("simplify", arr([0.0, -1.0, 4.0, inf, 0.25, -0.0, 9.0]), exact=True)
def unselected_branch_does_not_leak(xp, a):
    return xp.where(a > 0, 1.0 / xp.sqrt(a), -1.0)


@case("simplify", real(25, 17, lo=-300, hi=300), ints(26, 17, i32, -9999, 9999), exact=True)
def narrowing_casts_are_not_dropped(xp, a, k):
    return (
        a.astype(xp.float32).astype(xp.float64),
        a.astype(xp.int32).astype(xp.float64),
        k.astype(xp.int8).astype(xp.int32),
    )


@case("simplify", arr([2**31 - 1, -(2**31), 2**30, 5], i32), exact=True)
def signed_overflow_wraps(xp, a):
    return a + 1 > a, (a * 2) // 2, xp.abs(a), xp.abs(a) >= 0, -a


# ---- order: max, argmax and sort with NaN and ties


@case("order", arr([1.0, nan, 3.0]), exact=True)
def max_propagates_nan(xp, a):
    return xp.max(a), xp.min(a)


@case("order", planted(real(30, (3, 65537), f32), ([0, 1, 2], [0, 40001, 65536]), nan), exact=True)
def nan_first_middle_and_last_in_long_rows(xp, a):
    return xp.max(a, axis=1), xp.min(a.T, axis=0), xp.argmax(a, axis=1), xp.argmin(a, axis=1)


@case("order", ints(31, MILLION, i16, 0, 30000), exact=True)
def argmax_ties_across_threads(xp, a):
    return xp.argmax(a), xp.argmin(a), xp.argmax(a > 29000)


@case("order", ints(32, (17, 33), f32, 0, 4), exact=True)
def flat_argmax_follows_logical_order(xp, a):
    b = (a + 1).T
    return xp.argmax(b), xp.argmin(xp.flip(b)), xp.argmax(b, axis=0), xp.argmax(b, axis=1)


@case("order", arr([nan, 1.0, nan, -3.0, inf]), arr([2.0, nan, nan, 4.0, -inf]), exact=True)
def maximum_and_clip_propagate_nan(xp, a, b):
    return (
        xp.maximum(a, b),
        xp.maximum(b, a),
        xp.minimum(a, b),
        xp.clip(a, -1.0, 2.0),
        xp.clip(a, 3.0, 2.0),
    )


@case("order", arr([3.0, nan, -inf, 3.0, inf, nan, -1.0]), ints(33, 1023, i32, 0, 5), exact=True)
def sort_puts_nan_last_and_keeps_ties(xp, a, k):
    return xp.sort(a), xp.argsort(a, stable=True), xp.argsort(k, stable=True)


@case("order", arr([0.0, 1.0, 1.0, 1.0, 2.5]), arr([1.0, -1.0, 2.5, 9.0, nan]), exact=True)
def searchsorted_ties_and_nan(xp, edges, v):
    return xp.searchsorted(edges, v), xp.searchsorted(edges, v, side="right")


# ---- divide: floor division, remainder, zero divisors, shifts


@case("divide", np.arange(-11, 12).reshape(-1, 1), arr([-7, -2, -1, 1, 2, 3, 8]), exact=True)
def floor_division_all_signs(xp, a, b):
    return a // b, a % b


@case("divide", ints(40, 1023, i32, -1000, 1000), exact=True)
def floor_division_by_constants(xp, a):
    return a // 8, a % 8, a // -3, a % -3, a % 360, a // 1, a % -1


@case("divide", arr([5, -5, 0, 7], i32), arr([0, 0, 0, 2], i32), exact=True)
def integer_division_by_zero_gives_zero(xp, a, b):
    return a // b, a % b, a % 0, a / b, a.astype(xp.uint8) // b.astype(xp.uint8)


@case("divide", arr([-(2**63), 6]), arr([-1, -1]), exact=True)
def most_negative_over_minus_one(xp, a, b):
    return a // b, a % b


@case(
    "divide",
    np.tile([1e22, 4.5, -4.5, 1.0, -1e-20, 6.0, -6.0], 5),
    np.tile([7.0, inf, inf, 0.1, 1.0, -3.0, 3.0], 5),
    exact=True,
)
def float_remainder_edges(xp, a, b):
    return a % b


@case(
    "divide",
    arr([1.0, 0.3, -0.0, 7.5, -7.5, -3.0]),
    arr([0.1, 0.1, 2.0, -2.0, 2.0, inf]),
    exact=True,
)
def float_floor_division_is_not_floor_of_quotient(xp, a, b):
    return a // b


@case("divide", arr([1, -8, 2**30], i32).reshape(-1, 1), arr([0, 1, 31, 32, 40], i32), exact=True)
def shifts_past_the_width(xp, a, n):
    return a << n, a >> n, a.astype(xp.uint32) >> n.astype(xp.uint32)


# ---- dtype: promotion, Python scalars, casts


@case("dtype", real(50, 17, f32), exact=True)
def python_scalars_keep_float32(xp, a):
    return a * 0.1, 1 - a, a / 3, a + True, a * (2.0 * 0.7), a**2


@case("dtype", real(51, 7, f32), arr(0.1), arr(3), exact=True)
def zero_dim_arrays_are_not_weak(xp, a, s, k):
    return a * s, a + k, a * xp.asarray(0.1)


@case("dtype", arr([1, 2, 4, 8], i32))
def integer_to_float_power(xp, a):
    return a**-2.0, a**2.0, a**0.0, a**0.5, 2.0**a


@case("dtype", real(52, 17, f32))
def float32_to_integer_power(xp, a):
    return a**3, a**-2, a**0


@case("dtype", arr([16777217, -3], i32), arr([1.0, 0.5], f32), exact=True)
def int32_with_float32_is_float64(xp, k, a):
    return k + a, k.astype(xp.int16) * a, k * 0.5, xp.where(k > 0, k, a)


@case("dtype", arr([200, 255, 0], u8), arr([-100, 127, -128], i8), exact=True)
def mixed_signedness_widens(xp, a, b):
    return (
        a + b,
        a.astype(xp.uint32) * b,
        a.astype(xp.uint64) + b,
        a.astype(xp.uint32) > b.astype(xp.int32),
    )


@case("dtype", arr([0, 44, 255], u8), exact=True)
def comparison_with_out_of_range_scalar(xp, a):
    return a == 300, a > -1, a < 256


@case("dtype", ints(53, 17, u8, 100, 256), ints(54, 17, u8, 100, 256), exact=True)
def narrow_integers_wrap_at_every_step(xp, a, b):
    w = a.astype(xp.uint16) * 257
    return (a + b) // 2, (a - b) > 100, (a * b) >> 4, ~a // 3, -a, (w * w) // 5


@case("dtype", ints(55, 1023, i8, 100, 128), exact=True)
def reductions_widen_small_integers(xp, a):
    return (
        xp.sum(a),
        xp.sum(a.astype(xp.uint8)),
        xp.sum(a > 0),
        xp.cumsum(a),
        xp.prod(a[:7]),
        xp.max(a),
        xp.sum(a, dtype=xp.int8),
    )


@case("dtype", ints(56, 7, i32, 1, 2**31 - 1))
def integer_inputs_to_float_functions(xp, a):
    return a / 7, xp.mean(a), xp.sqrt(a), xp.var(a), xp.sqrt((a % 999).astype(xp.int16))


@case("dtype", ints(60, 7, i32), real(61, 7, lo=-9, hi=9), exact=True)
def assignment_casts_to_the_target(xp, k, a):
    n = k.copy()
    n[1:] = a[1:]
    n[0] = -2.9
    return n


@case("dtype", arr([0.5, -0.0, nan, 256.0, 1e-300]), arr([256, 0, 2**32, -1]), exact=True)
def cast_to_bool_tests_nonzero(xp, a, k):
    return (
        a.astype(xp.bool),
        k.astype(xp.bool),
        k.astype(xp.bool).astype(xp.int8),
        xp.logical_and(k, 2),
        xp.all(a[2:]),
    )


@case("dtype", ints(62, 7, i8), real(63, 7, f32), exact=True)
def where_and_concat_promote(xp, k, a):
    return (
        xp.where(k > 0, a, 0),
        xp.where(k > 0, k, 1),
        xp.where(k > 0, 1, 0.5),
        xp.concat([k, a]),
        xp.stack([k > 0, k]),
    )


@case("dtype", arr([2**53 + 1, -5]), exact=True)
def rounding_leaves_integers_alone(xp, k):
    return xp.round(k), xp.floor(k), xp.ceil(k), xp.sign(k)


# ---- cache: constants as literals and as keys


@case("cache", real(70, 17), exact=True)
def constant_positive_zero(xp, a):
    return a * 0.0


@case("cache", real(70, 17), exact=True)
def constant_negative_zero(xp, a):
    return a * -0.0


@case("cache", arr([True, False, True]), exact=True)
def constant_one_int(xp, a):
    return a + 1


@case("cache", arr([True, False, True]), exact=True)
def constant_one_float(xp, a):
    return a + 1.0


@case("cache", arr([True, False, True]), exact=True)
def constant_one_bool(xp, a):
    return a + True


@case("cache", ints(71, 17, u16, 0, 60000), exact=True)
def same_graph_uint16(xp, a):
    return a.astype(xp.float32) + 1


@case("cache", ints(71, 17, i16, 0, 60000), exact=True)
def same_graph_int16(xp, a):
    return a.astype(xp.float32) + 1


@case("cache", real(72, (7, 7)), exact=True)
def same_graph_c_order(xp, a):
    return a - a[0]


@case("cache", real(72, (7, 7)).T, exact=True)
def same_graph_fortran_order(xp, a):
    return a - a[0]


@case("cache", ints(73, 7, i8, 1, 9), exact=True)
def equal_constants_in_one_graph(xp, a):
    return (
        a / 0.0,
        a / -0.0,
        a * 1,
        a * 1.0,
        a * True,
        a * (1 + 0j),
        xp.full(3, 0.0),
        xp.full(3, -0.0),
    )


@case("cache", ints(74, 7), exact=True)
def constants_with_equal_python_hash(xp, a):
    return a * -1, a * -2, a + 0, a + (2**61 - 1), xp.roll(a, -1), xp.roll(a, -2), a[-1], a[-2]


@case("cache", real(77, 7, f32), exact=True)
def nonfinite_constants(xp, a):
    return xp.where(a > 0, a, nan), xp.where(a > 0, -inf, a), xp.minimum(a, inf), a * 1e300


@case("cache", arr([0, 1]), arr([0, 1], u64), exact=True)
def extreme_integer_constants(xp, k, u):
    return k + -(2**63), k * (2**63 - 1), u * (2**64 - 1), k - -5, k << 40


@case("cache", ints(79, (7, 7)), exact=True)
def same_operation_different_attributes(xp, a):
    return (
        xp.sum(a, axis=0),
        xp.sum(a, axis=1),
        a[1:] - a[:-1],
        a[:-1] - a[1:],
        xp.tril(a),
        xp.tril(a, k=-1),
    )


# ---- accuracy: long sums


@case("accuracy", np.full(MILLION, 0.1, f32))
def float32_sum_of_a_million(xp, a):
    return xp.sum(a), xp.mean(a)


@case("accuracy", ints(80, (1000, 1001), u8, 0, 256))
def float32_sum_with_fused_producer(xp, image):
    x = image.astype(xp.float32) / 255
    return xp.sum(x), xp.sum(x * x)


@case("accuracy", real(81, (3, 300007), f32, 250, 320))
def float32_mean_of_long_rows(xp, a):
    return xp.mean(a, axis=1)


@case("accuracy", real(82, 65537, f32, 99, 101), real(83, 1023, f64, 1e6 - 1, 1e6 + 1))
def variance_with_large_offset(xp, a, b):
    return xp.var(a), xp.std(b), xp.var(b, correction=1)


@case(
    "accuracy",
    planted(np.ones((3, 1023)), ([0, 1, 1, 2], [5, 5, 900, 1022]), [inf, inf, -inf, nan]),
    exact=True,
)
def sums_with_infinities(xp, a):
    return xp.sum(a, axis=1), xp.mean(a, axis=1), xp.cumsum(a, axis=1)


# ---- reduce: reductions feeding broadcasts and other loops


@case("reduce", real(90, 65537, lo=0.1, hi=2), exact=True)
def divide_by_own_max(xp, a):
    return a / xp.max(a)


@case("reduce", real(91, (17, 17)))
def square_matrix_minus_each_mean(xp, a):
    return a - xp.mean(a, axis=0), a - xp.mean(a, axis=1), a - xp.mean(a, axis=1, keepdims=True)


@case("reduce", ints(94, (3, 5, 7, 2)), exact=True)
def reduce_scattered_and_no_axes(xp, a):
    return (
        xp.sum(a, axis=(0, 2)),
        xp.max(a, axis=(-1, 1), keepdims=True),
        xp.sum(a, axis=()),
        xp.min(xp.sum(a, axis=1), axis=1),
    )


@case("reduce", planted(real(95, (7, 1023), f32, -200, 200), (3, slice(None)), -inf))
def softmax_with_a_fully_masked_row(xp, a):
    e = xp.exp(a - xp.max(a, axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


@case("reduce", ints(97, 1023), exact=True)
def consumer_reads_neighbours_of_a_scan(xp, a):
    c = xp.cumsum(a)
    return c[7:] - c[:-7], c - c[-1], xp.cumulative_sum(a[::-1], include_initial=True)


@case("reduce", real(98, (67, 3)), real(99, (17, 3)))
def nearest_centre(xp, points, centres):
    d = xp.sum((points[:, None] - centres[None]) ** 2, axis=-1)
    return xp.argmin(d, axis=1), xp.min(d, axis=0)


# ---- shape: empty, size-1, zero-dimensional, high rank


@case("shape", np.zeros((0, 5)), exact=True)
def empty_reductions_give_identities(xp, a):
    return (
        xp.sum(a, axis=0),
        xp.sum(a + 1, axis=1),
        xp.prod(a),
        xp.all(a > 0),
        xp.any(a > 0),
        xp.cumsum(a, axis=0),
    )


@case("shape", np.zeros((0, 3), f32), exact=True)
def mean_of_empty_is_nan(xp, a):
    return xp.mean(a, axis=0), xp.mean(a), xp.var(a, axis=0)


@case("shape", np.zeros((3, 0)), np.ones((3, 1)), exact=True)
def empty_broadcast_matmul_and_concat(xp, e, a):
    return e + a, e @ e.T, xp.concat([e, a, e], axis=1), xp.roll(e, 2, axis=1), xp.pad(e, 1)


@case("shape", real(110, 7), np.zeros(0, i64), exact=True)
def empty_slices_and_indices(xp, a, none):
    b = a.copy()
    b[5:2] = 9.0
    b[none] = 9.0
    return b, a[7:], a[none], a[:0], a[-0:]


@case("shape", arr(2.5), arr([4.0]), exact=True)
def zero_dim_and_length_one(xp, s, a):
    return s * s, s + a, xp.sum(s), s[None], a.reshape(()), xp.diff(a), xp.var(a, correction=1)


@case("shape", ints(113, (2,) * 12), exact=True)
def rank_twelve_permutation(xp, a):
    b = xp.permute_dims(a, (5, 0, 11, 3, 8, 1, 10, 2, 7, 4, 9, 6))
    return xp.sum(a * b, axis=(1, 4, 9))


# ---- tail: lengths that do not fill a vector, block or thread share


@case(
    "tail",
    real(120, 1, f32),
    real(121, 7, f32),
    real(122, 17, f32),
    real(123, 1023, f32),
    real(124, 65537, f32),
    exact=True,
)
def elementwise_at_awkward_lengths(xp, *arrays):
    return tuple(xp.sqrt(xp.abs(a)) / (a + 3) for a in arrays)


@case(
    "tail",
    ints(125, 17, i8, -100, -1),
    ints(126, 1023, u8, 9, 200),
    real(127, 7, f32, -2, -1),
    exact=True,
)
def spare_lanes_stay_out_of_min_and_max(xp, a, b, c):
    return (
        xp.max(a),
        xp.argmax(a),
        xp.min(b),
        xp.argmin(b),
        xp.max(c),
        xp.all(b > 0),
        xp.any(a == 0),
    )


@case("tail", ints(129, (5, 7)), ints(130, 7, lo=1, hi=9), exact=True)
def spare_lanes_are_not_zero_divisors(xp, a, b):
    return a % b, a // b


@case("tail", planted(np.zeros(MILLION, i8), -1, 1), exact=True)
def only_the_last_element_matters(xp, a):
    return xp.sum(a), xp.argmax(a), xp.any(a > 0), xp.count_nonzero(a), xp.cumsum(a)[-2:]


# ---- layout: strides, reshapes, views


@case("layout", real(140, 1023)[::-1], real(141, (17, 33, 2))[::-1, ::-2, 1], exact=True)
def negative_stride_arguments(xp, a, b):
    return a - 0.75, b * 2, xp.max(b, axis=0)


@case(
    "layout",
    np.asfortranarray(ints(142, (17, 33))),
    ints(143, (34, 99))[::2, ::3],
    np.broadcast_to(ints(144, 33), (17, 33)),
    exact=True,
)
def fortran_strided_and_broadcast_arguments(xp, a, b, c):
    return a + b * c, a.reshape(-1), xp.sum(c, axis=0)


@case("layout", ints(148, (6, 35)), exact=True)
def reshape_after_transpose(xp, a):
    b = (a + 1).T.reshape(14, 15)
    return b, b[::-1, 1::2].reshape(-1)[3::5], b.T.reshape(5, 6, 7)[..., ::-3]


@case("layout", real(149, 17), exact=True)
def write_through_a_reversed_slice(xp, a):
    b = xp.zeros_like(a)
    b[::-1] = a[::-1] + 3
    b[15:2:-4] -= a[:4]
    return b


# ---- index: slices, gathers, scatters


@case("index", np.arange(7), exact=True)
def negative_step_slice_bounds(xp, a):
    return a[0:-9:-1], a[:-9:-1], a[5:-1:-1], a[5::-2], a[99:2:-3], a[-99:99], a[-99::-1]


@case("index", np.arange(23), exact=True)
def slices_of_slices(xp, a):
    return a[1:-1][::-1][2::3], a[::-2][::-2], a[3:99][-1], a[-5:][:99], a[::3][1:][::-1][0]


@case("index", ints(161, (4, 5, 6)), arr([[0], [3]]), arr([1, -1, 2]), exact=True)
def advanced_axes_move_to_the_front(xp, a, i, j):
    return a[i, :, j], a[:, i, j], a[1, :, j], a[i, None, j], a[..., j]


@case("index", real(162, 7), arr([2, 2, 5, -5, 2]), exact=True)
def duplicate_indices_increment_once(xp, a, i):
    b = a.copy()
    b[i] += 1.0
    return b


@case("index", np.random.default_rng(164).permutation(1023), exact=True)
def permute_onto_itself(xp, p):
    b, c = p.copy(), p * 2
    b[p] = b.copy()
    c[:] = c[p]
    return b, c, p[p[p]]


@case("index", real(165, (7, 17)), exact=True)
def gather_by_computed_index(xp, a):
    best = xp.argmax(a, axis=1)
    return (
        a[xp.arange(7), best],
        xp.take_along_axis(a, xp.argsort(a, axis=1), axis=1),
        a[0][best[0]],
    )


@case("index", ints(167, (5, 7)), arr([4, -5]), exact=True)
def assignment_broadcasts_its_value(xp, a, rows):
    b = a.copy()
    b[rows] = a[2]
    b[:, 1:3] = a[:, :1]
    b[1] = a[None, None, 3]
    return b


# ---- complex


@case("complex", arr([3e200 + 4e200j, -1e200j]), arr([3e-200 + 4e-200j]), arr([3e30 - 4e30j], c64))
def complex_abs_does_not_overflow(xp, big, tiny, single):
    return xp.abs(big), xp.abs(tiny), xp.abs(single)


@case(
    "complex",
    arr([complex(inf, nan), complex(nan, -inf), complex(nan, 1), complex(1, inf)]),
    exact=True,
)
def complex_infinity_beats_nan(xp, z):
    return xp.abs(z), xp.isnan(z), xp.isinf(z), xp.isfinite(z)


@case("complex", arr([complex(-4, 0.0), complex(-4, -0.0), 3 - 4j]))
def branch_cuts_follow_signed_zero(xp, z):
    return xp.sqrt(z), xp.log(z), xp.sqrt(z.conj())


@case("complex", arr([900 + 1j, -900 + 2j, 0.3 + 0.1j]), arr([1e300 + 1e300j]))
def complex_functions_at_large_arguments(xp, z, big):
    return xp.tanh(z), xp.log(big), xp.sqrt(big), xp.sign(big)


@case("complex", cplx(173, 1023), cplx(174, 1023))
def which_products_conjugate(xp, a, b):
    return xp.vdot(a, b), xp.dot(a, b), xp.vecdot(a, b), xp.outer(a[:3], b[:5]), xp.linalg.norm(a)


@case("complex", arr([1j, 0j, 2 + 0j, complex(-0.0, 0.0)]), exact=True)
def complex_truth_and_equality(xp, z):
    return z.astype(xp.bool), z == 0, z != z.conj(), -z, z.conj()


# ---- math: elementary functions at their extremes


@case("math", arr([1e-20, -3e-12, 1e-7, 2e-4]), arr([1e-20, -3e-9, 1e-4], f32))
def small_arguments_keep_relative_accuracy(xp, a, b):
    return tuple(
        f(x) / x for x in (a, b) for f in (xp.expm1, xp.log1p, xp.tanh, xp.sinh, xp.asinh, xp.atanh)
    )


@case("math", np.tile(arr([50, -50, 100, -1000, 1e30, inf, -inf], f32), 3))
def tanh_and_sigmoid_saturate(xp, a):
    return xp.tanh(a), 1 / (1 + xp.exp(-a)), xp.tanh(a.astype(xp.float64))


@case("math", np.tile(arr([1e25, -1e25, -3e4], f32), 6), arr([1e200, -1e200, -1e9]))
def inverse_hyperbolics_at_large_arguments(xp, a, b):
    return xp.asinh(a), xp.asinh(b), xp.acosh(xp.abs(a)), xp.acosh(xp.abs(b))


@case("math", arr([1e6, 1e15, -1e22, 1e300, inf]), arr([1e4, 3e6, -1e10, 1e30], f32))
def trigonometry_at_huge_arguments(xp, a, b):
    return xp.sin(a), xp.cos(a), xp.sin(b), xp.cos(b)


@case(
    "math",
    arr([0.0, -0.0, 1.0, -1.0, -2.0, inf, -inf, nan]).reshape(-1, 1),
    arr([0.0, -1.0, 3.0, 0.5, inf, -inf, nan]),
)
def power_special_values(xp, a, b):
    return a**b, a**0, a**3, a**-1


@case(
    "math",
    arr([0.5, 1.5, 2.5, -0.5, -2.5, 0.49999999999999994, -0.2, 2.0**52 + 1, 1e300, nan, -inf]),
    exact=True,
)
def rounding_ties_and_huge_values(xp, a):
    return xp.round(a), xp.floor(a), xp.ceil(a), xp.trunc(a)


@case("math", arr([0.0, -0.0, inf, -inf, 1.0]))
def atan2_quadrants(xp, a):
    return xp.atan2(a[:, None], a)


@case("math", arr([1e200, inf, 3e200]), arr([1e200, nan, -4e200]), arr([-inf, inf, 900.0, -900.0]))
def hypot_and_logaddexp_do_not_overflow(xp, a, b, c):
    return xp.hypot(a, b), xp.logaddexp(c[:, None], c)


# ---- linalg: library calls beside fused kernels


@case("linalg", real(180, (17, 33)), real(181, (2, 1, 33, 7)), real(182, 33))
def matmul_broadcast_and_views(xp, a, b, v):
    return a @ b, v @ b, a[::-1, ::2] @ a.T[::2], xp.tanh(a @ v + 1)


@case("linalg", ints(183, (7, 7), i64, 2**27, 2**28), ints(184, (7, 7), i8), exact=True)
def integer_matmul_is_exact(xp, a, b):
    return a @ a, b @ b, (b > 30) @ (b > 30)


@case("linalg", ints(185, (5, 5)), ints(186, (5, 7)), exact=True)
def einsum_diagonals_and_implicit_output(xp, a, b):
    return (
        xp.einsum("ii", a),
        xp.einsum("ii->i", a),
        xp.einsum("ba", b),
        xp.einsum("ij,jk,ik->k", a, b, b),
        xp.einsum("...j,jk", a, b),
    )


@case("linalg", real(187, (7, 7)), real(188, 7))
def solve_and_svd_leave_inputs_intact(xp, a, b):
    m = (a + 8 * xp.eye(7)).T
    u, s, vh = xp.linalg.svd(m, full_matrices=False)
    return xp.linalg.solve(m, b), s, (u * s) @ vh, m


# ---- scale: graph size. These also fail by taking too long.


@case("scale", ints(200, 17, u32, 0, 999), exact=True)
def chain_of_ten_thousand_operations(xp, a):
    x = a
    for k in range(5000):
        x = (x + k) ^ a
    return x


@case("scale", ints(201, 17, u64, 1, 999), exact=True)
def diamonds_with_two_to_the_200_paths(xp, a):
    for _ in range(200):
        a = (a >> 3) ^ (a * 5)
    return a


@case("scale", real(203, (17, 19)))
def chained_roll_stencils(xp, u):
    for _ in range(12):
        u = 0.6 * u + 0.1 * (
            xp.roll(u, 1, axis=0)
            + xp.roll(u, -1, axis=0)
            + xp.roll(u, 1, axis=1)
            + xp.roll(u, -1, axis=1)
        )
    return u


@case("scale", real(204, (33, 35)))
def chained_assignment_stencils(xp, a):
    u = a.copy()
    for _ in range(50):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


@case("scale", ints(206, (6, 35)), exact=True)
def chained_transpose_reshapes(xp, a):
    for k in range(60):
        a = a.T.reshape(((10, 21), (14, 15), (6, 35))[k % 3]) + k
    return a


@case("scale", ints(207, 7), exact=True)
def stack_two_thousand_pieces(xp, a):
    return xp.stack([a + k for k in range(2000)])


@case("scale", ints(208, 17), exact=True)
def three_hundred_outputs(xp, a):
    return tuple(a * k for k in range(300))


@case("scale", ints(209, 300), exact=True)
def three_hundred_single_element_writes(xp, a):
    b = xp.zeros_like(a)
    for k in range(300):
        b[(k * 7) % 300] = a[k]
    return b


# ---- NumPy refuses these


@raises("ValueError", np.ones((3, 4)), np.ones(3))
def shapes_do_not_broadcast(xp, a, b):
    return a + b


@raises("ValueError", np.ones(4), np.ones((3, 4)))
def augmented_assignment_cannot_grow(xp, a, b):
    c = a.copy()
    c += b
    return c


@raises("ValueError", np.ones((3, 1)), np.ones((4, 2)))
def matmul_inner_axis_does_not_broadcast(xp, a, b):
    return a @ b


@raises("ValueError", np.ones((2, 3)), np.ones((2, 1)))
def concat_does_not_broadcast(xp, a, b):
    return xp.concat([a, b], axis=0)


@raises("ValueError", np.zeros((0, 3)))
def max_of_empty(xp, a):
    return xp.max(a, axis=0)


@raises("ValueError", np.zeros(0))
def argmin_of_empty(xp, a):
    return xp.argmin(a)


@raises("ValueError", arr([2, 3]), arr([1, -1]))
def negative_integer_exponent_in_data(xp, a, n):
    return a**n


@raises("AxisError", np.ones((2, 3)))
def axis_out_of_range(xp, a):
    return xp.sum(a, axis=2)


@raises("IndexError", np.ones(7))
def too_many_indices(xp, a):
    return a[0, 0]


@raises("IndexError", np.ones(7), planted(np.zeros(65537, i64), -1, 7))
def last_gather_index_out_of_range(xp, a, i):
    return xp.sum(a[i])


@raises("IndexError", np.ones(7), arr([1, 9]))
def scatter_index_out_of_range(xp, a, i):
    b = a.copy()
    b[i] = 0.0
    return b


@raises("IndexError", np.ones(7), arr([1.0, 2.0]))
def float_array_as_index(xp, a, i):
    return a[i]


@raises("TypeError", arr([1, 2]))
def augmented_assignment_cannot_change_kind(xp, a):
    b = a.copy()
    b += 0.5
    return b


@raises("TypeError", arr([True, False]))
def boolean_subtraction(xp, a):
    return a - a
