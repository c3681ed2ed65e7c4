"""Each operator is its oracle's matrix, with that matrix's adjoint and norm."""

import functools

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import assert_close
from tests.linop.catalogue import FAMILIES, matrix_of, noise

# What the sample compiles. The "numpy" back end runs every family, and --full compiles them all.
SAMPLE = {
    "cpu": {"sparse", "mask", "reflect gradient", "reflect separable (3, 4)", "sense", "line"},
    "cuda-sim": {"take", "fft (2, 4, 5)", "('db2', 2)"},
}


@functools.cache
def cases(family):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAZYTENSOR_BACKEND", "numpy")  # for the NUFFT's weights
        return [(name, A, f, matrix_of(f, A.input_shape)) for name, A, f in family()]


def check_products(chosen, backend, dtype):
    @lt.jit(backend=backend)
    def both_ways(triples):
        return [(A @ x, A.H @ y) for A, x, y in triples]

    triples = [
        (A, noise(A.input_shape, dtype, 3), noise(A.output_shape, dtype, 4)) for _, A, *_ in chosen
    ]
    results = both_ways(triples)
    for (name, A, oracle, matrix), (_, x, y), result in zip(chosen, triples, results, strict=True):
        wanted = np.result_type(dtype, 1j) if matrix.dtype.kind == "c" else dtype
        forward = oracle(x.astype(np.result_type(dtype, float)))
        adjoint = (matrix.conj().T @ y.ravel()).reshape(A.input_shape)
        try:
            assert_close(result, [forward.astype(wanted), adjoint.astype(wanted)])
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None


@pytest.mark.parametrize("dtype", ["float32", pytest.param("complex128", marks=pytest.mark.full)])
@pytest.mark.parametrize("family", FAMILIES)
def test_products_match_the_oracle_in_the_precision_of_the_argument(family, dtype):
    check_products(cases(family), "numpy", dtype)


def test_a_sample_compiles(backend):
    names = SAMPLE.get(backend, SAMPLE["cpu"])
    chosen = [case for family in FAMILIES for case in cases(family) if case[0] in names]
    assert len(chosen) == len(names)
    check_products(chosen, backend, "complex64")


@pytest.mark.full
@pytest.mark.parametrize("family", FAMILIES)
def test_every_operator_compiles(backend, family):
    check_products(cases(family), backend, "float64")


@pytest.mark.full
@pytest.mark.parametrize("family", FAMILIES)
def test_norms_and_orthogonality_agree_with_the_matrix(family, uncompiled):
    for name, A, _, matrix in cases(family):
        norm = np.linalg.norm(matrix, 2)
        assert A.shape == matrix.shape, name
        assert (A.dtype.kind == "c") == (matrix.dtype.kind == "c"), name
        assert A.norm() == pytest.approx(norm, rel=1e-3), name
        assert norm * (1 - 1e-6) <= A.norm_bound() <= 2 * norm, name
        if A.is_orthogonal:
            assert A.shape[0] == A.shape[1], name
            assert np.allclose(matrix.conj().T @ matrix, np.eye(len(matrix))), name
