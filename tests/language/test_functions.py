"""The named functions and methods, each beside NumPy's. A group is compiled as one program."""

import re

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import assert_close, assert_same, compiled, eager, integers, uniform

ARRAYS = {
    "v": integers(4, seed=1),
    "m": integers((3, 4), seed=2),
    "q": integers((4, 4), np.float32, seed=3),
    "t": integers((2, 3, 4), np.int32, seed=4),
    "u": uniform((3, 4)) * 50,
    "z": integers((3, 4), seed=5) - 1j * integers((3, 4), seed=6),
    "e": np.zeros((0, 3)),
    "s": np.float32(2.5),
}

EXACT = {
    "matrices": """
        [xp.diag(x, k) for x in (v, v > 0, m, m.T) for k in (-5, -1, 0, 2)]; xp.diagonal(t)
        t.diagonal(1, 2, 1); xp.diagonal(e); q.trace(); xp.trace(t, -1, 1, 2); xp.inner(t, m)
        xp.inner(q, 2); xp.cross(m.T, v[:3]); xp.cross(m, m**2, axis=0); xp.append(m, 1)
        xp.append(m, m[:1], axis=0); xp.column_stack([v, q])
    """,
    "creation": """
        xp.zeros((2, 3)); xp.ones(3, "int8"); xp.full((2, 4), v); xp.full(2, 7); xp.full((), True)
        xp.zeros_like(t); xp.ones_like(q, dtype=int); xp.full_like(t, 2.7); xp.full(3, s)
        xp.zeros_like(m, shape=(2,)); xp.empty((0, 2)); xp.empty_like(e); xp.copy(m.T)
        xp.arange(5); xp.arange(7, 1, -2); xp.arange(0.5, 2, 0.3); xp.arange(3, dtype="f4")
        xp.arange(0); xp.linspace(0, 1, 7); xp.linspace(s, 3, 4, endpoint=False)
        xp.linspace(v, 2 * v, 3); xp.linspace(-9, 9, 5, dtype=int); xp.linspace(2, 3, 1)
        xp.eye(3); xp.eye(2, 4, k=1, dtype=bool); xp.identity(2, "f4"); xp.tril(t); xp.triu(m, 1)
        xp.triu(v); xp.array([[s, 1], [2, v[0]]]); xp.asarray([1, 2], "f4"); xp.asarray(m, "i2")
        xp.array(3); xp.asarray([v, v * 2]); xp.meshgrid(v, m[:, 0]); xp.asarray(range(3))
        xp.meshgrid(v, v[:2], v[:3], indexing="ij")
    """,
    "shapes": """
        xp.reshape(t, (4, -1)); t.reshape(6, 4); m.reshape((2, 6), order="F"); e.reshape(3, 0, 2)
        xp.ravel(m.T); m.ravel("F"); t.flatten(); xp.expand_dims(m, (0, -1)); s.reshape(1, 1)
        xp.squeeze(t[:1, :, :1]); t[:1, :1].squeeze(1); xp.transpose(t); t.transpose(1, 0, 2)
        xp.permute_dims(t, (2, 0, -2)); xp.swapaxes(t, 0, -1); t.swapaxes(0, 1); t.mT; v.T
        xp.matrix_transpose(t); xp.moveaxis(t, (0, 1), (-1, 0)); xp.flip(t); xp.flip(t, (0, 2))
        xp.broadcast_to(v, (2, 3, 4)); xp.broadcast_arrays(v, m[:, :1]); xp.unstack(m, axis=1)
        list(m); m[None, ..., 1]; t[-1, ::-2, 1:]; t[1, 2, 3]; m[np.int8(1)]; s[...]; m[()]
    """,
    "joining": """
        xp.concat([m, q]); xp.concatenate((t, t[..., :1]), axis=-1); xp.concat([m, v], axis=None)
        xp.concat([v, [1, 2]], dtype="f4"); xp.stack([m, u], axis=1); xp.stack([s, 1]); xp.stack(m)
        xp.vstack([v, m]); xp.hstack([v, s]); xp.hstack([m, u]); xp.roll(m, 5); xp.roll(e, 1, 0)
        xp.roll(t, (1, -6), axis=(1, 2)); xp.roll(m, 1, axis=(0, 1)); xp.roll(m, (1, 2), (1, 1))
        xp.tile(v, (2, 2)); xp.tile(t, 2); xp.tile(v, 0); xp.repeat(m, 2); m.repeat(3, axis=0)
        xp.diff(m); xp.diff(t, 2, axis=1); xp.diff(m > 4, axis=0); xp.diff(v, 0); xp.diff(v, 9)
        xp.diff(m, prepend=0, append=m[:, :1])
    """,
    "padding": """
        xp.pad(m, 1); xp.pad(t, (1, 2), constant_values=7); xp.pad(m, [(1,), (2,)]); xp.pad(e, 1)
        xp.pad(m, ((1, 0), (2, 1)), constant_values=((1, 2), (3, 4))); xp.pad(v, np.array([0, 2]))
        xp.pad(v, 1, constant_values=(s, -s)); xp.pad(z, 1, constant_values=1j); xp.pad(m, 0)
        [xp.pad(m, (2, 1), mode) for mode in ("edge", "wrap", "reflect", "symmetric")]
        [xp.pad(v, (9, 14), mode) for mode in ("edge", "wrap", "reflect", "symmetric")]
        [xp.pad(v[:1], 3, mode) for mode in ("edge", "wrap", "reflect", "symmetric")]
    """,
    "elementwise": """
        xp.where(m > 4, m, v); xp.where(t % 2, 1, 0.5); xp.astype(u, "int16"); z.real; z.imag
        xp.clip(u, -v, 3); xp.clip(t, None, 4); xp.clip(u, min=0); t.astype("u1").clip(-5, 300)
        xp.round(u); xp.around(u, 2); u.round(-1); xp.round(t * 7, -1); xp.round(z / 4, 1)
        xp.real(m); xp.imag(m); z.conj(); m.conjugate(); xp.isclose(u, u + 1e-4); round(u[0, 0], 1)
        xp.isclose(v * xp.inf, xp.inf); xp.isclose(v * xp.nan, xp.nan, equal_nan=True)
        xp.isclose(t, 5, atol=1); xp.allclose(m, m + 1e-9); xp.allclose(m, u)
    """,
    "reductions": """
        xp.sum(t); t.sum((0, -1), keepdims=True); xp.sum(m, 0, "f4"); xp.sum(m > 4); xp.sum(z, 1)
        xp.sum(m, where=v > 5, initial=2); xp.prod(m, axis=1); t.prod(0); xp.prod(z, axis=0)
        xp.max(t, 1); xp.amax(m); m.min(axis=-1); xp.amin(t, (0, 1)); xp.max(e, 0, initial=3)
        xp.min(m, 1, where=m > 4, initial=99); xp.any(m > 8, 0); (t > 1).all(); xp.any(e, 0)
        xp.all(e); xp.all(m > 4, 1, where=m > 3); xp.count_nonzero(t % 2, 1); m.any(); xp.sum(s, 0)
        xp.argmax(t); t.argmin(1); xp.argmin(m, -1, keepdims=True); m.argmax(keepdims=True)
        xp.argmax(m > 4, 0); xp.argmax(s); xp.mean(t, 2); m.mean(0, keepdims=True); xp.mean(q)
    """,
    "products": """
        m @ v; v @ q; v @ v; m @ q; t @ q; t @ t.mT; v @ t.mT; xp.matmul(t[:, None], t.mT)
        z @ z.T.conj(); e @ m; e.T @ e; np.ones(3) @ m; xp.dot(m, v); m.dot(q); xp.dot(s, m)
        xp.dot(t, t.mT); xp.vdot(z, m); xp.vdot(m, m.T); xp.vecdot(z, v); xp.outer(v, m)
        xp.vecdot(m, z, axis=0); xp.tensordot(t, m); xp.tensordot(t, t, ([0, 2], [0, 2]))
        xp.tensordot(v, m, 0); xp.linalg.matmul(m, q); xp.linalg.vecdot(m, v)
        xp.linalg.matrix_transpose(t)
    """,
    "numpy's own": """
        np.sqrt(m); np.maximum(v, m); np.sum(m, axis=0); np.concatenate([v, v]); np.zeros_like(t)
        np.where(m > 4, m, 0); np.add.reduce(m); np.maximum.reduce(t, axis=None); np.divmod(t, 4)
        np.divmod.outer(v, m); np.add.outer(q, 1.5); m == None; t.astype(dtype="f4")
        np.subtract.outer(v, m); np.vecdot(m, v); np.matmul(m, v); np.clip(m, 2, 5); np.pad(v, 1)
        np.linalg.norm(m, 1); np.float32(2) * q; np.arange(4) + m; np.reshape(m, -1)
    """,
}
ROUNDED = {
    "statistics": """
        xp.mean(u); xp.mean(z, 0); xp.mean(t, dtype="f4"); xp.var(u); u.var(0, ddof=1); xp.var(z)
        xp.std(t, (0, 2), keepdims=True); q.std(); xp.std(u, 1, correction=1); xp.angle(z)
        xp.angle(u, deg=True); xp.abs(z); z / z[0]; z**2
    """,
    "norms": """
        xp.linalg.norm(u); xp.linalg.norm(t); xp.linalg.norm(z, axis=0); xp.linalg.norm(q, "fro")
        [xp.linalg.norm(u[0], p) for p in (0, 1, 2, 3, -1, xp.inf, -xp.inf)]; xp.linalg.norm(e)
        [xp.linalg.norm(t, p, (2, 0), keepdims=True) for p in (1, -1, xp.inf, -xp.inf)]
        xp.linalg.vector_norm(t, axis=(0, 1), ord=1); xp.linalg.matrix_norm(t)
    """,
}
REFUSED = """
    m + m.T; m @ m; s @ v; m.reshape(5); m.reshape(-1, -1); m.transpose(0, 0); m.transpose(0)
    m.squeeze(0); m.sum(2); m.sum((0, 0)); m.sum(0.5); m[3]; m[0, 0, 0]; m[..., ...]; m[1.0]
    m[::0]; m["a"]; m[0.5:]; xp.concat([]); xp.concat([s, s]); xp.concat([m, v]); xp.stack([m, q])
    xp.concat([m, m], dtype=int); xp.zeros(-1); xp.zeros(2.0); xp.zeros(2, "nonsense"); e.max(0)
    xp.full(3, v); xp.broadcast_to(m, 4); xp.pad(v, -1); xp.pad(v, 0.5); xp.pad(e, 1, "edge")
    xp.pad(m, [(1, 1)] * 3); xp.pad(v, 1, "nonsense"); xp.roll(m, 1, 2); xp.repeat(v, -1); ~m
    xp.diff(s); xp.diff(v, -1); xp.moveaxis(t, 0, (1, 2)); xp.expand_dims(v, 3); xp.vdot(m, v)
    xp.tensordot(m, m, 1); xp.vecdot(m, m.T); xp.dot(m, m); t + 2**40; t**-1; m << 1; z // 2
    -(m > 1); v.mT; xp.arange(0, 3, 0); xp.linspace(0, 1, -1); xp.linalg.norm(t, 1); len(s)
    xp.linalg.norm(v, "fro"); xp.meshgrid(v, indexing="yx"); xp.argmax(m, (0, 1)); m + "a"
    xp.array([v, s]); xp.asarray(300, "int8"); xp.sum(m, nonsense=1); xp.sin(); m.copy("Z")
    xp.sum(m, where=v); xp.eye(-1); m[2**70]; xp.asarray(z[0, 0].real * 1j, copy=False)
    xp.diag(t); xp.diagonal(v); xp.trace(m, 0, 1, 1); xp.cross(v, v); xp.inner(m, m.T)
"""


def expressions(text):
    return [each.strip() for each in re.split(r"[;\n]", text) if each.strip()]


def evaluated(xp, texts, *arrays):
    names = {"xp": xp, "np": np, **dict(zip(ARRAYS, arrays, strict=True))}
    return [eval(text, names) for text in texts]


@pytest.mark.parametrize("group", [*EXACT, *ROUNDED])
def test_functions_give_what_numpy_gives(group, backend):
    texts = expressions((EXACT | ROUNDED)[group])
    results = compiled(backend, evaluated, texts, *ARRAYS.values())
    wrong = []
    for text, *pair in zip(texts, results, eager(evaluated, texts, *ARRAYS.values()), strict=True):
        try:
            (assert_same if group in EXACT else assert_close)(*pair)
        except AssertionError as error:
            wrong.append(f"{text}: {error}")
    assert not wrong


@pytest.mark.parametrize("text", expressions(REFUSED))
def test_what_numpy_refuses_is_refused_while_tracing(text):
    with pytest.raises(Exception) as numpys:
        eager(evaluated, [text], *ARRAYS.values())
    kind = next(each for each in numpys.type.__mro__ if each.__module__ == "builtins")
    with pytest.raises(kind):
        compiled("numpy", evaluated, [text], *ARRAYS.values())


def test_every_array_function_is_compared_above():
    compared = set(re.findall(r"xp\.([\w.]+)\(", " ".join((EXACT | ROUNDED).values())))
    shared = {name for name in lt.__all__ if callable(getattr(np, name, None))}
    functions = {x for x in shared if not isinstance(getattr(np, x), np.ufunc | type)}
    functions |= {f"linalg.{name}" for name in lt.linalg.__all__}
    assert functions - compared == {"result_type"}


def test_a_tensor_describes_itself_as_an_array_does():
    array, tensor = np.zeros((2, 3), np.complex64), lt.tensor("z", (2, 3), "complex64")
    for name in "shape", "dtype", "ndim", "size", "itemsize", "nbytes":
        assert getattr(tensor, name) == getattr(array, name)
    for function in len, np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj:
        assert function(tensor) == function(array)
    assert lt.result_type(tensor, 1.0) == np.result_type(tensor, 1.0) == np.complex64
    assert lt.result_type(tensor, "float64") == np.complex128
    assert repr(tensor) == "<Tensor complex64[2, 3]>"


def test_numpy_functions_leave_a_placeholder_lazy():
    x = lt.tensor("x", (3,))
    assert all(isinstance(y, lt.Tensor) for y in (np.sin(x), np.sum(x), np.ones(3) * x))


@pytest.mark.parametrize("text", ["np.median(v)", "np.add.accumulate(v)", "np.frexp(v)"])
def test_what_is_missing_says_so(text):
    with pytest.raises(NotImplementedError, match="not supported"):
        compiled("numpy", evaluated, [text], *ARRAYS.values())
