"""NVRTC gives cached cubins with IEEE arithmetic, on a machine with no driver."""

import re

import pytest

from codegen.backends import cache
from codegen.backends.cuda import nvrtc
from codegen.errors import BackendUnavailableError, CompilerError
from tests.cuda.disassembly import cuobjdump

SOURCE = """
extern "C" __global__ void axpy(float* x) { x[0] = x[1] * x[2] + x[3]; }
extern "C" __global__ void quotient(float* x) { x[0] = x[1] / x[2]; }
extern "C" __global__ void root(float* x) { x[0] = sqrtf(x[1]); }
"""


@pytest.fixture(autouse=True)
def _nvrtc_and_an_empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("LAZYTENSOR_CACHE_DIR", str(tmp_path / "cache"))
    try:
        nvrtc.version()
    except BackendUnavailableError:
        pytest.skip("NVRTC is not installed")


def disassemble(cubin, kernel):
    return cuobjdump("-sass", "-fun", kernel, cubin)


@pytest.mark.parametrize("architecture", [75, 80, 90])
def test_cubin_is_for_the_architecture_asked(architecture):
    cubin = nvrtc.compile_cubin(SOURCE, architecture, fastmath=False)
    assert f"sm_{architecture}" in disassemble(cubin, "axpy")


@pytest.mark.parametrize("fastmath", [False, True])
def test_fastmath_allows_fused_multiply_add_and_nothing_else(fastmath):
    cubin = nvrtc.compile_cubin(SOURCE, 80, fastmath=fastmath)
    code = disassemble(cubin, "axpy")
    assert ("FFMA" in code) == fastmath
    assert "FTZ" not in code
    # The correctly rounded forms call a subroutine for the hard cases; the approximate do not.
    assert "CALL" in disassemble(cubin, "quotient")
    assert "CALL" in disassemble(cubin, "root")


def test_cache_is_keyed_by_source_architecture_and_fastmath():
    before = cache.counts.copy()
    requests = [(SOURCE, 80, False), (SOURCE + " ", 80, False), (SOURCE, 90, False)]
    requests += [(SOURCE, 80, True), requests[0]]
    paths = [nvrtc.compile_cubin(text, sm, fastmath=fast) for text, sm, fast in requests]
    nvrtc.compile_cubin(SOURCE, 75, fastmath=False, counted=False)
    assert len(set(paths)) == 4
    assert paths[0].read_bytes().startswith(b"\x7fELF")
    assert cache.counts - before == {"compiles": 4, "disk_hits": 1}


def test_unknown_minor_architecture_gets_the_nearest_compatible_code(monkeypatch):
    monkeypatch.setattr(nvrtc, "architectures", lambda _: [75, 80, 86, 90])
    assert nvrtc.compile_cubin(SOURCE, 89, fastmath=False) == nvrtc.compile_cubin(
        SOURCE, 86, fastmath=False
    )


@pytest.mark.parametrize(("architecture", "advice"), [(20, "an older"), (990, "a newer")])
def test_unknown_major_architecture_says_which_cuda_to_install(architecture, advice):
    with pytest.raises(BackendUnavailableError, match=f"sm_{architecture}.*{advice} CUDA"):
        nvrtc.compile_cubin(SOURCE, architecture, fastmath=False)


def test_rejected_source_raises_with_the_log_and_caches_nothing():
    with pytest.raises(CompilerError) as caught:
        nvrtc.compile_cubin("\n__global__ void k() { missing(); }", 80, fastmath=False)
    assert re.search(r"program\.cu\(2\).*missing", str(caught.value))
    assert not cache.entries()
