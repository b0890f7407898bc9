"""The stand-alone checker, on the files that ``export`` writes and on altered ones."""

import ast
import copy
import itertools
import json
import random
import shutil
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from flint import fmpq

import um2l_cvx as um
from um2l_cvx import check_proof
from um2l_cvx.check_proof import Invalid, Point, is_semidefinite, number
from um2l_cvx.checking._prove import proof_text
from um2l_cvx.checking._proving._rationals import exact_matrix
from um2l_cvx.files.json_problem import described

SAVED = {path.stem: path for path in sorted(Path(__file__).parent.glob("proofs_format_2/*.proof"))}

# Maximise x0 + ... + x5 + 1/2. The rows say, in turn: x0 = 1; x1 <= 2; |(x2, 3)| <= 5;
# [[1, x3], [x3, 4]] is PSD; exp(x4) <= 1; and 16^(1/4) 1^(3/4) >= |x5|. So the optimum is 23/2.
CONIC = {
    "problem": "ConicProblem",
    "args": {
        "A": {"rows": [0, 1, 3, 6, 8, 13], "columns": [*range(6)], "values": [1, 1] + [-1] * 4},
        "b": [1, 2, 5, 0, 3, 1, 0, 4, 0, 1, 1, 16, 1, 0],
        "c": [1] * 6,
        "offset": 0.5,
        "maximize": True,
        "cones": {"zero": 1, "nonneg": 1, "soc": [3], "psd": [2], "exp": 1, "power": [0.25]},
    },
    "lower": "11.499",
    "upper": "11.501",
    "point": [1, 2, 4, 2, 0, "1.9999"],
    "multipliers": {
        "y": [1, 1, "5/4", -1, "-3/4", 1, -1, "1/4", -1, -1, "1.0001", "1/32", "1.5001", -1]
    },
}


@cache
def text_of(name):
    return json.dumps(CONIC) if name == "conic" else proof_text(um.load(SAVED[name]))


def content(name):
    return json.loads(text_of(name))


def check(proof):
    return check_proof.check(check_proof.read(proof), proof)


def test_a_copy_runs_without_the_package_or_numpy(tmp_path):
    tree = ast.parse(Path(check_proof.__file__).read_text(encoding="utf-8"))
    names = {n.module for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)}
    names |= {a.name for n in ast.walk(tree) if isinstance(n, ast.Import) for a in n.names}
    assert {name.partition(".")[0] for name in names} - sys.stdlib_module_names == {"flint"}
    proof = um.load(SAVED["lmnn"])
    um.export(proof, tmp_path / "p.proof.json")
    command = [sys.executable, "-I", shutil.copy(check_proof.__file__, tmp_path), "p.proof.json"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    lower, upper = map(Fraction, result.stdout.partition(": ")[2].split(" <= optimum <= "))
    assert proof.lower - 1e-12 < lower <= proof.lower < proof.upper <= upper < proof.upper + 1e-12


@pytest.mark.parametrize("name", SAVED)
def test_an_exported_proof_holds_and_claims_no_less_than_it_shows(name, tmp_path, capsys):
    proof, path = um.load(SAVED[name]), tmp_path / "p.proof.json"
    um.export(proof, path)
    assert check_proof.main([str(path)]) == 0
    written = json.loads(path.read_text())
    assert (Fraction(written["lower"]), Fraction(written["upper"])) == (proof.lower, proof.upper)
    if written["problem"] != "CompositeProblem":
        assert replace(proof, problem=um.read_problem(path)).check()
    for side, towards in ("lower", np.inf), ("upper", -np.inf):
        tighter = np.nextafter(getattr(proof, side), towards)
        path.write_text(json.dumps(written | {side: str(Fraction(tighter))}))
        assert check_proof.main([str(path)]) == 1
        assert "shows only" in capsys.readouterr().err


def test_only_a_proof_that_holds_is_exported_and_only_as_json(tmp_path):
    proof = um.load(SAVED["mmc"])
    with pytest.raises(um.InputError, match="does not hold"):
        um.export(replace(proof, lower=proof.upper), tmp_path / "p.json")
    with pytest.raises(um.InputError, match=r"\.json"):
        um.export(proof, tmp_path / "p.npz")
    assert not list(tmp_path.iterdir())


def test_a_bound_without_a_point_is_infinite():
    assert check(CONIC) == (fmpq(11499, 1000), fmpq(11501, 1000))
    for side, changes in ("lower", {"point": []}), ("upper", {"multipliers": {"y": []}}):
        with pytest.raises(Invalid, match="shows only"):
            check(CONIC | changes)
        assert None in check(CONIC | changes | {side: "inf" if side == "upper" else "-inf"})


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (b"", "JSON"),
        (b"\xff\xfe\x00", "JSON"),
        (b"[" * 100_000, "JSON"),
        (b"[]", "malformed"),
        (b"{}", "lacks 'problem'"),
        (b'{"lower": "0", "lower": "1"}', "repeated"),
        (b'{"problem": "LSMLProblem", "args": {}}', "'LSMLProblem'"),
        (b'{"problem": "MMCProblem", "args": {}}', "missing"),
        *[
            (json.dumps(CONIC | {"lower": lower}).encode(), reason)
            for lower, reason in [
                ("1/0", "malformed"),
                ("1e999999999", "not a number"),
                (True, "not a number"),
                (float("nan"), "malformed"),
            ]
        ],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_file_gets_its_reason(text, reason, tmp_path, capsys):
    (tmp_path / "p.json").write_bytes(text)
    assert check_proof.main([str(tmp_path / "p.json")]) == 1
    out, err = capsys.readouterr()
    assert (out, reason in err) == ("", True)
    assert check_proof.main([str(tmp_path / "absent")]) == check_proof.main([]) == 1


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("um2l", {"kappa": "ads"}, "not convex"),
        ("um2l", {"kappa": {"type": "Kappa", "near": "max", "far": "max"}}, "not convex"),
        ("um2l", {"lam": -0.05}, "negative"),
        ("um2l", {"ridge": 1.0}, "ridge"),
        ("gnmds", {"type": "Free"}, "multiple values"),
        ("lmnn", {"loss": "logistic"}, "vanishes"),
        ("lmnn", {"targets": [[(i + 2) % 12, (i + 4) % 12] for i in range(12)]}, "table"),
        ("lmnn", {"weights": [-1] * 12}, "negative"),
        ("lmnn_constrained", {"rank": 1}, "rank"),
        ("lmnn_constrained", {"diagonal": True}, "diagonal"),
        ("gnmds", {"n_objects": 10**9}, "out of range"),
        ("itml", {"prior": np.diag([1, -1, -1]).tolist()}, "prior"),
        ("gmkl", {"y": [2] * 12}, "label"),
    ],
)
def test_another_problem_than_the_checker_can_judge_is_refused(name, changes, reason):
    proof = content(name)
    with pytest.raises(Invalid, match=reason):
        check(proof | {"args": proof["args"] | changes})


# Altered proofs


def places(tree, path=()):
    """The path of each field, and of a few entries of each list."""
    yield path
    if isinstance(tree, dict | list):
        keys = tree if isinstance(tree, dict) else sorted({0, len(tree) // 2, len(tree) - 1})
        for key in keys if tree else ():
            yield from places(tree[key], (*path, key))


def mapped(tree, change):
    if isinstance(tree, dict):
        return {k: v if k == "index" else mapped(v, change) for k, v in tree.items()}
    if isinstance(tree, list):
        return [mapped(each, change) for each in tree]
    try:
        return change(number(tree))
    except Invalid:
        return tree


def altered(proof, path, rng):
    """With one part scaled, moved, reordered, cut short, replaced or left out."""
    holder = result = copy.deepcopy(proof)
    for key in path[:-1]:
        holder = holder[key]
    old, size = holder[path[-1]], number(rng.choice([1e-4, 0.02, 0.5, 1, 2]) * rng.choice([1, -1]))
    spelt = float if path[0] == "args" else str
    options = [mapped(old, lambda v: spelt(v * (1 + size)))] * 5
    options += [mapped(old, lambda v: spelt(v + size * number(rng.random())))] * 2
    options += [old[::-1], old[:-1], old + old[:1]] if isinstance(old, list) else []
    options += [old + rng.choice([1, -1])] * 5 if isinstance(old, int) else []
    holder[path[-1]] = rng.choice([*options, rng.choice([None, "x", [], {}, -1, 1e300])])
    if rng.random() < 0.03:
        del holder[path[-1]]
    return result


def negated(tree):
    return mapped(tree, lambda v: str(-v))


def doubled(tree):
    return mapped(tree, lambda v: str(2 * v))


@pytest.mark.parametrize(
    ("name", "place", "change", "reason"),
    [
        ("um2l", "multipliers near 0", doubled, "shares"),
        ("um2l", "multipliers far 0", lambda _: [2, -1, 0], "shares"),
        ("um2l", "multipliers index", lambda old: [old[1], *old[1:]], "repeated"),
        ("um2l", "multipliers witnesses 1 1", lambda _: [[1] * 3] * 3, "larger than lam"),
        ("um2l", "point x 0 weights", negated, "negative"),
        ("lmnn", "multipliers index 0", lambda _: 0, "anchor's class"),
        ("lmnn", "point x 0", lambda _: np.eye(3).tolist(), "as a factor"),
        ("lmnn_constrained", "multipliers witnesses 0 3", lambda _: -1, "lacks"),
        ("gnmds", "point x 0 factor 0", doubled, "centring"),
        ("mmc", "point x 0", lambda _: (-np.eye(3)).tolist(), "not semidefinite"),
        ("itml", "point x 0", lambda _: np.diag([1, 1, 0]).tolist(), "not definite"),
        ("itml", "multipliers slopes", negated, "wrong sign"),
        ("itml", "multipliers slopes 0", lambda _: 4, "reaches gamma"),
        ("gmkl", "multipliers beta", negated, "wrong sign"),
        ("gmkl", "args kernels", negated, "shift leaves"),
        ("easy_mkl", "args data Q", negated, "Q indefinite"),
        ("easy_mkl", "args variables 0 groups", lambda old: old[1:], "malformed"),
        ("transductive_mkl", "multipliers witnesses 0 1", negated, "multiplier is indefinite"),
        (
            "transductive_mkl",
            "args variables 0 penalties 1 ridge",
            lambda _: -1,
            "kernel is indefinite",
        ),
        ("cosine", "args data fit", lambda _: {"type": "Minimum"}, "need a loss"),
        ("lsml", "args data fit weights", lambda old: old[1:], "differ in size"),
        ("conic", "args cones power 0", lambda _: 1.25, "exponent"),
        ("conic", "args cones exp", lambda _: 0, "cover"),
        ("conic", "point 3", lambda _: "2.0000000001", "psd"),
        ("conic", "point 4", lambda _: "1e-30", "exp"),
        ("conic", "point 5", lambda _: "2.0000000001", "power"),
        ("conic", "multipliers y 2", lambda _: "1.2499999999", "soc"),
        ("conic", "multipliers y 7", lambda _: "0.2499999999", "psd"),
        ("conic", "multipliers y 10", lambda _: "0.9999999999", "exp"),
        ("conic", "multipliers y 12", lambda _: "1.4999999999", "power"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_condition_is_tested(name, place, change, reason):
    holder = proof = content(name) | {"lower": "-inf", "upper": "inf"}
    *path, last = (int(key) if key.isdigit() else key for key in place.split())
    for key in path:
        holder = holder[key]
    holder[last] = change(holder[last])
    with pytest.raises(Invalid, match=reason):
        check(proof)


def shown(problem, point, multipliers):
    """Each bound that the checker would accept, on its own."""
    for given in (point, None), (None, multipliers):
        try:
            yield check_proof.bounds(problem, *given)
        except Invalid:
            continue


@pytest.mark.parametrize("name", [*SAVED, "conic"])
def test_no_altered_point_shows_a_false_bound(name):
    proof, rng, refused = content(name), random.Random(0), 0
    problem, (lower, upper) = check_proof.read(proof), check(proof)
    points = {side: proof[side] for side in ("point", "multipliers")}
    paths = list(places(points))[1:]
    paths.sort(key=len)
    for path in rng.choices(paths, [3.0 ** -len(path) for path in paths], k=100) + paths:
        given = {"point": None, "multipliers": None, path[0]: points[path[0]]}
        given = altered(given, path, rng)
        try:
            low, high = check_proof.bounds(problem, given.get("point"), given.get("multipliers"))
        except Invalid:
            refused += 1
        else:
            assert low is None or low <= upper, path
            assert high is None or high >= lower, path
    assert 0 < refused < 100 + len(paths)


@pytest.mark.filterwarnings("ignore::um2l_cvx.DataWarning", "ignore::um2l_cvx.ConvergenceWarning")
@pytest.mark.parametrize("name", [*SAVED, "conic"])
def test_no_altered_problem_gets_a_false_bound(name):
    """A model that is stated by its arguments is solved again, to referee what is accepted."""
    proof, rng = content(name), random.Random(1)
    paths = [path for path in places(proof) if path and path[0] in ("problem", "args", "fix")]
    for path in rng.choices(paths, [3.0 ** -len(path) for path in paths], k=25):
        changed = altered(proof, path, rng)
        try:
            problem = check_proof.read(changed)
        except Invalid:
            continue
        ends = list(shown(problem, proof["point"], proof["multipliers"]))
        lows, highs = ([float(each[i]) for each in ends if each[i] is not None] for i in (0, 1))
        if ends and proof["problem"] not in ("CompositeProblem", "ConicProblem"):
            try:
                stated = described(changed)
            except um.InputError:
                continue
            convex = stated if stated.is_convex else stated.replace(rank=None)
            found = um.solve(convex, tol=1e-5, max_iter=300).certificate
            lows, highs = [*lows, found.lower], [*highs, found.upper]
        assert max(lows, default=-np.inf) <= min(highs, default=np.inf), path


def test_a_distance_sees_only_the_symmetric_part_of_a_free_matrix():
    measure = {"type": "Distances", "X": [[1, 0], [0, 1]], "pairs": [[0, 1]]}
    data = {"type": "Fitted", "measure": measure, "fit": {"type": "Total"}}
    problem = check_proof.Composite(data, [{"type": "Free", "shape": [2, 2], "penalties": []}])
    assert problem.primal({"x": [[[0, 1], [-1, 0]]]}) == 0


# The arithmetic


@pytest.mark.parametrize("rank", [1, 4, 6])
@pytest.mark.parametrize("digits", [40, 400])
def test_semidefiniteness_is_decided_far_below_rounding(rank, digits):
    rng = np.random.default_rng(rank)
    L = exact_matrix(rng.normal(size=(6, rank)) * 10.0 ** rng.integers(-8, 8, size=(6, 1)))
    A = L * L.transpose()
    tiny = check_proof.diagonal_matrix(check_proof.diagonal_of(A)) / 10**digits
    assert is_semidefinite(A)
    assert is_semidefinite(A + tiny)
    assert is_semidefinite(A - tiny) == (rank == 6)


def test_semidefiniteness_agrees_with_the_principal_minors():
    for entries in itertools.product([-1, 0, 1], repeat=6):
        A = np.zeros((3, 3))
        A[np.tril_indices(3)] = entries
        A += np.tril(A, -1).T
        subsets = (J for k in (1, 2, 3) for J in itertools.combinations(range(3), k))
        expected = all(np.linalg.det(A[np.ix_(J, J)]) > -0.5 for J in subsets)
        if expected or A.diagonal().all():  # a zero pivot costs every doubling of the precision
            assert is_semidefinite(exact_matrix(A)) == expected
    assert not is_semidefinite(exact_matrix(np.array([[0.0, 1], [1, 0]])))
    assert not is_semidefinite(exact_matrix(np.array([[1.0, 1], [0, 1]])))


@pytest.mark.parametrize("spread", [1e-9, 1, 1e7, 1e15])
def test_screening_misses_no_impostor(spread):
    rng = np.random.default_rng(0)
    labels = [i % 2 for i in range(24)]
    X = rng.integers(3, size=(24, 2)) * (1 - 1e-16 * rng.integers(3, size=(24, 2)))
    X[12:] += spread
    targets, third = [(i, i ^ 2) for i in range(24)], fmpq(1, 3)
    eye = check_proof.identity(2)
    measure = check_proof.Impostors(X.tolist(), labels, targets, third)
    with check_proof.precision():
        found = dict(measure([Point(eye * third, eye, [third] * 2)]))

    def distance(i, j):
        return sum((number(a) - number(b)) ** 2 for a, b in X[[i, j]].T) / 3

    for (i, j), far in itertools.product(targets, range(24)):
        lead = distance(i, far) - distance(i, j)
        if labels[i] != labels[far] and lead < third:
            assert found[24 * i + far] == lead
