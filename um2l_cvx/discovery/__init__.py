"""What several metrics reveal: circles, feature patterns, views and missing labels, with plots.

The plots need the ``plot`` extra, which is imported only when one is drawn.
"""

from um2l_cvx._base.forms import publish
from um2l_cvx.discovery._circles import Circles, find_circles
from um2l_cvx.discovery._features import (
    FeaturePatterns,
    active_features,
    feature_weights,
    find_feature_patterns,
)
from um2l_cvx.discovery._labels import LabelCompletion, complete_labels
from um2l_cvx.discovery._links import sample_triplets
from um2l_cvx.discovery._plot_features import plot_feature_weights, plot_metric, plot_word_clouds
from um2l_cvx.discovery._plot_path import plot_path
from um2l_cvx.discovery._plot_points import plot_circles, plot_views
from um2l_cvx.discovery._plot_solution import plot_convergence
from um2l_cvx.discovery._plot_tracks import plot_tracks
from um2l_cvx.discovery._scores import balanced_error_rate
from um2l_cvx.discovery._views import project_views

__all__ = [
    "Circles",
    "FeaturePatterns",
    "LabelCompletion",
    "active_features",
    "balanced_error_rate",
    "complete_labels",
    "feature_weights",
    "find_circles",
    "find_feature_patterns",
    "plot_circles",
    "plot_convergence",
    "plot_feature_weights",
    "plot_metric",
    "plot_path",
    "plot_tracks",
    "plot_views",
    "plot_word_clouds",
    "project_views",
    "sample_triplets",
]

publish(__name__, map(globals().get, __all__))
