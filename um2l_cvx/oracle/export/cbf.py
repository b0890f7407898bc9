"""The Conic Benchmark Format, in the lowest version that has the program's cones."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from um2l_cvx.oracle.export.form import ConicForm, comments, coordinates, legend


def cbf_lines(form: ConicForm, title: str) -> Iterator[str]:
    """All variables are free scalars, and a matrix is held in its cone by a ``PSDCON``."""
    cones, n, exponents = form.cones, len(form.c), list(dict.fromkeys(form.cones.power))
    yield from comments("#", [title, *legend({name: at - 1 for name, at in form.places.items()})])
    yield from ("", "VER", "3" if cones.power else "2" if cones.exp else "1")
    if exponents:
        yield from ("", "POWCONES", f"{len(exponents)} {2 * len(exponents)}")
        yield from (str(line) for each in exponents for line in (2, each, 1 - each))
    yield from ("", "OBJSENSE", "MAX" if form.maximize else "MIN", "", "VAR", f"{n} 1", f"F {n}")
    yield from _listed("PSDCON", np.array(cones.psd))

    u, p = cones.starts["exp"][:, None], cones.starts["power"][:, None]
    before = cones.zero + cones.nonneg + sum(cones.soc)
    rows = np.r_[:before, (u + [2, 1, 0]).ravel(), (p + [0, 1, 2]).ravel()]  # noqa: RUF005
    domains = [f"{name} {m}" for name, m in (("L=", cones.zero), ("L+", cones.nonneg)) if m]
    domains += [f"Q {size}" for size in cones.soc] + ["EXP 3"] * cones.exp
    domains += [f"@{exponents.index(each)}:POW 3" for each in cones.power]
    if domains:
        yield from ("", "CON", f"{len(rows)} {len(domains)}", *domains)

    objective, G = -form.cost if form.maximize else form.cost, form.rows(form.A, form.b)
    used = np.flatnonzero(objective[1:])
    yield from _listed("OBJACOORD", used, objective[1:][used])
    yield from ("", "OBJBCOORD", repr(float(objective[0]))) if objective[0] else ()
    linear, constant = G[rows][:, 1:].tocoo(), G[:, :1][rows].tocoo()
    yield from _listed("ACOORD", linear.row, linear.col, linear.data)
    yield from _listed("BCOORD", constant.row, constant.data)

    places = [(k, *at) for k, d in enumerate(cones.psd) for at in np.transpose(np.tril_indices(d))]
    (k, i, j), G = np.reshape(places, (-1, 3)).T, G[before : before + len(places)]
    H, D = G[:, 1:].tocoo(), G[:, :1].tocoo()
    yield from _listed("HCOORD", k[H.row], H.col, i[H.row], j[H.row], H.data)
    yield from _listed("DCOORD", k[D.row], i[D.row], j[D.row], D.data)


def _listed(keyword: str, *columns: Any) -> Iterator[str]:
    if len(columns[0]):
        yield from ("", keyword, str(len(columns[0])))
        yield from coordinates(*columns)
