"""The calls that bypass CuPy. Those of the driver are held to the installed cuda-bindings, and
those of cuBLAS and cuFFT go through C function pointers with the types of NVIDIA's headers.
"""

import ctypes
import gc
import inspect
from ctypes import POINTER, c_int, c_longlong, c_size_t, c_void_p
from types import SimpleNamespace

import numpy as np
import pytest

from codegen.backends.cuda import conditions, vendor
from codegen.backends.device import FftLayout, Gemm

STREAM, SCRATCH = 2**40 + 9, 2**41


def library(**functions):
    """Each is (its parameters' types, what it does), and gives status 0."""
    log = []

    def exported(name, types, work):
        def run(*arguments):
            log.append(name)
            return work(*arguments) or 0

        return ctypes.CFUNCTYPE(c_int, *types)(run)

    return SimpleNamespace(log=log, **{x: exported(x, *each) for x, each in functions.items()})


def array_at(address, dtype, shape, strides=None):
    first = np.frombuffer((ctypes.c_char * dtype.itemsize).from_address(address), dtype)
    return np.lib.stride_tricks.as_strided(first, shape, strides)


def cublas(dtype):
    handle = {}

    def create(place):
        place[0] = 2**42

    def set_stream(_, stream):
        handle.clear()  # its workspace is forgotten
        handle["stream"] = stream

    def multiply(own, flip_a, flip_b, m, n, k, alpha, *rest):
        a, b, (beta,), c, (batch,) = rest[:3], rest[3:6], rest[6:7], rest[7:10], rest[10:]

        def matrices(address, leading, stride, rows, columns, is_flipped=False):
            if is_flipped:
                return matrices(address, leading, stride, columns, rows).mT
            strides = np.array([stride, 1, leading]) * dtype.itemsize
            return array_at(address, dtype, (batch, rows, columns), strides)

        if (own, handle) != (2**42, {"stream": STREAM, "room": (SCRATCH, vendor.CUBLAS_SCRATCH)}):
            return 7
        alpha, beta = (array_at(each, dtype, ()) for each in (alpha, beta))
        product = matrices(*a, m, k, flip_a) @ matrices(*b, k, n, flip_b)
        matrices(*c, m, n)[...] = alpha * product + beta * matrices(*c, m, n)

    matrix = c_void_p, c_int, c_longlong
    types = c_void_p, *[c_int] * 5, c_void_p, *matrix, *matrix, c_void_p, *matrix, c_int
    return library(
        cublasCreate_v2=([POINTER(c_void_p)], create),
        cublasSetStream_v2=([c_void_p] * 2, set_stream),
        cublasSetWorkspace_v2=([c_void_p, c_void_p, c_size_t], lambda _, *x: handle.update(room=x)),
        **{f"cublas{'SDCZ'['fdFD'.index(dtype.char)]}gemmStridedBatched": (types, multiply)},
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
def test_a_product_is_row_major_and_has_its_workspace(dtype, transpose_a, transpose_b):
    unit = 1 + 2j if "complex" in dtype else 1
    a = (np.arange(24).reshape(2, 3, 4) * unit).astype(dtype)
    b = (np.arange(40).reshape(2, 4, 5) - unit).astype(dtype)
    c = np.ones((2, 3, 5), dtype)
    stored = a.mT.copy() if transpose_a else a, b.mT.copy() if transpose_b else b, c
    blas = vendor.Blas(cublas(c.dtype), lambda: STREAM)
    plan = blas.plan(Gemm(c.dtype, 2, 3, 5, 4, transpose_a, transpose_b))
    plan.queue([array.ctypes.data for array in stored], SCRATCH)
    np.testing.assert_array_equal(c, a @ b)
    with pytest.raises(RuntimeError, match="gemmStridedBatched failed with status 7"):
        plan.queue([array.ctypes.data for array in stored], 0)
    with pytest.raises(ValueError, match="sizes up to 2,147,483,647"):
        blas.plan(Gemm(c.dtype, 1, 2**31, 5, 4, False, False))


@pytest.mark.parametrize(
    ("kind", "number", "dtype", "is_inverse", "is_real"),
    [
        ("C2C", 0x29, "c8", False, False),
        ("Z2Z", 0x69, "c16", True, False),
        ("R2C", 0x2A, "c8", False, True),
        ("C2R", 0x2C, "c8", True, True),
        ("D2Z", 0x6A, "c16", False, True),
        ("Z2D", 0x6C, "c16", True, True),
    ],
)
def test_a_transform_is_planned_once_and_allocates_nothing(
    kind, number, dtype, is_inverse, is_real
):
    seen = {}

    def plan_many(plan, rank, lengths, first, _, __, second, ___, ____, type, batch, size):
        seen.update(plan=(plan, lengths[:rank], bool(first or second), type, batch))
        size[0] = 4096

    def note(name):
        return lambda *arguments: seen.update({name: arguments})

    layout = POINTER(c_longlong), c_longlong, c_longlong
    many = c_int, c_int, POINTER(c_longlong), *layout, *layout, c_int, c_longlong, POINTER(c_size_t)
    cufft = library(
        cufftCreate=([POINTER(c_int)], lambda place: place.__setitem__(0, 5)),
        cufftSetAutoAllocation=([c_int, c_int], note("allocates")),
        cufftMakePlanMany64=(many, plan_many),
        cufftSetStream=([c_int, c_void_p], note("stream")),
        cufftSetWorkArea=([c_int, c_void_p], note("room")),
        cufftDestroy=([c_int], note("destroyed")),
        **{
            f"cufftExec{kind}": ([c_int, c_void_p, c_void_p] + [c_int] * (not is_real), note("ran"))
        },
    )
    wanted = FftLayout(np.dtype(dtype), 2**33, (6, 10), is_inverse, is_real)
    plan = vendor.plan_fft(cufft, wanted, lambda: STREAM)
    assert cufft.log == ["cufftCreate", "cufftSetAutoAllocation", "cufftMakePlanMany64"]
    assert plan.scratch_bytes == 4096
    plan.queue([2**35, 2**36], SCRATCH)
    del plan
    gc.collect()
    assert seen == {
        "allocates": (5, 0),
        "plan": (5, [6, 10], False, number, 2**33),
        "stream": (5, STREAM),
        "room": (5, SCRATCH),
        "ran": (5, 2**35, 2**36, *[1 if is_inverse else -1] * (not is_real)),
        "destroyed": (5,),
    }


class Bindings:
    """The real module, whose functions check their arguments and then get made-up results."""

    def __init__(self):
        self.real, self.log = pytest.importorskip("cuda.bindings.driver"), []

    def __getattr__(self, name):
        real, cuda = getattr(self.real, name), self.real
        if name == "CUgraphNodeParams":
            return self.parameters
        if not name.startswith("cu"):
            return real

        def call(*arguments):
            arguments = [getattr(each, "real_parameters", each) for each in arguments]
            self.log.append((name, inspect.signature(real).bind(*arguments).arguments))
            with pytest.raises(RuntimeError):  # a TypeError comes before the driver is missed
                real(*arguments)
            graph, node = cuda.CUgraph(11), cuda.CUgraphNode(12)
            results = {
                "cuCtxGetCurrent": [cuda.CUcontext(10)],
                "cuStreamGetCaptureInfo": [1, 1, graph, [node], *[None] * self.is_13, 1],
                "cuGraphConditionalHandleCreate": [cuda.CUgraphConditionalHandle(13)],
                "cuGraphAddNode": [cuda.CUgraphNode(14)],
                "cuThreadExchangeStreamCaptureMode": [cuda.CUstreamCaptureMode(0)],
            }
            return cuda.CUresult.CUDA_SUCCESS, *results.get(name, ())

        return call

    @property
    def is_13(self):
        return self.real.CUDA_VERSION >= 13000

    def parameters(self):
        """The real record, but for the body that only a driver can fill in."""
        body = self.real.CUgraph(15)

        class Filled:
            def __init__(self, real):
                vars(self)["real_parameters"] = real

            def __getattr__(self, name):
                found = getattr(self.real_parameters, name)
                return {"conditional": Filled(found), "phGraph_out": [body]}.get(name, found)

            def __setattr__(self, name, value):
                setattr(self.real_parameters, name, value)

        return Filled(self.real.CUgraphNodeParams())


@pytest.mark.parametrize("repeats", [False, True])
def test_a_conditional_node_joins_the_capture_in_progress(repeats):
    cuda = Bindings()
    try:
        cuda.real.cuDriverGetVersion()
    except RuntimeError:
        pass
    else:
        pytest.skip("a real driver would be given the made-up handles")
    driver = conditions.Conditions(cuda)
    with driver.relaxed():
        assert driver.new(STREAM) == 13
    driver.add(STREAM, 13, repeats, STREAM + 1, lambda: cuda.log.append(("work", {})))
    calls = dict(cuda.log)
    assert [*calls][-5:] == [
        "cuGraphAddNode",
        "cuStreamUpdateCaptureDependencies",
        "cuStreamBeginCaptureToGraph",
        "work",
        "cuStreamEndCapture",
    ]
    added, moved, begun = (calls[name] for name in [*calls][-5:-2])
    node = added["nodeParams"].conditional
    assert (int(added["hGraph"]), [*map(int, added["dependencies"])]) == (11, [12])
    assert (int(node.handle), node.size, int(node.ctx), int(node.type)) == (13, 1, 10, repeats)
    assert ([*map(int, moved["dependencies"])], moved["flags"]) == ([14], 1)
    assert added["numDependencies"] == moved["numDependencies"] == 1
    assert (begun["hStream"], int(begun["hGraph"])) == (STREAM + 1, 15)


def test_an_old_driver_has_no_conditional_nodes():
    pytest.importorskip("cuda.bindings.driver")
    assert conditions.open_driver(12030) is None and conditions.open_driver(12040)
