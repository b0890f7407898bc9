"""A stated program as a file for other conic solvers, and their solution read back."""

from um2l_cvx.oracle.export.cbf import cbf_lines as cbf_lines
from um2l_cvx.oracle.export.form import ConicForm as ConicForm
from um2l_cvx.oracle.export.sdpa import SDPAForm as SDPAForm
