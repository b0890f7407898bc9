"""The columns of Table 3 for UM²L, LMNN and ITML, and for scikit-learn's classifiers."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import um2l_cvx as um
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx.estimators._votes import nearest, vote
from validation.paper.table3 import SETS, Column

_PUBLISHED = {
    "ADS": (0.201, 0.070, 0.281, 0.312, 0.276, 0.190, 0.051, 0.363, 0.023, 0.136),
    "RGS": (0.225, 0.086, 0.284, 0.293, 0.307, 0.194, 0.048, 0.342, 0.029, 0.132),
    "LMNN": (0.259, 0.084, 0.292, 0.315, 0.314, 0.200, 0.061, 0.373, 0.039, 0.145),
    "ITML": (0.292, 0.141, 0.288, 0.311, 0.342, 0.186, 0.063, 0.377, 0.050, 0.174),
    "Euclidean": (0.260, 0.139, 0.296, 0.307, 0.398, 0.190, 0.083, 0.384, 0.050, 0.168),
}
PAPER = {title: dict(zip(SETS, errors, strict=True)) for title, errors in _PUBLISHED.items()}
TOL = 1e-2
_POOLED: dict[bytes, Any] = {}


class ThreeVotes(ClassifierMixin, BaseEstimator):
    """Euclidean neighbours, with ties broken as the package breaks them."""

    def fit(self, X: Array, y: IntArray) -> "ThreeVotes":
        self.rows_, (self.classes_, self.codes_) = X, np.unique(y, return_inverse=True)
        return self

    def predict(self, X: Array) -> IntArray:
        apart = cdist(X, self.rows_).round(9)  # so that rounding does not break exact ties
        shares = vote(self.codes_[nearest(apart, 3)[1]], len(self.classes_))
        return self.classes_[shares.argmax(axis=1)]


def on_z_scores(model: Any, grid: dict[str, list[Any]] | None = None) -> Column:
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    tuned = GridSearchCV(model, grid, cv=folds, error_score="raise") if grid else model
    return lambda X, y: make_pipeline(StandardScaler(), tuned).fit(X, y)


def pooled(X: Array, y: IntArray) -> Any:
    """The last fit is kept, since two columns are read from it."""
    if (key := X.tobytes()) not in _POOLED:
        _POOLED.clear()
        _POOLED[key] = um.UM2LClassifierCV(tol=TOL).fit(X, y)
    return _POOLED[key]


def first_member(X: Array, y: IntArray) -> Any:
    """What ``single()`` would fit, without a second search."""
    model = pooled(X, y)
    model.members_[0].best_params_ = model.best_params_
    return model.members_[0]


def single(**options: Any) -> Column:
    return lambda X, y: um.UM2LClassifierCV(n_members=1, n_votes=3, tol=TOL, **options).fit(X, y)


def one_for_each_class(X: Array, y: IntArray) -> Any:
    """ADS with K held at the number of classes. Only lam is chosen anew."""
    kept = {k: v for k, v in pooled(X, y).best_params_.items() if k not in ("lam", "n_metrics")}
    return single(n_metrics=len(np.unique(y)), **kept)(X, y)


COLUMNS: dict[str, Column] = {
    "ADS": first_member,
    "ADS, K = classes": one_for_each_class,
    "Pooled": pooled,
    "RGS": single(kappa="rgs"),
    "UM²L by class": single(kappa="class"),
    "LMNN": lambda X, y: um.LMNNCV(n_votes=3, tol=TOL).fit(X, y),
    "ITML": on_z_scores(um.ITML(tol=TOL), {"gamma": [0.01, 0.1, 1.0]}),
    "Euclidean": on_z_scores(ThreeVotes()),
    "NCA": on_z_scores(
        make_pipeline(NeighborhoodComponentsAnalysis(), ThreeVotes()),
        {"neighborhoodcomponentsanalysis__max_iter": [3, 10, 50]},
    ),
    "SVC": lambda X, y: on_z_scores(
        SVC(), {"C": [0.3, 1, 10, 100], "gamma": [each / X.shape[1] for each in (0.1, 1, 3)]}
    )(X, y),
    "Random forest": on_z_scores(RandomForestClassifier(random_state=0)),
}
