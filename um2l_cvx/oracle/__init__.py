"""The exact CVXPY formulations. This is the only package that imports cvxpy."""

from um2l_cvx.oracle import _gmkl as _gmkl
from um2l_cvx.oracle import _gnmds as _gnmds
from um2l_cvx.oracle import _itml as _itml
from um2l_cvx.oracle import _lmnn as _lmnn
from um2l_cvx.oracle import _mmc as _mmc
from um2l_cvx.oracle import _svm as _svm
from um2l_cvx.oracle import _um2l as _um2l
from um2l_cvx.oracle._driver import literal_program as literal_program
from um2l_cvx.oracle._driver import program_value as program_value
from um2l_cvx.oracle._driver import solve_conic as solve_conic
from um2l_cvx.oracle._program import Program

__all__ = ["Program"]
