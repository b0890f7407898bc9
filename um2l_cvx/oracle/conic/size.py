"""Estimate a conic program's cost before building it: Clarabel aborts when memory runs out."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from um2l_cvx._base.errors import TooLargeError
from um2l_cvx._base.memory import address_space_left, total_memory

BACKENDS = ("clarabel", "scs")
_LONG = 32  # entries that make a row or a column dense
USE_FAST = "Use the fast solver (solver='fast'), whose answers are certified too."


@dataclass(frozen=True)
class Size:
    cones: tuple[int, ...]  # the side of each PSD cone
    nonzeros: int  # in the constraint matrix
    dense: int = 0  # variables that dense rows couple, so that they fill the KKT factor

    @classmethod
    def of(cls, A: sparse.csr_array | sparse.csc_array, cones: tuple[int, ...] = ()) -> "Size":
        lengths = np.diff(A.indptr), np.bincount(A.indices)
        return cls(cones, A.nnz, min(int(np.sum(each >= _LONG)) for each in lengths))

    def _cone_entries(self) -> list[int]:
        return [side * (side + 1) // 2 for side in self.cones]

    def memory(self, backend: str) -> float:
        """Peak bytes. Clarabel holds a dense Hessian for each cone; SCS does not."""
        shared = 200.0 * self.nonzeros + 12.0 * self.dense**2 + 2e3 * sum(self._cone_entries())
        hessians = sum(float(entries) ** 2 for entries in self._cone_entries())
        return shared + (64 * hessians if backend == "clarabel" else 0)

    def seconds(self, backend: str) -> float:
        """A rough time, good enough to rank the back ends and to spot a long solve."""
        if backend == "clarabel":
            cubes = sum(float(entries) ** 3 for entries in self._cone_entries())
            return 4e-10 * cubes + self.nonzeros * (3e-6 + 4e-9 * self.dense)
        return 0.3 + 1e-5 * self.nonzeros + 1e-6 * sum(side**3 for side in self.cones)


def memory_limit() -> float:
    """Half of this machine's memory, or of its container's, and no more than ``ulimit`` allows."""
    return min(total_memory() / 2, address_space_left())


def affordable(
    size: Size, backends: tuple[str, ...] = BACKENDS, remedy: str = USE_FAST
) -> list[str]:
    """The back ends that fit in memory, quickest first; an error if there is none."""
    fitting = [backend for backend in backends if size.memory(backend) <= memory_limit()]
    if not fitting:
        needed = min(size.memory(backend) for backend in backends)
        raise TooLargeError(
            f"The conic program is too large for memory: it needs an estimated "
            f"{needed / 1e9:,.1f} GB, and the limit is {memory_limit() / 1e9:.1f} GB. " + remedy
        )
    return sorted(fitting, key=size.seconds)
