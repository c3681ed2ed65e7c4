"""An operator or a term sees later changes to any array that it was given, or raises."""

import copy
import pickle

import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse as sp

import lazytensor as lt
from lazytensor import linop, prox
from tests.conftest import compiled_only_in_full
from tests.helpers import assert_close, uniform
from tests.linop.catalogue import direct_sum

X = uniform((12, 12))
BELL = np.outer(np.hanning(7), np.hanning(7))
OLD, NEW = (abs(uniform((12, 12), seed=k)) for k in (1, 2))
POINTS, MOVED = (3 * uniform((9, 2), seed=k) for k in (3, 4))


def blurred(kernel):
    return scipy.ndimage.convolve(X, kernel, mode="constant")


def blur(kernel):
    return linop.Convolution(X.shape, kernel)


def shrunk(weight):
    return X - np.clip(X, -weight, weight)


# How to make it from an array, that array's old and new values, and its result for the new.
CASES = {
    "separable": (blur, BELL, BELL / 9, blurred),
    "no longer separable": (blur, BELL, NEW[:7, :7], blurred),
    "direct": (blur, OLD[:3, :3], NEW[:3, :3], blurred),
    "points": (lambda p: linop.NUFFT(p, X.shape, 1e-13), POINTS, MOVED, lambda p: direct_sum(p, X)),
    "coil points": (
        lambda p: linop.SENSE(OLD[None], points=p, eps=1e-13),
        POINTS,
        MOVED,
        lambda p: direct_sum(p, OLD * X)[None],
    ),
    "maps": (
        lambda m: linop.SENSE(m, points=POINTS, eps=1e-13),
        OLD[None],
        NEW[None],
        lambda m: direct_sum(POINTS, m[0] * X)[None],
    ),
    "mask": (lambda m: linop.Restriction(X.shape, m), OLD > 0.5, OLD.T > 0.5, lambda m: X[m]),
    "indices": (lambda k: linop.Restriction(X.shape, k), np.arange(3), np.arange(4, 7), X.take),
    "broadcast": (
        lambda w: (2 * linop.Diagonal(w)) @ linop.Identity(X.shape),
        OLD[0],
        NEW[0],
        lambda w: 2 * w * X,
    ),
    "matrix": (lambda m: linop.Matrix(m, 12).H, OLD, NEW, lambda m: m.T @ X),
    "divisor": (lambda d: linop.Identity(X.shape) / d, 2.0, 5.0, lambda d: X / d),
    "L1": (prox.L1, OLD, NEW, shrunk),
    "ElasticNet": (lambda w: prox.ElasticNet(w, 0), OLD, NEW, shrunk),
    "TV": (prox.TV, 0.0, 99.0, lambda w: np.full(X.shape, X.mean())),
    "Box": (lambda b: prox.Box(0, b), OLD, NEW, lambda b: np.clip(X, 0, b)),
    "center": (lambda c: prox.L2Ball(0, c), OLD, NEW, lambda c: c),
}


def applied(made):
    return made.prox(X) if isinstance(made, prox.Term) else made @ X


@compiled_only_in_full
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("name", CASES)
def test_a_change_is_seen(name, order, default_backend):
    make, old, new, expected = CASES[name]
    array = np.array(old, np.asarray(old).dtype.newbyteorder(order))
    made = make(array)
    before, twins = applied(made), (copy.deepcopy(made), pickle.loads(pickle.dumps(made)))
    array[...] = new
    assert_close(lt.jit(applied)(made), expected(new), double=1e-10)
    assert_close(applied(made), expected(new), double=1e-10)
    assert_close([applied(twin) for twin in twins], [before, before])


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dia", "bsr", "lil", "dok"])
def test_a_sparse_matrix_of_any_format(format, uncompiled):
    matrix = sp.coo_array(OLD * (OLD > 0.6)).asformat(format)
    A = linop.aslinearoperator(matrix)
    before = A.norm()
    matrix *= 3
    if format in ("lil", "dok"):
        matrix[0, 0] = 9
    assert_close(A @ X[0], matrix @ X[0])
    assert A.norm() == pytest.approx(np.linalg.norm(matrix.toarray(), 2), 1e-3) != before


def test_points_that_are_a_tensor(uncompiled):
    points = lt.asarray(POINTS.copy())
    A = linop.NUFFT(points, X.shape, 1e-13)
    points[...] = MOVED
    assert_close(np.asarray(A @ X), direct_sum(MOVED, X), double=1e-10)


@pytest.mark.parametrize(
    ("make", "old", "new", "message"),
    [
        (CASES["mask"][0], OLD > 0.5, True, "now selects 144"),
        (lambda k: linop.Convolution(X.shape, k, method="separable"), BELL, OLD[:7, :7], "outer"),
        (CASES["points"][0], POINTS, 100, "in radians"),
        (prox.L1, OLD, -1, "cannot be negative"),
        (CASES["Box"][0], OLD, -1, "Box is empty"),
    ],
)
def test_a_change_that_does_not_fit_raises(make, old, new, message, uncompiled):
    made = make(array := old.copy())
    array[...] = new
    with pytest.raises(ValueError, match=message):
        applied(made)
