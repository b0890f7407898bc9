"""Comparisons from a table whose column names say what each column holds: a frame, or a file."""

import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from um2l_cvx._base.cells import fold, is_missing
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.types import Array, ArrayLike, IntArray

#: The headers of each role, in lower case and without spaces, hyphens or underscores.
_ROLES = {
    "anchor": ("anchor", "head", "reference", "ref", "query", "center", "centre"),
    "near": ("near", "nearer", "closer", "winner", "chosen", "positive", "similar"),
    "far": ("far", "farther", "further", "loser", "rejected", "negative", "dissimilar"),
    "left": ("left",),
    "right": ("right",),
    "answer": ("winner", "answer", "choice", "chosen", "selected", "resp", "response"),
    "odd": ("odd", "oddoneout"),
    "count": ("count", "counts", "votes", "weight", "weights"),
    "votes_near": ("votesnear", "votesleft", "leftvote", "leftvotes"),
    "votes_far": ("votesfar", "votesright", "rightvote", "rightvotes"),
    "remark": (
        *("subject", "subj", "participant", "worker", "rater", "annotator", "user", "puid"),
        *("id", "trial", "session", "block", "part", "split", "rt", "timestamp"),
    ),
}
_TALLIES = ("count", "votes_near", "votes_far")
_TRIPLET, _QUESTION = ("anchor", "near", "far"), ("anchor", "left", "right")
#: A role's name may end so, as in ``ref_path``, where no column has the bare name.
_ENDING = re.compile(r"(id|idx|index|name|path|file|filename|url|image|img|item|object)$")
#: The names that mark a line as the header. "left" and "right" do not: answers are spelt so too.
HEADERS = tuple(name for name in chain(*_ROLES.values()) if name not in ("left", "right"))
_MOST = 0.8  # of the answers must repeat an option, for the others to count as mistakes

#: Says where a cell is, for a message, given the numbers of its row and column.
Place: TypeAlias = Callable[[int, int], str]


@dataclass(frozen=True, eq=False)
class TableComparisons:
    """What a table says. A row of the table may give two comparisons, or none."""

    objects: NDArray[Any]  # the cells as they came: rows of (anchor, near, far), or quadruplets
    weights: Array | None  # one a comparison, if the table has counts or votes
    rows: IntArray  # the row of the table that each comparison came from
    columns: IntArray  # the column that each entry of ``objects`` came from


def is_tally(name: object) -> bool:
    """Whether a column of this name holds counts or votes."""
    return any(fold(name) in _ROLES[role] for role in _TALLIES)


def are_placeholders(names: Sequence[object]) -> bool:
    """Whether these only count the columns, as ``i, j, k`` and ``item1, item2, item3`` do."""
    words = [fold(name) for name in names]
    stem, ends = words[0][:-1], "".join(word[-1:] for word in words)
    counts = ends in string.ascii_lowercase or ends in "0123" or ends in "1234"
    return counts and len(ends) == len(words) and all(word[:-1] == stem for word in words)


def read_by_name(
    names: Sequence[object],
    columns: Sequence[ArrayLike],
    *,
    odd_one_out: bool = False,
    coding: Sequence[str] | None = None,
    lenient: bool = False,
    quadruplets: bool = False,
    place: Place | None = None,
) -> TableComparisons | None:
    """The comparisons in a table, or ``None`` if its names say nothing against reading in order.

    The columns may come in any order, and their cells may be numbers or text:

    - ``anchor, near, far``, or their synonyms;
    - ``anchor, left, right, answer``, where the answer repeats an option, names its side, or is
      one of the codes in ``coding``. If ``lenient``, a row with any other answer is left out;
    - if ``odd_one_out``: ``odd`` with the two other objects, or with all three. Each of the two is
      nearer to the other than to the odd one, which gives two triplets a row;
    - four objects, if they are named as such or known to be ``quadruplets``.

    Beside these ``count`` weighs each row. So do ``votes_near, votes_far``, of which the second
    weighs the reverse.
    """
    table = _Table(names, columns, place, coding, lenient)
    rest = [j for j, name in enumerate(names) if not is_tally(name)]
    if len(plain := [j for j in rest if j not in table.all("remark")]) >= 3:
        rest = plain
    voted = bool(table.all("votes_near") or table.all("votes_far"))
    answer = None
    if odd_one_out:
        rows, sources = _odd_one_out(table, rest)
    elif table.all("odd"):
        raise InputError(
            f"The column {names[table.one('odd')]!r} marks an odd one out, and such rows are not "
            "(anchor, near, far). Ask for them to be read as odd-one-out rows (--odd-one-out)."
        )
    else:
        order, answer = _question(table, rest, voted, quadruplets)
        rows, sources = np.arange(len(table.cells)), np.tile(order, (len(table.cells), 1))
        if answer is not None:
            rows, picks = table.choices(answer, order[1:] if len(order) == 3 else order[::2])
            sources = np.where(picks[:, None] == 1, _reversed(sources[rows]), sources[rows])
        elif coding:
            raise InputError("There is a coding, but no answers. Name their column 'answer'.")
        elif order == list(range(len(names))) and not all(map(table.all, _TRIPLET)):
            return None
    weights = table.counts("count")[rows] if table.all("count") else None
    if voted:
        votes = np.column_stack([table.counts("votes_near"), table.counts("votes_far")])
        if odd_one_out or answer is not None:
            raise InputError("Votes for each side cannot stand beside a single answer.")
        if weights is not None and np.allclose(votes.sum(axis=1), 1):  # shares of that count
            votes *= weights[:, None]
        elif weights is not None and not np.allclose(votes.sum(axis=1), weights):
            raise InputError("The votes for the two sides do not add up to the count. Keep either.")
        sources = np.hstack([sources, _reversed(sources)]).reshape(-1, sources.shape[1])
        cast = votes.ravel() > 0
        sources, rows, weights = sources[cast], rows.repeat(2)[cast], votes.ravel()[cast]
    return TableComparisons(table.cells[rows[:, None], sources], weights, rows, sources)


def read_frame(table: ArrayLike, *, counted: bool = True) -> TableComparisons | None:
    """A data frame's or record array's comparisons, if its column names say how to read it.

    Unless ``counted``, counts and votes are left out, so that each row is read once as it stands.
    """
    fields = getattr(getattr(table, "dtype", None), "names", None)
    names = list(fields or getattr(table, "columns", ()))
    if len(names) < 3 or not len(table):
        return None
    columns = list([table[name] for name in names] if fields else np.asarray(table, dtype=object).T)
    if not counted:  # even votes, of which one is cast
        ones = {
            name: float(fold(name) not in _ROLES["votes_far"]) for name in names if is_tally(name)
        }
        columns = [
            np.full(len(table), ones[n]) if n in ones else c
            for n, c in zip(names, columns, strict=True)
        ]
    odd_one_out = any(fold(name) in _ROLES["odd"] for name in names)
    return read_by_name(names, columns, odd_one_out=odd_one_out)


class _Table:
    def __init__(
        self,
        names: Sequence[object],
        columns: Sequence[ArrayLike],
        place: Place | None,
        coding: Sequence[str] | None,
        lenient: bool,
    ) -> None:
        self.names, self.coding, self.lenient = names, coding, lenient
        self.cells = np.column_stack([np.asarray(column, dtype=object) for column in columns])
        self.place: Place = place or (lambda row, j: f"Row {row}, column {names[j]!r}")
        self.keys = cache(self._keys)

    def _keys(self, column: int) -> NDArray[Any]:
        key = cache(_key)
        return np.array([key(str(cell)) for cell in self.cells[:, column]], dtype=object)

    def all(self, role: str) -> list[int]:
        bare = [j for j, name in enumerate(self.names) if fold(name) in _ROLES[role]]
        ending = [j for j, n in enumerate(self.names) if _ENDING.sub("", fold(n)) in _ROLES[role]]
        return bare if role in _TALLIES else bare + ending if role == "remark" else bare or ending

    def one(self, role: str) -> int:
        found = self.all(role)
        if not found:
            raise InputError(f"A column named {role!r} is needed, among {list(self.names)}.")
        if len(found) > 1:
            first, second = (self.names[j] for j in found[:2])
            raise InputError(f"Both {first!r} and {second!r} could be the {role} column. Keep one.")
        return found[0]

    def counts(self, role: str) -> Array:
        column = self.one(role)
        values = np.array([_number(cell) for cell in self.cells[:, column]], dtype=float)
        for row in np.flatnonzero(~(np.isfinite(values) & (values >= 0)))[:1]:
            cell = self.cells[row, column]
            raise InputError(f"{self.place(row, column)}: {cell!r} is not a count of 0 or more.")
        return values

    def picks(self, answer: int, options: list[int]) -> IntArray:
        """The option that each answer repeats, or names by its side or column; else -1."""
        given = self.keys(answer)
        words = np.array([word.casefold() for word in given], dtype=object)
        picks = np.full(len(given), -1)
        for at, j in enumerate(options):
            sides = ("left", "right") if len(options) == 2 else ("left", "middle", "right")
            name = str(self.names[j]).casefold()
            picks[(words == sides[at]) | ((words == name) & (not name.isdigit()))] = at
        for at, j in reversed(list(enumerate(options))):
            picks[given == self.keys(j)] = at
        return picks

    def is_answer(self, column: int, options: list[int]) -> bool:
        """Whether a column of any name shows by its cells that it picks one of the options."""
        picks = self.picks(column, options)
        return bool(np.mean(picks >= 0) >= _MOST and {0, 1} <= set(picks.tolist()))

    def choices(self, answer: int, options: list[int]) -> tuple[IntArray, IntArray]:
        """The rows that have an answer, and the option that each picks."""
        given, picks, coding = self.keys(answer), self.picks(answer, options), self.coding
        codes = {code for code in set(given) if not is_missing(code)}
        said = np.array([code in codes for code in given])
        few = len(codes) <= len(options) and all(map(str.isdigit, codes))
        if not coding and (picks[said] < 0).any() and (few or np.mean(picks[said] >= 0) < _MOST):
            if len(options) < 3 or codes not in ({*"012"}, {*"123"}):
                row = int(np.argmax(said & (picks < 0)))
                example = ",".join(
                    sorted(codes) if len(codes) == len(options) else "012"[: len(options)]
                )
                raise InputError(
                    f"{self._impossible(row, answer, options)} If the answers are codes, list the "
                    f"code of each option in turn (--coding {example}, or another order), or "
                    "replace each by the object or the column that was chosen."
                )
            coding = sorted(codes)  # three positions, from 0 or from 1
        if coding:
            known = [_key(code.strip()).casefold() for code in coding]
            if len(set(known)) != len(known) or len(known) != len(options):
                raise InputError(f"The coding needs {len(options)} different codes, one an option.")
            position = {code: at for at, code in enumerate(known)}
            picks = np.array([position.get(code.casefold(), -1) for code in given])
        for row in np.flatnonzero(picks < 0)[:1].tolist():
            fault = self._impossible(row, answer, options)
            if not self.lenient or np.mean(picks[said] >= 0) < 0.5:
                raise InputError(f"{fault} Correct it, or leave such rows out (--missing drop).")
            warn(f"{fault} Rows left out for that: {np.sum(picks < 0)} of {len(picks)}.")
        return np.flatnonzero(picks >= 0), picks[picks >= 0]

    def _impossible(self, row: int, answer: int, options: list[int]) -> str:
        offered = list(self.coding or self.cells[row, options])
        return f"{self.place(row, answer)}: {self.cells[row, answer]!r} is none of {offered}."


def _number(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError):
        return np.nan


def _key(text: str) -> str:
    """7.0 is 7."""
    return re.sub(r"^(-?\d+)\.0*$", r"\1", text)


def _reversed(rows: IntArray) -> IntArray:
    return rows[:, [0, 2, 1] if rows.shape[1] == 3 else [2, 3, 0, 1]]


def _question(
    table: _Table, rest: list[int], voted: bool, quadruplets: bool
) -> tuple[list[int], int | None]:
    """The columns of the objects, and of the answer if there is one."""
    names, asked = table.names, all(map(table.all, _QUESTION))
    ranked = all(map(table.all, _TRIPLET))
    if asked and ranked and len(table.all("anchor")) > 1:  # by number, and again by name
        head = min(table.all("anchor"), key=lambda j: fold(names[j]) != "head")
        return [head, table.one("near"), table.one("far")], None
    if asked and table.all("answer"):  # a log, whose further columns are expected
        return [table.one(role) for role in _QUESTION], table.one("answer")
    answers = [
        j
        for j in table.all("answer")
        if not (j in table.all("near") and (ranked or len(rest) == 3))
    ]
    answer = answers[0] if len(answers) == 1 else None
    rest = [j for j in rest if j != answer]
    named = _roles(table, rest)
    order = named or rest
    spare = [j for j in rest if j not in order] if named else rest[3:]
    if answer is None and len(spare) == 1 and table.is_answer(spare[0], order[1:3]):
        return order[:3], spare[0]
    if named and spare and not voted:
        raise InputError(
            f"{table.place(0, spare[0])}: this column is no part of a comparison. If it holds the "
            "answers, name it 'answer'. If it holds something else, delete it, or name it 'skip' "
            "in --columns."
        )
    if len(order) not in (3, 4) or (
        len(order) == 4 and not (quadruplets or _are_four(table, order))
    ):
        raise InputError(
            f"{table.place(0, order[-1])}: the names {[names[j] for j in order]} do not say what "
            "these columns hold. Rename them, or list their roles with --columns: anchor,near,far; "
            "or anchor,left,right,answer; or a,b,c,d for quadruplets; and skip for any other."
        )
    told = named or table.all("anchor") == order[:1] or len(order) == 4
    if answer is not None and not told and not table.is_answer(answer, order[1:]):
        raise InputError(
            f"{table.place(0, answer)}: the names do not say what was asked. If this marks the odd "
            "one out, name it 'odd' (--odd-one-out). If it picks one of two options, name the "
            "others anchor, left and right (--columns), and give any codes (--coding)."
        )
    return order, answer


def _are_four(table: _Table, columns: list[int]) -> bool:
    """Whether the names are those of a quadruplet, and no one column is as poor as answers are."""
    words = [fold(table.names[j]) for j in columns]
    pairs = all(are_placeholders(pair) for pair in (words[:2], words[2:]))
    pairs = pairs and words[0][:-1] != words[2][:-1] and words[0][:-1] not in _ROLES["far"]
    sizes = sorted(len(set(table.keys(j))) for j in columns)
    return (pairs or are_placeholders(words)) and not sizes[0] <= 3 < 2 * sizes[0] + 1 < sizes[1]


def _roles(table: _Table, rest: list[int]) -> list[int] | None:
    """The columns of the anchor and of the two options, if the names tell."""
    for roles in _TRIPLET, _QUESTION:
        if all(set(table.all(role)) & set(rest) for role in roles):
            return [table.one(role) for role in roles]
    named = {role: table.one(role) for role in _TRIPLET if len(table.all(role)) == 1}
    named = {role: j for role, j in named.items() if j in rest}
    if len(rest) != 3 or all(rest[_TRIPLET.index(role)] == j for role, j in named.items()):
        return None
    others = [j for j in rest if j not in named.values()]
    if len(others) > 1:
        raise InputError(
            f"The columns {[table.names[j] for j in rest]} are not in the order anchor, near, far, "
            "and their names do not say which is which. Give them those three names."
        )
    return [named.get(role, others[0]) for role in _TRIPLET]


def _odd_one_out(table: _Table, rest: list[int]) -> tuple[IntArray, IntArray]:
    """Each row twice, with the columns of the two alike objects in turn and then of the odd one."""
    odd = table.one("answer" if table.all("answer") and not table.all("odd") else "odd")
    others, rows = [j for j in rest if j != odd], np.arange(len(table.cells))
    if len(others) == 2:
        sources = np.tile([*others, odd], (len(rows), 1))
    elif len(others) == 3:
        rows, picks = table.choices(odd, others)
        sources = np.array(others)[[[1, 2, 0], [0, 2, 1], [0, 1, 2]]][picks]
    else:
        raise InputError(
            f"Beside {table.names[odd]!r} there must be the two other objects, or all three, but "
            f"there are {len(others)} columns. Leave the rest out."
        )
    return rows.repeat(2), np.hstack([sources, sources[:, [1, 0, 2]]]).reshape(-1, 3)
