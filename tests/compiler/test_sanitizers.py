"""Generated C and the pool, as a program of their own under ThreadSanitizer or AddressSanitizer."""

import functools
import platform
import re
import shutil
import subprocess
from importlib import resources

import pytest

import lazytensor as lt
from benchmarks.problems import NAMES, load
from codegen.backends.cpu import native
from codegen.backends.cpu.runtime import CpuExecutable
from tests.fuzz.generate import generate

SANITIZERS = {"thread": "-fsanitize=thread", "address": "-fsanitize=address,undefined"}
SAMPLE = "tv_small", "cg_small", "gray_scott", "lasso_small"

MAIN = """
#include <stdio.h>
#include <stdlib.h>
static void *array(i64 bytes, const char *file) {{
    void *memory = calloc(bytes ? bytes : 1, 1);
    if (file) fread(memory, 1, bytes, fopen(file, "rb"));
    return memory;
}}
int main(void) {{
    static State state;
    char *arena = array({arena}, 0);
    {pointers}
    do {{
        state.fuel = 2000;
        lt_launch(&(Job){{(Program *)lt_run, {team}, {team}, false}}, &state);
    }} while (state.resume);
    return 0;
}}
"""


def run_alone(source, sanitizer, folder):
    (folder / "main.c").write_text(source)
    flags = [
        SANITIZERS[sanitizer],
        "-fno-sanitize-recover=all",
        *native.flags(False),
        *native.GCC_FLAGS,
        "-O1",
    ]
    subprocess.run(
        ["gcc", "main.c", "-pthread", *flags], cwd=folder, check=True, capture_output=True
    )
    # ThreadSanitizer needs a fixed address space on recent kernels.
    fixed = ["setarch", platform.machine(), "-R"] if shutil.which("setarch") else []
    options = {"ASAN_OPTIONS": "detect_leaks=0"}
    done = subprocess.run(
        [*fixed, "./a.out"],
        cwd=folder,
        env=options | {"PATH": "/usr/bin:/bin"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    return done.stderr or (f"exit status {done.returncode}" if done.returncode else "")


@functools.cache
def is_usable(sanitizer, folder):
    try:
        return not run_alone("int main(void) { return 0; }", sanitizer, folder)
    except (OSError, subprocess.CalledProcessError):
        return False


@pytest.fixture(params=SANITIZERS)
def sanitized(request, monkeypatch, tmp_path, tmp_path_factory):
    """Calls a function, and gives what the sanitizer says of the same call with `edit`ed source."""
    sanitizer, calls, run = request.param, [], CpuExecutable.run
    if not is_usable(sanitizer, tmp_path_factory.getbasetemp()):
        pytest.skip(f"gcc's {sanitizer} sanitizer does not run here")
    monkeypatch.setenv("LAZYTENSOR_STRESS", "1")
    monkeypatch.setenv("LAZYTENSOR_NUM_THREADS", "3")
    monkeypatch.setattr(CpuExecutable, "run", lambda *call: calls.append(call) or run(*call))

    def report(function, *arguments, edit=lambda source: source):
        function(*arguments)
        executable, arrays = calls[-1]
        program, unit = executable.program, executable._unit
        if unit.products:
            pytest.skip("calls BLAS")
        places = {slot: f"array({slot.nbytes}, 0)" for slot in program.slots}
        for slot, array in zip(program.arguments, arrays, strict=True):
            array.tofile(tmp_path / slot.name)
            places[slot] = f'array({slot.nbytes}, "{slot.name}")'
        if sanitizer == "thread":  # races need the shared arena; overruns need arrays apart
            places |= {slot: f"arena + {at}" for slot, at in program.memory.offsets.items()}
        pointers = [f"state.{slot.name} = (void *)({place});" for slot, place in places.items()]
        pointers.append(f"state.scratch = array({program.team * unit.scratch_bytes}, 0);")
        main = MAIN.format(
            arena=program.memory.arena_bytes, pointers="\n".join(pointers), team=program.team
        )
        pool = resources.files("codegen.backends.cpu").joinpath("pool.c").read_text()
        return run_alone(edit(unit.source) + pool + main, sanitizer, tmp_path)

    report.sanitizer = sanitizer
    return report


@pytest.mark.parametrize(
    "name", [x if x in SAMPLE else pytest.param(x, marks=pytest.mark.full) for x in NAMES]
)
def test_a_workload_is_clean(name, sanitized):
    problem = load(name, "odd")
    assert sanitized(problem.jit("cpu"), problem.state, problem.data) == ""


@pytest.mark.full
@pytest.mark.parametrize("seed", range(1000, 1030))
def test_a_random_program_is_clean(seed, sanitized):
    program = generate(seed)
    body = program.function()
    assert sanitized(lt.jit(lambda *args: body(lt, *args), backend="cpu"), *program.values()) == ""


def test_the_sanitizers_do_see_faults(sanitized):
    def spoil(source):
        if sanitized.sanitizer == "thread":
            return re.sub(r"\n {8}lt_barrier\(member\);", "", source)
        return source.replace("lane < ", "lane <= ")

    problem = load("cg_small", "odd")
    found = sanitized(problem.jit("cpu"), problem.state, problem.data, edit=spoil)
    assert ("data race" if sanitized.sanitizer == "thread" else "buffer-overflow") in found
