"""Limited-memory BFGS in compact form.

SciPy's L-BFGS-B spends longer on an iteration than our small objectives take to evaluate, and its
line search gives up once function values stop resolving progress. Certificates need the gradient
itself to be small, so this line search falls back on the slope.
"""

from collections.abc import Callable

import numpy as np

from um2l_cvx._base.types import Array

Function = Callable[[Array], tuple[float, Array]]


class _Memory:
    """The latest steps S and gradient changes Y, in a ring, with the inverse of triu(S Y')."""

    def __init__(self, length: int, x: Array) -> None:
        self.S, self.Y = np.zeros((2, length, x.size), x.dtype)
        self.inverse = np.zeros((length, length), x.dtype)
        self.curvatures = np.zeros(length, x.dtype)
        self.gamma = 1.0
        self.count = 0

    def add(self, s: Array, y: Array) -> None:
        sy, yy = float(s @ y), float(y @ y)
        if not sy > 1e-12 * yy > 0:
            return
        i = self.count % len(self.S)
        self.S[i], self.Y[i], self.curvatures[i] = s, y, sy
        self.inverse[i] = self.inverse[:, i] = 0
        self.inverse[:, i] = self.inverse @ (self.S @ y) / -sy
        self.inverse[i, i] = 1 / sy
        self.gamma = sy / yy
        self.count += 1

    def direction(self, gradient: Array) -> Array:
        q = self.inverse @ (self.S @ gradient)
        t = self.gamma * (q @ self.Y - gradient)
        return t - ((self.curvatures * q + self.Y @ t) @ self.inverse) @ self.S


def _line_search(
    function: Function, x: Array, value: float, slope: float, direction: Array, noise: float
) -> tuple[Array, float, Array] | None:
    """A step that meets the weak Wolfe conditions, or the best short one; None if there is none."""
    step, low, high, found = 1.0, 0.0, np.inf, None
    for _ in range(30):
        trial = x + step * direction
        new_value, gradient = function(trial)
        new_slope = float(gradient @ direction)
        flat = new_value <= value + noise and new_slope <= -0.8 * slope
        if new_value <= value + 1e-4 * step * slope or flat:
            found = trial, new_value, gradient
            if new_slope >= 0.95 * slope or step >= 64 or low > 0.5 * high:
                break
            low = step
            step = min(4 * step, (low + high) / 2)
        else:
            high = step
            excess = new_value - value - step * slope
            guess = -slope * step**2 / (2 * excess) if excess > 0 else 0.0
            step = low + min(max(guess - low, 0.1 * (high - low)), 0.5 * (high - low))
    return found


def minimize(
    function: Function,
    x: Array,
    *,
    max_iter: int,
    reduction: float,
    interrupt: Callable[[], bool] = lambda: False,
    memory: int = 30,
    is_single: bool = False,
) -> tuple[Array, int]:
    """Descend until the gradient's norm has shrunk by ``reduction``; return x and the steps taken.

    The first step assumes a Hessian near the identity, so scale the variables beforehand. The work
    is done in the precision of x. ``is_single`` says that the function has only single precision.
    """
    value, gradient = function(x)
    if value == np.inf:  # the gradient says nothing there
        return x, 0
    target = reduction**2 * float(gradient @ gradient)
    past = _Memory(max(min(memory, max_iter, 2**23 // max(x.size, 1)), 3), x)
    for iteration in range(max_iter):
        if float(gradient @ gradient) <= target or interrupt():
            return x, iteration
        direction = past.direction(gradient)
        slope = float(gradient @ direction)
        noise = (1e-6 if is_single or x.dtype == np.float32 else 1e-13) * abs(value)
        found = _line_search(function, x, value, slope, direction, noise) if slope < 0 else None
        if found is None:
            return x, iteration
        past.add(found[0] - x, found[2] - gradient)
        x, value, gradient = found
    return x, max_iter


def minimize_in_box(
    function: Function,
    x: Array,
    *,
    max_iter: int,
    reduction: float,
    interrupt: Callable[[], bool],
    bounds: tuple[Array, Array],
) -> tuple[Array, int]:
    """The same by SciPy's L-BFGS-B. No entry of the first projected gradient should exceed 1."""
    from scipy import optimize  # slow to import

    def watch(x: Array) -> None:
        if interrupt():
            raise StopIteration

    options = {"maxiter": max_iter, "gtol": reduction, "ftol": 0.0, "maxcor": 20}
    box = optimize.Bounds(*bounds)
    found = optimize.minimize(
        function, x, jac=True, method="L-BFGS-B", bounds=box, options=options, callback=watch
    )
    return found.x, found.nit
