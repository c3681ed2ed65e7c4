"""The routines that a program calls without leaving native code: transforms, sorts, products,
factorisations, special functions and random draws. Any other makes it pause for Python.
"""

from codegen.backends.cpu.routines import algebra, draws, fourier, sorting, special
from codegen.backends.cpu.routines.native import Native
from codegen.graph.routine import (
    Algebra,
    FourierTransform,
    Gemm,
    Invocation,
    Sort,
    SpecialFunction,
    Variates,
)


def planned(invocation: Invocation, team: int) -> Native | None:
    """Its workspace never shrinks as the team grows. Planning loads and computes nothing."""
    if not all(each.size for each in invocation.types):
        return None
    match invocation.routine.as_standard():
        case FourierTransform() as transform:
            return fourier.planned(transform, invocation, team)
        case Sort() as sort:
            return sorting.planned(sort, invocation, team)
        case Gemm() as product:
            return algebra.product(product, invocation, team)
        case SpecialFunction() as function:
            return special.planned(function, invocation, team)
        case Variates() as variates:
            return draws.planned(variates, invocation)
        case Algebra() as what:
            return algebra.planned(what, invocation, team)
    return None
