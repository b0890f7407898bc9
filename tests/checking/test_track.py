import numpy as np
import pytest
from helpers import X8, Y8

import um2l_cvx as um
from um2l_cvx.checking import _track
from um2l_cvx.discovery import plot_tracks

LMNN = um.LMNNProblem.from_labels(X8, Y8)
MMC = um.MMCProblem(X8, [[0, 1], [1, 2], [4, 6]], [[0, 4], [2, 5]])
FACTORS = [np.eye(2), np.array([[1.0, 0.1]]), np.array([[0.5, 0], [0, 0.1], [0.2, 0]])]
MATRICES = [L.T @ L for L in FACTORS]


@pytest.mark.parametrize("problem", [LMNN, MMC])
def test_it_agrees_with_verify_from_one_solve(problem, monkeypatch):
    solves = []
    monkeypatch.setattr(_track, "solve", lambda *a, **k: solves.append(1) or um.solve(*a, **k))
    found = um.track(problem, MATRICES, [0, 1, 1], rescale=problem is MMC)
    again = um.track(problem, components=FACTORS, rescale=problem is MMC, solution=found.solution)
    verdicts = [um.verify(problem, M, rescale=problem is MMC) for M in MATRICES]
    assert (len(solves), len(found), found.times.tolist()) == (1, 3, [0, 1, 1])
    for each in found, again:
        assert each.objective == pytest.approx([verdict.objective for verdict in verdicts])
        assert each.excess == pytest.approx([v.excess[1] for v in verdicts], abs=1e-5)


def test_a_generator_may_reuse_its_array_and_diverge():
    def iterates():
        M = np.eye(2)
        for factor in 1, 2, -1, 1e200, np.nan:
            M *= factor
            yield M

    found = um.track(LMNN, iterates())
    assert found.objective[:2] == pytest.approx([LMNN.objective(c * np.eye(2)) for c in (1, 2)])
    assert np.isnan([found.objective[2:], found.excess[2:]]).all()
    assert found.infeasibility == pytest.approx([0, 0, 1, np.inf, np.inf])


def test_a_solution_of_another_problem_lends_no_false_bound():
    other = um.solve(um.LMNNProblem.from_labels(X8, Y8, margin=5))
    assert (
        other.certificate.lower > 13.2 > um.track(LMNN, MATRICES, solution=other).certificate.lower
    )


def test_an_optimum_of_zero_and_no_bound():
    zero = um.LMNNProblem.from_labels(np.column_stack([X8, Y8]), Y8)
    assert um.track(zero, [np.eye(3), np.diag([0, 0, 2])]).excess.tolist() == [np.inf, 0]
    hard = um.UM2LProblem(X8, um.make_triplets(X8, Y8), n_metrics=2, lam=0.1)
    found = um.track(hard, [MATRICES[:2]])
    assert found.objective == pytest.approx([hard.objective(MATRICES[:2])])
    assert found.certificate is None
    assert np.isnan(found.excess).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Give one list"),
        ({"iterates": FACTORS, "components": True}, "Give one list"),
        ({"iterates": []}, "no iterates"),
        ({"iterates": FACTORS}, "Iterate 1: .*components="),
        ({"iterates": MATRICES, "times": [1, 2]}, "2 times for 3"),
        ({"iterates": MATRICES, "times": [1, 3, 2]}, r"times\[2\].*cumsum"),
    ],
)
def test_misuse(arguments, message):
    with pytest.raises(um.InputError, match=message):
        um.track(LMNN, **arguments)


def test_the_plot_overlays_solvers_and_ours():
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("agg")
    one, two = um.track(LMNN, MATRICES, [1, 2, 4]), um.track(LMNN, MATRICES[::-1], [1, 2, 3])
    figure = plot_tracks({"_$a": one, r"$\b$": two})
    figure.canvas.draw()
    (ax,) = figure.axes
    assert [text.get_text() for text in ax.get_legend().texts] == ["_$a", r"$\b$", "um2l-cvx"]
    assert ax.lines[0].get_xydata() == pytest.approx(np.column_stack([one.times, one.excess]))
    assert ax.lines[2].get_ydata()[-1] <= 1e-6
    assert ax.get_yscale() == "log"
    plt.close(figure)
    with pytest.raises(um.InputError, match="Only some"):
        plot_tracks({"a": one, "b": um.track(LMNN, MATRICES)})
    with pytest.raises(um.InputError, match="another problem"):
        plot_tracks({"a": one, "b": um.track(LMNN.replace(mu=0.3), MATRICES, [1, 2, 3])})


def test_a_track_is_saved(tmp_path):
    found = um.track(LMNN, MATRICES, [1, 2, 4])
    um.save(found, tmp_path / "run.um2l")
    again = um.load(tmp_path / "run.um2l")
    for name in "objective", "excess", "infeasibility", "times":
        assert np.array_equal(getattr(again, name), getattr(found, name))
    assert again.certificate.lower == found.certificate.lower
    assert again.problem.objective(again.solution.x) == found.problem.objective(found.solution.x)
