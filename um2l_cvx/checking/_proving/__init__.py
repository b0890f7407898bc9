"""The search for the exact points that ``check_proof`` tests. Importing this needs python-flint.

A ``Proof`` keeps its evidence as floats. ``_search`` finds that evidence, and ``_points``
completes it to exactly feasible rational points. Neither need be right. Only
``_statements`` is trusted beside the checker, to say which problem is meant.
"""

from um2l_cvx.checking._proving import _conic as _conic  # these two register their forms
from um2l_cvx.checking._proving import _search as _search
from um2l_cvx.checking._proving._exact_problem import ExactProblem as ExactProblem
from um2l_cvx.checking._proving._exact_problem import json_text as json_text
