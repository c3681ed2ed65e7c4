"""Views of a distributed array share its elements as NumPy's do, or else a write raises."""

import copy
import gc
import pickle

import numpy as np
import pytest

import lazytensor as lt
from lazytensor.dist import _views
from tests.dist.launch import on_ranks
from tests.dist.on_each_rank import gathered
from tests.helpers import assert_same

A = np.arange(24.0).reshape(6, 4) + 1j

# Each leaves in `v` something that must equal NumPy's too.
STATEMENTS = [
    "x[0][1] = 5; v = x[0]",
    "v = x[4]; v += 1; v[1:][0] = 3; v[2:] *= 2",
    "x[0] += 1; x[1:-1] += x[:-2]; v = x[:, 1]; v *= 2",
    "v = x.T; v[1, 2] = 7; v[0][3] = 8",
    "v = x.reshape(3, 8); v[1] = 0; x.ravel()[5] = 9",
    "v = x.real; v[1:3] = 4; x.imag[...] += 2",
    "v = x[1:]; np.multiply(x[:-1], 2, out=v); np.add(x[0], x[1], out=x[2])",
    "v = [x[2], x[2:][::2], x[5][::-1], x[3].T[1:]]; x[2:] = 6; x *= 2",
    "v = x[:, 0], x[:, 1]; v[0][:] = 1; v[1][:] = v[0] + 1",
    "v = x[1].copy(), x[[0, 1]], x.flatten(), x + 0; x[:] = 0; v[0][0] = v[1][0] = v[2][0] = 1",
]
MORE = [
    "v = list(x)\nfor row in v: row *= 2",
    "v = np.split(x, 2); v[1][0] = 3; np.flip(x)[0] = 4; np.moveaxis(x, 0, 1)[2] = 5",
    "v = x[..., None].squeeze().swapaxes(0, 1); v[:2] = 1; x.mT[3] = 2",
    "v = x[2, 1, ...]; v += 1",
    "v = x[1:]; v[v.real > 9] = 0; x[0][x[0].real > 1] = 7",
    "v = np.broadcast_to(x, (2, 6, 4)), np.diagonal(x), np.atleast_3d(x); x += 1",
    "v = x[1]; np.add.reduce(x, out=v)",
    "x[0], x[1] = x[1], x[0]; v = x[0]",
    "v = x.astype(x.dtype, copy=False); v[0] = 1",
]
REFUSED = [
    "x[0].fill(1)",
    "x[0].sort()",
    "x[0].real[0] = 1",
    "np.asarray(x[0])[1] = 1",
    "np.copyto(x[0], 1)",
    "np.add.at(x[0], [0], 1)",
    "np.add.at(x[1:], [0], 1)",
    "x[1:].local[...] = 1",
    "x.T.ravel()[0] = 1",
    "np.diagonal(x)[0] = 1",
    "np.nan_to_num(x, copy=False)",
    "x.flat = 0",
    "x.real = 0",
    "x.shape = 24",
    "np.cumsum(x, 0, out=x.T.T)",
    "lt.jit(lambda y: (x.T.__setitem__(0, y), y)[1])(1.0)",
]


def writes_take_effect(statements, axis, device=None):
    for statement in statements:
        x = lt.dist.scatter(A, axis)
        ours, theirs = {"x": lt.to_device(x, device) if device else x}, {"x": A.copy()}
        print(statement)
        for names in ours, theirs:
            exec(statement, {"np": np}, names)
        assert_same(gathered([ours["x"], ours["v"]]), [theirs["x"], theirs["v"]])


def other_writes_raise():
    x = lt.dist.scatter(A)
    for statement in REFUSED:
        print(statement)
        with pytest.raises((TypeError, ValueError, AttributeError)):
            exec(statement, {"np": np, "lt": lt, "x": x})
    assert_same(x.gather(), A)

    block = np.ones((3, 2))
    for base, write in (x, lambda: x.local.fill(0)), (lt.dist.from_local(block), block.sort):
        block[:, 0] = 2
        view = base.T
        write()
        with pytest.raises(ValueError, match=r"changed through `\.local`"):
            view.gather()

    x[...] = A
    row = x[0]
    assert x.local.any() and row.sum() == A[0].sum()
    x.local[...] = 0
    for use in np.sum, np.mean, lambda row: row[0], lambda row: np.array_equal(row, A[0]):
        with pytest.raises(ValueError, match=r"changed through `\.local`"):
            use(row)
    x[0, 0] = 1
    assert row.sum() == 1


def ranks_may_keep_different_views():
    _views.FEWEST_PRUNED = 4
    x = lt.dist.scatter(A)
    rows = [np.asarray(row) for k, row in enumerate(x) if k == lt.dist.rank()]
    gc.collect()
    for _ in range(20):
        x[5]
    assert len(x._memory._shown) < 12
    x += 1
    assert_same(rows[0], A[lt.dist.rank()] + 1)
    for own in pickle.loads(pickle.dumps(x[0])), copy.copy(x[0]), copy.deepcopy(x[0]):
        own[0] = 0
    assert_same(x.gather(), A + 1)


def views_behave_as_numpys():
    writes_take_effect(STATEMENTS, 0)
    other_writes_raise()
    ranks_may_keep_different_views()


def rarer_views_do_too():
    writes_take_effect(MORE, 0)
    writes_take_effect(STATEMENTS + MORE, 1)


def compiled_views_do_too(backend):
    device = backend if backend.startswith("cuda") else None
    writes_take_effect([STATEMENTS[0], STATEMENTS[6]], 0, device)
    if device:
        block = lt.to_device(np.ones(2), device)
        x = lt.dist.from_local(block)
        x += 1
        assert_same(block.get(), np.full(2, 2.0))


def test_a_large_block_shows_any_swap_or_change_of_signs():
    block, rng = np.arange(1.0, 9001), np.random.default_rng(0)
    x = lt.dist.from_local(block)
    pairs = [(1, 2), (5, 1026), *(rng.choice(9000, 2, replace=False) for _ in range(20))]
    changes = [([i, j], lambda v: v[::-1]) for i, j in pairs]
    changes += [(key, np.negative) for key in ([1, 2], np.s_[::2], np.s_[:2042], np.s_[:])]
    for key, change in changes:
        view = x[1:]
        block[key] = change(block[key])
        with pytest.raises(ValueError, match=r"changed through `\.local`"):
            view.gather()


def test_views_on_two_ranks():
    on_ranks(2, views_behave_as_numpys, env={"LAZYTENSOR_BACKEND": "numpy"})


@pytest.mark.full
@pytest.mark.parametrize("ranks", [1, 3])
def test_rarer_views(ranks):
    on_ranks(ranks, rarer_views_do_too, env={"LAZYTENSOR_BACKEND": "numpy"})


@pytest.mark.full
def test_views_on_each_back_end(backend):
    on_ranks(2, compiled_views_do_too, backend, env={"LAZYTENSOR_BACKEND": backend})
