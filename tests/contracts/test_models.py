"""Every row of the catalogue keeps every promise."""

import pytest
from contracts.cases import FURTHER, REFERENCES, cases_of, references_of
from contracts.promises import COSTLY, PROMISES, SOLVERS
from helpers import assert_reaches

from um2l_cvx._catalogue import models
from um2l_cvx.solvers.interior import finish

CASES = {row.saved_name: cases_of(row) for row in models()}


def by_name(case):
    return case.name


@pytest.mark.parametrize("row", models(), ids=lambda row: row.saved_name)
def test_every_model_has_a_case(row):
    cases = CASES[row.saved_name]
    assert any(case.thorough for case in cases), "Give the row a battery, or a case in FURTHER."
    assert {type(case.problem) for case in cases} == {row.problem}


def test_every_case_has_a_model():
    assert FURTHER.keys() <= CASES.keys()
    assert {case for row in models() for case in references_of(row)} == {*REFERENCES.values()}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "case", [c for c in REFERENCES.values() if c.problem.is_convex], ids=by_name
)
def test_reference_optima(case, solver, monkeypatch):
    if solver == "first_order":
        monkeypatch.setattr(finish, "InteriorPoint", None)  # so a Newton step would fail
        case.solutions.pop(solver, None)
    assert_reaches(case.problem, case.optimum, case.solved(solver))


@pytest.mark.parametrize(
    ("case", "name"),
    [
        pytest.param(case, name, id=f"{case.name}-{name}")
        for cases in CASES.values()
        for case in cases
        for name in PROMISES
        if case.thorough or name not in COSTLY
        if not (case.name == "conic" and name.endswith("first_order"))  # which refuses it
    ],
)
def test_promise(case, name):
    PROMISES[name](case)
