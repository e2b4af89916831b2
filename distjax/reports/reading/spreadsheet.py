"""Reads a CSV file of `agent,game,seed,frames,score`, as people and spreadsheets save it."""

import csv
import functools
import io
import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from distjax.config.errors import ConfigError
from distjax.config.games import find_game
from distjax.reports.curve import Curve, Series, plain_name, split_environment
from distjax.reports.notes import Notes, listed
from distjax.reports.reading.numerals import decimal_marks, read_number

MAX_BYTES = 50_000_000
LINES_ABOVE_THE_HEADER = 50
COLUMNS = ("agent", "game", "seed", "frames", "score")
_SYNONYMS = {
    "algorithm": "agent", "method": "agent", "env": "game", "environment": "game", "run": "seed",
    "frame": "frames", "return": "score", "agents": "agent", "games": "game", "seeds": "seed",
    "scores": "score",
}  # fmt: skip
_NO_SCORE = ("", "-", "nan", "na", "n/a", "#n/a", "null", "none")

Spellings = dict[tuple[str, str], str]


class Line(NamedTuple):
    """A row's line number, and its cells."""

    number: int
    agent: str
    game: str
    seed: str
    frames: str
    score: str
    protocol: str


def read_csv(path: Path, notes: Notes, spellings: Spellings) -> list[Curve]:
    """A row that is left out gets a note, and one that could be misread is an error.

    `spellings` remembers how each name was first spelt, across all the files of a report.
    """
    if path.stat().st_size > MAX_BYTES:
        raise ConfigError(f"{path} is over {MAX_BYTES // 10**6} MB: keep fewer points of each run")
    try:
        text = path.read_text(encoding="utf-8-sig")
        delimiter, header_line, header = _find_header(text)
        lines = list(_lines(text, delimiter, header_line, header))
        if unscored := [line.number for line in lines if line.score.lower() in _NO_SCORE]:
            notes.append(f"Left out: {path} has no score on line {listed(unscored)}.")
        lines = [line for line in lines if line.score.lower() not in _NO_SCORE]
        return _curves(lines, _decimal_mark(lines, delimiter), str(path), notes, spellings)
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    except (ConfigError, csv.Error) as error:
        raise ConfigError(f"{path}: {error}") from None


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader)


def _titles(row: list[str]) -> list[str]:
    titles = [plain_name(cell).lower() for cell in row]
    return [name if _SYNONYMS.get(name) in titles else _SYNONYMS.get(name, name) for name in titles]


def _find_header(text: str) -> tuple[str, int, list[str]]:
    """The delimiter, line number and titles of the early row that names the most columns."""
    candidates = (
        (delimiter, number, _titles(row))
        for delimiter in ",;\t|"
        for number, row in itertools.islice(_rows(text, delimiter), LINES_ABOVE_THE_HEADER)
    )
    best = max(candidates, key=lambda row: len({*COLUMNS} & {*row[2]}), default=(",", 0, []))
    if missing := " or ".join(column for column in COLUMNS if column not in best[2]):
        raise ConfigError(f"no column is named {missing}; the header must have {','.join(COLUMNS)}")
    if repeated := [column for column in COLUMNS if best[2].count(column) > 1]:
        raise ConfigError(f"two columns could be the {repeated[0]}: rename one")
    return best


def _lines(text: str, delimiter: str, header_line: int, header: list[str]) -> Iterator[Line]:
    width = max(place for place, title in enumerate(header) if title) + 1
    places = [header.index(name) if name in header else width for name in Line._fields[1:]]
    tidy = functools.cache(plain_name)
    for number, row in _rows(text, delimiter):
        if number <= header_line:
            continue
        cells = list(map(tidy, row))
        if any(cells[width:]):
            raise ConfigError(
                f"line {number} has more cells than the header: quote what holds a {delimiter!r}"
            )
        cells += [""] * (width + 1 - len(cells))
        line = Line(number, *(cells[place] for place in places))
        is_header = line.seed.isalpha() and _titles(row)[:width] == header[:width]
        if is_header or not any(line[1:]):
            continue
        if empty := [column for column in COLUMNS[:-1] if not getattr(line, column)]:
            raise ConfigError(f"line {number} has no {empty[0]}: fill it in, or delete the line")
        yield line


def _decimal_mark(lines: list[Line], delimiter: str) -> str | None:
    """The file's decimal mark, or None if no number shows which it is."""
    texts = dict.fromkeys(text for line in lines for text in (line.score, line.frames))
    needed = decimal_marks(texts)
    if len(needed) == 2:
        raise ConfigError(f"{needed['.']} and {needed[',']} use . and , in opposite ways")
    if needed:
        return next(iter(needed))
    for line in lines:
        is_usual = delimiter != ";" and "," not in line.score
        if not is_usual and read_number(line.score, ".") != read_number(line.score, ","):
            raise ConfigError(
                f"line {line.number}: does {line.score} have thousands or decimals? Write the "
                "scores without thousands, or with another number of decimals than three"
            )
    return None


def _curves(
    lines: list[Line], mark: str | None, source: str, notes: Notes, spellings: Spellings
) -> list[Curve]:
    if not lines:
        raise ConfigError("there are no scores under the header")
    games = {name: split_environment(name)[1] for name in {line.game for line in lines}}
    sticky_names = {name for name in games if (atari := find_game(name)) and atari[1]}
    numbered = {line.agent for line in lines if line.seed.isdecimal()}

    @functools.cache
    def first_spelling(column: str, name: str) -> str:
        return spellings.setdefault((column, unicodedata.normalize("NFKC", name).casefold()), name)

    runs: dict[tuple[str, str, str, str], dict[float, tuple[float, int]]] = defaultdict(dict)
    for line in lines:
        agent = first_spelling("agent", line.agent)
        game = first_spelling("game", games[line.game])
        if line.agent in numbered and not re.search(r"\d", line.seed):
            raise ConfigError(f"line {line.number}: {line.seed!r} is no seed; delete summary rows")
        seed = re.sub(r"^0*(\d+)([.,]0*)?$", r"\1", line.seed)
        frames, score = _frames(line, mark), read_number(line.score, mark or ".")
        if score is None or abs(score) > 1e30:
            raise ConfigError(f"line {line.number}: the score {line.score!r} is not a number")
        points = runs[agent, game, seed, line.protocol.lower()]
        earlier, where = points.setdefault(frames, (score, line.number))
        if earlier != score:
            raise ConfigError(
                f"lines {where} and {line.number} give two scores for {agent} on {game}, "
                f"seed {seed}, at {line.frames} frames"
            )
    if sticky := [line.game for line in lines if line.game in sticky_names and not line.protocol]:
        notes.append(
            f"{source} has names such as {sticky[0]}, which in Gymnasium means sticky actions. "
            "A report takes the protocol only from a protocol column."
        )
    return [
        Curve(agent, game, seed, source, _series(points), {"protocol": protocol or None}, "CSV")
        for (agent, game, seed, protocol), points in runs.items()
    ]


def _frames(line: Line, mark: str | None) -> float:
    # A count has no decimals, so the mark in 400.000 is for thousands unless the file says not.
    mark = mark or ("," if "." in line.frames else ".")
    for frames in (read_number(line.frames, one) for one in (mark, *".,")):
        if frames is not None and 0 <= frames < 1e18 and abs(frames - round(frames)) < 1e-4:
            return round(frames)
    raise ConfigError(
        f"line {line.number}: frames must be a whole count such as 2000000 or 2M, "
        f"not {line.frames!r}"
    )


def _series(points: dict[float, tuple[float, int]]) -> Series:
    frames = sorted(points)
    return Series(np.array(frames, float), None, np.array([points[at][0] for at in frames]))
