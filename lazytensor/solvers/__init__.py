"""Iterative solvers, each compiled whole, and the driver that they share."""

from lazytensor.solvers._admm import admm
from lazytensor.solvers._bicgstab import bicgstab
from lazytensor.solvers._cg import cg
from lazytensor.solvers._cgls import cgls
from lazytensor.solvers._coordinate_descent import coordinate_descent
from lazytensor.solvers._curve_fit import curve_fit
from lazytensor.solvers._douglas_rachford import douglas_rachford
from lazytensor.solvers._driver import explain
from lazytensor.solvers._eigsh import eigsh, svds
from lazytensor.solvers._factors import factorized, ichol, ilu, spsolve
from lazytensor.solvers._find_root import find_root
from lazytensor.solvers._fista import fista
from lazytensor.solvers._forward_backward import forward_backward
from lazytensor.solvers._generalized_forward_backward import generalized_forward_backward
from lazytensor.solvers._gmres import gmres
from lazytensor.solvers._iterate import iterate
from lazytensor.solvers._lbfgs import lbfgs
from lazytensor.solvers._least_squares import Fit, least_squares
from lazytensor.solvers._lsqr import lsqr
from lazytensor.solvers._metrics import nrmse, psnr, ssim
from lazytensor.solvers._minimize import minimize
from lazytensor.solvers._minres import minres
from lazytensor.solvers._path import Path, path
from lazytensor.solvers._pogm import pogm
from lazytensor.solvers._power_iteration import power_iteration
from lazytensor.solvers._preconditioners import jacobi, polynomial
from lazytensor.solvers._primal_dual import primal_dual
from lazytensor.solvers._result import ConvergenceError, ConvergenceWarning, Result
from lazytensor.solvers._root import root

__all__ = [
    "ConvergenceError",
    "ConvergenceWarning",
    "Fit",
    "Path",
    "Result",
    "admm",
    "bicgstab",
    "cg",
    "cgls",
    "coordinate_descent",
    "curve_fit",
    "douglas_rachford",
    "eigsh",
    "explain",
    "factorized",
    "find_root",
    "fista",
    "forward_backward",
    "generalized_forward_backward",
    "gmres",
    "ichol",
    "ilu",
    "iterate",
    "jacobi",
    "lbfgs",
    "least_squares",
    "lsqr",
    "minimize",
    "minres",
    "nrmse",
    "path",
    "pogm",
    "polynomial",
    "power_iteration",
    "primal_dual",
    "psnr",
    "root",
    "spsolve",
    "ssim",
    "svds",
]
