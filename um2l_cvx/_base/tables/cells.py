"""What people mean by the text in a cell: a number in their spelling, a name, or nothing."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

MISSING = ("", "NA", "N/A", "#N/A", "NaN", "<NA>", "null", "None", "?", "-", ".", "–", "—")
_MISSING = {spelling.lower() for spelling in MISSING}
#: Of those, the ones that name no class and no object either. None and - may.
NO_NAME = ("", "na", "n/a", "#n/a", "nan", "<na>", "null", "?")
_TRUTH = {"true": 1.0, "false": 0.0}
_PLAIN = str.maketrans("−’．\xa0\u202f\u2009", "-'.   ")
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n", "＝", "＋", "－", "＠")
_UNIT = re.compile(r"(?<![\d.,])[$€£¥₹] ?|(?<=\d) ?[$€£¥₹%]$")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d|$)")


def _spelling(mark: str, other: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<gap>[{other} '])(?:\d{{3}}(?P=gap))*\d{{3}}"
    digits = rf"(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+"
    return re.compile(rf"[+-]?(?:{digits})(?:[eE][+-]?\d+)?")


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}


def parse_number(cell: str, mark: str) -> float:
    """The value of a cell whose decimal mark is ``mark``; NaN if it is no such number."""
    text = cell if cell.isascii() else cell.translate(_PLAIN)
    match = _SPELLINGS[mark].fullmatch(text) or _SPELLINGS[mark].fullmatch(_UNIT.sub("", text, 1))
    if match is None:
        return _TRUTH.get(text.lower(), math.nan)
    digits = match[0].replace(match["gap"], "") if match["gap"] else match[0]
    return float(digits.replace(mark, ".")) / (100 if text.endswith("%") else 1)


def possible_marks(cell: str) -> list[str]:
    """The decimal marks under which the cell is a number."""
    return [mark for mark in _SPELLINGS if not math.isnan(parse_number(cell, mark))]


def proven_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell leaves no doubt about: 0,5 does and 1,234 does not."""
    marks = (possible_marks(cell) for cell in cells if "," in cell or "." in cell)
    return {possible[0] for possible in marks if len(possible) == 1}


def is_number(cell: str) -> bool:
    return bool(_SPELLINGS["."].fullmatch(cell) or possible_marks(cell))


def unit_of(cell: str) -> str:
    """A currency or a per cent sign, if the number has one."""
    return "".join(_UNIT.findall(cell)).strip()


def are_row_names(cells: Sequence[str]) -> bool:
    return len(set(cells)) == len(cells) and all(c.isdigit() or not is_number(c) for c in cells)


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_formula(text: str) -> bool:
    """Whether a spreadsheet would run it, were it not for an apostrophe."""
    return text.lstrip("' ").startswith(_FORMULA)


def as_text(value: object) -> str:
    """One spelling for values that look the same: 1 for 1.0, single spaces, composed accents."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    text = "" if value is None or value != value else " ".join(str(value).split())
    return unicodedata.normalize("NFC", text[text.startswith("'") and is_formula(text) :])


def fold(name: object) -> str:
    """A column's name, without the differences that people do not mean."""
    return re.sub(r"[\s_-]+", "", str(name).casefold())


def near_twins(names: Iterable[str]) -> tuple[str, str] | None:
    """Two words that differ only in case or by a final point. Single letters are meant to."""
    seen: dict[str, str] = {}
    for name in names:
        twin = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if twin != name and len(name) > 1:
            return twin, name
    return None


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:20])) + (", ..." if len(names) > 20 else "")
