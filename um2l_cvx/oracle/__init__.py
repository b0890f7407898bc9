"""The exact CVXPY formulations. This is the only package that imports cvxpy.

``stated`` holds each model as its paper writes it, ``terms`` each loss and penalty, and
``conditioning`` makes equivalent programs that are smaller or whitened. ``conic`` compiles any
program, scales it and hands it to a solver.
"""

from um2l_cvx.oracle._driver import lacks as lacks
from um2l_cvx.oracle._driver import literal_program as literal_program
from um2l_cvx.oracle._driver import program_value as program_value
from um2l_cvx.oracle._driver import register_model
from um2l_cvx.oracle._driver import solve_conic as solve_conic
from um2l_cvx.oracle._models import kappa_choices as kappa_choices
from um2l_cvx.oracle._program import Program
from um2l_cvx.oracle.conditioning import kernels as kernels  # which registers its models
from um2l_cvx.oracle.terms import evaluate_expression as evaluate_expression
from um2l_cvx.oracle.terms.losses import register_loss
from um2l_cvx.oracle.terms.penalties import register_penalty

__all__ = ["Program", "register_loss", "register_model", "register_penalty"]
