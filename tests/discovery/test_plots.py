"""Each plot shows the numbers that it was given, and a caller's text stays text."""

import subprocess
import sys
from dataclasses import replace

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import X8, Y8, blobs

import um2l_cvx as um
from um2l_cvx import discovery

NAMES = ["cost in $ or $\\nonsense{", "_hidden\nline"]
SHOWN = ["cost in $ or $\\nonsense{", "_hidden line"]


@pytest.fixture(autouse=True)
def _no_windows():
    matplotlib.use("Agg")
    yield
    plt.close("all")


def texts(figure):
    figure.canvas.draw()  # bad mathtext would raise here
    return {text.get_text() for text in figure.findobj(matplotlib.text.Text)}


@pytest.mark.parametrize(
    "draw",
    [
        lambda: discovery.plot_metric(np.eye(2), feature_names=NAMES),
        lambda: discovery.plot_feature_weights([[1, 2], [2, 1]], feature_names=NAMES),
        lambda: discovery.plot_views(X8, np.eye(2), color=np.array(NAMES)[Y8]),
        lambda: discovery.plot_views(X8, np.eye(2), marker=np.array(NAMES)[Y8]),
    ],
)
def test_names_are_drawn_as_written(draw):
    assert set(SHOWN) <= texts(draw())


def test_heat_maps_share_a_scale_centred_on_zero():
    stack = np.array([[[4, -1], [-1, 1]], np.zeros((2, 2))])
    for ax, M in zip(discovery.plot_metric(stack).axes, stack, strict=False):
        np.testing.assert_array_equal(ax.images[0].get_array(), M)
        assert ax.images[0].get_clim() == (-4, 4)


def test_bars_are_the_top_weights_in_order():
    (ax,) = discovery.plot_feature_weights([1, 3, 2], feature_names=list("abc"), top=2).axes
    assert [bar.get_width() for bar in ax.patches] == [3, 2]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "c"]


def test_bars_share_a_scale_that_fits_every_metric():
    axes = discovery.plot_feature_weights([[1e-6, 0], [-1, 2]]).axes
    assert [ax.get_xlim() for ax in axes] == [(-1.05, 2.1)] * 2


def test_word_clouds_leave_out_words_without_weight():
    weights, words = [[2, 1, -1], [1e-6, 0, 0]], [*NAMES, "absent"]
    figure = discovery.plot_word_clouds(weights, words)
    assert len(figure.axes[0].patches) == 2
    assert "absent" not in [patch.get_label() for patch in figure.axes[0].patches]
    assert "no word stands out" in texts(figure)
    figure.canvas.draw()


def test_words_are_sized_in_proportion_and_neither_meet_nor_leave_the_panel():
    weights = np.r_[1, 0.99, 0.9, np.linspace(0.8, 0.01, 27)]
    words = [f"H{'H' * (i % 9)}{'I' * (i // 9)}" for i in range(30)]  # all of one height
    (ax,) = discovery.plot_word_clouds(weights, words, top=25).axes
    assert [patch.get_label() for patch in ax.patches] == words[:25]
    boxes = [patch.get_path().get_extents() for patch in ax.patches]
    np.testing.assert_allclose([box.height / boxes[0].height for box in boxes], weights[:25])
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 25
    assert all(ax.viewLim.count_contains(box.corners()) == 4 for box in boxes)


def test_a_word_is_never_read_as_mathematics():
    (ax,) = discovery.plot_word_clouds([1, 1], ["$x$", "x"]).axes
    widths = {patch.get_label(): patch.get_path().get_extents().width for patch in ax.patches}
    assert widths["$x$"] > 2.5 * widths["x"]


def test_views_show_every_row_with_one_colour_scale():
    figure = discovery.plot_views(X8, np.eye(2), color=X8[:, 0], marker=Y8)
    (view,) = discovery.project_views(X8, np.eye(2))
    assert len(figure.axes[0].collections) == 2
    for label, dots in enumerate(figure.axes[0].collections):
        np.testing.assert_allclose(dots.get_offsets(), view[label == Y8])
        assert dots.get_clim() == (0, 3.1)


def test_circles_become_blocks():
    members = np.array([[1, 0, 1, 0], [0, 1, 0, 1]])
    (ax,) = discovery.plot_circles(members, [[0, 2], [1, 3]]).axes
    assert sorted(ax.lines[0].get_xydata().tolist()) == [[0, 1], [1, 0], [2, 3], [3, 2]]


@pytest.mark.parametrize(("n_metrics", "prefix"), [(1, ""), (2, "subproblem's ")])
def test_convergence_shows_the_bounds_and_whose_they_are(n_metrics, prefix):
    X, y = blobs(0)
    solution = um.solve(um.UM2LProblem(X, um.make_triplets(X, y), n_metrics=n_metrics), tol=1e-3)
    lines = {line.get_label(): line for line in discovery.plot_convergence(solution).axes[0].lines}
    for side in ("lower", "upper"):
        wanted = [getattr(step.certificate, side) for step in solution.history]
        np.testing.assert_array_equal(lines[f"{prefix}{side} bound"].get_ydata(), wanted)
    with pytest.raises(um.InputError, match="no history"):
        discovery.plot_convergence(replace(solution, history=()))


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: discovery.plot_metric(np.eye(2), feature_names=["a"]), "1 entries"),
        (lambda: discovery.plot_metric(np.eye(2), feature_names="ab"), "not one string"),
        (lambda: discovery.plot_feature_weights(np.ones((1, 2, 2))), "pass feature_weights"),
        (lambda: discovery.plot_views(X8, np.eye(2), color=[0, 1]), "color has 2 labels"),
        (lambda: discovery.plot_views(np.eye(11), np.eye(11), marker=range(11)), "told apart"),
        (lambda: discovery.plot_convergence(np.eye(2)), "Expected a Solution"),
    ],
)
def test_bad_input_is_named_and_leaves_no_figure_open(draw, message):
    with pytest.raises(um.InputError, match=message):
        draw()
    assert not plt.get_fignums()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"um2l-cvx\[plot\]"):
        discovery.plot_word_clouds([1], ["word"])


def test_importing_loads_no_plotting_library():
    code = "import sys, um2l_cvx.discovery; print({'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("count", [1, 2])
def test_plots_draw_on_the_axes_that_they_are_given(count):
    two, solution = [np.eye(2)] * 2, um.solve(um.LMNNProblem.from_labels(X8, Y8))
    for draw in (
        lambda ax: discovery.plot_metric(two, ax=ax),
        lambda ax: discovery.plot_feature_weights([[1, 2], [2, 1]], ax=ax),
        lambda ax: discovery.plot_word_clouds([[1, 2], [2, 1]], ["a", "b"], ax=ax),
        lambda ax: discovery.plot_views(X8, two, color=Y8, ax=ax),
        lambda ax: discovery.plot_convergence(solution, ax=ax),
    ):
        figure = matplotlib.figure.Figure()
        axes = figure.subplots(1, count)
        assert draw(axes) is figure
        drawn = axes.child_axes if count == 1 else axes
        assert [each.has_data() or bool(each.patches) for each in drawn] == [True, True]
        assert not plt.get_fignums()
    with pytest.raises(um.InputError, match="2 panels"):
        draw(figure.subplots(1, 3))
