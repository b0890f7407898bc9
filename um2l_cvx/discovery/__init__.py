"""What several metrics reveal: circles, feature patterns, views and missing labels, with plots.

The plots need the ``plot`` extra, which is imported only when one is drawn. Each returns its
figure, and draws on ``ax`` if that is given: one Axes, or one for each panel.
"""

from um2l_cvx._base import forms as _forms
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

_PUBLISHED = _forms.publish(__name__, globals().values())
__all__ = sorted(each.__name__ for each in _PUBLISHED)
