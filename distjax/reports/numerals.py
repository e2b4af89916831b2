"""Numbers as spreadsheets write them: 1,234.5 or 1.234,5."""

import math
import re
import unicodedata
from collections.abc import Iterable

from distjax.config.values import SUFFIXES

_TIDY = str.maketrans({"−": "-", "–": "-", "’": "'"})
_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"([-+]?)([1-9]\d{{0,2}}(?:[{group} '_]\d{{3}})+|\d*)(?:[{mark}](\d*))?"
        r"(e[-+]?\d{1,3})? ?([kmbg]?)",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}


def read_number(text: str, mark: str) -> float | None:
    """The finite number that `text` is if `mark` is the decimal mark, or None."""
    match = _BY_DECIMAL_MARK[mark].fullmatch(
        unicodedata.normalize("NFKC", text).translate(_TIDY).lower()
    )
    if not match or not (match[2] or match[3]):
        return None
    sign, whole, fraction, exponent, suffix = match.groups("")
    digits = re.sub(r"\D", "", whole)
    number = float(f"{sign}0{digits}.{fraction}{exponent}") * SUFFIXES[suffix]
    return number if math.isfinite(number) else None


def decimal_marks(texts: Iterable[str]) -> dict[str, str]:
    """The marks that some text needs, as 2,5 needs a comma, each with the first such text."""
    needed: dict[str, str] = {}
    for text in texts:
        fitting = [mark for mark in ".," if read_number(text, mark) is not None]
        if len(fitting) == 1:
            needed.setdefault(fitting[0], text)
    return needed
