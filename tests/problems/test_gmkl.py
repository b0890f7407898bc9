import pickle
import warnings

import numpy as np
import pytest
from helpers import assert_solves, blobs, reference_case, reference_names
from kernel_referee import gmkl_dual, nasty_gmkl, referee_gmkl
from links import AWKWARD
from sklearn.svm import SVC, SVR

import um2l_cvx as um
from um2l_cvx._numerics import svm as smo
from um2l_cvx.problems.kernels import svm_value

SOLVERS = ["fast", "exact"]
PENALTIES = ["l1", "l2", "squared_l2"]
X, LABELS = blobs(0, n=30, classes=2, spread=0.7)
TARGETS = {"classification": LABELS, "regression": np.sin(X[:, 0]) + X[:, 1] + 50}


def bank(A, B=None):
    return [um.linear_kernel(A, B), um.rbf_kernel(A, B), um.rbf_kernel(A, B, sigma=3)]


@pytest.mark.parametrize("name", reference_names("gmkl*"))
def test_the_literal_program_has_the_same_optimum(name):
    problem, optimum = reference_case(name)
    program = um.formulate(problem)
    assert program.to_cvxpy().solve(solver="CLARABEL") == pytest.approx(optimum, rel=2e-6)
    assert problem.certify(program.read_x(), program.read_multipliers()).within(1e-5)


@pytest.mark.parametrize("task", sorted(TARGETS))
def test_fixed_weights_give_scikit_learns_svm(task):
    y, w, new = TARGETS[task], np.array([0.1, 2.0, 0.5]), blobs(1, n=7)[0]
    problem = um.GMKLProblem(bank(X), y, task=task, C=3, lam=0.5)
    machine = (SVC if task == "classification" else SVR)(kernel="precomputed", C=3, tol=1e-9)
    K, K_new = np.tensordot(w, bank(X), 1), np.tensordot(w, bank(new, X), 1)
    machine.fit(K, y)
    beta = np.zeros(len(X))
    beta[machine.support_] = machine.dual_coef_[0]
    gain = np.abs(beta).sum() if task == "classification" else y @ beta - 0.1 * np.abs(beta).sum()
    dual = gain - beta @ K @ beta / 2 + 0.5 * w.sum()
    assert dual * (1 - 1e-12) <= problem.objective(w) <= dual * (1 + 1e-9)
    coefficients, intercept = problem.svm(w)
    expected = getattr(machine, "decision_function", machine.predict)(K_new)
    predicted = problem.kernel(w, bank(new, X)) @ coefficients + intercept
    assert predicted == pytest.approx(expected, abs=1e-4)


def test_the_objective_is_exact_for_a_rank_one_kernel_and_a_large_c():
    x, y = np.array([-2.0, -1, 1, -1, 1, 2]), np.array([-1, -1, -1, 1, 1, 1])
    problem = um.GMKLProblem([np.outer(x, x)], y, C=1e4)
    expected = 0.5**2 / 2 / 10 + 1e4 * 4 + 10  # slope 1/2 puts the outer points on the margin
    assert problem.objective([10.0]) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("task", sorted(TARGETS))
@pytest.mark.parametrize("kind", sorted(AWKWARD))
def test_solvers_agree_on_awkward_data(kind, task, penalty):
    A = AWKWARD[kind](X)
    kernels = [*bank(A), um.linear_kernel(A[:, -2:-1]), np.zeros((30, 30)), um.rbf_kernel(A)]
    check = um.crosscheck(um.GMKLProblem(kernels, TARGETS[task], task=task, penalty=penalty))
    assert check.agree, str(check)


def test_l1_gives_exact_zeros():
    kernels = [um.linear_kernel(X[:, [k]]) for k in range(4)]
    solution = um.solve(um.GMKLProblem(kernels, X[:, 2] > 0, lam=5))
    assert np.flatnonzero(solution.x).tolist() == [2]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_a_heavy_penalty_leaves_a_constant_model(penalty, solver):
    problem = um.GMKLProblem(bank(X), np.arange(30) < 10, penalty=penalty, lam=1e4)
    assert not assert_solves(problem, 20.0, solver).x.any()


@pytest.mark.parametrize("solver", SOLVERS)
def test_targets_inside_the_tube_cost_nothing(solver):
    problem = um.GMKLProblem(bank(X), 7 + 0.01 * X[:, 0], task="regression")
    assert um.solve(problem, solver).objective == 0
    assert problem.svm(np.zeros(3))[1] == pytest.approx(7, abs=0.05)


@pytest.mark.parametrize("names", [["no", "yes"], [False, True], [-1, 1]])
def test_label_types_do_not_matter(names):
    problem = um.GMKLProblem(bank(X), np.array(names)[LABELS])
    assert problem.classes.tolist() == names
    assert np.array_equal(um.solve(problem).x, um.solve(um.GMKLProblem(bank(X), LABELS)).x)


def test_single_precision_kernels_pass_and_are_left_alone():
    given = np.float32(bank(X))
    assert np.linalg.eigvalsh(np.float64(given[0]))[0] < -1e-8
    check = um.crosscheck(um.GMKLProblem(given, LABELS))
    assert check.agree, str(check)
    assert np.array_equal(given, np.float32(bank(X)))
    expected = um.solve(um.GMKLProblem(bank(X), LABELS)).objective
    assert check.fast.objective == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kernels": [np.eye(30), X @ X.T - 0.01 * np.eye(30)]}, r"kernels\[1\] is indefinite"),
        ({"kernels": [np.triu(X @ X.T)]}, r"kernels\[0\] is not symmetric"),
        ({"kernels": [np.eye(30), np.eye(29)]}, r"kernels\[1\] has shape"),
        ({"kernels": [np.full((30, 30), np.inf)]}, "row 0, column 0"),
        ({"kernels": np.eye(30)}, "in a list"),
        ({"kernels": []}, "empty"),
        ({"kernels": None}, "list of square matrices"),
        ({"y": np.zeros(30)}, "one class"),
        ({"y": np.arange(30) % 3}, "3 classes"),
        ({"y": LABELS[1:]}, "29 labels"),
        ({"y": LABELS[1:], "task": "regression"}, "30 rows"),
        ({"task": "ranking"}, "'classification', 'regression'"),
        ({"penalty": "l0"}, "'l1', 'l2', 'squared_l2'"),
        ({"C": 0}, "C must be a positive"),
        ({"lam": -1}, "lam must be a positive"),
        ({"epsilon": -1}, "epsilon"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(um.InputError, match=message):
        um.GMKLProblem(**{"kernels": bank(X), "y": LABELS} | change)


def test_bad_weights_and_matrices():
    problem = um.GMKLProblem(bank(X), LABELS)
    for method in problem.objective, problem.svm, problem.kernel:
        with pytest.raises(um.InfeasibleError):
            method([1, -0.01, 1])
    assert problem.objective([1, -1e-12, 1]) == problem.objective([1, 0, 1])
    with pytest.raises(um.InputError, match=r"\(3, n_new, 30\)"):
        problem.kernel(np.ones(3), bank(X, X[:5]))


def test_warm_starts():
    problem = reference_case("gmkl_classification_l1")[0]
    finished = um.solve(problem, init=um.solve(problem, tol=1e-2), tol=1e-10)
    assert um.solve(problem, init=finished).n_iter == 0


@pytest.mark.filterwarnings("ignore::um2l_cvx.ConvergenceWarning")
@pytest.mark.parametrize("seed", [*range(32), 377])  # on the last, the path diverges
def test_exact_arithmetic_agrees_with_every_figure(seed):
    problem = nasty_gmkl(seed)
    solution = um.solve(problem)
    referee_gmkl(problem, solution)
    assert solution.converged or set(solution.notes) >= set(problem.obstacles()) != set()


@pytest.mark.parametrize("penalty", PENALTIES)
def test_multipliers_are_made_feasible_without_any_tolerance(penalty):
    y = TARGETS["regression"] + 1e12
    problem = um.GMKLProblem(bank(X), y, task="regression", penalty=penalty, C=0.01)
    for beta in 0.01 * (y - y.mean() + np.random.default_rng(0).normal(size=(3, 30)) / 3):
        value, repaired = problem.bound({"beta": beta})
        assert 0 < value <= gmkl_dual(problem, repaired["beta"]) <= value * (1 + 1e-12)


@pytest.mark.parametrize("solver", ["fast", "first_order"])
@pytest.mark.parametrize("C", [1e8, 1e12])
def test_a_hard_margin_is_solved_to_a_relative_gap(C, solver):
    soft = um.GMKLProblem(bank(X), LABELS, C=1e3)
    problem, optimum = soft.replace(C=C), um.solve(soft, tol=1e-9).objective
    assert um.solve(problem, solver).objective == pytest.approx(optimum, rel=1e-6)
    assert um.verify(problem, np.ones(3)).status == "suboptimal"


def test_a_hard_tube_is_solved_and_an_empty_one_is_named():
    kernels, y = [um.rbf_kernel(X)], TARGETS["regression"]
    problem = um.GMKLProblem(kernels, y, task="regression", C=1e12)
    assert um.solve(problem).objective == pytest.approx(um.solve(problem.replace(C=1e3)).objective)
    with pytest.warns(um.ConvergenceWarning, match="no room inside the tube"):
        assert um.solve(problem.replace(epsilon=0)).status == "inaccurate"


def test_only_a_tube_that_holds_every_target_may_cost_nothing():
    y = 2.0**30 + (LABELS > 0)
    problem = um.GMKLProblem(bank(X), y, task="regression", epsilon=0.5)
    assert problem.shows_zero()
    assert um.solve(problem).objective == 0
    narrower = problem.replace(epsilon=0.5 - 2.0**-40)
    found = um.solve(narrower).certificate
    assert not narrower.shows_zero()
    assert 0 < (1 - 1e-6) * found.upper <= found.lower < 1e-10


def test_the_scores_error_covers_an_svm_that_was_solved_badly(monkeypatch):
    problem = um.GMKLProblem(bank(X), LABELS)
    truth, poor = problem.objective(np.ones(3)), 0.5 * problem.svm(np.ones(3))[0] + 0.01
    monkeypatch.setattr(svm_value, "svm_candidates", lambda *given: [poor])
    value, error = problem.score(np.ones(3))
    assert value - error < truth < 0.99 * value


def test_a_kernel_that_was_moved_is_named_in_the_notes():
    assert um.GMKLProblem(bank(X), LABELS).caveats == ()
    hidden = np.diag([1e16] + [1.0] * 28 + [-1.0])  # behind one huge row
    problem = um.GMKLProblem([um.rbf_kernel(X), hidden], LABELS)
    assert problem.kernels[1, -1, -1] == 0
    assert "kernels[1] was slightly indefinite" in um.solve(problem).notes[0]


def test_variants_share_the_kernels_and_keep_the_classes(monkeypatch):
    problem = um.GMKLProblem(bank(X), np.array(["no", "yes"])[LABELS])
    assert problem.replace(kernels=bank(X)[:2]).shape == (2,)
    copied = pickle.loads(pickle.dumps(problem))
    monkeypatch.setattr(
        "um2l_cvx.problems.kernels.stack._as_kernel", None
    )  # a second test would fail
    for name, value in {"C": 2.0, "lam": 3.0, "epsilon": 0.5, "penalty": "l2"}.items():
        variant = problem.replace(**{name: value})
        assert variant.kernels is problem.kernels
        assert (getattr(variant, name), variant.classes.tolist()) == (value, ["no", "yes"])
    assert copied.replace(C=2).kernels is copied.kernels
    numbered = um.GMKLProblem(problem.kernels, 3 * LABELS)
    assert numbered.kernels is problem.kernels
    assert np.array_equal(numbered.replace(task="regression").y, 3 * LABELS)
    assert problem.replace(y=LABELS).classes.tolist() == [0, 1]
    with pytest.raises(um.InputError, match="conditionally"):
        um.ProductGMKLProblem(problem.kernels, LABELS)


@pytest.mark.parametrize("task", sorted(TARGETS))
def test_libsvm_leaves_global_state_alone_and_is_quiet_at_its_limit(task, monkeypatch):
    problem = um.GMKLProblem(bank(X), TARGETS[task], task=task, C=1e3)
    monkeypatch.setattr(smo, "_STEPS_PER_ROW", 1)
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    with warnings.catch_warnings(action="error"):
        problem.svm([1, 0, 0])
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002
