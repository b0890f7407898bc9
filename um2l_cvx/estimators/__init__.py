"""scikit-learn estimators. Each keeps the problem that it solved, and the evidence."""

from um2l_cvx._base.forms import publish
from um2l_cvx.estimators._bank_classifiers import EasyMKLClassifier, TransductiveMKLClassifier
from um2l_cvx.estimators._bilinear import Bilinear
from um2l_cvx.estimators._closed_forms import LFDA, RCA
from um2l_cvx.estimators._dml_eig import DMLEig
from um2l_cvx.estimators._gmkl import GMKLClassifier, GMKLRegressor
from um2l_cvx.estimators._gnmds import GNMDS
from um2l_cvx.estimators._lmnn import LMNN
from um2l_cvx.estimators._lsml import LSML
from um2l_cvx.estimators._maps import CKL, SOE, STE, TSTE
from um2l_cvx.estimators._metric import _distance
from um2l_cvx.estimators._pair_learners import ITML, MMC
from um2l_cvx.estimators._plml import PLML
from um2l_cvx.estimators._scml import SCML
from um2l_cvx.estimators._sdml import SDML
from um2l_cvx.estimators._um2l import UM2L
from um2l_cvx.estimators._um2l_classifier import UM2LClassifier
from um2l_cvx.estimators.tuning import GNMDSCV, LMNNCV, UM2LCV, UM2LClassifierCV

__all__ = [
    "CKL",
    "GNMDS",
    "GNMDSCV",
    "ITML",
    "LFDA",
    "LMNN",
    "LMNNCV",
    "LSML",
    "MMC",
    "PLML",
    "RCA",
    "SCML",
    "SDML",
    "SOE",
    "STE",
    "TSTE",
    "UM2L",
    "UM2LCV",
    "Bilinear",
    "DMLEig",
    "EasyMKLClassifier",
    "GMKLClassifier",
    "GMKLRegressor",
    "TransductiveMKLClassifier",
    "UM2LClassifier",
    "UM2LClassifierCV",
]

publish("um2l_cvx", map(globals().get, __all__))
publish(__name__, [_distance])  # what get_metric returns
