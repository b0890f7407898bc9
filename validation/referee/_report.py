"""The sweep's tables, and whether it passed."""

from collections import Counter
from collections.abc import Iterable, Sequence

from validation._common import markdown_table
from validation.referee._tables import KINDS
from validation.referee._trial import Outcome
from validation.referee.models import MODELS

REQUIRED_SHARE = 0.99  # of the ordinary problems that must be certified


def _certified(outcomes: Iterable[Outcome]) -> tuple[int, int]:
    """How many were certified, of those that have an optimum."""
    statuses = [each.status for each in outcomes if each.status != "unbounded"]
    return statuses.count("optimal"), len(statuses)


def _cell(outcomes: Iterable[Outcome]) -> str:
    certified, total = _certified(outcomes)
    return f"{certified}/{total} ({certified / total:.1%})" if total else ""


def passed(outcomes: Sequence[Outcome]) -> bool:
    certified, total = _certified(each for each in outcomes if each.ordinary)
    return certified >= REQUIRED_SHARE * total and not any(each.faults for each in outcomes)


def _shares(title: str, outcomes: Sequence[Outcome]) -> str:
    groups = {kind: [each for each in outcomes if each.kind == kind] for kind in KINDS}
    models = [name for name in MODELS if any(each.model == name for each in outcomes)]
    rows = [
        [kind, *(_cell(each for each in group if each.model == m) for m in models), _cell(group)]
        for kind, group in (groups | {"all": outcomes}).items()
        if group
    ]
    return markdown_table([title, *models, "all"], rows)


def _variants(outcomes: Sequence[Outcome]) -> str:
    rows = []
    for name in sorted({name for each in outcomes for name in each.variants}):
        group = [each for each in outcomes if name in each.variants]
        cells = (_cell(o for o in group if o.ordinary == wanted) for wanted in (True, False))
        rows.append([name, *cells, sum(each.proved for each in group)])
    return markdown_table(["Variant", "Ordinary, certified", "Others, certified", "Proved"], rows)


def report(outcomes: Sequence[Outcome]) -> str:
    ordinary = [each for each in outcomes if each.ordinary]
    hostile = [each for each in outcomes if not each.ordinary]
    listed = [
        [
            o.seed,
            " ".join([o.model, *o.variants]),
            o.kind,
            o.solver,
            f"{o.tol:g}",
            o.status,
            "; ".join(o.faults[:2]),
        ]
        for o in outcomes
        if o.faults or (o.ordinary and o.status not in ("optimal", "unbounded"))
    ]
    faults = Counter(name for o in outcomes for name in {f.split(":")[0] for f in o.faults})
    same = [each.same_gap for each in outcomes if each.same_gap is not None]
    solvers = Counter(each.solver for each in outcomes)
    summary = [
        f"{len(outcomes)} problems: " + ", ".join(f"{n} by {name}" for name, n in solvers.items()),
        f"Rightly refused as unbounded: {sum(o.status == 'unbounded' for o in outcomes)}",
        f"Ordinary problems certified: {_cell(ordinary)}",
        f"Dual bounds that a proof confirms: {sum(each.proved for each in outcomes)}",
        f"The same relative gap in other units: {sum(same)}/{len(same)}",
        f"Problems with a fault: {sum(bool(o.faults) for o in outcomes)}",
        *(f"  {name}: {count}" for name, count in faults.most_common()),
        f"Processor time: {sum(o.seconds for o in outcomes):.0f} s",
    ]
    parts = [
        _shares("Ordinary, certified", ordinary),
        _shares("Hostile or tol < 1e-6, certified", hostile),
        _variants(outcomes),
        markdown_table(["Seed", "Model", "Kind", "Solver", "tol", "Status", "Faults"], listed),
        "\n".join(summary),
    ]
    return "\n\n".join(parts)
