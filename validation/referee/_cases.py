"""From a seed to a problem, a solver and a tolerance."""

from dataclasses import dataclass

import numpy as np

from validation._seeds import owner
from validation.referee._tables import KINDS, pick
from validation.referee.models import MODELS, Statement

#: The models in turn. Those with more options come more often.
ROTA = ("um2l", "lmnn", "mmc", "um2l", "itml", "gmkl", "um2l", "lmnn", "gnmds")
FURTHER = tuple(name for name in MODELS if name not in ROTA)
SOLVERS = {"fast": 0.92, "exact": 0.03, "first_order": 0.05}  # and the share of the seeds
TOLERANCES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-6, 1e-6, 1e-7, 1e-8)
ORDINARY_TOL = 1e-6  # a user cannot count on a certificate closer than this
VARIED_SHARE = 1 / 3  # of a margin model's seeds; half of them have one variant, and half several
_ODDS = {"constraints": 2.5, "penalty": 1.5, "rank": 0.5}  # against 1 for the other variants
LARGE_SHARE = 0.06  # of a margin model's seeds, which take the code that is meant for large data


@dataclass(frozen=True, eq=False)
class Case:
    seed: int
    model: str
    kind: str
    solver: str
    tol: float
    statement: Statement
    variants: tuple[str, ...] = ()
    as_if_large: bool = False

    @property
    def ordinary(self) -> bool:
        """A rank leaves no certificate to expect, and a forced path is not the one a user gets."""
        usual = family(self.model) in KINDS[self.kind].ordinary and self.tol >= ORDINARY_TOL
        return usual and not self.as_if_large and "rank" not in self.variants


def model_of(seed: int) -> str:
    return owner(seed, FURTHER) or ROTA[seed % len(ROTA)]


def family(model: str) -> str:
    """The name under which ``KINDS`` knows a model."""
    return MODELS[model].like or model


def draw_case(seed: int, kind: str | None = None, *, varied: bool | None = None) -> Case:
    """The case of a seed. ``kind`` and ``varied`` replace what the seed would choose."""
    rng, model = np.random.default_rng(seed), model_of(seed)
    drawn = pick(rng, [name for name, each in KINDS.items() if family(model) in each.models])
    solver, tol = str(rng.choice(list(SOLVERS), p=list(SOLVERS.values()))), pick(rng, TOLERANCES)
    statement = MODELS[model].draw(rng, KINDS[kind or drawn].draw(rng))
    if not statement.variants:
        return Case(seed, model, kind or drawn, solver, tol, statement)
    large, chosen = rng.random(2) < (LARGE_SHARE, VARIED_SHARE)
    names = _draw_names(rng, statement.variants) if (chosen if varied is None else varied) else ()
    statement = statement.varied(rng, names)
    return Case(seed, model, kind or drawn, solver, tol, statement, names, bool(large))


def _draw_names(rng: np.random.Generator, variants: tuple[str, ...]) -> tuple[str, ...]:
    count = 1 if rng.random() < 0.5 else rng.integers(2, min(len(variants), 5) + 1)
    odds = np.array([_ODDS.get(name, 1.0) for name in variants])
    return tuple(sorted(rng.choice(variants, count, replace=False, p=odds / odds.sum()).tolist()))
