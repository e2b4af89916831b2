"""What all figures share: a grid of panels, the agents' colours, a legend and the time axis."""

import io
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from distjax.reports.curve import Axis
from distjax.runtime.display import count

STYLE: Any = {
    "text.parse_math": False,  # a $ in a user's name must not start a formula
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # placing each title automatically would take a third of the time
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "pdf.fonttype": 42,
}
WIDTH = 12.0
DOTS_PER_INCH = 110
INCHES_PER_LETTER = 0.075
LONGEST_LABEL = 60


class Picture(NamedTuple):
    """A finished figure. `name` is the stem of its files."""

    name: str
    title: str
    caption: str
    png: bytes
    pdf: bytes


class Canvas:
    """A grid of panels with fixed margins, in inches: Matplotlib's layouts are slow for 57."""

    def __init__(
        self,
        titles: Sequence[str],
        legend: Mapping[str, dict[str, Any]],
        columns: int = 6,
        height: float = 2.6,
        left: float = 0.75,
        below: float = 0.5,
        between: float = 0.6,
    ) -> None:
        columns = min(columns, len(titles))
        # Matplotlib hides a label that starts with an underscore, so each starts with a space.
        labels = [f" {shortened(agent)}" for agent in legend]
        label_width = 0.625 + INCHES_PER_LETTER * max(map(len, labels), default=0)
        per_line = max(1, int(WIDTH / label_width))
        above = 0.4 + 0.22 * math.ceil(len(labels) / per_line)
        width, row_height = (WIDTH - left - 0.25 + between) / columns, height + below + 0.25
        total = above + math.ceil(len(titles) / columns) * row_height - 0.2
        self.figure = Figure((WIDTH, total))
        self.panels: list[Axes] = []
        for index, title in enumerate(titles):
            row, column = divmod(index, columns)
            x, y = left + column * width, total - above - height - row * row_height
            box = x / WIDTH, y / total, (width - between) / WIDTH, height / total
            self.panels.append(self.figure.add_axes(box, title=shortened(title)))
        if legend:
            handles = [Line2D([], [], linewidth=2, **style) for style in legend.values()]
            self.figure.legend(handles, labels, loc="upper center", ncols=per_line)

    def picture(self, name: str, title: str, caption: str) -> Picture:
        png, pdf = io.BytesIO(), io.BytesIO()
        self.figure.savefig(png, format="png", dpi=DOTS_PER_INCH)
        self.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return Picture(name, title, caption, png.getvalue(), pdf.getvalue())


def line_styles(agents: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A colour for each agent. After ten agents the colours repeat, with another dash."""
    colours = matplotlib.colormaps["tab10"](range(10))
    styles = [{"color": c, "linestyle": dash} for dash in ("-", "--", ":", "-.") for c in colours]
    return dict(zip(agents, itertools.cycle(styles)))


def time_axis(axes: Axes, axis: Axis, unit: str = "frames") -> None:
    """Labels the x axis with counts of `unit`, as in 50M, or with a unit of time that suits it."""
    _, end = axes.set_xlim(left=0)
    ticks = MaxNLocator(4, steps=[1, 2, 5, 10])
    if axis == "frames":
        axes.xaxis.set_major_locator(ticks)
        axes.xaxis.set_major_formatter(lambda x, _: count(x))
    else:
        unit = "hours" if end > 2 else "minutes" if end > 2 / 60 else "seconds"
        per_hour = {"hours": 1, "minutes": 60, "seconds": 3600}[unit]
        times = [x for x in ticks.tick_values(0, end * per_hour) if x <= end * per_hour]
        axes.set_xticks([x / per_hour for x in times], [f"{x:g}" for x in times])
    axes.set_xlabel(unit, labelpad=2)


def shortened(label: str) -> str:
    """Cuts the middle out of a label that is too long for a figure."""
    return label if len(label) <= LONGEST_LABEL else f"{label[:30]}…{label[-29:]}"
