"""What ``prove`` must be told about a class of problems."""

from typing import Any

from um2l_cvx._base.forms import Forms
from um2l_cvx._base.types import Array

#: ``statement(problem)``: the ``problem`` and ``args`` of its proof file, with arrays or
#: lists. ``statement(term)``: that term of a composite problem, as the checker reads it.
statement: Forms[Any] = Forms("exact form, so prove cannot take it. verify needs none")

#: ``evidence(problem, exact, x, multipliers)``: a proof's ``factor`` and ``multipliers``, from the
#: problem as the checker has read it, a repaired point, and repaired multipliers.
evidence: Forms[tuple[Array, dict[str, Array]]] = Forms("search for exact points")
