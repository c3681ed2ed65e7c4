"""`lazytensor info`, `check` and `cache`."""

import os
import subprocess
import sys

import numpy as np
import pytest

import lazytensor as lt
from benchmarks.machine import ROOT
from codegen.backends import cache, registry
from codegen.backends.cuda import sim
from codegen.options import BACKENDS, LOOP_FORMS
from lazytensor.__main__ import main
from lazytensor._cli import known_answers
from lazytensor._cli.known_answers import CASES, Case


def test_info_lists_every_back_end_and_the_cache():
    command = [sys.executable, "-m", "lazytensor", "info"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    title, *lines = done.stdout.splitlines()
    assert lt.__version__ in title
    assert [line.split()[0] for line in lines] == [*BACKENDS, "cache", "settings"]
    assert str(cache.folder()) in lines[-2]


def test_info_says_how_to_get_what_is_missing(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setenv("CC", "no-such-compiler")
    assert main(["info"]) == 0
    text = capsys.readouterr().out
    assert "pip install ziglang" in text
    assert "pip install 'lazytensor[cuda12]'" in text


def test_a_mistyped_setting_is_reported_without_a_traceback(monkeypatch, capsys):
    monkeypatch.setenv("LAZYTENSOR_NUM_THREADS", "many")
    assert main(["info"]) == 1
    assert "LAZYTENSOR_NUM_THREADS is 'many'" in capsys.readouterr().err


@pytest.mark.one_in(2)
def test_check_passes_and_leaves_the_settings_alone(backend, monkeypatch, capsys):
    monkeypatch.setenv("LAZYTENSOR_CUDA_LOOP", "graph")
    assert main(["check", "--backend", backend]) == 0
    text = capsys.readouterr().out
    assert all(case.name in text for case in CASES)
    for form in LOOP_FORMS:
        assert (f"conjugate gradients, {form}" in text) == (backend in registry.DEVICE_BACKENDS)
    assert os.environ["LAZYTENSOR_CUDA_LOOP"] == "graph"


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        (lambda x: x + 1, "differs from NumPy's by 1"),
        (lambda x: x * np.nan, "differs from NumPy's by nan"),
        (lambda x: x.astype("float32"), "is float32[3], not float64[3]"),
        (lambda x: x[7], "IndexError"),
    ],
)
def test_check_fails_on_a_wrong_answer_and_goes_on(wrong, complaint, monkeypatch, capsys):
    broken = Case("broken", lambda xp, x: (wrong(x) if xp is lt else x,), ((3,),), "float64", 1e-9)
    monkeypatch.setattr(known_answers, "CASES", (broken, CASES[0]))
    assert main(["check", "--backend", "numpy"]) == 1
    text = capsys.readouterr().out
    assert complaint in text
    assert text.endswith("1 of 2 checks passed.\n")


def test_check_fails_on_a_feature_that_the_safety_net_replaces(monkeypatch, capsys):
    device = sim.SimDevice()
    device.capture = lambda work: 1 / 0
    monkeypatch.setattr(sim, "open_device", lambda: device)
    monkeypatch.setattr(known_answers, "CASES", CASES[-1:])
    monkeypatch.setattr("lazytensor._language.arrays.device_at", lambda place: device)
    assert main(["check", "--backend", "cuda-sim"]) == 1
    (failure,) = (line for line in capsys.readouterr().out.splitlines() if "FAILED" in line)
    assert "the graph form of loops failed" in failure


def test_a_missing_back_end_fails_the_check_only_if_it_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(known_answers, "CASES", CASES[:1])
    assert [main(["check"]), main(["check", "--backend", "cuda"])] == [0, 1]
    assert capsys.readouterr().out.count("cuda: unavailable") == 2


def test_clearing_the_cache_removes_only_its_own_files(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("LAZYTENSOR_CACHE_DIR", str(tmp_path))
    cache.fetch(["key"], ".so", lambda path: path.write_bytes(bytes(300_000)), str, counted=False)
    others = [tmp_path / name for name in ("lt-notes.txt", "mine.so")]
    for path in others:
        path.write_text("keep")
    assert main(["cache"]) == 0
    assert capsys.readouterr().out == f"2 files (0.3 MB) in {tmp_path}\n"
    assert main(["cache", "--clear"]) == 0
    assert capsys.readouterr().out.startswith("Removed 2 files")
    assert sorted(tmp_path.iterdir()) == others


def test_a_cache_that_does_not_exist_is_empty(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("LAZYTENSOR_CACHE_DIR", str(tmp_path / "absent"))
    assert main(["cache", "--clear"]) == 0
    assert capsys.readouterr().out.startswith("Removed 0 files")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", [[], ["tune"], ["check", "--backend", "tpu"]])
def test_wrong_arguments_print_the_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "usage: lazytensor" in capsys.readouterr().err
