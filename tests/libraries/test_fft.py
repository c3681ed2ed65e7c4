import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import (
    assert_close,
    assert_like_numpy,
    assert_names_line,
    assert_same,
    compiled,
    eager,
    uniform,
)

NORMS = None, "ortho", "forward"


def signals(dtype, shape=(3, 4, 5)):
    x = uniform(shape, dtype)
    return x, x + 1j * uniform(shape, dtype, seed=1)


def transforms(xp, x, z):
    fft = xp.fft
    return [
        *(fft.fft(z, norm=norm) for norm in NORMS),
        *(fft.hfft(z, 7, 1, norm) for norm in NORMS),
        *(fft.ihfft(x, norm=norm) for norm in NORMS),
        fft.fft(x, 8, 0),
        fft.ifft(z.T, 2),
        fft.rfft(x, axis=1),
        fft.irfft(z),
        fft.irfft(x, 3, 0),
        fft.irfft(z, 1),
        fft.fft2(z),
        fft.ifft2(z, (6, 3), (2, 0), "ortho"),
        fft.rfft2(x),
        fft.irfft2(z, (4, 9)),
        fft.fftn(z, (2, -1), (0, 1)),
        fft.ifftn(x),
        fft.rfftn(x, axes=(2, 0)),
        fft.irfftn(z, norm="forward"),
        fft.fftn(z, (3, 6), (1, 1)),
        fft.irfftn(z, axes=(0, 0, 1)),
        fft.fftn(z, axes=()),
        fft.rfft(x[:0]),
        fft.fft(x[..., :0], 2),
        fft.fft(x > 0),
        fft.fftshift(z),
        fft.ifftshift(x, -1),
        fft.fftfreq(5, 0.1),
        fft.fftfreq(4),
        fft.rfftfreq(7, x[0, 0, 0]),
    ]


@pytest.mark.parametrize("dtype", ["f4", pytest.param("f8", marks=pytest.mark.full)])
def test_transforms_agree_with_numpy(backend, dtype):
    assert_like_numpy(backend, transforms, *signals(dtype), compare=assert_close)


def test_frequencies_take_the_array_apis_dtype():
    actual = lt.evaluate(lt.fft.fftfreq(4, dtype="f4"), backend="numpy")
    assert_close(actual, np.float32([0, 0.25, -0.5, -0.25]))


def test_every_name_of_numpy_is_there():
    scipys = {f"{i}{kind}{n}" for i in ("", "i") for kind in ("dct", "dst") for n in ("", "n")}
    assert set(lt.fft.__all__) == set(np.fft.__all__) - {"helper"} | scipys


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        (ValueError, lambda fft, x: fft.fft(x, 0)),  # here
        (ValueError, lambda fft, x: fft.fft(x, -1)),  # here
        (ValueError, lambda fft, x: fft.fft(x, norm="unit")),  # here
        (ValueError, lambda fft, x: fft.irfft(x[:, :1])),  # here
        (ValueError, lambda fft, x: fft.fftn(x, (2,), (0, 1))),  # here
        (ValueError, lambda fft, x: fft.fftfreq(2.0)),  # here
        (IndexError, lambda fft, x: fft.fft(x, axis=2)),  # here
        (TypeError, lambda fft, x: fft.rfft(x * 1j)),  # here
    ],
)
def test_what_numpy_refuses_is_refused(kind, call):
    with pytest.raises(kind):
        call(np.fft, np.ones((2, 3)))
    with pytest.raises(kind) as caught:
        call(lt.fft, lt.ones((2, 3)))
    assert_names_line(caught.value, call)


def along_every_axis(xp, x, z):
    fft, results = xp.fft, []
    for axis in range(x.ndim):
        results += [fft.fft(z, axis=axis), fft.ifft(x, axis=axis, norm="ortho")]
        pair = (axis + 1) % 3, axis
        results += [
            fft.rfft2(x, axes=pair, norm="forward"),
            fft.irfft2(z, [x.shape[k] for k in pair], pair),
        ]
    return *results, fft.ifftn(z), fft.rfftn(x, axes=(2, 0)), fft.irfftn(z, x.shape, (0, 1, 2))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((23, 18, 70), "f4"),
        ((37, 11, 64), "f8"),
        *(
            pytest.param(shape, dtype, marks=pytest.mark.full)
            for shape in ((1, 256, 256), (35, 2, 961), (17, 8192, 2), (180, 230, 3), (49, 40, 1))
            for dtype in ("f4", "f8")
        ),
    ],
)
def test_many_lines_agree_with_numpy_on_any_number_of_threads(shape, dtype, monkeypatch):
    x, z = signals(dtype, shape)
    results = []
    for threads in "1", "3":
        monkeypatch.setenv("LAZYTENSOR_NUM_THREADS", threads)
        results.append(compiled("cpu", along_every_axis, x, z))
    assert_same(*results)
    assert_close(results[0], eager(along_every_axis, x, z), single=1e-6, double=2e-15)


def test_a_line_is_not_harmed_by_its_neighbours():
    _, z = signals("f4", (40, 24))
    z[3, 5], z[4] = np.nan, z[4] * 1e30
    actual, expected = compiled("cpu", lambda xp, z: xp.fft.fft(z), z), np.fft.fft(z)
    assert np.isnan(actual[3]).all()
    assert_close([*actual[:3], *actual[4:]], [*expected[:3], *expected[4:]])
