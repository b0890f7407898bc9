"""Ways to check an answer: against the other solver, against a bound, or by proof."""

from um2l_cvx.checking._crosscheck import Comparison, CrossCheck, crosscheck
from um2l_cvx.checking._optimum import Explanation, explain, extent
from um2l_cvx.checking._prove import CertificateWarning, Proof, prove
from um2l_cvx.checking._track import Track, track
from um2l_cvx.checking._verdict import Verdict
from um2l_cvx.checking._verify import verify

__all__ = [
    "CertificateWarning",
    "Comparison",
    "CrossCheck",
    "Explanation",
    "Proof",
    "Track",
    "Verdict",
    "crosscheck",
    "explain",
    "extent",
    "prove",
    "track",
    "verify",
]
