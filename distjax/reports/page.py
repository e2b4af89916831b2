"""The report as one HTML page that needs no other file."""

import base64
from html import escape

from distjax.reports.canvas import Picture
from distjax.reports.table import Cell, Number, Table, as_text

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2330; background: #fff; margin: 0 }
main { max-width: 1100px; margin: auto; padding: 1rem 1.5rem 4rem }
h2 { font-size: 1.2rem; margin: 2.4rem 0 0 }
h2, li, p { overflow-wrap: anywhere }
h2 + p { color: #566070; margin: .2rem 0 .7rem }
nav { columns: 3 18rem; font-size: .9rem }
nav a { display: block; color: #1a5fb4; text-decoration: none }
ul { background: #fff8e5; border-left: 4px solid #e5a50a; padding: .7rem 1rem .7rem 2rem }
img { max-width: 100% }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .8rem; text-align: right; vertical-align: top }
td + td { white-space: nowrap }
th { border-bottom: 2px solid #1c2330 }
th:first-child, td:first-child { text-align: left }
tr:nth-child(even) td { background: #f4f6f9 }
small { display: block; color: #566070 }
"""
# The tables with a row for each game are long, so they follow the figures.
_BY_GAME = "Game"


def as_html(headline: str, notes: list[str], tables: list[Table], pictures: list[Picture]) -> str:
    """What was compared comes first, then the aggregates, the figures and each game's numbers."""
    parts: list[Table | Picture] = [table for table in tables if table.columns[0] != _BY_GAME]
    parts += [*pictures, *(table for table in tables if table.columns[0] == _BY_GAME)]
    links = "".join(f'<a href="#{n}">{escape(part.title)}</a>' for n, part in enumerate(parts))
    remarks = "".join(f"<li>{escape(note)}</li>" for note in notes)
    sections = "\n".join(
        f'<h2 id="{n}">{escape(part.title)}</h2><p>{escape(part.caption)}</p>'
        + (_table(part) if isinstance(part, Table) else _picture(part))
        for n, part in enumerate(parts)
    )
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>distjax report</title><style>{_STYLE}</style></head>\n"
        f"<body><main><h1>distjax report</h1><p>{escape(headline)}</p>"
        f"{remarks and f'<ul>{remarks}</ul>'}<nav>{links}</nav>\n{sections}\n"
        "</main></body></html>\n"
    )


def _table(table: Table) -> str:
    header = "".join(f"<th>{escape(title)}</th>" for title in table.columns)
    rows = "\n".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in table.rows)
    return f'<div class="wide"><table><tr>{header}</tr>\n{rows}</table></div>'


def _cell(cell: Cell) -> str:
    if isinstance(cell, Number) and cell.interval:
        return f"<td>{cell.text} <small>{cell.interval_text}</small></td>"
    return f"<td>{escape(as_text(cell))}</td>"


def _picture(picture: Picture) -> str:
    data = base64.b64encode(picture.png).decode()
    return f'<img alt="{escape(picture.title)}" src="data:image/png;base64,{data}">'
