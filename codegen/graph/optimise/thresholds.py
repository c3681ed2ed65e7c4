"""What the optimiser needs to know about the machine."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    library_product: int  # multiplications from which BLAS beats a plain sum
    stacked_product: int | None = None  # and from which each of a stack counts towards that
    library_matrix: int | None = None  # elements from which no matrix is small, if BLAS is worth it
    # Tiles beat BLAS if the matrix that all rows share, or the one that they sum to, is this small,
    shared_matrix_bytes: int = 0
    summed_matrix_bytes: int = 0
    thin_product: int = 0  # or if a side of the result is at most this long
    member_bytes: int = 0  # of the largest array that a member of a map may compute by itself
    longest_run: int | None = None  # of steps in order for one thread, where threads are many
    vector_bytes: int = 0  # that one instruction handles, or none if loops are not to be widened
    strip_elements: int = 0  # of the arrays that a widened loop keeps from step to step
    steps_ahead: int = 0  # of a stopping test, that a stencil may take to be tiled in time
    cached_state_bytes: int = 0  # of an array that a loop carries, up to which that gains nothing
