"""The Radon transform and its inverse, against scikit-image and the integrals of a Gaussian."""

import numpy as np
import pytest

import lazytensor as lt
from lazytensor.linop import Radon
from tests.helpers import assert_close
from tests.linop.catalogue import noise

transform = pytest.importorskip("skimage.transform")

pytestmark = pytest.mark.filterwarnings("ignore:Radon transform")

ANGLES = np.r_[0, np.pi / 4, np.pi / 2, np.pi, 0.3, -1.1, 2.5, 5.0, 7.0]
FAN = {"source_distance": 60, "detector_distance": 30, "spacing": 1.2}


def theirs(x, angles=ANGLES, circle=True):
    return transform.radon(x, np.rad2deg(angles), circle, preserve_range=True).T


def blob(side=48, row=5, column=-7, width=3):
    i, j = np.ogrid[:side, :side]
    return np.exp(-((i - side // 2 - row) ** 2 + (j - side // 2 - column) ** 2) / (2 * width**2))


@pytest.mark.parametrize("circle", [True, False])
@pytest.mark.parametrize("shape", [(12, 12), (11, 11), (9, 14), (13, 8), (2, 3)])
def test_projections_are_scikit_images(shape, circle, uncompiled):
    x = noise(shape)
    assert_close(Radon(shape, ANGLES, circle=circle) @ x, theirs(x, circle=circle))


@pytest.mark.one_in(3)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"circle": False},
        {"detectors": 5, "center": 1.3},
        {"spacing": 0.3},
        {"spacing": 2.5, "center": -1},
        FAN,
        {"source_distance": 10.5, "circle": False, "center": 20.25},
    ],
    ids=str,
)
def test_the_adjoint_is_true_and_the_bound_is_close(settings, uncompiled):
    A = Radon((2, 11, 14), ANGLES, **settings)
    x, y = noise(A.input_shape, complex), noise(A.output_shape, complex, 1)
    assert np.vdot(A @ x, y) == pytest.approx(np.vdot(x, A.H @ y), rel=1e-12)
    one = Radon((11, 14), ANGLES, **settings)
    assert_close((A @ x)[1], one @ x[1])
    matrix = lt.vmap(one.matvec)(np.eye(11 * 14))
    assert 1 <= A.norm_bound() / np.linalg.norm(matrix, 2) < 1.6


def test_both_directions_compile(backend):
    A, x = Radon((13, 10), ANGLES), noise((13, 10), "float32")
    y, z = lt.jit(lambda A, x: (A @ x, A.H @ (A @ x)), backend=backend)(A, x)
    assert_close(y, theirs(x))
    assert np.vdot(x, z) == pytest.approx(np.vdot(y, y), rel=1e-5)


def test_a_fan_measures_the_line_integrals_of_a_gaussian(uncompiled):
    A = Radon((48, 48), ANGLES, center=30.5, **FAN)
    cos, sin = np.cos(ANGLES)[:, None], np.sin(ANGLES)[:, None]
    u, v = -7 * cos - 5 * sin, -7 * sin + 5 * cos
    tilt = np.arctan((np.arange(A.output_shape[1]) - 30.5) * 1.2 / 90)
    miss = u * np.cos(tilt) - (v + 60) * np.sin(tilt)
    exact = 3 * np.sqrt(2 * np.pi) * np.exp(-(miss**2) / 18)
    assert abs(A @ blob() - exact).max() < 0.02 * exact.max()


@pytest.mark.parametrize("name", ["ramp", "shepp-logan", "cosine", "hamming", "hann"])
@pytest.mark.parametrize(("side", "circle"), [(25, True), (24, True), (17, False)])
def test_filtered_back_projection_is_scikit_images(side, circle, name, uncompiled):
    A = Radon((side, side), angles := np.linspace(0.01, 3.1, 11), circle=circle)
    y = noise(A.output_shape)
    assert_close(
        A.fbp(y, name), transform.iradon(y.T, np.rad2deg(angles), side, name, circle=circle)
    )


@pytest.mark.parametrize("arc", [2 * np.pi, -4.2])
def test_a_whole_or_a_short_scan_of_a_fan_is_inverted(arc, uncompiled):
    A = Radon((48, 48), 1 + np.linspace(0, arc, 120, endpoint=False), **FAN)
    assert abs(A.fbp(A @ blob()) - blob()).max() < 0.04


@pytest.mark.full
def test_a_fan_and_its_inverse_compile(backend):
    def there_and_back(A, x):
        return A.H @ (A @ x), A.fbp(A @ x)

    given = Radon((16, 16), np.linspace(0, 4, 9), **FAN), noise((16, 16))
    assert_close(*(lt.jit(there_and_back, backend=name)(*given) for name in (backend, "numpy")))


def test_derivatives_by_the_image_and_the_geometry(uncompiled):
    x, y, A = blob(12, 1, -2, 2), noise((9, 12)), Radon((12, 12), ANGLES)
    assert_close(lt.grad(lambda x: lt.sum((A @ x) * y))(x), A.H @ y)
    assert_close(lt.linop.from_function(lambda x: A @ x, x.shape).H @ y, A.H @ y)

    def overlap(shift):
        return lt.sum((Radon(x.shape, ANGLES + shift, center=6 + shift) @ x) * y)

    slope = (lt.jit(overlap)(0.1 + 1e-7) - lt.jit(overlap)(0.1 - 1e-7)) / 2e-7
    assert lt.grad(overlap)(0.1) == pytest.approx(slope, rel=1e-5)


def test_angles_may_be_held_in_any_form_and_changed(uncompiled):
    x, angles = (10 * blob(9, 1, 0)).astype("uint8"), np.array([0.0, 1, 2])
    for given in [0, 1, 2], angles[:, None], angles.astype(">f4"):
        assert_close(Radon(x.shape, given) @ x, theirs(x.astype(float), angles))
    A = Radon(x.shape, angles)
    angles += 0.5
    assert_close(A @ x, theirs(x.astype(float), angles))


def test_mistakes_are_named(uncompiled):
    for message, make in {
        "radians": lambda: Radon((8, 8), np.arange(180)),
        "value nan": lambda: Radon((8, 8), [0, np.nan]),
        "list of real numbers": lambda: Radon((8, 8), []),
        "two axes": lambda: Radon(8, ANGLES),
        "outside the object": lambda: Radon((8, 8), ANGLES, source_distance=3),
        "source_distance too": lambda: Radon((8, 8), ANGLES, detector_distance=3),
        "positive": lambda: Radon((8, 8), ANGLES, spacing=0),
        "transpose": lambda: Radon((8, 8), ANGLES).fbp(np.ones((8, 9))),
        "'hann'": lambda: Radon((8, 8), ANGLES).fbp(np.ones((9, 8)), "han"),
    }.items():
        with pytest.raises(ValueError, match=message):
            make()


def test_a_solver_stores_nothing_for_each_pixel_and_view():
    A, x = Radon((32, 32), np.linspace(0, 3, 400)), np.zeros((32, 32))
    repeated = lt.jit(lambda A, x, n: lt.fori_loop(0, n, lambda _, x: A.H @ (A @ x), x))
    assert lt.jit(repeated, backend="cpu").explain(A, x, 5).peak_bytes < 400 * x.nbytes / 2
