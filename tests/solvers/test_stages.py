"""The working set of the factored method."""

import numpy as np

import um2l_cvx as um
from um2l_cvx._run import Run
from um2l_cvx._solve import make_request
from um2l_cvx.solvers.first_order.stages import Stages


def test_a_start_with_multipliers_on_rows_of_no_weight_leaves_them_out():
    X = np.random.default_rng(0).normal(size=(30, 3))
    triplets = um.make_triplets(X, np.arange(30) % 2, n_impostors=3)
    earlier = um.solve(um.LMNNProblem(X, triplets), tol=1e-3)
    weights = np.arange(len(triplets)) % 2
    assert earlier.certificate.multipliers["alpha"][weights == 0].any()
    problem = um.LMNNProblem(X, triplets, weights=weights)
    stages = Stages(problem, Run(problem, make_request(problem, tol=1e-6, init=earlier), "fast"))
    assert weights[stages.keys].all()  # a Newton step divides by them
