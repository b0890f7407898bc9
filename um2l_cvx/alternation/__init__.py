"""Outer loops for non-convex problems. Internal: reach them through ``um2l_cvx.solve``."""

from um2l_cvx.alternation import _product_gmkl as _product_gmkl
from um2l_cvx.alternation import _um2l as _um2l
from um2l_cvx.alternation._search import SCHEMES as SCHEMES
from um2l_cvx.alternation._search import Search as Search
from um2l_cvx.alternation._search import alternate as alternate

__all__: list[str] = []
