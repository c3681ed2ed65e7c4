"""Runs `CupyDevice` with no driver, against a stand-in that is held to the installed CuPy.

Every name that the device uses must exist in the real CuPy, and every call must fit the real
signature. Only the results are made up.
"""

import ast
import functools
import gc
import importlib.util
import inspect
import re
import sys
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from codegen.backends.cuda import cupy_device, libraries, nvrtc
from codegen.backends.device import Properties
from codegen.errors import BackendUnavailableError

cupy = pytest.importorskip("cupy", reason="CuPy is not installed")

SOURCE = 'extern "C" __global__ void fill(int* x) { *x = 1; }'
PROPERTIES = {
    "name": b"Stand-in",
    "major": 8,
    "minor": 6,
    "multiProcessorCount": 10,
    "cooperativeLaunch": 1,
}


@functools.cache
def binary(module):
    return Path(importlib.util.find_spec(module).origin).read_bytes()


def parse_signature(text):
    """The signature that Cython embeds in a docstring, such as `f(int a, *, b=None)`."""
    parameters = re.match(r"[\w.]+\((.*)\)", text)[1]
    parameters = re.sub(r"(^|, )(?:[\w.]+ )+(?=\w+(?:[=,]|$))", r"\1", parameters)
    parameters = re.sub(r"(: [^,=]+)?( ?=[^,]+)?", lambda m: "=None" if m[2] else "", parameters)
    return inspect.signature(eval(f"lambda {parameters}: None"))


def signature_of(real):
    try:
        return inspect.signature(real)
    except ValueError:
        return parse_signature(real.__doc__)


class Held:
    """Stands for `real`, a module, a class's instance or a function, and logs the calls made."""

    def __init__(self, real, results, log, **values):
        vars(self).update(_real=real, _results=results, _log=log, _values=values)

    def __getattr__(self, name):
        if name == "ndarray":
            return Array
        real = getattr(self._real, name)
        if name in self._values:
            return self._values[name]
        if isinstance(real, int) or (inspect.isclass(real) and issubclass(real, Exception)):
            return real
        if inspect.isclass(self._real):
            return functools.partial(Held(real, self._results, self._log), self)
        return Held(real, self._results, self._log)

    def __call__(self, *arguments, **keywords):
        name = self._real.__name__
        bound = (
            (inspect.Signature() if name == "Module" else signature_of(self._real))
            .bind(*arguments, **keywords)
            .arguments
        )
        self._log.append((name, {key: bound[key] for key in bound if key != "self"}))
        return self._results.get(name, lambda *_, **__: None)(*arguments, **keywords)

    def __enter__(self):
        self.__getattr__("__enter__")()
        return self

    def __exit__(self, *failure):
        self.__getattr__("__exit__")(*failure)


class Array(Held):
    pass


class Function:
    """`cupy.cuda.Function`, whose call embeds no signature but can be tried on a blank instance."""

    ptr = 77

    def __init__(self, log):
        assert hasattr(cupy.cuda.Function, "ptr")
        self.log = log

    def __call__(self, *arguments, **keywords):
        # Arguments are parsed before CUDA is asked for anything, so a wrong one is a TypeError.
        with pytest.raises(RuntimeError, match=r"cudaError|CUDA_ERROR"):
            cupy.cuda.Function.__new__(cupy.cuda.Function)(*arguments, **keywords)
        self.log.append(("Function", {"arguments": arguments, **keywords}))


class Module:
    """`cupy.cuda.Module`, which unloads itself once none of its functions is left."""

    def __init__(self, log):
        self.log = log

    def load(self, cubin):
        with pytest.raises(RuntimeError, match=r"cudaError|CUDA_ERROR"):
            cupy.cuda.Module().load(cubin)
        self.log.append(("load", {"cubin": cubin}))

    def get_function(self, name):
        assert hasattr(cupy.cuda.Module, "get_function")
        function = Function(self.log)
        function.module = self
        return function


class Nccl:
    """CuPy's module needs the real library too, so it is likewise held to its binary."""

    available = True

    def __init__(self, log):
        self.log = log

    def __getattr__(self, name):
        code = binary("cupy_backends.cuda.libs.nccl")
        if name.startswith("NCCL_"):
            assert b"%b\0" % name.encode() in code
            return name
        text = re.search(rb"(?<=[\0.])%b\([^)]*\)" % name.encode(), code)[0].decode()

        def call(*arguments):
            signature = parse_signature(re.sub(r"\(self, ", "(", text))
            self.log.append((name, signature.bind(*arguments).arguments))
            return {"get_unique_id": b"name", "NcclCommunicator": self}.get(name)

        return call


class Rig:
    def __init__(self):
        self.log = []
        self.results = {
            "getDeviceCount": lambda: 2,
            "getDevice": lambda: 1,
            "getDeviceProperties": lambda ordinal: PROPERTIES,
            "Device": lambda ordinal: self.held(cupy.cuda.Device),
            "empty": lambda shape, dtype: self.array(),
            "from_dlpack": lambda producer: producer.array,
            "driverGetVersion": lambda: 12020,
            "Module": lambda: Module(self.log),
            "Event": lambda **_: self.held(cupy.cuda.Event, done=False),
            "occupancyMaxActiveBlocksPerMultiprocessor": lambda *_: 3,
            "Stream": lambda **_: self.held(cupy.cuda.Stream),
            "get_current_stream": lambda: self.stream(),
            "end_capture": lambda stream: self.held(cupy.cuda.Graph),
        }

    def held(self, real, **values):
        return Held(real, self.results, self.log, **values)

    def stream(self):
        null = cupy.cuda.Stream.null
        methods = {name: self.held(getattr(null, name)) for name in ("synchronize", "is_capturing")}
        assert hasattr(type(null), "done")
        return SimpleNamespace(ptr=null.ptr + 9, done=True, **methods)

    def array(self, address=512, contiguous=True, ordinal=1):
        return Array(
            *(cupy.ndarray, self.results, self.log),
            shape=(3,),
            dtype=np.dtype(np.float32),
            data=self.held(cupy.cuda.MemoryPointer, ptr=address),
            device=self.held(cupy.cuda.Device, id=ordinal),
            flags=self.held(cupy._core.flags.Flags, c_contiguous=contiguous),
        )

    def take_calls(self):
        names = [name for name, _ in self.log]
        self.log.clear()
        return names

    def fail(self, name, error):
        def raise_error(*_, **__):
            raise error

        self.results[name] = raise_error


@pytest.fixture(autouse=True)
def _forget_devices():
    cupy_device._device.cache_clear()
    yield
    cupy_device._device.cache_clear()


@pytest.fixture
def rig(monkeypatch):
    rig = Rig()
    monkeypatch.setattr(cupy_device, "_import_cupy", lambda: rig.held(cupy))
    return rig


@pytest.fixture
def device(rig):
    try:
        device = cupy_device.open_device()
    except BackendUnavailableError:
        pytest.skip("NVRTC is not installed")
    rig.log.clear()
    return device


def test_stand_in_rejects_wrong_names_and_signatures(rig):
    runtime = rig.held(cupy).cuda.runtime
    with pytest.raises(AttributeError):
        runtime.getDeviceTotal()
    with pytest.raises(TypeError):
        runtime.memsetAsync(0, 0, 0)
    with pytest.raises(TypeError):
        rig.array().get(into=None)
    with pytest.raises(TypeError):
        Function([])((1,), (1,), (), cooperative=True)


def test_every_dotted_name_in_the_source_exists():
    tree = ast.parse(inspect.getsource(cupy_device))
    texts = {ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    paths = [m[1] for text in texts if (m := re.fullmatch(r"(?:self\._)?cupy\.([\w.]+)", text))]
    assert "cuda.runtime.getDeviceCount" in paths
    for path in set(paths):
        assert functools.reduce(getattr, path.split("."), cupy) is not None


def test_device_is_the_current_one_and_is_cached(rig, device):
    assert device is cupy_device.open_device(1)
    assert device is not cupy_device.open_device(0)
    assert device.properties == Properties("Stand-in", device.ordinal, 86, 10, True, False)
    with device.activate():
        assert rig.log[-2:] == [("Device", {"device": 1}), ("__enter__", {})]
    with pytest.raises(BackendUnavailableError, match="no GPU 2"):
        cupy_device.open_device(2)


def test_full_pool_says_how_much_was_needed(rig, device):
    assert device.address(device.empty((3,), np.dtype(np.float32))) == 512
    rig.fail("empty", cupy.cuda.memory.OutOfMemoryError(8000, 0))
    with pytest.raises(MemoryError, match=r"8,000 bytes\. Free"):
        device.empty((10, 100), np.dtype(np.float64))


@pytest.mark.parametrize("foreign", [False, True])
@pytest.mark.parametrize("layout", [{}, {"address": 516}, {"contiguous": False}])
def test_adopt_copies_only_strided_or_misaligned_arrays(rig, device, foreign, layout):
    array = rig.array(**layout)
    producer = SimpleNamespace(__dlpack_device__=lambda: (2, 1), array=array)
    adopted = device.adopt(producer if foreign else array)
    if layout:
        assert rig.log[-1] == ("copyto", {"dst": adopted, "src": array})
    assert (adopted is array) == (not layout)


def test_foreign_memory_is_held_until_the_stream_is_done(rig, device):
    producer = SimpleNamespace(__dlpack_device__=lambda: (2, 1), array=rig.array())
    adopted = device.adopt(producer)
    rig.log.clear()
    del producer, adopted
    gc.collect()
    assert [name for name, _ in rig.log] == ["synchronize"]


def test_adopt_refuses_arrays_that_are_elsewhere(rig, device):
    with pytest.raises(ValueError, match="on GPU 0, but this call runs on GPU 1"):
        device.adopt(rig.array(ordinal=0))
    for host in np.zeros(3), [1.0]:
        with pytest.raises(TypeError, match="not on a CUDA device"):
            device.adopt(host)


@pytest.mark.parametrize("size", [3, 100_000])
def test_an_upload_may_be_read_late(rig, device, size):
    source, pending, arrived = np.zeros(size, np.float32), [], []
    rig.results["set"] = lambda array, host: pending.append(weakref.ref(host))
    rig.results["synchronize"] = lambda: arrived.append(pending.pop()().copy())
    device.upload(rig.array(), source)
    assert bool(arrived) == (size > 3)  # a small one is not waited for
    source += 1
    device.upload(rig.array(), np.zeros(1, np.float32))
    assert not (arrived or [pending[0]()])[0].any()


def test_work_aside_has_a_stream_of_its_own_and_is_waited_for(rig, device):
    with device.aside():
        device.copy(16, 32, 8)
    assert rig.log[0] == ("Stream", {"non_blocking": True})
    (copy,) = (given for name, given in rig.log if name == "memcpyAsync")
    assert list(copy.values()) == [16, 32, 8, cupy.cuda.runtime.memcpyDeviceToDevice, 9]
    assert rig.take_calls()[-2:] == ["synchronize", "__exit__"]
    assert not device.is_busy()
    device.signal(16)
    assert {"Stream", "memcpyAsync", "synchronize"} <= (calls := set(rig.take_calls()))
    assert "empty" not in calls


def test_transfers_are_refused_in_a_capture(rig, device):
    rig.results["is_capturing"] = lambda: True
    with pytest.raises(RuntimeError, match="cannot come to the host during stream capture"):
        device.download(rig.array())


def test_download_fills_a_new_host_array(rig, device):
    rig.results["get"] = lambda array, out: out.fill(4)
    np.testing.assert_array_equal(device.download(rig.array()), np.float32([4] * 3), strict=True)


@pytest.mark.parametrize("cooperative", [False, True])
def test_kernel_is_loaded_from_our_cubin_and_launched(rig, device, cooperative):
    (kernel,) = device.load(SOURCE, ["fill"], fastmath=False)
    assert rig.log[1][1] == {"cubin": nvrtc.compile_cubin(SOURCE, 86, fastmath=False).read_bytes()}
    assert device.resident_blocks(kernel, 256) == 30
    assert list(rig.log[-1][1].values()) == [77, 256, 0]
    arguments = np.uintp(0), np.int32(1), np.int64(2)
    device.launch(kernel, 30, 256, list(arguments), cooperative=cooperative)
    assert rig.log[-1][1] == {
        "arguments": ((30,), (256,), arguments),
        "enable_cooperative_groups": cooperative,
    }
    with pytest.raises(ValueError, match="cannot run as"):
        device.launch(kernel, 31 if cooperative else 0, 256, [], cooperative=cooperative)


def test_a_module_goes_with_its_kernels(rig, device):
    module = weakref.ref(device.load(SOURCE, ["fill"], fastmath=False)[0].module)
    gc.collect()
    assert module() is None


def test_capture_uses_a_private_stream_and_replay_the_current_one(rig, device):
    replay = device.capture(lambda: rig.log.append(("work", {})))
    assert rig.log[0] == ("Stream", {"non_blocking": True})
    assert rig.take_calls()[1:] == ["__enter__", "begin_capture", "work", "end_capture", "__exit__"]
    replay()
    assert rig.log == [("launch", {})]


def test_failed_capture_is_ended_and_keeps_its_own_error(rig, device):
    rig.fail("end_capture", cupy.cuda.runtime.CUDARuntimeError(901))
    with pytest.raises(ZeroDivisionError):
        device.capture(lambda: 1 / 0)
    assert rig.take_calls()[-2:] == ["end_capture", "__exit__"]


def connect(rig, device, monkeypatch, other=(True, "another GPU")):
    """As rank 0 of two."""
    rig.results["Device"] = lambda ordinal: rig.held(cupy.cuda.Device, pci_bus_id="0:1")
    monkeypatch.setattr(cupy_device, "_import_nccl", lambda: Nccl(rig.log))
    comm = SimpleNamespace(rank=0, size=2, bcast=lambda x: x, allgather=lambda x: [x, other or x])
    return device.connect(comm)


def test_nccl_runs_on_the_current_stream(rig, device, monkeypatch):
    def vector(address, dtype):
        return SimpleNamespace(data=SimpleNamespace(ptr=address), size=3, dtype=np.dtype(dtype))

    def calls():
        made = [each for each in rig.log if each[0] != "get_current_stream"]
        rig.log.clear()
        return made

    link = connect(rig, device, monkeypatch)
    assert calls()[-1] == ("NcclCommunicator", {"ndev": 2, "commId": b"name", "rank": 0})
    both = {"sendbuf": 16, "recvbuf": 32, "count": 3, "stream": 9}
    for dtype, fold in ("float32", "sum"), ("float64", "max"), ("int64", "min"), ("uint64", "sum"):
        link.allreduce(vector(16, dtype), vector(32, dtype), fold)
        kind = {"datatype": f"NCCL_{dtype.upper()}", "op": f"NCCL_{fold.upper()}"}
        assert calls() == [("allReduce", both | kind)]
    a, b = vector(16, "uint8"), vector(32, "uint8")
    link.allgather(a, b)
    link.broadcast(a, 1)
    link.exchange([(1, a)], [(0, b)])
    common = {"count": 3, "datatype": "NCCL_UINT8", "stream": 9}
    assert calls() == [
        ("allGather", both | common),
        ("broadcast", {"sendbuff": 16, "recvbuff": 16, "root": 1} | common),
        ("groupStart", {}),
        ("send", {"sendbuf": 16, "peer": 1} | common),
        ("recv", {"recvbuf": 32, "peer": 0} | common),
        ("groupEnd", {}),
    ]


def test_nccl_is_refused_where_it_cannot_work(rig, device, monkeypatch):
    assert isinstance(cupy_device._import_nccl().available, bool)
    with pytest.raises(BackendUnavailableError, match=r"Rank 1 cannot load NCCL.*pip install"):
        connect(rig, device, monkeypatch, (False, "another GPU"))
    with pytest.raises(BackendUnavailableError, match="share a GPU"):
        connect(rig, device, monkeypatch, None)


@pytest.mark.parametrize(("rank", "current", "chosen"), [(3, 0, [1]), (2, 0, []), (2, 1, [])])
def test_ranks_take_the_gpus_in_turn(rig, monkeypatch, rank, current, chosen):
    monkeypatch.setenv("MPI_LOCALRANKID", str(rank))
    monkeypatch.setenv("MPI_LOCALNRANKS", "4")
    rig.results["getDevice"] = lambda: current
    cupy_device._claim_own_gpu.__wrapped__(2)
    assert [given["device"] for name, given in rig.log if name == "setDevice"] == chosen


def test_missing_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(BackendUnavailableError, match=r"needs CuPy.*pip install"):
        cupy_device.open_device()


def test_missing_driver_says_what_to_check():
    if cupy.cuda.is_available():
        pytest.skip("this machine has a GPU")
    with pytest.raises(BackendUnavailableError, match=r"no usable GPU.*nvidia-smi"):
        cupy_device.open_device()


def test_missing_nvrtc_says_what_to_install(rig, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    monkeypatch.setattr(libraries, "load", libraries.load.__wrapped__)
    with pytest.raises(BackendUnavailableError, match=r"NVRTC.*pip install"):
        cupy_device.open_device()


def test_an_old_cupy_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(cupy, "__version__", "13.6.0")
    with pytest.raises(BackendUnavailableError, match=r"CuPy 14 or later, but this is 13\.6"):
        cupy_device.open_device()


def test_nvrtc_is_the_one_that_the_driver_can_run(rig, monkeypatch):
    from cuda import pathfinder

    if not any(libraries._wheel_files("nvrtc", 12)):
        pytest.skip("NVRTC 12 is not installed from a wheel")
    newest = SimpleNamespace(abs_path="libnvrtc.so.99")
    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", lambda name: newest)
    monkeypatch.setattr(libraries, "load", libraries.load.__wrapped__)
    assert nvrtc.version(cupy_device.open_device().driver)[0] == 12
    cupy_device._device.cache_clear()
    monkeypatch.setattr(nvrtc, "version", lambda driver: (13, 0))
    with pytest.raises(BackendUnavailableError, match=r"NVRTC 13\.0.*for CUDA 12.*cuda12"):
        cupy_device.open_device()
