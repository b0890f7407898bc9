"""The classes of metric-learn, cblearn and MKLpy, with their arguments, on this package's solvers.

Each fitted one keeps the estimator that did the work as ``estimator_``.
"""

from um2l_cvx._base.forms import publish
from um2l_cvx.compat._closed_forms import LFDA, RCA, RCA_Supervised
from um2l_cvx.compat._constraints import Constraints
from um2l_cvx.compat._easy_mkl import Combination, EasyMKL, _Task
from um2l_cvx.compat._gnmds import GNMDS
from um2l_cvx.compat._itml import ITML, ITML_Supervised
from um2l_cvx.compat._lmnn import LMNN
from um2l_cvx.compat._lsml import LSML, LSML_Supervised
from um2l_cvx.compat._maps import CKL, SOE, STE, TSTE
from um2l_cvx.compat._mmc import MMC, MMC_Supervised
from um2l_cvx.compat._scml import SCML, SCML_Supervised
from um2l_cvx.compat._sdml import SDML, SDML_Supervised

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
]

publish(__name__, [*map(globals().get, __all__), Combination, _Task])
