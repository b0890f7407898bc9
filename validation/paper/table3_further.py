"""Table 3's columns for PLML, SCML, mmLMNN as published, SCA and DML-eig. ISD is not run."""

from typing import Any

from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import um2l_cvx as um
from um2l_cvx._base.types import Array, IntArray
from validation.paper._local_metrics import LocalSCML, multi_metric_lmnn
from validation.paper._sca import SCAClassifier
from validation.paper.table3 import SETS, Column
from validation.paper.table3_columns import TOL, on_z_scores

_PUBLISHED = {
    "PLML": (0.265, 0.098, 0.280, 0.389, 0.436, 0.365, 0.121, 0.361, 0.041, 0.171),
    "SCML, local": (0.253, 0.100, 0.302, 0.328, 0.296, 0.205, 0.066, 0.371, 0.041, 0.193),
    "mmLMNN": (0.256, 0.097, 0.289, 0.296, 0.282, 0.191, 0.055, 0.372, 0.036, 0.157),
    "SCA": (0.286, 0.306, 0.292, 0.529, 0.379, 0.203, 0.174, 0.408, 0.324, 0.220),
    "DML-eig": (0.266, 0.127, 0.284, 0.314, 0.289, 0.189, 0.080, 0.380, 0.059, 0.159),
}
PAPER = {title: dict(zip(SETS, errors, strict=True)) for title, errors in _PUBLISHED.items()}


def published_mmlmnn(X: Array, y: IntArray) -> Any:
    scaler = StandardScaler().fit(X)
    return make_pipeline(scaler, multi_metric_lmnn(scaler.transform(X), y, TOL))


COLUMNS: dict[str, Column] = {
    "PLML": on_z_scores(um.PLML(tol=TOL), {"lam": [0.1, 1.0, 10.0]}),
    "SCML, global": on_z_scores(um.SCML(tol=TOL)),
    "SCML, local": on_z_scores(LocalSCML()),
    "mmLMNN": published_mmlmnn,
    "SCA": on_z_scores(SCAClassifier()),
    "DML-eig": on_z_scores(um.DMLEig.textbook(tol=TOL), {"n_neighbors": [3, 10]}),
}
