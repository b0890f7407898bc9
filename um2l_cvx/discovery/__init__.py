"""What several metrics reveal: circles, feature patterns, views and missing labels, with plots.

The plots need the ``plot`` extra, which is imported only when one is drawn. Each returns its
figure, and draws on ``ax`` if that is given: one Axes, or one for each panel.
"""

from um2l_cvx._base.forms import publish
from um2l_cvx.discovery._links import (
    Circles,
    FeaturePatterns,
    balanced_error_rate,
    find_circles,
    find_feature_patterns,
    sample_triplets,
)
from um2l_cvx.discovery._metrics import (
    LabelCompletion,
    active_features,
    complete_labels,
    feature_weights,
    project_views,
)
from um2l_cvx.discovery._plots import (
    plot_circles,
    plot_convergence,
    plot_feature_weights,
    plot_metric,
    plot_path,
    plot_profile,
    plot_tracks,
    plot_views,
    plot_word_clouds,
)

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
    "plot_profile",
    "plot_tracks",
    "plot_views",
    "plot_word_clouds",
    "project_views",
    "sample_triplets",
]

publish(__name__, map(globals().get, __all__))
