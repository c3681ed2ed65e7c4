"""The named functions and methods, each beside NumPy's. A group is compiled as one program."""

import re

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import (
    assert_close,
    assert_like_numpy,
    assert_same,
    compiled,
    eager,
    integers,
    uniform,
)

ARRAYS = {
    "v": integers(4, seed=1),
    "m": integers((3, 4), seed=2),
    "q": integers((4, 4), np.float32, seed=3),
    "t": integers((2, 3, 4), np.int32, seed=4),
    "u": uniform((3, 4)) * 50,
    "z": integers((3, 4), seed=5) - 1j * integers((3, 4), seed=6),
    "k": np.array([2, 0, -1, 2]),
    "n": np.array([[3, np.nan, 1, 3], [2, np.inf, np.inf, 5], [np.nan, 7, np.nan, 4]]),
    "y": np.array([complex(np.nan, 1), 2 + 1j, 2 - 1j, 1 + 5j, complex(0, np.nan), 2 + 1j]),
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
    "scans": """
        xp.cumsum(t); t.cumsum(1); xp.cumsum(m > 4, -1); xp.cumsum(z, 0); xp.cumsum(s); e.cumsum(0)
        xp.cumprod(m, 1); t.cumprod(0, "f4"); xp.cumprod(z, 1); xp.cumulative_sum(v, dtype="i1")
        xp.cumulative_sum(m, axis=0, include_initial=True); xp.nancumsum(n, 1); xp.nancumprod(n)
        xp.cumulative_prod(e, axis=0, include_initial=True); xp.vander(v); xp.vander(k, 6, True)
    """,
    "sorting": """
        xp.sort(n); xp.sort(t, 0); xp.sort(m, None); xp.sort(m > 4); xp.sort(y); xp.sort(e, 0)
        xp.argsort(n, stable=True); t.argsort(1, "stable"); xp.argsort(y, kind="stable")
        xp.lexsort((m[0], m[1] > 4)); xp.lexsort(t, 0); xp.partition(v, 2)[2]; xp.argsort(s)
        v[xp.argpartition(v, 1)[1]]; xp.searchsorted(xp.sort(v), m); xp.searchsorted(v[:0], s)
        [xp.searchsorted(xp.sort(x), x, side) for x in (n[0], y) for side in ("left", "right")]
        v.searchsorted(3, sorter=v.argsort()); xp.digitize(n, [2, 4, 4, 7]); xp.isin(t, v)
        xp.digitize(m, [7, 4, 2], True); xp.isin(n, xp.arange(6, 50), invert=True)
        xp.max(z, 0); z.min(); xp.argmax(y); xp.argmin(z, 1); xp.max(y); xp.maximum(z, z[::-1])
        xp.min(z, 1, where=m > 5, initial=4); xp.argmin(y[1:4]); xp.max(e * 1j, 0, initial=1j)
    """,
    "taking": """
        xp.take(m, k); t.take([[0], [-1]], 1); xp.take(v, 2); xp.take(m, t, 1, mode="wrap")
        xp.take(v, t - 4, mode="clip"); xp.take(m, [], 0); xp.take_along_axis(m, t[0] % 3, 0)
        xp.take_along_axis(t, k[None, None], 2); xp.take_along_axis(m, k, None); xp.delete(m, 1, 1)
        xp.compress([1, 0, 1], m, 0); m.compress([0, 1]); xp.delete(m, slice(1, None, 2))
        xp.insert(v, 1, s); xp.insert(m, [3, 0], v, 0); xp.insert(m, 1, v[:3], 1); m.flat[::5]
        xp.select([m > 6, m > 3], [m, v], -1); xp.select([q > 4], [q]); xp.choose(t % 2, [m, v])
        k.choose([1, 2.5], mode="clip"); xp.unravel_index(t, (2, 5)); m[xp.ix_(k % 3, k)]
        xp.unravel_index(m.argmax(), m.shape, "F"); xp.ravel_multi_index((k % 3, 1), (3, 2))
        xp.ravel_multi_index((k, k), (3, 2), ("wrap", "clip"), "F"); xp.extract(np.eye(3, 4), m)
    """,
    "arranging": """
        xp.split(m, 2, 1); xp.split(v, [1, 9]); xp.array_split(t, 3, -1); xp.hsplit(m, [1])
        xp.vsplit(m, 3); xp.dsplit(t, 2); xp.atleast_1d(s); xp.atleast_2d(s, v, t); xp.flipud(m)
        xp.atleast_3d(s, v, m); xp.fliplr(t); [xp.rot90(t, j, (2, 1)) for j in range(-1, 3)]
        xp.block([[m, m[:, :1]], [v, s]]); xp.block([s, v]); xp.dstack([m, u]); xp.kron(m, v)
        xp.kron(t, z); xp.kron(s, v); xp.roll(m, k[0]); xp.roll(t, (k[1], 1), (2, 1)); xp.tri(3, 4)
        xp.roll(m, k[:2], (0, 1)); xp.repeat(m, [2, 0, 1], 0); xp.resize(v, (3, 3)); xp.diagflat(m)
        np.lib.stride_tricks.sliding_window_view(m, (2, 3)); xp.indices((2, 3)); xp.fix(u)
        np.lib.stride_tricks.sliding_window_view(t, (2, 2), (2, -1)); xp.array(v, ndmin=3)
        xp.meshgrid(v, k, sparse=True); xp.ascontiguousarray(m.T); xp.stack([v, v], dtype="f4")
        xp.linspace(v, 9, 5, axis=1, retstep=True); xp.from_dlpack(v); xp.isposinf(n); xp.isreal(y)
        xp.isneginf(-n); xp.iscomplex(y); xp.modf(n * 0.75); xp.divmod(t, 4); xp.nan_to_num(n)
        xp.nan_to_num(-n, nan=s, neginf=1); xp.nan_to_num(y); xp.array_equal(n, n, True)
        xp.array_equal(n, n); xp.array_equal(m, v)
    """,
    "einsum": """
        xp.einsum("ii", q); xp.einsum("ii->i", q); xp.einsum("ji", m); xp.einsum("i,j", v, k)
        xp.einsum("ij,kj->ki", m, z); xp.einsum("...j,j...->...", t, m.T); xp.einsum(",i", s, v)
        xp.einsum("bij,bkj->bik", t, t); xp.einsum("ij,jk,kl,l", m, q, q, v)
        xp.einsum("ij->", t[0])
        xp.einsum(m, [0, 1], q, [1, 27]); xp.einsum(t, [..., 0], v, [0], [0, ...])
        xp.einsum("ij,ij->j", m[:1], m); xp.einsum("iji->j", t[..., :2]); xp.einsum("ij,ik", e, e)
        xp.einsum("i,i", v > 4, v > 2); xp.einsum("i,i", k, k, dtype="f8"); xp.einsum("i->", v[:1])
        xp.einsum("ij,jk,k", m, q, v, optimize=["einsum_path", (0, 1), (0, 1)])
        xp.einsum("ij, ij, ij -> i", m, m, z, optimize="greedy")
    """,
    "counting": """
        xp.bincount(t.ravel(), minlength=12); xp.bincount(k + 1, v, 6); xp.bincount([3, 1, 1, 0], v)
        xp.histogram(u); xp.histogram(t, 3, (2, 8)); xp.histogram(n, [0, 2, 9], weights=m)
        xp.histogram(xp.arange(31) / 10, 30); xp.histogram(n, 10, (1, 7))
        xp.histogram(q, 4); xp.histogram(v * 0, 2); xp.ptp(t, 1); xp.median(t); xp.median(n, 1)
        xp.median(t, (0, 2), keepdims=True); xp.median(q, 0); xp.nanmedian(n, 1); xp.median(e, 0)
        [xp.quantile(t, [0, 0.3, 0.5], 2, method=x) for x in ("lower", "higher", "nearest")]
        xp.nansum(n, 0); xp.nanprod(n); xp.nanmax(n, 1); xp.nanmin(n * xp.nan, 0); xp.nanmax(t)
        xp.nanargmax(n, 1); xp.nanargmin(n); xp.nanmin(n, 0, initial=3); xp.nanmean(n, 1)
        xp.mean(m, 1, where=m > 3); xp.nonzero(xp.eye(2)); xp.where([0, 1]); xp.flatnonzero([0, 2])
        xp.argwhere(xp.eye(2)); xp.unique(xp.arange(5) % 3, return_counts=True)
        xp.unique_values([2]); xp.unique_counts([2, 2]); xp.unique_inverse([2]); xp.unique_all([2])
        xp.union1d([2], [1]); xp.intersect1d([2], [2])
        xp.setdiff1d([2], [1]); xp.setxor1d([2], [1])
    """,
    "convolutions": """
        [xp.convolve(a, b, x) for a, b in ((z[0, :3], v), (v, v[:2])) for x in ("full", "same")]
        [xp.correlate(a, b, x) for a, b in ((v[:2], z[0]), (k, v[:3])) for x in ("valid", "same")]
        [xp.convolve(t.ravel(), t.ravel()[:18], x) for x in ("full", "same", "valid")]
        xp.convolve(v, n[1]); xp.convolve(s, v); xp.polyval(v, m); xp.polyval([1, 2], t)
    """,
    "ufunc methods": """
        np.add.accumulate(t, 1); xp.maximum.accumulate(n, 1); np.logical_or.accumulate(m > 7)
        xp.multiply.reduce(t, (0, 1)); np.logical_and.reduce(e); np.bitwise_xor.reduce(t, None)
        np.bitwise_and.reduce(t, 2, keepdims=True, where=t > 3); np.fmax.reduce(n, 1, initial=5)
        np.bitwise_or.accumulate(t, 2); np.minimum.accumulate(z); xp.subtract.outer(v, k)
        np.add.reduceat(t, [0, 1, 1, 3], 2); xp.maximum.reduceat(m, xp.sort(k % 3))
        np.logical_xor.reduce(m > 4); np.add(m, v, out=m * 0, where=m > 4); np.modf(u)
        np.add(t, 0.5, out=t.copy(), casting="unsafe"); xp.sum(m, 0, out=v * 0)
        np.clip(m, 2, 5, out=m * 0); np.dot(m, q, out=m * 0); np.matmul(m, q, out=m * 0)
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
    "polynomials, cells and applied functions": """
        xp.poly(v); xp.polyadd(v, k[:2]); xp.polysub(s, v); xp.polyder(q[0], 2); xp.polyint(k)
        xp.polyfit(u[0], m.T, 2); xp.histogram2d(u[0], v, 3); xp.histogramdd(u.T, 2); xp.i0(q)
        xp.histogram_bin_edges(t, 3); xp.ediff1d(z); xp.rollaxis(t, 1); xp.sort_complex(z)
        xp.apply_along_axis(xp.cumsum, 1, t); xp.apply_over_axes(xp.max, t, 1)
        xp.piecewise(u, [u < 0], [xp.cos, s]); xp.fromfunction(xp.hypot, (2, 3))
    """,
    "statistics": """
        xp.mean(u); xp.mean(z, 0); xp.mean(t, dtype="f4"); xp.var(u); u.var(0, ddof=1); xp.var(z)
        xp.std(t, (0, 2), keepdims=True); q.std(); xp.std(u, 1, correction=1); xp.angle(z)
        xp.angle(u, deg=True); xp.abs(z); z / z[0]; z**2
    """,
    "weighted statistics": """
        xp.average(u); xp.average(t, 2, v, True); xp.average(t, (2, 1), m.T, keepdims=True)
        xp.cov(u); xp.cov(z, m, False, ddof=0); xp.cov(v); xp.cov(u, fweights=k + 2, aweights=v)
        xp.corrcoef(u); xp.corrcoef(z, v); xp.var(u, 1, where=m > 2); xp.nanvar(n[::2], 1, ddof=1)
        xp.nanstd(n[::2], 0, keepdims=True); xp.std(u, mean=s); xp.histogram(u, 3, density=True)
        xp.quantile(u, 0.3); xp.quantile(q, 0.9, 1); xp.percentile(t, m * 10, (0, 1), keepdims=True)
        xp.quantile(n[::2], [0.5, 1], 1); xp.nanquantile(n[::2], s / 9, 1); xp.nanpercentile(q, 40)
        xp.quantile(u, [0.5, 0.6], 0, method="midpoint"); np.logaddexp.reduce(u, 1)
        xp.var(t, mean=t[0, 0, 0])
    """,
    "calculus": """
        xp.gradient(u); xp.gradient(q, 0.5, axis=1); xp.gradient(t, v.cumsum(), axis=2)
        xp.gradient(z, 3, v.cumsum(), edge_order=2); xp.trapezoid(u); xp.trapezoid(q, dx=0.5)
        xp.trapezoid(t, v[:3], axis=1); xp.trapezoid(u, m); xp.interp(u, v.cumsum(), v)
        xp.interp(n, [2, 4, 4, 7], v, 0); xp.interp(m, [2, 4, 5, 7], z[0], -1j, s)
        xp.interp(u, v.cumsum(), v, period=7.5)
        xp.interp(m, [4], [2], 0); xp.interp(m, [1, 3, 5, 9], n[1]); xp.sinc(u / 99); xp.sinc(k)
        xp.sinc(q / 7); xp.unwrap(u); xp.unwrap(t, axis=1, period=4); xp.logspace(0, s, 4)
        xp.logspace(0, 1, 3, False, v, axis=1); xp.geomspace(-v, -99, 4); xp.geomspace(s, 9, 3)
    """,
    "margins": """
        [xp.pad(x, (1, 2), mode) for x in (u, t) for mode in ("maximum", "mean", "median")]
        xp.pad(u, 2, "minimum", stat_length=(1, 2)); xp.pad(u, (3, 2), "linear_ramp", end_values=s)
        xp.pad(t, 3, "linear_ramp"); xp.pad(u, 1, "empty")[1:-1, 1:-1]
        [xp.pad(u, (2, 9), mode, reflect_type="odd") for mode in ("reflect", "symmetric")]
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
    xp.cumulative_sum(m); xp.sort(s); xp.sort(v, kind="x"); xp.partition(v, 4); xp.split(v, 3)
    xp.searchsorted(m, 1); xp.searchsorted(v, 1, "x"); xp.take(v, [4]); xp.take(v, v)
    xp.take_along_axis(m, k, 0); xp.take_along_axis(v, v, 0); xp.select([m], [m])
    xp.einsum("ij", v); xp.einsum("ii", m); xp.einsum("i->j", v); xp.einsum("i,i", v, v[:3])
    xp.einsum("...i->i", m); xp.einsum("i->ii", v); xp.einsum("i1", m)
    xp.einsum("i,i", v, v, dtype="f4"); xp.hsplit(s, 1); xp.block([v, [v]])
    xp.pad(v, 1, "edge", constant_values=1); xp.gradient(v[:1]); xp.gradient(m, 1, 2, 3)
    xp.interp(v, v, m); xp.interp(z, v, v); xp.convolve(m, v); xp.convolve(v, v[:0]); xp.cov(t)
    xp.average(m, weights=v); xp.quantile(z, 0.5); xp.quantile(v, 0.5, method="x"); xp.bincount(v)
    xp.histogram(v, 0); xp.fliplr(v); xp.rot90(v); xp.repeat(v, [1, 2]); xp.where(m, m)
    xp.sum(m, 0, out=m); xp.add(t, 0.5, out=t); xp.copyto(t, 0.5); xp.fill_diagonal(v, 1)
    xp.zeros(2, device="gpu"); m.astype(int, casting="safe"); np.fmax.reduce(e); xp.putmask(m, v, 1)
    m.diagonal().fill(0); np.lib.stride_tricks.sliding_window_view(v, 5)
"""


def expressions(text):
    return [each.strip() for each in re.split(r"[;\n]", text) if each.strip()]


def evaluated(xp, texts, *arrays):
    names = {"xp": xp, "np": np, **dict(zip(ARRAYS, arrays, strict=True))}
    return [eval(text, names) for text in texts]


SLOW_TO_COMPILE = "arranging", "calculus", "counting", "margins", "ufunc methods"
SLOW_TO_COMPILE += "convolutions", "weighted statistics"


@pytest.mark.parametrize("group", SLOW_TO_COMPILE)
def test_composite_functions_give_what_numpy_gives_without_a_compiler(group):
    test_functions_give_what_numpy_gives(group, "numpy")


@pytest.mark.parametrize(
    "group",
    [pytest.param(x, marks=[pytest.mark.full] * (x in SLOW_TO_COMPILE)) for x in EXACT | ROUNDED],
)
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
    assert_refused_alike(text)


def assert_refused_alike(text):
    with pytest.raises(Exception) as numpys:
        eager(evaluated, [text], *ARRAYS.values())
    kind = next(each for each in numpys.type.__mro__ if each.__module__ == "builtins")
    with pytest.raises(kind):
        compiled("numpy", evaluated, [text], *ARRAYS.values())


def test_every_array_function_is_compared_above():
    compared = set(re.findall(r"xp\.([\w.]+)\(", " ".join((EXACT | ROUNDED).values())))
    shared = {name for name in lt.__all__ if callable(getattr(np, name, None))}
    functions = {x for x in shared if not isinstance(getattr(np, x), np.ufunc | type)}
    assert functions - compared == {*WRITERS, *INSPECTORS}


WRITERS = "copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"
WRITES = """
    xp.copyto(m, v); xp.copyto(m[1:], 0, where=v > 5); xp.copyto(t, u, "unsafe"); m.sort(0)
    xp.fill_diagonal(m, s); xp.fill_diagonal(m.T[:, :2], v[:2], True); xp.put(m.T, k, v[:3])
    xp.fill_diagonal(t[:, :2, :2], 0); m.put(t[0, 0] + 9, 0, "wrap"); xp.putmask(m, u > 0, v[:3])
    xp.put_along_axis(m, m.argmax(1, keepdims=True), -1, 1); xp.put_along_axis(v, k, m[0], 0)
    np.add.at(v, k, m[0]); xp.maximum.at(m, (k, k), 7); np.subtract.at(t[0], k, 1); t[0].sort()
    np.multiply.at(v, k, 2); xp.nan_to_num(n, copy=False); m.flat.__setitem__(slice(0, 9, 2), v)
    np.cumsum(m, 1, out=m); np.maximum(m[0], v, out=m[1], where=v < 7); np.negative(v, out=v[::-1])
    xp.einsum("ii->i", m[:, 1:]).fill(0); xp.einsum("ijk->kij", t)[0].fill(1)
    xp.split(m, 2, 1)[1].sort(0); xp.atleast_2d(v).fill(1); xp.ascontiguousarray(m[1:]).fill(1)
    (d := m.diagonal(), m.fill(2), xp.copyto(v[:3], d)); xp.rot90(m)[0].fill(1)
    xp.place(m.T, u.T > 0, v[:3])
"""


@pytest.mark.one_in(2)
def test_functions_that_write_change_what_numpy_changes(backend):
    def written(xp, *arrays):
        results = []
        for text in expressions(WRITES):
            results.append([x.copy() for x in arrays])
            evaluated(xp, [text], *results[-1])
        return [[copies[list(ARRAYS).index(name)] for name in "vmtn"] for copies in results]

    assert_like_numpy(backend, written, *ARRAYS.values())


FAILING_LATER = """
    xp.take(v, k + 2); xp.take_along_axis(v, k - 4, 0); xp.choose(k, [v, v, v]); xp.quantile(v, s)
    xp.bincount(k, minlength=3); xp.unravel_index(k, (2, 2)); xp.digitize(v, k); xp.histogram(n)
    xp.average(v, weights=v * 0); xp.nanargmax(n * xp.nan); xp.geomspace(s * 0, 1)
    xp.ravel_multi_index((k,), (3,)); xp.histogram(v, k); xp.cov(m, aweights=k)
"""


@pytest.mark.parametrize("text", expressions(FAILING_LATER))
def test_values_that_numpy_refuses_are_refused_at_run_time(text):
    assert_refused_alike(text)


INSPECTORS = "broadcast_shapes", "can_cast", "isdtype", "result_type"


def test_a_tensor_describes_itself_as_an_array_does():
    array, tensor = np.zeros((2, 3), np.complex64), lt.tensor("z", (2, 3), "complex64")
    for name in "shape", "dtype", "ndim", "size", "itemsize", "nbytes":
        assert getattr(tensor, name) == getattr(array, name)
    for function in len, np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj:
        assert function(tensor) == function(array)
    assert lt.result_type(tensor, 1.0) == np.result_type(tensor, 1.0) == np.complex64
    assert lt.result_type(tensor, "float64") == np.complex128
    assert np.can_cast(tensor, "complex128") and not lt.can_cast(tensor, "float64")
    assert lt.isdtype(tensor.dtype, "complex floating")
    assert lt.broadcast_shapes(tensor.shape, (4, 1, 1)) == (4, 2, 3)
    assert repr(tensor) == "<Tensor complex64[2, 3]>"


def test_numpy_functions_leave_a_placeholder_lazy():
    x = lt.tensor("x", (3,))
    assert all(isinstance(y, lt.Tensor) for y in (np.sin(x), np.sum(x), np.ones(3) * x))


@pytest.mark.parametrize(
    "text", ["np.roots(v)", "np.divide.accumulate(v)", "np.isnat(v)", "np.power.at(v, 0, 2)"]
)
def test_what_is_missing_says_so(text):
    with pytest.raises(NotImplementedError, match="not supported"):
        compiled("numpy", evaluated, [text], *ARRAYS.values())
