"""Runs a call's generated C and the pool as a program of their own, under a sanitizer."""

import functools
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import lazytensor as lt
from codegen.backends.cpu import native
from codegen.backends.cpu.runtime import CpuExecutable
from tests.fuzz.check import is_fair_refusal
from tests.fuzz.generate import generate
from tests.fuzz.lazy import LAZY

SANITIZERS = {"thread": "-fsanitize=thread", "address": "-fsanitize=address,undefined"}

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


def _run_alone(source, sanitizer, folder):
    (folder / "main.c").write_text(source)
    flags = SANITIZERS[sanitizer], "-fno-sanitize-recover=all", *native.flags(False)
    command = ["gcc", "main.c", "-pthread", *flags, *native.GCC_FLAGS, "-O1"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    # ThreadSanitizer needs a fixed address space on recent kernels.
    fixed = ["setarch", platform.machine(), "-R"] if shutil.which("setarch") else []
    variables = {"ASAN_OPTIONS": "detect_leaks=0", "PATH": "/usr/bin:/bin"}
    done = subprocess.run(
        [*fixed, "./a.out"], cwd=folder, env=variables, capture_output=True, text=True, timeout=120
    )
    return done.stderr or (f"exit status {done.returncode}" if done.returncode else "")


@functools.cache
def is_usable(sanitizer):
    try:
        with tempfile.TemporaryDirectory() as folder:
            return not _run_alone("int main(void) { return 0; }", sanitizer, Path(folder))
    except (OSError, subprocess.CalledProcessError):
        return False


def report(sanitizer, function, *arguments, edit=lambda source: source, threads=3):
    """What the sanitizer says of a call with `edit`ed source, or None if it needs a library."""
    settings = {"LAZYTENSOR_STRESS": "1", "LAZYTENSOR_NUM_THREADS": str(threads)}
    spying = mock.patch.object(CpuExecutable, "run", autospec=True, side_effect=CpuExecutable.run)
    with mock.patch.dict(os.environ, settings), spying as run:
        function(*arguments)
    executable, arrays = run.call_args.args
    program, unit = executable.planner.program, executable.launch.unit
    if program.native_calls:
        return None
    with tempfile.TemporaryDirectory() as folder:
        places = {slot: f"array({slot.nbytes}, 0)" for slot in program.slots}
        for slot, array in zip(program.arguments, arrays, strict=True):
            array.tofile(Path(folder, slot.name))
            places[slot] = f'array({slot.nbytes}, "{slot.name}")'
        if sanitizer == "thread":  # races need the shared arena; overruns need arrays apart
            places |= {slot: f"arena + {at}" for slot, at in program.memory.offsets.items()}
        pointers = [f"state.{slot.name} = (void *)({place});" for slot, place in places.items()]
        pointers.append(f"state.scratch = array({program.team * unit.scratch_bytes}, 0);")
        pointers += [f"((u8 *)lt_sizes)[{k}] = {byte};" for k, byte in enumerate(unit.sizes)]
        main = MAIN.format(
            arena=program.memory.arena_bytes, pointers="\n".join(pointers), team=program.team
        )
        pool = native.pool_source()
        return _run_alone(edit(unit.source) + pool + main, sanitizer, Path(folder))


def report_on_seed(sanitizer, seed):
    program = generate(seed)
    body = program.function()
    function = lt.jit(lambda *arguments: body(LAZY, *arguments), backend="cpu")
    try:
        return report(sanitizer, function, *program.values())
    except ValueError as error:
        if not is_fair_refusal(error):
            raise
        return None
