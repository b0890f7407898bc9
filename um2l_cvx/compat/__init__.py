"""The classes of metric-learn, cblearn and MKLpy, with their arguments, on this package's solvers.

Each fitted one keeps the estimator that did the work as ``estimator_``.
"""

from typing import TYPE_CHECKING

from um2l_cvx._base import forms as _forms
from um2l_cvx.compat._cblearn import CKL, GNMDS, SOE, STE, TSTE
from um2l_cvx.compat._easy_mkl import Combination, EasyMKL, _Task
from um2l_cvx.compat._from_tuples import (
    ITML,
    LSML,
    MMC,
    SCML,
    SDML,
    ITML_Supervised,
    LSML_Supervised,
    MMC_Supervised,
    SCML_Supervised,
    SDML_Supervised,
)
from um2l_cvx.compat._metric_learn import LFDA, LMNN, RCA, Constraints, RCA_Supervised, wrap_pairs

if not TYPE_CHECKING:
    _PUBLISHED = _forms.publish(__name__, globals().values())
    __all__ = sorted(each.__name__ for each in _PUBLISHED if each not in (Combination, _Task))
