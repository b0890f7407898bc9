"""A battery's problems, posed with the caller's options; and as files, with proved bounds."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_choice, as_generator
from um2l_cvx._base.errors import DataWarning, InputError, muted, warn
from um2l_cvx._base.types import Array, Seed
from um2l_cvx._catalogue import models, resolve
from um2l_cvx._solve import solve
from um2l_cvx.checking import Proof, prove
from um2l_cvx.files import export, save
from um2l_cvx.files.disk import replacing
from um2l_cvx.problems import LinearConstraint, Loss, Penalty, Problem
from um2l_cvx.testing.batteries import spread_of

#: Each may be a function, which takes the case's problem and returns the option's value.
_SIZED = ("weights", "margin", "constraints", "kappa", "penalty", "prior", "bounds")
INDEX = "index.json"


def _count(problem: Any) -> int:
    """Of the comparisons; or of the rows, where a problem does not list its comparisons."""
    listed = _listed(problem)
    return len(problem.X if listed is None else listed)


def _listed(problem: Any) -> Any:
    names = (name for name in ("comparisons", "triplets", "pairs") if hasattr(problem, name))
    return getattr(problem, next(names, ""), None)


def _weights(problem: Any, rng: np.random.Generator) -> Array:
    """From 0.25 to 4, but about a tenth of them zero."""
    count = _count(problem)
    counted = (rng.random(count) > 0.1) | (np.arange(count) == 0)
    return counted * 4.0 ** rng.uniform(-1, 1, count)


def _margins(problem: Any, rng: np.random.Generator) -> Array:
    return rng.uniform(0.25, 2, _count(problem))


def _constraints(problem: Any, rng: np.random.Generator) -> list[LinearConstraint]:
    """A limit on the total variance, and a range for a random combination of the entries. They are
    in the columns' own units, and placed around a feasible metric, so that they leave room."""
    d, listed = problem.shape[-1], _listed(problem)
    spread = np.ones(d)
    if hasattr(problem, "X"):
        spread = spread_of(problem.X if listed is None else problem.X[np.unique(listed)])
    inside = problem.repair(np.broadcast_to(np.diag(1 / spread**2) / d, problem.shape))
    M = inside.reshape(-1, d, d)[0]
    total = float(spread**2 @ M.diagonal())
    mixed = rng.normal(size=(d, d)) * np.outer(spread, spread)
    middle = float(np.sum(mixed * M))
    return [
        LinearConstraint(np.diag(spread**2), upper=2 * total),
        LinearConstraint(mixed, lower=middle - total / 4, upper=middle + total / 4),
    ]


#: What the value "random" stands for.
_DRAWS: dict[str, Callable[[Any, np.random.Generator], Any]] = {
    "weights": _weights,
    "margin": _margins,
    "constraints": _constraints,
}


def _is_sized(name: str, value: object) -> bool:
    if isinstance(value, str):
        return value == "random" and name in _DRAWS
    return name in _SIZED and callable(value) and not isinstance(value, Loss | Penalty)


def battery(
    model: str | type[Problem],
    options: Mapping[str, Any],
    random_state: Seed,
    names: Iterable[str] | None = None,
) -> dict[str, Problem]:
    """A case is the same whether or not ``names`` leaves out others."""
    rows = {row.name or row.saved_name: row for row in models() if row.battery}
    named = next((name for name, row in rows.items() if row.problem is model), model)
    make = resolve(rows[as_choice(named, "model", rows, also="or a problem's class")].battery)
    if not isinstance(options, Mapping):
        raise InputError(f"options must be a dictionary of keywords, but it is {options!r}.")
    with muted(DataWarning):  # the oddities are deliberate
        cases = make(rng := as_generator(random_state))
        listed = cases if names is None else [names] if isinstance(names, str) else names
        chosen = [as_choice(name, "case", cases) for name in listed]
        if not chosen:
            raise InputError(f"The battery of {named} has no cases, so it would check nothing.")
        known = signature(next(iter(cases.values()))).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in known.values()):
            for option in options:
                as_choice(option, "option", known)
        seeds = dict(zip(cases, rng.integers(2**63, size=len(cases)), strict=True))
        return {name: _posed(name, cases[name], options, seeds[name]) for name in chosen}


def _posed(
    name: str, case: Callable[..., Problem], options: Mapping[str, Any], seed: int
) -> Problem:
    """An option that must fit the case is computed from the case as it is without such options."""
    sized = {key: value for key, value in options.items() if _is_sized(key, value)}
    plain = {key: value for key, value in options.items() if key not in sized}
    if "margin" in sized and "listed" in signature(case).parameters:
        plain["listed"] = True  # a margin for each triplet needs a list of them
    try:
        # A lam of 0 may need the constraints that are yet to be drawn.
        first = {key: v for key, v in plain.items() if not (sized and key == "lam" and v == 0)}
        problem, rng = case(**first), np.random.default_rng(seed)
        for key, value in sorted(sized.items()):
            plain[key] = value(problem) if callable(value) else _DRAWS[key](problem, rng)
        return case(**plain) if sized else problem
    except InputError as error:
        fixed = [key for key in _DRAWS if key not in sized and np.ndim(options.get(key, 1))]
        if not fixed:
            raise
        raise type(error)(
            f'In the case "{name}": {error} The cases differ in size, so give {fixed[0]} as '
            '"random", or as a function of the problem.'
        ) from error


def write_benchmark(
    problems: dict[str, Problem], folder: Path, suffix: str, *, tol: float
) -> list[dict[str, Any]]:
    """Write each problem, its proof and an index, whose entries are returned."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use already. Name a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    cases = []
    for number, (name, problem) in enumerate(problems.items(), start=1):
        stem = f"{number:02}-{re.sub('[^a-z0-9]+', '-', name.lower())[:60]}"
        export(problem, folder / f"{stem}{suffix}")
        entry, proof = _bounds(problem, tol)
        if proof is not None:
            entry["proof"] = f"{stem}.proof"
            save(proof, folder / entry["proof"])
        about = {"name": name, "file": f"{stem}{suffix}", "maximize": problem.maximize}
        cases.append(about | entry)
    with replacing(folder / INDEX) as file:
        file.write(json.dumps({"cases": cases}, indent=1).encode())
    return cases


def _bounds(problem: Problem, tol: float) -> tuple[dict[str, Any], Proof | None]:
    """Exact bounds; failing that, those of a certificate; failing that, the best value found."""
    solution, proof = solve(problem, tol=tol / 10), None
    try:
        with muted(DataWarning):  # about the case's deliberate oddity
            proof = prove(problem, solution)
    except (InputError, ImportError) as error:
        warn(f"Some bounds are not proved in exact arithmetic: {error}")
    found, certificate = solution.objective, solution.certificate
    if known := proof or certificate:
        entry = _ends(known.lower, known.upper) | {"evidence": "proof" if proof else "certificate"}
    else:
        ends = (found, math.inf) if problem.maximize else (-math.inf, found)
        entry = _ends(*ends) | {"evidence": "point"}
    if proof and certificate and certificate.within(tol) and not proof.relative_gap <= tol:
        # Taken as exact, a column's rounding errors are one more feature. verify sets them aside.
        entry["without_rounding"] = _ends(certificate.lower, certificate.upper)
    return entry, proof


def _ends(lower: float, upper: float) -> dict[str, Any]:
    """JSON has no infinity."""
    ends = {"lower": lower, "upper": upper}
    return {name: float(end) if math.isfinite(end) else None for name, end in ends.items()}
