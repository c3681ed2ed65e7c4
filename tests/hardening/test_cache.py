"""The disk cache, under whatever other processes and the file system do to it."""

import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lazytensor as lt
from codegen.backends import cache, toolchain
from tests.helpers import run_python

SOLVE = """
import numpy as np, lazytensor as lt
def solve(u):
    return lt.fori_loop(0, 20, lambda _, u: (lt.roll(u, 1, axis=0) + lt.max(u)) % 7, u)
print(lt.jit(solve, backend="cpu")(np.ones((64, 64), np.int32))[0, 0], *lt.cache_info()[1:])
"""
COMPILED, FOUND = f"{2**20 % 7} 1 0", f"{2**20 % 7} 0 1"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_CACHE_DIR", str(path := tmp_path / "a b 'é' $x"))
    return path


def compiles(factor=3):
    """Whether a new function had to be compiled. It must be right either way."""
    before = lt.cache_info().compiles
    assert lt.jit(lambda x: x * factor, backend="cpu")(np.arange(3)).tolist() == [
        k * factor for k in range(3)
    ]
    return lt.cache_info().compiles > before


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)
    return str(path)


@pytest.mark.full
def test_eight_processes_fill_an_empty_cache_at_once(folder):
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(run_python, [SOLVE] * 8)) <= {COMPILED, FOUND}
    assert run_python(SOLVE) == FOUND
    assert sorted(file.suffix for file in folder.iterdir()) == [".sha256"] * 2 + [".so"] * 2


def test_a_process_killed_while_compiling_leaves_nothing_to_load(folder, tmp_path, monkeypatch):
    started, real = tmp_path / "started", " ".join(toolchain.find_compiler().command)
    stall = f'[ -e {started} ] || [ "$1" = --version ] || {{ touch {started}; sleep 60; }}'
    monkeypatch.setenv("CC", script(tmp_path / "slow", f'{real} "$@"\n{stall}'))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", SOLVE], start_new_session=True) as victim:
        while not started.exists() and victim.poll() is None:
            time.sleep(0.02)
        os.killpg(victim.pid, signal.SIGKILL)
    assert victim.returncode == -signal.SIGKILL
    assert not list(folder.iterdir())
    assert run_python(SOLVE) == COMPILED


@pytest.mark.parametrize("suffix", [".so", pytest.param(".sha256", marks=pytest.mark.full)])
def test_a_truncated_file_is_replaced(folder, suffix):
    assert run_python(SOLVE) == COMPILED
    for file in folder.glob(f"*{suffix}"):
        os.truncate(file, file.stat().st_size // 2)
    assert run_python(SOLVE) == COMPILED
    assert run_python(SOLVE) == FOUND


def test_an_entry_that_cannot_be_loaded_is_rebuilt(folder):
    compiles()
    for file in folder.glob("*.so"):
        cache._publish(file, b"built on a host with other libraries")
    assert compiles() and not compiles()


def test_a_library_that_can_never_be_loaded_is_explained(folder):
    source = "int missing(void); int f(void) { return missing(); }"
    with pytest.raises(RuntimeError, match=r"(?s)missing.*numpy"), pytest.warns(RuntimeWarning):
        toolchain.find_compiler().load(source, [])


def test_running_code_does_not_depend_on_the_folder(folder):
    """What another host does to a shared disk looks like this to a process that maps the file."""
    source = """
        import os, numpy as np, lazytensor as lt
        from codegen.backends import cache
        double = lt.jit(lambda x: 2 * x, backend="cpu")
        double(np.ones(3))
        for file in cache.entries():
            os.truncate(file, 0)
        print(double(np.ones(3)).sum())
    """
    assert run_python(source) == "6.0"


def test_code_for_another_processor_or_program_is_not_loaded(folder, monkeypatch):
    assert compiles() and not compiles()
    before = set(folder.iterdir())
    with monkeypatch.context() as patch:
        patch.setattr(toolchain, "processor", lambda: "another")
        assert compiles()
    (foreign,) = set(folder.glob("*.so")) - before
    for own in before:
        own.unlink()
        shutil.copy(foreign.with_suffix(own.suffix), own)
    assert compiles()


def test_the_folder_and_its_files_are_private(folder):
    mask = os.umask(0)
    try:
        compiles()
    finally:
        os.umask(mask)
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (folder, *folder.iterdir())} == {
        0
    }


@pytest.mark.parametrize("opened", ["folder", "parent"])
def test_code_is_not_loaded_from_where_others_can_write(folder, opened):
    compiles()
    (folder if opened == "folder" else folder.parent).chmod(0o777)
    with pytest.warns(RuntimeWarning, match="other users can"):
        assert compiles()


def test_a_file_that_others_can_write_is_replaced(folder):
    compiles()
    for file in folder.glob("*.so"):
        file.chmod(0o666)
    assert compiles() and not compiles()


@pytest.mark.parametrize("code", [errno.EROFS, errno.ENOSPC])
def test_a_read_only_or_full_folder_is_read_and_warned_of(folder, code, monkeypatch):
    compiles()
    before, replace = set(folder.iterdir()), os.replace

    def refusing(source, target):  # permissions would not stop root
        if target.parent == folder:
            raise OSError(code, os.strerror(code))
        replace(source, target)

    monkeypatch.setattr(os, "replace", refusing)
    assert not compiles()
    with pytest.warns(RuntimeWarning, match=os.strerror(code)):
        assert compiles(5)
    assert set(folder.iterdir()) == before


def test_a_folder_that_cannot_be_made_is_warned_of(folder):
    folder.write_text("a file")
    with pytest.warns(RuntimeWarning, match="LAZYTENSOR_CACHE_DIR"):
        assert compiles()


def test_the_size_is_bounded_and_what_is_used_stays(folder, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_CACHE_MB", "1")
    folder.mkdir(0o700)
    (folder / "notes.txt").write_bytes(bytes(10**6))
    built = []

    def fetch(name):
        def build(path):
            built.append(name)
            path.write_bytes(name.encode().ljust(100_000))

        assert cache.fetch([name], ".bin", build, lambda p: p.read_text().strip()) == name
        time.sleep(0.011)  # file times advance in ticks

    for k in range(30):
        fetch("favourite")
        fetch(str(k))
        assert sum(file.stat().st_size for file in cache.entries()) <= 10**6
    assert built.count("favourite") == 1
    assert (folder / "notes.txt").exists()


@pytest.mark.parametrize("behaviour", ["echo out of order >&2; exit 3", "exit 0", "kill -9 $$"])
def test_a_failing_compiler_is_named_and_nothing_is_lost(folder, tmp_path, behaviour, monkeypatch):
    count = lt.shared(np.zeros(3))
    step = lt.function([], [], {count: count + 1}, backend="cpu")
    broken, real = tmp_path / "broken", " ".join(toolchain.find_compiler().command)
    monkeypatch.setenv("CC", script(broken, behaviour))
    with pytest.raises(RuntimeError, match=r"broken .* failed(.|\n)*backend='numpy'"):
        step()
    script(broken, f'exec {real} "$@"')
    step()
    assert count.get().tolist() == [1, 1, 1]
