"""Arrays as users hold them, through each way into a program."""

import tracemalloc

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import assert_same, integers

TABLE = integers((4, 6))


def read_only(array):
    array = array.copy("K")
    array.flags.writeable = False
    return array


def unaligned(array):
    shifted = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    assert not shifted.flags.aligned
    return shifted


def mapped(array, folder):
    np.save(folder / "array.npy", array)
    return np.load(folder / "array.npy", mmap_mode="r")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def numpy_arrays(folder):
    record = np.zeros(TABLE.shape, "u1,f8")
    record["f1"] = TABLE
    held = [
        np.asfortranarray(TABLE),
        TABLE[::2, 1::3],
        TABLE[::-1, ::-1],
        TABLE.reshape(2, 3, 4).transpose(1, 2, 0),
        np.broadcast_to(TABLE[0], (3, 6)),
        np.lib.stride_tricks.sliding_window_view(TABLE[0], 3),
        record["f1"],
        unaligned(TABLE),
        unaligned(TABLE).T,
        TABLE.astype(">f4"),
        (TABLE + 2j).astype(">c16").T,
        TABLE.astype(np.longlong),
        read_only(TABLE),
        mapped(TABLE, folder),
        np.zeros((0, 3), np.int8),
        np.array(2.5, ">f8"),
    ]
    return [(x, np.array(x, x.dtype.newbyteorder("="))) for x in held]


def torch_tensors(torch):
    table, waves = torch.tensor(TABLE), torch.tensor(TABLE + 2j)
    return [
        (table, TABLE),
        (table.T, TABLE.T),
        (table[1:, ::2].to(torch.int16), TABLE[1:, ::2].astype(np.int16)),
        (table[:, ::2], TABLE[:, ::2]),
        (table[0].expand(3, 6), np.tile(TABLE[0], (3, 1))),
        (table[1, 1], TABLE[1, 1]),
        (table[:0], TABLE[:0]),
        (waves.conj(), TABLE - 2j),
        (waves.conj().imag, np.full(TABLE.shape, -2.0)),
    ]


def program(xs):
    """It depends on the order of the elements."""
    return [(x * x + x).ravel()[::-1] for x in xs]


def as_jit_arguments(xs, backend):
    return lt.jit(lambda xs: program(map(lt.asarray, xs)), backend=backend)(xs)


def as_donated_arguments(xs, backend):
    # Only what cannot be written to, as the other ways go on to read the same arrays.
    kept = [x if isinstance(x, np.ndarray) and not x.flags.writeable else None for x in xs]

    def function(given, donated):
        return program(
            lt.asarray(x if y is None else y) for x, y in zip(given, donated, strict=True)
        )

    return lt.jit(function, backend=backend, donate="donated")(xs, kept)


def as_function_inputs(xs, backend):
    models = map(lt.asarray, xs)
    inputs = [lt.tensor(f"x{k}", x.shape, x.dtype) for k, x in enumerate(models)]
    return lt.function(inputs, program(inputs), backend=backend)(*xs)


def as_snapshots(xs, backend):
    return lt.evaluate(program(map(lt.asarray, xs)), backend=backend)


def as_shared_values(xs, backend):
    states = [lt.shared(x, backend) for x in xs]
    for state, x in zip(states[::2], xs[::2], strict=True):
        state.set(x)
    return lt.to_host(lt.function([], program(states), backend=backend)())


def as_captured_values(xs, backend):
    return lt.jit(lambda one: program(one * x for x in xs), backend=backend)(np.int8(1))


WAYS = [as_jit_arguments, as_function_inputs, as_snapshots, as_shared_values, as_captured_values]


@pytest.mark.parametrize("way", [*WAYS, as_donated_arguments])
def test_any_numpy_array_gives_its_elements(backend, way, tmp_path):
    held, plain = zip(*numpy_arrays(tmp_path), strict=True)
    results = way(list(held), backend)
    assert_same(results, program(plain))
    assert {type(x) for x in results} == {np.ndarray}
    assert all(map(np.array_equal, held, plain))


@pytest.mark.parametrize("way", WAYS)
def test_any_torch_tensor_gives_its_elements(backend, way, torch):
    held, plain = zip(*torch_tensors(torch), strict=True)
    assert_same(way(list(held), backend), program(plain))


@pytest.mark.parametrize("way", WAYS)
def test_lists_give_their_elements(way):
    held = [[[1.5, 2], [3, 4]], [1, 2, 3], [TABLE[0], TABLE[1]]]
    assert_same(way(held, "numpy"), program(map(np.array, held)))


def peak_of(call):
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_not_copied(x, nbytes):
    placeholder = lt.tensor("x", tuple(x.shape))
    for f in (
        lt.jit(lt.sum, backend="cpu"),
        lt.function([placeholder], placeholder.sum(), backend="cpu"),
    ):
        assert peak_of(lambda f=f: f(x)) < nbytes / 10


def test_contiguous_arrays_are_not_copied(tmp_path):
    big = np.ones((500, 400))
    for x in big, big.T, read_only(big), mapped(big, tmp_path), big[100:]:
        assert_not_copied(x, big.nbytes)
        assert peak_of(lambda x=x: lt.asarray(x, copy=False)) < big.nbytes / 10
    with pytest.raises(AssertionError):
        assert_not_copied(big[::-1], big.nbytes)


def test_contiguous_torch_tensors_are_not_copied(torch):
    # tracemalloc does not see torch's allocations, so addresses are compared too.
    big = torch.ones(500, 400, dtype=torch.float64)
    for x in big, big.T:
        assert_not_copied(x, big.nbytes)
        assert lt._language.arrays.dense(x)[0].ctypes.data == big.data_ptr()


def test_a_borrowed_torch_tensor_is_read_when_the_graph_runs(torch):
    x = torch.zeros(2, 3)
    total = lt.function([], lt.asarray(x.T, copy=False).sum(), backend="numpy")
    x += 1
    assert total() == 6
    for needs_copy in x[:, ::2], (x * 1j).conj():
        with pytest.raises(ValueError, match="copy"):
            lt.asarray(needs_copy, copy=False)


def test_a_mask_is_not_dropped_by_a_cast():
    with pytest.raises(TypeError, match="Masked arrays"):
        lt.asarray([np.ma.array([1, 2], mask=[0, 1])], "float64")


def assert_refused(value, message):
    placeholder = lt.tensor("x", 2)
    for way in [
        lt.jit(lambda x: x),
        lt.function([placeholder], placeholder),
        lt.asarray,
        lt.shared,
        lt.shared(np.zeros(2)).set,
        lambda x: lt.jit(lambda y: y + x)(1.0),
    ]:
        with pytest.raises(TypeError, match=message) as error:
            way(value)
        assert "test_arrays.py:" in str(error.value)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.ma.array([1.0, 2.0], mask=[0, 1]), "Masked arrays"),
        ([1.0, np.ma.masked], "Masked arrays"),
        (np.array([1, None]), "dtype object"),
        (np.ones(2, np.float16), "dtype float16"),
        (np.array(["a", "b"]), "dtype <U1"),
        (np.array(["a", "b"], np.dtypes.StringDType()), "dtype StringDType"),
        (np.zeros(2, "M8[D]"), "dtype datetime64"),
        (np.zeros(2, "m8[s]"), "dtype timedelta64"),
        (np.rec.array([(1, 2.0)] * 2, names="mask,b"), "dtype .*'mask'"),
    ],
)
def test_what_is_not_plain_numbers_is_refused_by_name(value, message):
    assert_refused(value, message)


@pytest.mark.skipif(np.finfo(np.longdouble).bits == 64, reason="it is float64 here")
def test_long_doubles_are_refused_by_name():
    assert_refused(np.ones(2, np.longdouble), f"dtype {np.dtype(np.longdouble)}")


def test_torch_tensors_that_would_lose_something_are_refused(torch):
    assert_refused(torch.ones(2, requires_grad=True), r"(?s)requires grad.*\.detach\(\)")
    assert_refused(torch.ones(2, dtype=torch.bfloat16), "dtype bfloat16")
    assert_refused(torch.ones(2, dtype=torch.float16), "dtype float16")


def test_np_matrix_is_refused_unless_it_is_converted():
    matrix = TABLE.view(np.matrix)  # for which `*` is the matrix product
    with pytest.raises(TypeError, match=r"np\.matrix"):
        lt.jit(lambda a: a * a.T)(matrix)
    with pytest.raises(TypeError, match=r"np\.matrix"):
        lt.jit(lambda a: matrix * a)(TABLE)
    assert_same(lt.evaluate(lt.asarray(matrix) * TABLE), TABLE * TABLE)
