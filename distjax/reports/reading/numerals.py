"""Reads numbers as spreadsheets write them: 1,234.5 or 1.234,5."""

import math
import re
import unicodedata
from collections.abc import Iterable

from distjax.config.values import SUFFIXES

_TO_ASCII = str.maketrans({"−": "-", "–": "-", "’": "'"})
_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"([-+]?)([1-9]\d{{0,2}}(?:[{group} '_]\d{{3}})+|\d*)(?:[{mark}](\d*))?"
        r"(e[-+]?\d{1,3})? ?([kmbg]?)",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}


def read_number(text: str, mark: str) -> float | None:
    """`text` as a finite number, with `mark` as the decimal mark, or None if it is not one."""
    text = unicodedata.normalize("NFKC", text).translate(_TO_ASCII).lower()
    match = _BY_DECIMAL_MARK[mark].fullmatch(text)
    if not match or not (match[2] or match[3]):
        return None
    sign, whole, fraction, exponent, suffix = match.groups("")
    digits = re.sub(r"\D", "", whole)
    number = float(f"{sign}0{digits}.{fraction}{exponent}") * SUFFIXES[suffix]
    return number if math.isfinite(number) else None


def decimal_marks(texts: Iterable[str]) -> dict[str, str]:
    """Each decimal mark that some text requires (2,5 requires a comma), with an example."""
    needed: dict[str, str] = {}
    for text in texts:
        fitting = [mark for mark in ".," if read_number(text, mark) is not None]
        if len(fitting) == 1:
            needed.setdefault(fitting[0], text)
    return needed
