"""What all figures share: a grid of panels, the agents' colours, a legend and the time axis."""

import io
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from distjax.reports.curve import Axis
from distjax.runtime.display import count

STYLE: Any = {
    "text.parse_math": False,  # a $ in a user's name is a $
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # finding each title's place would take a third of the time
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
    """`name` is that of its files."""

    name: str
    title: str
    caption: str
    png: bytes
    pdf: bytes


class Canvas:
    """Panels, with margins in inches: Matplotlib's layout engines are slow for 57 of them."""

    def __init__(
        self,
        titles: Sequence[str],
        legend: dict[str, dict[str, Any]],
        columns: int = 6,
        height: float = 3.0,
        left: float = 0.75,
        below: float = 0.5,
    ) -> None:
        columns = min(columns, len(titles))
        rows, width = math.ceil(len(titles) / columns), WIDTH
        labels = list(map(short, legend))
        longest = max(map(len, labels), default=0)
        per_line = max(1, int(width / (0.7 + INCHES_PER_LETTER * longest)))
        above, between = 0.4 + 0.22 * math.ceil(len(labels) / per_line), 0.6
        total = above + rows * (height + below + 0.25) - 0.2
        panel = (width - left - 0.25 - between * (columns - 1)) / columns
        self.figure = Figure((width, total))
        self.panels: list[Axes] = []
        for place, title in enumerate(titles):
            row, column = divmod(place, columns)
            x = left + column * (panel + between)
            y = total - above - height - row * (height + below + 0.25)
            axes = self.figure.add_axes((x / width, y / total, panel / width, height / total))
            axes.set_title(short(title))
            self.panels.append(axes)
        if legend:
            handles = [Line2D([], [], linewidth=2, **style) for style in legend.values()]
            # Matplotlib hides a label that starts with an underscore.
            self.figure.legend(
                handles, [f" {x}" for x in labels], loc="upper center", ncols=per_line
            )

    def picture(self, name: str, title: str, caption: str) -> Picture:
        png, pdf = io.BytesIO(), io.BytesIO()
        self.figure.savefig(png, format="png", dpi=DOTS_PER_INCH)
        self.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return Picture(name, title, caption, png.getvalue(), pdf.getvalue())


def line_styles(agents: Sequence[str]) -> dict[str, dict[str, Any]]:
    """A colour for each agent, and past ten a dash too."""
    colours = matplotlib.colormaps["tab10"](range(10))
    styles = itertools.cycle(itertools.product(("-", "--", ":", "-."), colours))
    return {
        agent: {"color": colour, "linestyle": dash}
        for agent, (dash, colour) in zip(agents, styles, strict=False)
    }


def time_axis(axes: Axes, axis: Axis) -> None:
    """Frames as 50M; wall-clock in the unit that suits the panel."""
    axes.set_xlim(left=0)
    end = axes.get_xlim()[1]
    unit, scale = (
        ("hours", 1) if end > 2 else ("minutes", 60) if end > 2 / 60 else ("seconds", 3600)
    )
    ticks = MaxNLocator(4, steps=[1, 2, 5, 10])
    if axis == "frames":
        axes.xaxis.set_major_locator(ticks)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: count(x)))
    else:
        places = [x for x in ticks.tick_values(0, end * scale) if x <= end * scale]
        axes.set_xticks([x / scale for x in places], [f"{x:g}" for x in places])
    axes.set_xlabel("frames" if axis == "frames" else unit, labelpad=2)


def short(label: str) -> str:
    """A label that fits a figure; the tables have all of it."""
    return label if len(label) <= LONGEST_LABEL else f"{label[:30]}…{label[-29:]}"
