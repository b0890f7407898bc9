"""Conic programs as files, judged by programs that share no code with this package."""

import re
import shutil
import subprocess

import cvxpy as cp
import numpy as np
import pytest
from helpers import blobs
from scipy import sparse

import um2l_cvx as um
from um2l_cvx.files._export import read_csdp_solution
from um2l_cvx.oracle import Program
from um2l_cvx.oracle.export import ConicForm, SDPAForm, cbf_lines, solved

X, y = blobs(1, n=12, d=3, classes=2)
T = um.make_triplets(X, y, n_neighbors=2, n_impostors=2)
TURNS, RAMP = np.arange(len(T)) % 2, np.linspace(0.5, 2, len(T))
LIMITS = [{"A": np.eye(3), "lower": 1}, {"A": np.eye(3, k=1), "lower": 0.1, "upper": 0.1}]
SLANT = {"A": np.outer(X[0], X[0]), "upper": 0}  # singular only up to rounding
PAIRS, SIGNS = np.r_[T[:, :2], T[:, ::2]], np.repeat([1, -1], len(T))
SEMIDEFINITE = {
    "lmnn": lambda: um.LMNNProblem.from_labels(X, y, n_neighbors=2),
    "gnmds": lambda: um.GNMDSProblem(T),
    "fixed um2l": lambda: um.UM2LProblem(X, T, n_metrics=2, lam=0.05).fix(near=TURNS),
    "identity": lambda: um.UM2LProblem(X, T, loss="squared_hinge", penalty="identity", lam=0.1),
    "unit trace": lambda: um.UM2LProblem(X, T, loss="hinge", penalty="unit_trace"),
    "variants": lambda: um.LMNNProblem(
        X,
        T,
        weights=RAMP,
        margin=RAMP[::-1],
        penalty={"l1": 1, "frobenius": 0.5},
        constraints=LIMITS,
    ),
    "diagonal": lambda: um.UM2LProblem(X, T, loss="hinge", diagonal=True, penalty="unit_trace"),
    "face": lambda: um.LMNNProblem(X, T, constraints={"A": np.ones((3, 3)), "upper": 0}),
    "slanted face": lambda: um.LMNNProblem(X, T, constraints=[SLANT, LIMITS[0]]),
    "excluded column": lambda: um.UM2LProblem(
        X,
        T,
        kappa="rgs",
        n_metrics=2,
        constraints={"A": -np.diag([0, 1, 0]), "lower": 0},
        loss="hinge",
    ),
    "pairs": lambda: um.PairProblem(X, PAIRS, SIGNS, loss="hinge", lam=0.1),
    "quadruplets": lambda: um.UM2LProblem(
        X, np.c_[T[:, :2], T[::-1, ::2]], loss="hinge", penalty=None
    ),
    "limited gnmds": lambda: um.GNMDSProblem(T, lam=0, constraints={"A": np.eye(12), "upper": 1}),
    "mmc": lambda: um.MMCProblem(X, T[::4, :2], T[::4, ::2]),
    "diagonal mmc": lambda: um.MMCProblem(X, T[:, :2], T[:, ::2], diagonal=True, form="squared"),
    "gmkl": lambda: um.GMKLProblem([um.linear_kernel(X), um.rbf_kernel(X)], y),
}
EXPONENTIAL = {
    "logistic": lambda: um.GNMDSProblem(T, loss="logistic", margin=0, weights=RAMP),
    "ldml": lambda: um.PairProblem(X, PAIRS, SIGNS, margin=0, lam=0.1),
    "itml": lambda: um.ITMLProblem(X, T[::8, :2], T[::8, ::2], (1, 6), prior=np.diag([1, 2, 3])),
}
PROBLEMS = SEMIDEFINITE | EXPONENTIAL


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(program, *arguments):
    if shutil.which(program) is None:
        pytest.skip(f"{program} is not installed; Debian has coinor-csdp and sdpa")
    return subprocess.run([program, *arguments], capture_output=True, text=True, check=True).stdout


def optimum(problem):
    return um.solve(problem, "exact", tol=1e-7).objective


@pytest.mark.parametrize("name", SEMIDEFINITE)
def test_csdp_finds_our_optimum(name):
    problem = SEMIDEFINITE[name]()
    um.export(problem, "p.dat-s")
    value = float(re.search(r"Dual objective value: (\S+)", run("csdp", "p.dat-s", "p.sol"))[1])
    assert (-value if problem.maximize else value) == pytest.approx(optimum(problem), rel=1e-6)
    assert um.verify(problem, read_csdp_solution("p.sol", problem)).status == "optimal"


@pytest.mark.parametrize("name", ["lmnn", "gnmds", "fixed um2l"])
def test_sdpa_finds_our_optimum(name):
    problem = SEMIDEFINITE[name]()
    um.export(problem, "p.dat-s")
    printed = run("sdpa", "-ds", "p.dat-s", "-o", "p.out", "-numThreads", "1")
    value = float(re.search(r"objValPrimal\s*=\s*(\S+)", printed)[1])
    assert value == pytest.approx(optimum(problem), rel=2e-6)


def test_the_comments_say_where_the_matrix_is():
    problem = SEMIDEFINITE["lmnn"]()
    um.export(problem, "p.dat-s")
    with open("p.dat-s") as file:
        text = file.read()
    assert "* Variables 1 to 6 are the upper triangle of M, row by row." in text
    assert "* Block 1 of sum_i y_i F_i - F_0 is M." in text
    run("csdp", "p.dat-s", "p.sol")
    first = np.loadtxt("p.sol", max_rows=1)[:6]
    assert first == pytest.approx(um.solve(problem).x[np.triu_indices(3)], abs=1e-3)
    with pytest.raises(um.InputError, match="Export this very problem"):
        read_csdp_solution("p.sol", SEMIDEFINITE["gnmds"]())


@pytest.mark.filterwarnings("ignore::DeprecationWarning:picos")
@pytest.mark.parametrize("name", ["lmnn", "gnmds", "fixed um2l", "mmc"])
def test_picos_reads_the_cbf(name):
    picos = pytest.importorskip("picos")
    problem = SEMIDEFINITE[name]()
    um.export(problem, "p.cbf")
    theirs = picos.import_cbf("p.cbf")[0]
    theirs.solve(
        solver="cvxopt", rel_ipm_opt_tol=1e-7, rel_prim_fsb_tol=1e-7, rel_dual_fsb_tol=1e-7
    )
    assert theirs.value == pytest.approx(optimum(problem), rel=2e-6)


def solve_cbf(text):
    """The optimum, by the format's definitions. PICOS reads no exponential or power cone."""
    blocks = [block.splitlines() for block in text.split("\n\n")[1:]]
    found = {block[0]: [line.split() for line in block[1:]] for block in blocks}
    x = cp.Variable(n := int(found["VAR"][0][0]))
    full = cp.hstack([x, np.ones(1)])

    def rows(keyword):
        count, *lines = found.get(keyword, [["0"]])
        assert int(count[0]) == len(lines)
        return [(*map(int, line[:-1]), float(line[-1])) for line in lines]

    A, constraints, at = np.zeros((int(found["CON"][0][0]), n + 1)), [], 0
    for i, j, value in rows("ACOORD") + [(i, n, value) for i, value in rows("BCOORD")]:
        A[i, j] += value
    for cone, size in found["CON"][1:]:
        g, at = A[at : at + int(size)] @ full, at + int(size)
        make = {
            "L=": lambda g: g == 0,
            "L+": lambda g: g >= 0,
            "Q": lambda g: cp.norm2(g[1:]) <= g[0],
            "EXP": lambda g: cp.ExpCone(g[2], g[1], g[0]),  # g0 >= g1 exp(g2 / g1)
            "@0:POW": lambda g: cp.PowCone3D(g[0], g[1], g[2], float(found["POWCONES"][2][0])),
        }
        constraints.append(make[cone](g))
    matrices = [np.zeros((int(side), int(side), n + 1)) for (side,) in rows("PSDCON")]
    for k, j, row, column, value in rows("HCOORD") + [(k, n, *rest) for k, *rest in rows("DCOORD")]:
        assert row >= column
        matrices[k][row, column, j] = matrices[k][column, row, j] = value
    constraints += [
        cp.reshape(H.reshape(-1, n + 1) @ full, H.shape[:2], "C") >> 0 for H in matrices
    ]
    cost = sum(value * x[j] for j, value in rows("OBJACOORD"))
    cost += float(found.get("OBJBCOORD", [[0]])[0][0])
    sense = {"MIN": cp.Minimize, "MAX": cp.Maximize}[found["OBJSENSE"][0][0]]
    return cp.Problem(sense(cost), constraints).solve(cp.CLARABEL)


@pytest.mark.parametrize("name", [*EXPONENTIAL, "identity", "diagonal mmc"])
def test_the_cbf_states_our_optimum(name, tmp_path):
    problem = PROBLEMS[name]()
    um.export(problem, "p.cbf")
    assert solve_cbf((tmp_path / "p.cbf").read_text()) == pytest.approx(optimum(problem), rel=1e-6)


def program(objective, x, *constraints):
    named = {str(k): each for k, each in enumerate(constraints)}
    return ConicForm(Program(objective, {x.name(): x}, named, lambda: x.value, dict))


def test_a_maximum_keeps_its_constant_and_a_name_stays_a_comment(tmp_path):
    x = cp.Variable(3, name="x\n7 é" + "x" * 600)
    form = program(cp.Maximize(5 + x[0] - x[2]), x, cp.norm2(x[:2]) <= 1, 3 * x[2] == -6)
    cbf, sdpa = list(cbf_lines(form, "a\rtitle")), SDPAForm(form, "a\rtitle")
    assert all(re.fullmatch("[ -~]{0,250}", line) for line in [*cbf, *sdpa.lines()])
    assert solve_cbf("\n".join(cbf)) == pytest.approx(8)
    (tmp_path / "p.dat-s").write_text("\n".join(sdpa.lines()) + "\n")
    value = float(re.search(r"Dual objective value: (\S+)", run("csdp", "p.dat-s", "p.sol"))[1])
    assert value == pytest.approx(-8)
    assert sdpa.candidate(np.loadtxt("p.sol", max_rows=1)) == pytest.approx([1, 0, -2], abs=1e-4)


def test_a_power_cone():
    x = cp.Variable(3, name="x")
    form = program(cp.Maximize(x[2]), x, cp.PowCone3D(x[0], x[1], x[2], 0.25), x[:2] <= [16, 1])
    assert solve_cbf("\n".join(cbf_lines(form, ""))) == pytest.approx(2)


def test_equalities_are_solved_also_when_one_follows_from_others():
    E = np.random.default_rng(0).normal(size=(3, 8))
    E = np.vstack([E, 0.3 * E[0] - E[2], [2, 0, 0, 0, 0, 0, 0, 0]])
    E = np.column_stack([E, [0, 0, 0, 0, 1]])
    substitution, kept = solved(sparse.csr_array(E))
    assert np.array_equal(substitution.toarray()[kept], np.eye(5))
    assert E @ substitution == pytest.approx(0, abs=1e-12)


def test_what_a_format_cannot_hold_is_named(tmp_path):
    with pytest.raises(um.InputError, match=r"ITMLProblem needs exponential cones.*\.cbf"):
        um.export(PROBLEMS["itml"](), "p.dat-s")
    with pytest.raises(um.InputError, match=r"\.cbf file needs a convex problem"):
        um.export(um.UM2LProblem(X, T, n_metrics=2), "p.cbf")
    assert not list(tmp_path.iterdir())
