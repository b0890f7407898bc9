"""scikit-learn estimators. Each keeps the problem that it solved, and the evidence."""

from typing import TYPE_CHECKING

from um2l_cvx._base.forms import publish
from um2l_cvx.estimators.embedding.gnmds import GNMDS, GNMDSCV
from um2l_cvx.estimators.embedding.maps import CKL, SOE, STE, TSTE, IndividualMaps
from um2l_cvx.estimators.kernel.machines import (
    EasyMKLClassifier,
    GMKLClassifier,
    GMKLRegressor,
    TransductiveMKLClassifier,
)
from um2l_cvx.estimators.metric.base import _distance
from um2l_cvx.estimators.metric.bilinear import Bilinear
from um2l_cvx.estimators.metric.closed_forms import LFDA, RCA
from um2l_cvx.estimators.metric.lmnn import LMNN, LMNNCV
from um2l_cvx.estimators.metric.logdet import ITML, LSML, SDML
from um2l_cvx.estimators.metric.pairs import LDML, MMC, DMLEig
from um2l_cvx.estimators.metric.plml import PLML
from um2l_cvx.estimators.metric.scml import SCML
from um2l_cvx.estimators.metric.um2l import UM2L
from um2l_cvx.estimators.metric.um2l_classifier import UM2LClassifier
from um2l_cvx.estimators.tuning.um2l import UM2LCV, UM2LClassifierCV

if not TYPE_CHECKING:
    __all__ = sorted(name for name, each in globals().items() if isinstance(each, type))
    publish("um2l_cvx", map(globals().get, __all__))
publish(__name__, [_distance])  # what get_metric returns
