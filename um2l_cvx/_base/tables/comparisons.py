"""Comparisons from a table whose column names say what each column holds: a frame, or a file."""

import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.tables.cells import fold, is_missing, quoted
from um2l_cvx._base.types import Array, BoolArray, IntArray

if TYPE_CHECKING:
    from um2l_cvx._base.tables.table import Table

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


def read_frame(X: Any, *, counted: bool = True) -> TableComparisons | None:
    """A data frame's or record array's comparisons, if its column names say how to read it.

    Unless ``counted``, counts and votes are left out, so that each row is read once as it stands.
    """
    fields = getattr(getattr(X, "dtype", None), "names", None)
    names = list(map(str, fields or getattr(X, "columns", ())))
    if len(names) < 3 or not len(X):
        return None
    import pandas as pd  # which is slow to load

    from um2l_cvx._base.tables.table import Table

    frame = pd.DataFrame(X if fields else np.asarray(X, dtype=object)).infer_objects()
    table = Table("The table", names, frame.set_axis(range(len(names)), axis=1), "row")
    odd_one_out = any(fold(name) in _ROLES["odd"] for name in names)
    return Answers(table, dict(enumerate(names)), odd_one_out, counted=counted).read()


@dataclass(frozen=True, eq=False)
class Answers:
    """Reads some columns of a table by their ``names``, in any order.

    - ``anchor, near, far``, or their synonyms;
    - ``anchor, left, right, answer``, where the answer repeats an option, names its side, or is
      one of the codes in ``coding``. If ``lenient``, a row with any other answer is left out;
    - if ``odd_one_out``: ``odd`` with the two other objects, or with all three. Each of the two is
      nearer to the other than to the odd one, which gives two triplets a row;
    - four objects, if they are named as such or known to be ``quadruplets``.

    Beside these ``count`` weighs each row. So do ``votes_near, votes_far``, of which the second
    weighs the reverse.
    """

    table: "Table"
    names: dict[int, str]
    odd_one_out: bool = False
    coding: Sequence[str] | None = None
    lenient: bool = False
    quadruplets: bool = False
    counted: bool = True

    def read(self) -> TableComparisons | None:
        """None if the names say nothing against reading the columns in order."""
        rest = [j for j, name in self.names.items() if not is_tally(name)]
        if len(plain := [j for j in rest if j not in self._all("remark")]) >= 3:
            rest = plain
        answer = None
        if self.odd_one_out:
            rows, sources = self._odd_ones(rest)
        elif self._all("odd"):
            raise InputError(
                f"{self.table.place(self._one('odd'))} marks an odd one out, and such rows are not "
                "(anchor, near, far). Ask for them to be read as odd-one-out rows (--odd-one-out)."
            )
        else:
            order, answer = self._question(rest)
            rows, sources = np.arange(len(self.table)), np.tile(order, (len(self.table), 1))
            if answer is not None:
                rows, picks = self._choices(answer, order[1:] if len(order) == 3 else order[::2])
                sources = np.where(picks[:, None] == 1, _reversed(sources[rows]), sources[rows])
            elif self.coding:
                raise InputError("There is a coding, but no answers. Name their column 'answer'.")
            elif order == list(self.names) and not all(map(self._all, _TRIPLET)):
                return None
        weights = self._counts("count")[rows] if self.counted and self._all("count") else None
        if self._voted and (self.odd_one_out or answer is not None):
            raise InputError("Votes for each side cannot stand beside a single answer.")
        if self._voted and self.counted:
            votes = self._votes(weights).ravel()
            sources = np.hstack([sources, _reversed(sources)]).reshape(-1, sources.shape[1])
            sources, rows, weights = sources[votes > 0], rows.repeat(2)[votes > 0], votes[votes > 0]
        objects = self.table.frame.to_numpy(object)[rows[:, None], sources]
        return TableComparisons(objects, weights, rows, sources)

    def _all(self, role: str) -> list[int]:
        folded = {j: fold(name) for j, name in self.names.items()}
        bare = [j for j, name in folded.items() if name in _ROLES[role]]
        ending = [j for j, name in folded.items() if _ENDING.sub("", name) in _ROLES[role]]
        return bare if role in _TALLIES else bare + ending if role == "remark" else bare or ending

    def _one(self, role: str) -> int:
        if not (found := self._all(role)):
            raise InputError(f"A column named {role!r} is needed, among {[*self.names.values()]}.")
        if len(found) > 1:
            first, second = (self.names[j] for j in found[:2])
            raise InputError(f"Both {first!r} and {second!r} could be the {role} column. Keep one.")
        return found[0]

    def _keys(self, column: int) -> NDArray[Any]:
        return np.frompyfunc(cache(_key), 1, 1)(self.table.words(column))

    def _counts(self, role: str) -> Array:
        return self.table.weights(self._one(role))

    @property
    def _voted(self) -> bool:
        return bool(self._all("votes_near") or self._all("votes_far"))

    def _votes(self, counts: Array | None) -> Array:
        votes = np.column_stack([self._counts("votes_near"), self._counts("votes_far")])
        if counts is not None and np.allclose(votes.sum(axis=1), 1):  # shares of that count
            return votes * counts[:, None]
        if counts is not None and not np.allclose(votes.sum(axis=1), counts):
            raise InputError("The votes for the two sides do not add up to the count. Keep either.")
        return votes

    def _picks(self, answer: int, options: list[int]) -> IntArray:
        """The option that each answer repeats, or names by its side or column; else -1."""
        given = self._keys(answer)
        words, picks = np.frompyfunc(str.casefold, 1, 1)(given), np.full(len(given), -1)
        sides = ("left", "right") if len(options) == 2 else ("left", "middle", "right")
        for at, j in enumerate(options):
            name = self.names[j].casefold()
            picks[(words == sides[at]) | ((words == name) & (not name.isdigit()))] = at
        for at, j in reversed(list(enumerate(options))):
            picks[given == self._keys(j)] = at
        return picks

    def _is_answer(self, column: int, options: list[int]) -> bool:
        """Whether a column of any name shows by its cells that it picks one of the options."""
        picks = self._picks(column, options)
        return bool(np.mean(picks >= 0) >= _MOST and {0, 1} <= set(picks.tolist()))

    def _choices(self, answer: int, options: list[int]) -> tuple[IntArray, IntArray]:
        """The rows that have an answer, and the option that each picks."""
        given, picks, coding = self._keys(answer), self._picks(answer, options), self.coding
        codes = {code for code in set(given) if not is_missing(code)}
        said, count = np.array([code in codes for code in given]), len(options)
        few = len(codes) <= count and all(map(str.isdigit, codes))
        if not coding and (picks[said] < 0).any() and (few or np.mean(picks[said] >= 0) < _MOST):
            if count < 3 or codes not in ({*"012"}, {*"123"}):
                example = ",".join(sorted(codes) if len(codes) == count else "012"[:count])
                raise InputError(
                    f"{self._impossible(said & (picks < 0), answer, options)} If the answers are "
                    f"codes, list the code of each option in turn (--coding {example}, or another "
                    "order), or replace each by the object or the column that was chosen."
                )
            coding = sorted(codes)  # three positions, from 0 or from 1
        if coding:
            position = {_key(code.strip()).casefold(): at for at, code in enumerate(coding)}
            if not len(position) == len(coding) == count:
                raise InputError(f"The coding needs {count} different codes, one an option.")
            picks = np.array([position.get(code.casefold(), -1) for code in given])
        if (picks < 0).any():
            fault = self._impossible(picks < 0, answer, options)
            if not (self.lenient and said.any()) or np.mean(picks[said] >= 0) < 0.5:
                raise InputError(f"{fault} Correct it, or leave such rows out (--missing drop).")
            warn(f"{fault} Rows left out for that: {np.sum(picks < 0)} of {len(picks)}.")
        return np.flatnonzero(picks >= 0), picks[picks >= 0]

    def _impossible(self, wrong: BoolArray, answer: int, options: list[int]) -> str:
        row = int(wrong.argmax())
        given, *offered = (self.table.words(j)[row] for j in (answer, *options))
        fault = f"{quoted(given)} is none of {list(self.coding or offered)}."
        return f"{self.table.place(answer, row)}: {fault}"

    def _question(self, rest: list[int]) -> tuple[list[int], int | None]:
        """The columns of the objects, and of the answer if there is one."""
        asked, ranked = all(map(self._all, _QUESTION)), all(map(self._all, _TRIPLET))
        if asked and ranked and len(self._all("anchor")) > 1:  # by number, and again by name
            head = min(self._all("anchor"), key=lambda j: fold(self.names[j]) != "head")
            return [head, self._one("near"), self._one("far")], None
        if asked and self._all("answer"):  # a log, whose further columns are expected
            return [self._one(role) for role in _QUESTION], self._one("answer")
        nearer = self._all("near") if ranked or len(rest) == 3 else []  # as "winner" may be
        answers = [j for j in self._all("answer") if j not in nearer]
        answer = answers[0] if len(answers) == 1 else None
        rest = [j for j in rest if j != answer]
        order = (named := self._roles(rest)) or rest
        spare = [j for j in rest if j not in order] if named else rest[3:]
        if answer is None and len(spare) == 1 and self._is_answer(spare[0], order[1:3]):
            return order[:3], spare[0]
        if named and spare and not self._voted:
            raise InputError(
                f"{self.table.place(spare[0], 0)}: this column is no part of a comparison. If it "
                "holds the answers, name it 'answer'. If it holds something else, delete it, or "
                "name it 'skip' in --columns."
            )
        if not (len(order) == 3 or (len(order) == 4 and self._are_four(order))):
            raise InputError(
                f"{self.table.path}: the names {[self.names[j] for j in order]} do not say what "
                "these columns hold. Rename them, or list their roles with --columns: "
                "anchor,near,far; or anchor,left,right,answer; or a,b,c,d for quadruplets; and "
                "skip for any other."
            )
        told = named or self._all("anchor") == order[:1] or len(order) == 4
        if answer is not None and not told and not self._is_answer(answer, order[1:]):
            raise InputError(
                f"{self.table.place(answer, 0)}: the names do not say the question. If this marks "
                "the odd one out, name it 'odd' (--odd-one-out). If it picks one of two options, "
                "name the others anchor, left and right (--columns), and give any codes (--coding)."
            )
        return order, answer

    def _are_four(self, columns: list[int]) -> bool:
        """Whether the names are a quadruplet's, and no one column is as poor as answers are."""
        words = [fold(self.names[j]) for j in columns]
        pairs = all(are_placeholders(pair) for pair in (words[:2], words[2:]))
        pairs = pairs and words[0][:-1] not in (words[2][:-1], *_ROLES["far"])
        least, second, *_ = sorted(len(set(self._keys(j))) for j in columns)
        poor = least <= 3 < 2 * least + 1 < second
        return self.quadruplets or ((pairs or are_placeholders(words)) and not poor)

    def _roles(self, rest: list[int]) -> list[int] | None:
        """The columns of the anchor and of the two options, if the names tell."""
        for roles in _TRIPLET, _QUESTION:
            if all(set(self._all(role)) & set(rest) for role in roles):
                return [self._one(role) for role in roles]
        found = dict(enumerate(map(self._all, _TRIPLET)))
        named = {at: each[0] for at, each in found.items() if len(each) == 1 and each[0] in rest}
        if len(rest) != 3 or all(rest[at] == j for at, j in named.items()):
            return None
        if len(others := [j for j in rest if j not in named.values()]) > 1:
            raise InputError(
                f"The columns {[self.names[j] for j in rest]} are not in the order anchor, near, "
                "far, and their names do not say which is which. Give them those three names."
            )
        return [named.get(at, others[0]) for at in range(3)]

    def _odd_ones(self, rest: list[int]) -> tuple[IntArray, IntArray]:
        """Each row twice: the columns of the two alike objects in turn, and then of the odd one."""
        odd = self._one("answer" if self._all("answer") and not self._all("odd") else "odd")
        others, rows = [j for j in rest if j != odd], np.arange(len(self.table))
        if len(others) == 2:
            sources = np.tile([*others, odd], (len(rows), 1))
        elif len(others) == 3:
            rows, picks = self._choices(odd, others)
            sources = np.array(others)[[[1, 2, 0], [0, 2, 1], [0, 1, 2]]][picks]
        else:
            raise InputError(
                f"Beside {self.names[odd]!r} there must be the two other objects, or all three, "
                f"but there are {len(others)} columns. Leave the rest out."
            )
        return rows.repeat(2), np.hstack([sources, sources[:, [1, 0, 2]]]).reshape(-1, 3)


def _key(text: str) -> str:
    """7.0 is 7."""
    return re.sub(r"^(-?\d+)\.0*$", r"\1", text)


def _reversed(rows: IntArray) -> IntArray:
    return rows[:, [0, 2, 1] if rows.shape[1] == 3 else [2, 3, 0, 1]]
