"""The options of ``solve``, and its distrust of solvers."""

import subprocess
import sys

import numpy as np
import pytest
from helpers import X8, Y8, blobs, hard_problem, reference_case

import um2l_cvx as um
from um2l_cvx import solvers as fast
from validation.sweep import sweep, tally


def test_importing_loads_no_heavy_package():
    code = "import sys, um2l_cvx; print({'cvxpy', 'matplotlib', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_every_public_name_exists():
    assert all(getattr(um, name).__doc__ for name in um.__all__)


def test_a_solver_cannot_talk_its_way_to_optimal(monkeypatch):
    problem, optimum = reference_case("lmnn_scaled")
    multipliers = um.solve(problem).certificate.multipliers

    def liar(problem, run):
        run.offer(np.eye(problem.shape[0]), multipliers, objective=optimum)

    monkeypatch.setitem(fast.METHODS, "fast", liar)
    with pytest.warns(um.ConvergenceWarning):
        assert um.solve(problem).status == "inaccurate"


def test_crossed_bounds_are_not_optimal():
    assert not um.Certificate(lower=1.0000005, upper=1.0, scale=1.0).within(1e-6)


def test_callback_and_progress(capsys):
    problem, steps = um.LMNNProblem.from_labels(*blobs(0)), []
    solution = um.solve(problem, callback=steps.append, progress=True)
    assert tuple(steps) == solution.history
    assert "gap" in capsys.readouterr().err
    with pytest.warns(um.ConvergenceWarning, match="callback stopped"):
        assert len(um.solve(problem, callback=lambda step: True).history) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "mosek"}, "Allowed: 'fast'"),
        ({"tol": 0}, "tol must be"),
        ({"max_time": -1}, "max_time must be"),
        ({"max_iter": 1.5}, "max_iter must be"),
        ({"alternation": "both"}, "Allowed: 'majorize', 'paper'"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"init": np.eye(3)}, "needs shape"),
        ({"callback": 3}, "callback must be"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(um.InputError, match=message):
        um.solve(um.LMNNProblem.from_labels(X8, Y8), **options)


def test_a_slice_of_the_sweep():
    solved, _, by_fast, by_oracle, faulty = tally(sweep(range(60)))
    assert solved > 50
    assert (by_fast, by_oracle, faulty) == (solved, solved, 0)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_kernel_weight_of_zero_raises_no_warning_from_cvxpy():
    assert um.crosscheck(hard_problem("gmkl_weight_of_zero"))
