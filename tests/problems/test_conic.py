"""The judge of conic programs, at the edge of what floats can tell, against exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from flint import fmpq, fmpq_mat
from scipy import sparse

from um2l_cvx.check_proof import in_cone, precision
from um2l_cvx.problems.conic.cones import Cones
from um2l_cvx.problems.conic.equations import Equations
from um2l_cvx.problems.conic.faces import presolve
from um2l_cvx.problems.rounding import Ball


def exact(values):
    return [fmpq(*Fraction(value).as_integer_ratio()) for value in values]


def on_boundary(kind, rng):
    p, q = 10 ** rng.uniform(-6, 6, 2)
    if kind == "psd":
        L = rng.normal(size=(3, 2)) * 10 ** rng.uniform(-6, 6, (3, 1))
        return (L @ L.T)[np.tril_indices(3)]
    u = rng.normal() * p
    return np.array([u, p, p * np.exp(u / p)] if kind == "exp" else [p, q, p**0.3 * q**0.7])


@pytest.mark.parametrize("dual", [False, True])
@pytest.mark.parametrize(
    ("kind", "cones", "detail"),
    [("psd", Cones(psd=(3,)), 3), ("exp", Cones(exp=1), None), ("power", Cones(power=(0.3,)), 0.3)],
)
def test_no_point_outside_a_cone_passes(kind, cones, detail, dual):
    rng, passed = np.random.default_rng(0), 0
    T, tested = cones.dual(0) if dual else (sparse.eye_array(len(cones.owners)), cones)
    detail = exact([detail])[0] if kind == "power" else detail
    for _ in range(300):
        s = on_boundary(kind, rng) * ([0.3, 0.7, 1] if tested.is_dual and kind == "power" else 1)
        y = np.linalg.solve(
            T.toarray(), s * (1 + rng.normal(size=len(s)) * 10 ** rng.uniform(-17, -10))
        )
        if tested.contain(Ball.rounded(T @ y)):
            passed += 1
            with precision():
                assert in_cone(kind, exact(y), detail, dual)
    assert passed > 10


@pytest.mark.parametrize("seed", range(20))
def test_the_ball_holds_an_exact_solution(seed):
    """The system is square, so that solution is known. It has a core and two rounds."""
    rng = np.random.default_rng(seed)
    E = np.tril(rng.normal(size=(6, 6)))
    E[:4, :4] = rng.normal(size=(4, 4))
    E[3] = E[2] + 10 ** rng.uniform(-3, 0) * E[3]
    E *= np.outer(*10 ** rng.uniform(-2, 2, (2, 6)))
    f = rng.normal(size=6)
    equations = Equations(sparse.csr_array(E), f)
    solution = fmpq_mat([*map(exact, E)]).solve(fmpq_mat(6, 1, exact(f))).entries()
    near = equations.project(np.zeros(6))
    for v in near, near * rng.normal(1, 1e-6, 6):
        low, high = map(exact, equations.enclose(v).ends())
        assert all(a <= value <= b for a, value, b in zip(low, solution, high, strict=True))
    assert equations.enclose(near).radius.max() < 1e-6 * abs(near).max()


@pytest.mark.parametrize(
    ("last", "constant", "is_solvable"),
    [([2, 3, 5], 3, True), ([2, 3, 5], 3 + 2**-51, False), ([2, 3, 5 + 2**-50], 3, False)],
)
def test_an_equation_must_follow_exactly(last, constant, is_solvable):
    E = sparse.csr_array([[1.0, 1, 2], [1, 2, 3], last])
    equations = Equations(E, np.array([1.0, 2, constant]))
    assert (equations.enclose(np.array([0.0, 1, 0])) is not None) == is_solvable


@pytest.mark.parametrize(
    ("row", "limit", "is_face"),
    [
        ([1, 2, 1], 0, True),
        ([1, 2, 1], 1e-300, False),  # some room
        ([1, 2 + 2**-51, 1], 0, False),  # indefinite
        ([-1, -2, -1], 0, False),  # always true
    ],
)
def test_only_a_face_that_is_exposed_exactly_replaces_the_cone(row, limit, is_face):
    A = sparse.csr_array(np.vstack([row, -np.eye(3)]))
    steps = presolve(A, np.array([limit, 0, 0, 0.0]), np.ones(3), 0.0, Cones(nonneg=1, psd=(2,)))
    assert steps[-1].program.cones.psd == ((1,) if is_face else (2,))
