"""The benchmarks and the GPU check run, and report honestly. No test depends on a time."""

import functools
import json
import os
import re
import subprocess
import sys
import time
import types
from importlib.machinery import ModuleSpec

import numpy as np
import pytest

from benchmarks import __main__ as bench
from benchmarks import harness, machine, report, topics, varied_workloads
from benchmarks.gpu_check import __main__ as gpu_check
from benchmarks.gpu_check import parts as gpu_parts
from benchmarks.gpu_check import report as gpu_report
from benchmarks.harness import Comparison, Contender, Runner, compare
from benchmarks.isolation import isolated
from benchmarks.peers import gpu, hand_tuned, host, immutable
from benchmarks.problems import NAMES, REFERENCE, check_agreement, load
from codegen.options import LOOP_FORMS


@pytest.fixture(autouse=True)
def short_turns(monkeypatch):
    monkeypatch.setattr(harness, "TURN_SECONDS", 0)
    monkeypatch.setattr(harness, "_wait_for_quiet", lambda: None)


def row(text, name):
    line = next(line for line in text.splitlines() if line.startswith(f"| {name} "))
    return [cell.strip() for cell in line.strip("|").split("|")][1:]


@pytest.mark.parametrize(
    "wrong",
    [np.float32([1, 2.01]), np.float32([1, np.nan]), np.float64([1, 2]), np.float32([[1, 2]])],
    ids=["value", "nan", "dtype", "shape"],
)
def test_a_wrong_result_does_not_agree(wrong):
    with pytest.raises(ValueError, match="result 0 is"):
        check_agreement((wrong,), (np.float32([1, 2]),))


def test_missing_broken_and_wrong_peers_leave_notes_and_no_times():
    problem = load("heat", "small")
    peers = [
        Contender("absent", lambda _: {}, "no_such_package"),
        Contender("broken", lambda _: {"a": lambda: 1 / 0, "b": lambda: Runner(problem.eager)}),
        Contender("wrong", lambda _: {"idle": lambda: Runner(lambda: problem.state)}),
    ]
    comparison = compare(problem, peers, rounds=1)
    assert {name: list(forms) for name, forms in comparison.times.items()} == {"broken": ["b"]}
    assert comparison.failed == ["broken", "wrong"]
    assert comparison.notes[0] == "absent was skipped: no_such_package is not installed"


def test_contenders_take_turns_and_are_reset_before_each_run():
    log = []
    runners = {
        name: Runner(functools.partial(log.append, name), reset=lambda: log.append("-"))
        for name in "ab"
    }
    harness.best_times(runners, rounds=2)
    assert "".join(log) == "-a-b-a-b"


def test_speed_up_is_over_the_fastest_form_of_the_fastest_array_peer():
    def comparison(name, ours):
        times = {"lazytensor": {"": ours}, "NumPy": {"": 16}, "PyTensor": {"": 2}}
        return Comparison(name, times | {"JAX": {"slow": 32, "quick": 8}})

    five = [comparison(name, 1) for name in ("tv_small", "tv_large", "cg_small", "cg_large")]
    text = report.render({}, {"peers": [*five, comparison("heat", 32)]})
    assert row(text, "tv_small")[4:7] == ["16.0", "8.00", "2.00"]
    assert row(text, "Geometric mean, TV, CG and heat")[4:7] == ["8.00", "4.00", "1.00"]
    assert "nine reference" not in text  # a mean over some must not pass for a mean over all


def test_bench_writes_a_report_its_data_and_a_chart(tmp_path):
    pytest.importorskip("matplotlib")
    options = "--parts peers,first-call,tiny-call --peers numpy --size odd --rounds 1".split()  # noqa: SIM905
    assert bench.main(["heat", *options, "--out", str(tmp_path)]) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    assert set(results["peers"][0]["times"]) == {"lazytensor", "NumPy"}
    assert set(results["tiny-call"][0]["times"]) == {"lazytensor", "NumPy"}
    assert np.__version__ in results["machine"]["Versions"]
    assert "-" not in row((tmp_path / "report.md").read_text("utf-8"), "heat")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_sweep_reports_memory_and_the_neighbours_of_a_power_of_two(tmp_path, capsys):
    options = ["--parts", "sweep", "--size", "small", "--rounds", "1", "--backend", "numpy"]
    assert bench.main([*options, "--out", str(tmp_path)]) == 0
    points = json.loads((tmp_path / "results.json").read_text())["sweep"]
    heat = {p["facts"]["side"]: p["facts"] for p in points if p["facts"]["kind"] == "heat"}
    assert list(heat) == [10, 32, 100, 62, 64, 66]
    assert heat[100]["peak_bytes"] >= 2 * 4 * 100**2
    assert capsys.readouterr().out.count(" 4,096 |") == 2


def test_bench_fails_when_lazytensor_is_wrong(tmp_path, monkeypatch):
    idle = Contender("lazytensor", lambda p: {"idle": lambda: Runner(lambda: p.state)})
    monkeypatch.setattr(host, "lazytensor", lambda backend: idle)
    options = ["--parts", "peers", "--peers", "numpy", "--size", "small", "--out", str(tmp_path)]
    assert bench.main(["heat", *options]) == 1
    assert "lazytensor (idle) failed" in (tmp_path / "report.md").read_text("utf-8")


def test_a_topic_reports_its_targets_and_a_wrong_answer(tmp_path, monkeypatch):
    def case(answer):
        contenders = [
            topics.contender(name, lambda x=x: lambda: (np.float32(x),))
            for name, x in {"lazytensor": answer, "peer": 1}.items()
        ]
        return topics.Case(
            f"gives {answer}", 1, lambda: (np.float32(1),), contenders, {"peer": 1e9}
        )

    def comparisons(setting):
        return (setting.compare(case(answer)) for answer in (1, 2))

    monkeypatch.setattr("benchmarks.inverse.comparisons", comparisons)
    assert bench.main(["--parts", "inverse", "--rounds", "1", "--out", str(tmp_path)]) == 1
    text = (tmp_path / "report.md").read_text("utf-8")
    assert row(text, "gives 1")[-1].endswith("MISSED")
    assert "gives 2: lazytensor failed" in text


def test_plain_part_times_both_spellings_of_the_chosen_workloads(tmp_path):
    options = ["--parts", "plain", "--size", "small", "--rounds", "1", "--out", str(tmp_path)]
    assert bench.main(["cg_small", "wave", *options]) == 0
    comparisons = json.loads((tmp_path / "results.json").read_text())["plain"]
    both = ["lazytensor", "lt.jit"]
    assert {c["name"]: list(c["times"]) for c in comparisons} == {"cg_small": both, "wave": both}
    assert row((tmp_path / "report.md").read_text("utf-8"), "wave")[1] == "lt.jit"


def test_plain_part_starts_every_run_from_the_same_state(monkeypatch):
    def checked(runners, rounds):
        for runner in runners.values():
            for _ in range(rounds):
                runner.reset()
                check_agreement(runner.run(), load("jacobi_3d", "small").eager())
        return dict.fromkeys(runners, 1.0)

    monkeypatch.setattr(harness, "best_times", checked)
    (comparison,) = topics.measure("plain", topics.Setting("numpy", False, 2, names=["jacobi_3d"]))
    assert (list(comparison.times), comparison.notes) == (["lazytensor", "lt.jit"], [])


def test_gpu_check_runs_the_plain_part_on_the_chosen_workloads(tmp_path):
    options = ["--backend", "cuda-sim", "--only", "pendulums", "--out", str(tmp_path)]
    assert gpu_check.main(["plain", *options]) == 0
    (comparison,) = json.loads((tmp_path / "cuda-sim.json").read_text())["plain"]["comparisons"]
    assert list(comparison["times"]) == ["lazytensor", "lt.jit"]


@pytest.mark.full
@pytest.mark.parametrize("name", topics.TOPICS)
def test_a_topics_contenders_agree_in_the_simulated_gpu_check(name, tmp_path):
    assert gpu_check.main([name, "--backend", "cuda-sim", "--out", str(tmp_path)]) == 0
    comparisons = json.loads((tmp_path / "cuda-sim.json").read_text())[name]["comparisons"]
    assert comparisons and not any(c["failed"] for c in comparisons)
    assert "(simulated)" in (tmp_path / "report.md").read_text("utf-8")


@pytest.mark.parametrize("arguments", [["nope"], ["--peers", "nope"], ["--parts", "hand,nope"]])
def test_an_unknown_name_is_refused(arguments, capsys):
    with pytest.raises(SystemExit):
        bench.parse(arguments)
    assert "'nope'" in capsys.readouterr().err


def test_a_crash_or_a_hang_stays_in_its_own_process():
    with pytest.raises(RuntimeError, match="status 3"):
        isolated(functools.partial(os._exit, 3))
    with pytest.raises(TimeoutError):
        isolated(functools.partial(time.sleep, 600), timeout=0.1)


@pytest.mark.parametrize("name", REFERENCE)
def test_hand_tuned_c_matches_numpy(name):
    try:
        hand_tuned.library()
    except harness.Unavailable as error:
        pytest.skip(str(error))
    comparison = compare(load(name, "small"), [hand_tuned.HAND_TUNED], rounds=1)
    assert (list(comparison.times), comparison.notes) == (["hand-tuned C"], [])


@pytest.mark.parametrize("name", ["jacobi_3d", "wave"])
def test_respelt_steps_compute_the_same(name):
    def updated(array, index, value):
        array = array.copy()
        array[index] = value
        return array

    problem = load(name, "odd")
    respelt = problem._replace(step=immutable.without_assignment(problem.step))
    assert respelt.step.__module__ != varied_workloads.__name__
    np.testing.assert_array_equal(
        respelt.eager(immutable.Namespace(np, updated=updated)), problem.eager()
    )


@pytest.mark.parametrize("name", NAMES)
def test_cupy_forms_match_numpy_when_numpy_stands_in(name, monkeypatch):
    stand_in = immutable.Namespace(
        np,
        __spec__=ModuleSpec("cupy", None),
        asnumpy=np.asarray,
        fuse=lambda: lambda function: function,
        cuda=types.SimpleNamespace(Device=lambda: types.SimpleNamespace(synchronize=lambda: None)),
    )
    monkeypatch.setitem(sys.modules, "cupy", stand_in)
    comparison = compare(load(name, "odd"), [gpu.CUPY, gpu.CUPY_FUSE], rounds=1)
    assert (list(comparison.times), comparison.notes) == (["CuPy", "cupy.fuse"], [])


@pytest.mark.full
def test_simulated_gpu_check_passes_and_says_that_it_is_simulated(tmp_path):
    settings = (
        f"PYTHON={sys.executable}",
        "BACKEND=cuda-sim",
        f"ARGS=--only heat mri --out {tmp_path}",
    )
    command = "make", "gpu-check", "PARTS=first calibration tests workloads", *settings
    done = subprocess.run(command, cwd=machine.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    text = (tmp_path / "report.md").read_text("utf-8")
    assert text.startswith("# GPU check, SIMULATED")
    assert re.search(r"first: passed, \d+ of \d+ checks passed. right on mri", text)
    assert "tests: passed" in text
    assert "Bandwidth (simulated)" in text and "Measured (simulated) beside modelled" in text
    assert len(row(text, "PERSISTENT_BYTES")) == 2
    times = row(text, "heat")
    assert len(times) == 1 + len(LOOP_FORMS)
    assert "-" not in times


def test_gpu_check_keeps_earlier_parts_and_fails_with_a_part(tmp_path, monkeypatch):
    outcomes = {
        "check": gpu_parts.Outcome("FAILED", "a wrong sum", "the whole log"),
        "tests": gpu_parts.Outcome("passed", "all well"),
    }
    monkeypatch.setattr(gpu_parts, "run", lambda part, *_: outcomes[part])
    options = ["--backend", "cuda-sim", "--out", str(tmp_path)]
    assert [gpu_check.main([part, *options]) for part in outcomes] == [1, 0]
    text = (tmp_path / "report.md").read_text("utf-8")
    for line in "check: FAILED", "the whole log", "tests: passed", "workloads: not run":
        assert line in text


def test_gpu_report_needs_neither_pytest_nor_matplotlib(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pytest", None)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    facts = {"bytes_per_iteration": 9e8, "copy_bytes_per_second": 1e12, "kernels_per_iteration": 1}
    heat = Comparison("heat", {"lazytensor": {"": 1e-3}, "CuPy": {"": 5e-3}}, facts=facts)
    outcomes = {
        "tests": gpu_parts.run("tests", "cuda", []),
        "workloads": gpu_parts.Outcome("passed", "", comparisons=[heat]),
    }
    text = gpu_report.render("cuda", {"GPU, memory, driver": "none"}, outcomes, tmp_path)
    assert "pytest is not installed" in text
    assert "matplotlib is not installed" in text
    assert row(text, "heat")[-2:] == ["5.00", "5.00"]
    assert row(text.partition("## Bandwidth")[2], "heat")[2:] == ["900 GB/s", "1 TB/s", "90%"]
