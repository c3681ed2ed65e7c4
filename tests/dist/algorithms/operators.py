"""Operators with a block on each rank equal the dense matrices that they stand for."""

import numpy as np
import pytest
import scipy.sparse.linalg
from scipy import linalg, sparse

import lazytensor as lt
from tests.dist.algorithms.parts import close, uneven, whole

COLUMNS = 4


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def block(rank):
    """An operator of another kind on each rank, and its matrix."""
    matrix = noise(rank, 5 + rank, COLUMNS)
    if rank == 0:
        weights = noise(5, COLUMNS)
        captures = lt.linop.from_function(lambda x: weights * x, COLUMNS)
        return 2.0 * lt.linop.Matrix(np.asfortranarray(matrix)) @ captures, 2 * matrix * weights
    if rank == 1:
        return lt.linop.FFT(COLUMNS), linalg.dft(COLUMNS, "sqrtn")
    return sparse.csr_array(matrix * (matrix > 0)), matrix * (matrix > 0)


def stacks_of_mixed_blocks():
    own, matrices = block(lt.dist.rank())[0], [block(k)[1] for k in range(lt.dist.size())]
    yield lt.dist.VStack(own), np.vstack(matrices)
    yield lt.dist.BlockDiagonal(own), linalg.block_diag(*matrices)


def equal_their_matrices():
    products = lt.jit(lambda A, x, y: (A @ x, A.H @ y))
    for A, matrix in stacks_of_mixed_blocks():
        x, y = noise(7, matrix.shape[1]), noise(8, matrix.shape[0])
        forward, back = products(A, x, uneven(y))
        close(forward, matrix @ x)
        close(back, matrix.conj().T @ y)


def pass_the_dot_test():
    for A, matrix in stacks_of_mixed_blocks():
        assert lt.linop.dottest(A)
        close(A.norm(tol=1e-10), np.linalg.norm(matrix, 2), 1e-7)


def know_their_bounds():
    weights = [1 + k + noise(k, 2 + k, 3) ** 2 for k in range(lt.dist.size())]
    A = lt.dist.BlockDiagonal(lt.linop.Diagonal(weights[lt.dist.rank()]))
    close(A @ np.ones(A.input_shape), np.concatenate(weights))
    close(A.norm_bound(), max(x.max() for x in weights))
    stack = lt.dist.VStack(lt.linop.Identity((2, 3)))
    close(stack.norm_bound(), lt.dist.size() ** 0.5)
    assert lt.dist.BlockDiagonal(lt.linop.FFT(2 + lt.dist.rank())).is_orthogonal
    assert not stack.is_orthogonal


def are_differentiable():
    matrices = [noise(k, 3 + k, COLUMNS) for k in range(lt.dist.size())]
    own = matrices[lt.dist.rank()]

    def cost(x, A):
        return lt.sum(lt.sin(A @ x))

    @lt.jit
    def derivatives(x, A):
        curvature = lt.jvp(lambda x: lt.grad(cost)(x, A), (x,), (x,))[1]
        return *lt.grad(cost, (0, 1))(x, A), curvature

    for A, matrix in (
        (lt.dist.VStack(own), np.vstack(matrices)),
        (lt.dist.BlockDiagonal(own), linalg.block_diag(*matrices)),
    ):
        x = noise(7, matrix.shape[1])
        y = matrix @ x
        by_x, by_operator, curvature = derivatives(x, A)
        close(by_x, matrix.T @ np.cos(y))
        close(curvature, -matrix.T @ (np.sin(y) * y))
        # The derivative by the entries, along the entries, is that by a common factor.
        close(whole(by_operator._vectors[0]) @ whole(A._vectors[0]), np.cos(y) @ y)


def serve_the_solvers():
    matrices = [noise(k, 5 + k, COLUMNS) for k in range(lt.dist.size())]
    own, data = matrices[lt.dist.rank()], [noise(9, len(x)) for x in matrices]
    b = lt.dist.from_local(data[lt.dist.rank()])
    for A, matrix in (
        (lt.dist.VStack(own), np.vstack(matrices)),
        (lt.dist.BlockDiagonal(own), linalg.block_diag(*matrices)),
    ):
        result = lt.solvers.cgls(A, b, tol=1e-13)
        close(result.x, np.linalg.lstsq(matrix, np.concatenate(data))[0])
        assert {each.kind for each in lt.solvers.explain(lt.solvers.cgls, A, b).messages} <= {
            "allreduce"
        }
    f = lt.loss.LeastSquares(lt.dist.VStack(own), b)
    plan = lt.solvers.explain(lt.solvers.fista, f, lt.prox.L1(0.1), np.zeros(COLUMNS))
    assert plan.messages_per_iteration <= 1


def hold_any_operator():
    rank, shape = lt.dist.rank(), (8, 4 + 4 * lt.dist.rank())
    points = np.random.default_rng(rank).uniform(-0.5, 0.5, (9, 2))
    for own in (
        lt.linop.Wavelet(shape, "db2", 1),
        lt.linop.NUFFT(points, shape),
        lt.linop.Convolution(shape, noise(rank, 3, 3)),
        scipy.sparse.linalg.aslinearoperator(noise(rank, 3, 4 + rank)),
    ):
        own = lt.linop.aslinearoperator(own)
        x = noise(rank, own.shape[1])
        y = lt.dist.BlockDiagonal(own) @ lt.dist.from_local(x)
        close(whole(y), whole(lt.dist.from_local(own @ x)))
    foreign = lt.dist.BlockDiagonal(own)  # whose callbacks have first derivatives only
    gradient = lt.grad(lambda x: lt.sum((foreign @ x) ** 2) / 2)
    split = lt.dist.from_local(x)
    close(lt.jit(gradient)(split).local, own.H @ (own @ x))
    own = noise(rank, 3, 2 + rank)
    beside, xs = lt.dist.VStack(own.T).H, noise(rank, 2, 2 + rank)
    sums = lt.jit(lt.vmap(lambda x: beside @ x))(lt.dist.from_local(xs, axis=1))
    close(sums, lt.dist.allreduce(xs @ own.T))


def refuse_what_does_not_fit():
    with pytest.raises(TypeError, match="must hold plain arrays"):
        lt.dist.BlockDiagonal(uneven(np.ones((6, 2))))
    if lt.dist.size() > 1:
        with pytest.raises(ValueError, match=r"rank 1 takes the shape \(3,\)"):
            lt.dist.VStack(np.ones((2, 2 + lt.dist.rank())))
