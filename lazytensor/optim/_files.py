"""Saves parameters and the state of `fit` as `.npz`. docs/training.md defines the format.

Files must open in every later release: to change anything, raise VERSION and keep reading the old.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import json
import os
import stat
import uuid
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lazytensor._language import arrays, nests
from lazytensor._language.errors import public
from lazytensor.optim._fit import Training
from lazytensor.optim._optimizer import OptimizerState, check_types, trainable
from lazytensor.solvers._result import Result, State

FORMAT, VERSION = "lazytensor.optim", 1

Entries = dict[str, Any]


class Saved(NamedTuple):
    params: Any
    state: State | None  # for `fit`; None if only parameters were saved


def _layout(structure: nests.Structure) -> Any:
    """The nest without its arrays, as JSON."""
    if structure is None:
        return "array"
    kind, labels, parts = structure
    if kind is nests.Static:
        return None if labels.value is None else "other"
    children = [_layout(part) for part in parts]
    if kind in (list, tuple):
        return {kind.__name__: children}
    names = labels or getattr(kind, "_fields", ())
    if odd := [name for name in names if type(name) not in (str, int)]:
        raise TypeError(f"Only strings and integers can be saved as keys, not {odd[0]!r}.")
    pairs = [list(pair) for pair in zip(names, children, strict=True)]
    return {"dict" if issubclass(kind, dict) else "object": pairs}


class _NeedsModel(Exception):
    """The layout has something that only the user's code can make."""


def _model(layout: Any) -> Any:
    """A nest with this layout."""
    match layout:
        case "array":
            return 0.0
        case None:
            return None
        case {"list": children}:
            return list(map(_model, children))
        case {"tuple": children}:
            return tuple(map(_model, children))
        case {"dict": pairs}:
            return {key: _model(child) for key, child in pairs}
        case "other" | {"object": _}:
            raise _NeedsModel
    raise ValueError("its layout is not valid")


def _numbered(prefix: str, nest: Any, structure: nests.Structure) -> Entries:
    leaves: list[Any] = []
    own = nests.flatten(nest, leaves)
    ordered = nests.aligned(leaves, own, structure)
    assert ordered is not None, "an optimiser's slots are nests like the parameters"
    return {f"{prefix}/{k}": leaf for k, leaf in enumerate(ordered)}


def _state_entries(state: State, structure: nests.Structure) -> tuple[Entries, dict[str, Any]]:
    """The arrays of a state, and their part of the contents."""
    training, optimizer = state.carry, state.carry.optimizer
    entries = {
        "key": training.key,
        "epochs": training.epochs,
        "attempts": state.iterations,
        "steps": optimizer.steps,
    }
    for name, slot in optimizer.slots.items():
        entries |= _numbered(f"slots/{name}", slot, structure)
    entries |= {f"scalars/{name}": value for name, value in optimizer.scalars.items()}
    entries |= {f"history/{k}": values for k, values in enumerate(state.history.values())}
    named = {"slots": optimizer.slots, "scalars": optimizer.scalars, "history": state.history}
    return entries, {group: list(members) for group, members in named.items()}


def _replaceable(target: Path) -> os.stat_result | None:
    """The status of the file that is there, if a new one may take its place."""
    try:
        old = target.stat()
    except FileNotFoundError:
        return None
    if not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    if stat.S_ISDIR(old.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(old.st_mode):
        raise ValueError(f"{target} is not a regular file, so a save cannot replace it.")
    if old.st_nlink > 1:
        raise ValueError(
            f"{target} has other hard links, which an atomic save would leave with the old data.\n"
            "Remove this name first, or use a symbolic link."
        )
    return old


def _inherit(file: int, old: os.stat_result) -> None:
    for owner in (-1, old.st_gid), (old.st_uid, -1):
        with contextlib.suppress(OSError):  # only some users may give a file away
            os.fchown(file, *owner)
    os.fchmod(file, stat.S_IMODE(old.st_mode))


def _write(path: Path, entries: Entries) -> None:
    """A reader, or a crash, finds either the old file or the whole of the new."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        old = _replaceable(target)
        with open(partial, "xb") as file:
            if old:
                _inherit(file.fileno(), old)
            np.savez(file, **entries)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        raise type(error)(f"Cannot save {path}: {error.strerror or error}.") from error
    finally:
        if partial.exists():
            partial.unlink()


@public
def save(path: str | os.PathLike[str], result: Any) -> None:
    """Writes a result of `fit`, with all that resuming needs, or else a nest of parameters.

    The file has exactly this name, or is the one that this link leads to. It is replaced
    atomically, keeps its permissions, and holds no pickle. One that is read-only is refused, as is
    one with other hard links, which would keep the old data.
    """
    is_result = isinstance(result, Result | Saved)
    state = result.state if is_result else None
    if isinstance(result, State) or (state and not isinstance(state.carry, Training)):
        raise TypeError("save takes a whole result of lt.optim.fit, or a nest of arrays.")
    params = result.params if is_result else result
    if state and state.method == "SharedEpochs":  # a rank goes on from its own, not the average
        params = state.carry.params
    elif state:
        check_types(state.carry.params, trainable(params), "params", "Save the parameters alone.")
    leaves: list[Any] = []
    structure = nests.flatten(params, leaves)
    if not leaves:
        raise ValueError("There are no arrays to save.\nWrite save(path, result).")
    entries, groups = _state_entries(state, structure) if state else ({}, None)
    entries = _numbered("params", params, structure) | entries
    entries = {name: arrays.host_array(value) for name, value in entries.items()}
    contents = json.dumps({"params": _layout(structure), "state": groups})
    _write(Path(path), {"format": FORMAT, "version": VERSION, "contents": contents, **entries})


def _read(path: str) -> Entries:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if archive.testzip() is not None:
                    raise ValueError("a checksum is wrong")
                return {
                    name.removesuffix(".npy"): np.lib.format.read_array(
                        archive.open(name), allow_pickle=False
                    )
                    for name in archive.namelist()
                }
        except MemoryError:
            raise
        except Exception as error:  # damage surfaces as almost any class
            raise ValueError(
                f"{path} is damaged, or is not a file of lt.optim.save ({error})."
            ) from error


def _state(entries: Entries, groups: dict[str, Any], structure: nests.Structure) -> State:
    slots = {name: _nest(entries, f"slots/{name}", structure) for name in groups["slots"]}
    scalars = {name: entries[f"scalars/{name}"] for name in groups["scalars"]}
    history = {name: entries[f"history/{k}"] for k, name in enumerate(groups["history"])}
    params = nests.map_leaves(np.copy, _nest(entries, "params", structure))
    optimizer = OptimizerState(entries["steps"], slots, scalars)
    training = Training(params, optimizer, entries["key"], entries["epochs"], np.zeros(()))
    weak = (False,) * len(nests.leaf_paths(nests.flatten(training, [])))
    unknown, no_fault = np.array(np.inf), np.zeros((), np.int64)
    return State(training, entries["attempts"], unknown, unknown.copy(), no_fault, weak, history)


def _nest(entries: Entries, prefix: str, structure: nests.Structure) -> Any:
    leaves = (arrays.host_array(entries[f"{prefix}/{k}"]) for k in itertools.count())
    return nests.unflatten(structure, leaves)


@public
def load(path: str | os.PathLike[str], *, like: Any = None) -> Saved:
    """The `params` in a file of `save`, as NumPy arrays, and the `state` to resume `fit` from.

    A damaged or foreign file is refused.

    Args:
        like: Parameters of the same model. They are needed only if the nest has more than lists,
            tuples, dicts and None, as a file never names a class to run.
    """
    name = os.fspath(path)
    entries = _read(name)
    version = entries.get("version", np.empty(0)).tolist()
    if entries.get("format", np.empty(0)).tolist() != FORMAT or type(version) is not int:
        raise ValueError(f"{name} is not a file of lt.optim.save.\nOpen it with np.load.")
    if version != VERSION:
        raise ValueError(
            f"{name} has format version {version}, but this release reads up to {VERSION}.\n"
            "Upgrade lazytensor."
        )
    wanted = None if like is None else _layout(nests.flatten(like, []))
    try:
        contents = json.loads(entries["contents"].item())
        if like is None or wanted == contents["params"]:
            structure = nests.flatten(_model(contents["params"]) if like is None else like, [])
            groups = contents["state"]
            params = _nest(entries, "params", structure)
            return Saved(params, None if groups is None else _state(entries, groups, structure))
    except _NeedsModel:
        raise TypeError(
            f"The parameters in {name} hold more than lists, tuples and dicts of arrays.\n"
            "Pass parameters of the same model, as load(path, like=params)."
        ) from None
    except (KeyError, TypeError, ValueError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{name} is damaged ({reason}).") from error
    raise ValueError(f"The parameters in {name} are not nested as `like` is.")
