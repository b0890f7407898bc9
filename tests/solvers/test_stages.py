"""The working set of the factored method."""

import numpy as np

import um2l_cvx as um
from um2l_cvx._run import Run
from um2l_cvx._solve import make_request
from um2l_cvx.solvers.first_order import stages


def test_a_wild_step_does_not_pass_for_rounding(monkeypatch):
    X = np.random.default_rng(0).normal(size=(60, 3))
    real, sizes = stages.minimise_stage, iter([1.0, 1.0, 1e12])

    def once_wild(*arguments):
        return [next(sizes, 1.0) * L for L in real(*arguments)]

    monkeypatch.setattr(stages, "minimise_stage", once_wild)
    problem = um.LMNNProblem.from_labels(X, np.arange(60) % 2)
    assert um.solve(problem, "first_order").status == "optimal"


def test_a_start_with_multipliers_on_rows_of_no_weight_leaves_them_out():
    X = np.random.default_rng(0).normal(size=(30, 3))
    triplets = um.make_triplets(X, np.arange(30) % 2, n_impostors=3)
    earlier = um.solve(um.LMNNProblem(X, triplets), tol=1e-3)
    weights = np.arange(len(triplets)) % 2
    assert earlier.certificate.multipliers["alpha"][weights == 0].any()
    problem = um.LMNNProblem(X, triplets, weights=weights)
    found = stages.Stages(
        problem, Run(problem, make_request(problem, tol=1e-6, init=earlier), "fast")
    )
    assert weights[found.keys].all()  # a Newton step divides by them
