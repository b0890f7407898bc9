"""Outer loops for non-convex problems. Each takes the convex solver as an argument."""

from um2l_cvx.solvers.outer import assignments as assignments
from um2l_cvx.solvers.outer import product_gmkl as product_gmkl
from um2l_cvx.solvers.outer import rank as rank
from um2l_cvx.solvers.outer.starts import SCHEMES as SCHEMES
from um2l_cvx.solvers.outer.starts import Starts as Starts
from um2l_cvx.solvers.outer.starts import alternate as alternate
from um2l_cvx.solvers.outer.starts import local_certificate as local_certificate

__all__: list[str] = []
