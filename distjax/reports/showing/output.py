"""Writes a report's folder. It replaces an earlier report there, and touches nothing else."""

import base64
import json
import re
from pathlib import Path

import jinja2

from distjax.config.errors import ConfigError
from distjax.reports.comparing.comparison import Comparison
from distjax.reports.comparing.summary import Summary
from distjax.reports.showing.figures import all_figures
from distjax.reports.showing.formats import as_csv
from distjax.reports.showing.tables import all_tables
from distjax.runs.archive import write_json

PAGE = "index.html"
RECORD = "report.json"
_REPORT_FILE = re.compile(r"index\.html|tables/[\w-]+\.(csv|tex)|figures/[\w-]+\.(pdf|png)")

_GREEK = "alpha beta gamma delta epsilon eta theta kappa lambda mu pi rho sigma tau omega"
_LATEX_ESCAPES = {
    **{char: "\\" + char for char in "&%$#_{}"},
    **{char: rf"$\{name}$" for char, name in zip("αβγδεηθκλμπρστω", _GREEK.split(), strict=True)},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "*": "{*}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}",
}  # fmt: skip
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("distjax.reports.showing"),
    autoescape=jinja2.select_autoescape(disabled_extensions=["tex"], default=True),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters["latex"] = lambda cell: str(cell).translate(str.maketrans(_LATEX_ESCAPES))
_TEMPLATES.filters["base64"] = lambda content: base64.b64encode(content).decode()


def write_report(out: Path, comparison: Comparison, summary: Summary) -> None:
    """`report.json` lists the files written, so that the next report knows which to replace."""
    files, earlier = _render(comparison, summary), _earlier_files(out)
    for name in files:
        if name not in earlier and (out / name).exists():
            raise _not_ours(out / name)
    for name in earlier:
        (out / name).unlink(missing_ok=True)
    out.mkdir(parents=True, exist_ok=True)
    write_json(out / RECORD, summary | {"report_files": list(files)})
    for name, content in files.items():
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_bytes(content)


def _render(comparison: Comparison, summary: Summary) -> dict[str, bytes]:
    tables, pictures = all_tables(comparison, summary), all_figures(comparison, summary)
    # The tables with a row for each game are long, so they follow the figures.
    by_game = [table for table in tables if table.columns[0] == "Game"]
    sections = [*(table for table in tables if table not in by_game), *pictures, *by_game]
    page, latex = map(_TEMPLATES.get_template, ("page.html", "table.tex"))
    files = {PAGE: page.render(comparison=comparison, sections=sections).encode()}
    for table in tables:
        files[f"tables/{table.name}.csv"] = as_csv(table).encode()
        files[f"tables/{table.name}.tex"] = latex.render(table=table).encode()
    for picture in pictures:
        files[f"figures/{picture.name}.png"] = picture.png
        files[f"figures/{picture.name}.pdf"] = picture.pdf
    return files


def _earlier_files(out: Path) -> list[str]:
    if not (out / RECORD).exists():
        return []
    try:
        names = json.loads((out / RECORD).read_bytes())["report_files"]
        return list(filter(_REPORT_FILE.fullmatch, names))
    except (ValueError, KeyError, TypeError):
        raise _not_ours(out / RECORD) from None


def _not_ours(path: Path) -> ConfigError:
    return ConfigError(f"{path} is not from an earlier report: choose another --out")
