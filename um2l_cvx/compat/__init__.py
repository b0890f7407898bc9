"""The classes of metric-learn, cblearn and MKLpy, with their arguments, on this package's solvers.

Each fitted one keeps the estimator that did the work as ``estimator_``.
"""

from um2l_cvx._base.forms import publish
from um2l_cvx.compat._cblearn import CKL, GNMDS, SOE, STE, TSTE
from um2l_cvx.compat._easy_mkl import Combination, EasyMKL, _Task
from um2l_cvx.compat._from_labels import LFDA, LMNN, RCA, Constraints, RCA_Supervised, wrap_pairs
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

__all__ = [
    "CKL",
    "GNMDS",
    "ITML",
    "LFDA",
    "LMNN",
    "LSML",
    "MMC",
    "RCA",
    "SCML",
    "SDML",
    "SOE",
    "STE",
    "TSTE",
    "Constraints",
    "EasyMKL",
    "ITML_Supervised",
    "LSML_Supervised",
    "MMC_Supervised",
    "RCA_Supervised",
    "SCML_Supervised",
    "SDML_Supervised",
    "wrap_pairs",
]

publish(__name__, [*map(globals().get, __all__), Combination, _Task])
