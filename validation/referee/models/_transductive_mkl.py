"""Transductive MKL. Its SVM is enclosed as GMKL's is. The kernels and ridge are the problem's."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

import um2l_cvx as um
from validation.referee._exact import Array, Exact, Interval, exact, is_definite, number, rounded
from validation.referee._tables import Table, pick
from validation.referee.models._gmkl import GMKL
from validation.referee.models._statement import Weight, one_of


class TransductiveMKL(GMKL):
    model = um.TransductiveMKLProblem
    options: ClassVar = {
        "nonnegative": one_of(False, False, True),
        "C": Weight(0.1, 1e2, extremes=(1e-8, 1e4, 1e6, 1e8, 1e12)),
        "trace": Weight(1, 100, extremes=(1e-8, 1.0, 1.0, 1e8)),
    }
    like = "gmkl"

    @classmethod
    def disguise(cls, rng: Generator, table: Table, posed: dict[str, Any]) -> dict[str, Any]:
        chosen = pick(rng, ([0, 1, 2, 3], [0, 1, 2, 3], [0, 1, 3], [0, 2, 2, 3]))
        posed = pick(rng, (posed, GMKL.pose(rng, table) | {"y": posed["y"]}))  # on raw columns
        return {"kernels": posed["kernels"][chosen]}

    def cannot_be_zero(self) -> bool:
        return True

    @cached_property
    def hinges(self) -> tuple[Array, Exact, Exact]:
        signs = exact(self.arguments["y"][self.arguments["y"] != 0])
        return np.arange(len(signs)), signs, signs * signs

    def _kernel(self, w: Exact) -> Exact:
        K = sum(each * kernel for each, kernel in zip(w, self.kernels, strict=True))
        return K + np.eye(len(K), dtype=object) * number(self.problem.ridge)

    def _scale(self, x: Array) -> Any:
        return number(self.arguments["trace"]) / (exact(x) @ np.trace(self.kernels, 0, 1, 2))

    def feasible(self, x: Array) -> Exact:
        w = exact(x) * self._scale(x)
        inside = x.min() >= 0 if self.arguments["nonnegative"] else is_definite(self._kernel(w))
        assert inside, "a point that the problem calls feasible is not"
        return w

    def misses(self, x: Array) -> Iterator[str]:
        terms = exact(x) * np.trace(self.kernels, 0, 1, 2)
        if abs(terms.sum() - number(self.arguments["trace"])) > number(1e-14) * abs(terms).sum():
            yield "its trace is wrong"

    def score(self, x: Exact) -> Interval:
        known = self.arguments["y"] != 0
        K, hint = self._kernel(x)[np.ix_(known, known)], self.problem.svm(rounded(x))[0][known]
        points = [exact(hint)]
        with suppress(ZeroDivisionError):  # the equations may be singular
            points.append(self._polished(K, hint))
        return Interval(max(self._dual(K, b) for b in points), self._least_primal(K, points))
