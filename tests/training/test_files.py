"""Saved files load as they were saved, in every release, or are refused by name."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from lazytensor import optim
from tests.helpers import assert_close, assert_same
from tests.training import problem
from tests.training.problem import PARAMS, fit, flat, resume
from tests.training.test_optimizers import CASES

# Never write these files again: they stand for those that users have.
VERSION_1 = Path(__file__).with_name("version_1")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


@pytest.mark.parametrize("name", CASES)
def test_a_version_1_file_loads_and_resumes(name):
    optimizer, rule = CASES[name]
    params, state = optim.load(VERSION_1 / f"{name.lower()}.npz")
    assert_close(flat(params), problem.train(rule, epochs=2)[0])
    result = fit(optimizer, params, state=state, epochs=3)
    assert_close((flat(result.params), result.history["loss"]), problem.train(rule, 5))


def test_every_optimiser_has_a_version_1_file():
    offered = {x for x in map(vars(optim).get, optim.__all__) if hasattr(x, "update")}
    assert {type(optimizer) for optimizer, _ in CASES.values()} == offered


@pytest.mark.parametrize("name", CASES)
def test_version_1_is_still_what_is_written(name, path):
    optim.save(path, fit(CASES[name][0], epochs=2))
    with np.load(path) as new, np.load(VERSION_1 / f"{name.lower()}.npz") as old:
        assert {k: (x.shape, x.dtype) for k, x in new.items()} == {
            k: (x.shape, x.dtype) for k, x in old.items()
        }
        assert new["contents"] == old["contents"]


@pytest.mark.parametrize("optimizer", [optim.SGD(0.1), optim.SAGA(0.05), optim.RMSProp(0.01)])
def test_a_callbacks_checkpoint_resumes_bit_for_bit(optimizer, path):
    options = {"metrics": {"a/b": lambda params: flat(params)[:2]}, "every": 2}
    fit(optimizer, epochs=3, callback=lambda result: optim.save(path, result), **options)
    rest = resume(optim.load(path), optimizer, epochs=4, **options)
    whole = fit(optimizer, epochs=6, **options)
    assert_same(flat(rest.params), flat(whole.params))
    assert_same(list(rest.history.values()), list(whole.history.values()))


def test_a_results_changed_parameters_are_saved(path):
    result = fit(epochs=1)
    result.params[0]["weights"][0] = 0
    optim.save(path, result)
    assert_same(flat(optim.load(path).params), flat(result.params))


def test_parameters_alone_keep_their_nesting(tmp_path):
    a, b = np.arange(6, dtype=np.float32).reshape(2, 3).T, np.array(1j)
    optim.save(tmp_path / "weights", {"a/0": [a, None], 7: (b, {})})
    params, state = optim.load(tmp_path / "weights")
    assert state is None
    assert repr(params) == repr({"a/0": [a, None], 7: (b, {})})


@dataclasses.dataclass
class Line:
    slope: Any
    name: str = "line"


def test_a_class_is_rebuilt_only_from_a_model(path):
    optim.save(path, [Line(np.array(2.0))])
    assert optim.load(path, like=[Line(0.0)]).params == [Line(2.0)]
    with pytest.raises(TypeError, match="like=params"):
        optim.load(path)
    with pytest.raises(ValueError, match="not nested as `like` is"):
        optim.load(path, like=PARAMS)


def test_a_failed_save_leaves_the_old_file_and_no_other(path, monkeypatch):
    def fill_the_disk(file, **entries):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    optim.save(path, PARAMS)
    with pytest.raises(TypeError, match="dtype object"):
        optim.save(path, [object()])
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match=r"run\.npz: No space"):
        optim.save(path, [np.zeros(2)])
    assert os.listdir(path.parent) == [path.name]
    assert_same(flat(optim.load(path).params), flat(PARAMS))


@pytest.mark.parametrize("exists", [True, False])
def test_a_save_goes_through_a_chain_of_links(exists, path, tmp_path):
    (tmp_path / "store").mkdir()
    target, middle = tmp_path / "store" / "kept.npz", tmp_path / "store" / "latest"
    if exists:
        optim.save(target, np.zeros(2))
        target.chmod(0o640)
    middle.symlink_to("kept.npz")
    path.symlink_to("store/latest")
    optim.save(path, np.ones(2))
    assert path.is_symlink() and middle.is_symlink() and len(os.listdir(target.parent)) == 2
    assert_same(optim.load(target).params, np.ones(2))
    assert not exists or target.stat().st_mode & 0o777 == 0o640


def test_what_an_atomic_save_would_damage_is_refused(path, tmp_path):
    optim.save(path, np.zeros(2))
    (tmp_path / "twin").hardlink_to(path)
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "pipe")
    for name, message in {"twin": "hard links", "loop": "symbolic", "pipe": "regular"}.items():
        with pytest.raises((ValueError, OSError), match=message):
            optim.save(tmp_path / name, np.ones(2))
    assert_same(optim.load(tmp_path / "twin").params, np.zeros(2))
    assert len(os.listdir(tmp_path)) == 4


def test_damage_is_refused_by_name_or_changes_nothing(path):
    optim.save(path, PARAMS)
    good, refusals = path.read_bytes(), 0
    for at in range(0, len(good), 29):
        for damaged in good[:at], good[:at] + bytes([good[at] ^ 0x11]) + good[at + 1 :]:
            path.write_bytes(damaged)
            try:
                params = optim.load(path).params
            except ValueError as error:
                assert str(error).startswith(str(path))
                refusals += 1
            else:  # a time stamp, say
                assert_same(flat(params), flat(PARAMS))
    assert refusals > 1.5 * len(good) / 29


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"format": None}, "is not a file of lt.optim.save"),
        ({"version": 2}, "has format version 2"),
        ({"params/1": None}, "is damaged .*params/1"),
        ({"contents": "[]"}, "is damaged"),
        ({"params/1": np.array([{}])}, "is damaged, or is not a file .*allow_pickle"),
    ],
)
def test_foreign_and_later_files_are_refused_by_name(changes, message, path):
    with np.load(VERSION_1 / "adam.npz") as entries:
        np.savez(path, **{k: x for k, x in {**entries, **changes}.items() if x is not None})
    with pytest.raises(ValueError, match=rf"run\.npz {message}"):
        optim.load(path)
