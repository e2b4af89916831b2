"""The figures of a report."""

import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.ticker import FuncFormatter, MaxNLocator

from distjax.reports import estimators
from distjax.reports.canvas import (
    INCHES_PER_LETTER,
    STYLE,
    Canvas,
    Picture,
    line_styles,
    short,
    time_axis,
)
from distjax.reports.comparison import Comparison
from distjax.reports.curve import Axis, Curve, Series, aligned, grouped
from distjax.reports.estimators import Estimate, estimate
from distjax.reports.summary import (
    Summary,
    human_normalised,
    improvement,
    through_training,
    time_to_baseline,
)
from distjax.runtime.display import count

AXES: dict[Axis, str] = {"frames": "frames", "hours": "wall-clock"}
THRESHOLDS = (0.2, 0.5, 1, 2, 5)
RESAMPLES_FOR_A_BAND = 300
FEW_POINTS = 12


def all_figures(comparison: Comparison, summary: Summary) -> list[Picture]:
    """Those that have something to show, in the page's order."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return [picture for picture in _Figures(comparison, summary).draw() if picture]


class _Figures:
    def __init__(self, comparison: Comparison, summary: Summary) -> None:
        self.comparison, self.final = comparison, summary["final"]
        self.styles = line_styles(comparison.agents)

    def draw(self) -> Iterator[Picture | None]:
        if self.comparison.ranked:
            yield self.intervals()
            yield from map(self.aggregate_curves, AXES)
            yield self.thresholds()
            yield self.profiles()
        if self.comparison.rivals:
            yield self.improvement()
            yield self.time_to_baseline()
        for axis, unit in AXES.items():
            yield self.per_game(f"games-by-{unit}", f"Evaluation scores by {unit}", None, axis)
        for axis, unit in AXES.items():
            title = f"Training scores, over the last 20 games, by {unit}"
            yield self.per_game(f"training-by-{unit}", title, "score", axis)
        yield self.per_game("crossing-rate", "Share of quantiles that cross", "crossing_rate")
        metrics = {name for curve in self.comparison.curves for name in curve.metrics}
        for name in sorted(name for name in metrics if name.startswith("sigma/")):
            title = f"Σ̄, the mean noise of layer {name.removeprefix('sigma/')}"
            yield self.per_game(name.replace("/", "-"), title, name)

    def intervals(self) -> Picture:
        titles = {"median": "Median", "iqm": "IQM", "mean": "Mean"}
        titles["optimality_gap"] = "Optimality gap"
        if self.comparison.rivals:
            titles["probability_of_improvement"] = "P(above the baseline)"
        labels = list(map(short, self.final))
        left = 0.4 + INCHES_PER_LETTER * max(map(len, labels))
        canvas = Canvas(list(titles.values()), {}, height=0.3 + 0.28 * len(labels), left=left)
        for axes, key in zip(canvas.panels, titles, strict=True):
            for row, (agent, own) in enumerate(self.final.items()):
                colour = self.styles[agent]["color"]
                if ends := own["intervals"].get(key):
                    axes.plot(
                        ends, [row, row], color=colour, lw=9, alpha=0.45, solid_capstyle="butt"
                    )
                axes.plot(own.get(key, np.nan), row, "o", color=colour, markersize=4)
            axes.set_yticks(range(len(labels)), labels if key == "median" else [""] * len(labels))
            axes.set_ylim(len(labels) - 0.5, -0.5)
            axes.xaxis.set_major_locator(MaxNLocator(3))
            if key in ("median", "iqm", "mean"):
                axes.xaxis.set_major_formatter(FuncFormatter(_percent))
        caption = "Human-normalised, with 95% intervals."
        return canvas.picture("aggregates", "Final scores at a glance", caption)

    def aggregate_curves(self, axis: Axis) -> Picture | None:
        statistics = {"Median": estimators.median, "IQM": estimators.iqm, "Mean": estimators.mean}
        bands = {
            title: functools.partial(estimate, statistic, times=RESAMPLES_FOR_A_BAND)
            for title, statistic in statistics.items()
        }
        if not (canvas := self._through_training(bands, axis)):
            return None
        for axes in canvas.panels:
            axes.yaxis.set_major_formatter(FuncFormatter(_percent))
        title = f"Human-normalised score by {AXES[axis]}"
        caption = "With 95% intervals, over the span that all of an agent's runs cover."
        return canvas.picture(f"aggregate-by-{AXES[axis]}", title, caption)

    def thresholds(self) -> Picture | None:
        def above(level: float, scores: estimators.Scores) -> Estimate:
            return Estimate(estimators.games_above(scores, level), None)

        counts = {f"Above {level:.0%}": functools.partial(above, level) for level in THRESHOLDS}
        if not (canvas := self._through_training(counts, "frames")):
            return None
        games = len(self.comparison.shared)
        for axes in canvas.panels:
            axes.set_ylim(-0.03 * games, 1.03 * games)
            axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
        title = "Games above a share of the human score"
        return canvas.picture("games-above", title, "By the mean over seeds.")

    def profiles(self) -> Picture:
        agents = {a: human_normalised(self.comparison, a, "final") for a in self.comparison.ranked}
        runs = np.concatenate([scores.runs for scores in agents.values()])
        levels = np.linspace(np.clip(runs.min(), -1, 0), np.clip(1.05 * runs.max(), 1, 8), 161)
        canvas = Canvas([""], self._legend(agents))
        (axes,) = canvas.panels
        for agent, scores in agents.items():
            shares = functools.partial(estimators.profile, levels=levels)
            self._band(axes, agent, levels, estimate(shares, scores, times=RESAMPLES_FOR_A_BAND))
        axes.set(xlabel="human-normalised score", ylabel="share of runs above it")
        axes.xaxis.set_major_formatter(FuncFormatter(_percent))
        return canvas.picture("profiles", "Performance profiles", "Final scores; 95% intervals.")

    def improvement(self) -> Picture | None:
        gains = {agent: improvement(self.comparison, agent) for agent in self.comparison.rivals}
        if not any(gains.values()):
            return None
        canvas = self._bars(gains)
        for axes in canvas.panels:
            axes.set_yscale("symlog", linthresh=1)
            if max(map(abs, axes.get_ylim())) < 2:
                axes.set_yscale("linear")
            axes.yaxis.set_major_formatter(FuncFormatter(_percent))
        title = f"Improvement over {self.comparison.baseline}, game by game"
        caption = "Zhou et al., eq. 26. Where bars pass 200%, the scale past 100% is logarithmic."
        return canvas.picture("improvement", title, caption)

    def time_to_baseline(self) -> Picture | None:
        comparison = self.comparison
        timed = all(c.scores.hours is not None for runs in comparison.scored.values() for c in runs)
        axis: Axis = "hours" if timed else "frames"
        time = functools.partial(time_to_baseline, comparison, axis=axis)
        own = {game: time(comparison.baseline, game) for game in comparison.shared}
        games = [game for game in own if 0 < own[game] < np.inf]
        ratios = {a: {game: time(a, game) / own[game] for game in games} for a in comparison.rivals}
        if not games:
            return None
        canvas = self._bars(ratios)
        for axes in canvas.panels:
            axes.axhline(1, color="black", linewidth=0.8)
            axes.set_ylim(0, 2)
            axes.yaxis.set_major_formatter(FuncFormatter(_percent))
        title = f"Time to the final score of {comparison.baseline}"
        caption = (
            f"By {AXES[axis]}, as a share of the baseline's own time, up to 200%; × is never. "
            "Games where the baseline starts with that score are left out."
        )
        return canvas.picture("time-to-baseline", title, caption)

    def per_game(
        self, name: str, title: str, metric: str | None, axis: Axis = "frames"
    ) -> Picture | None:
        """Of the evaluations, or of a metric of training."""
        series = {c: c.metrics.get(metric) if metric else c.scores for c in self.comparison.curves}
        drawn: dict[Curve, Series] = {
            curve: one
            for curve, one in series.items()
            if one and len(one.frames) and getattr(one, axis) is not None
        }
        if not drawn:
            return None
        by_game = grouped(drawn, lambda curve: curve.game)
        games, legend = sorted(by_game, key=str.lower), self._legend(c.agent for c in drawn)
        many = len(games) > 9
        canvas = Canvas(games, legend, columns=6 if many else 3, height=1.2 if many else 2.6)
        for axes, game in zip(canvas.panels, games, strict=True):
            for agent, curves in grouped(by_game[game], lambda curve: curve.agent).items():
                self._seeds(axes, agent, [drawn[curve] for curve in curves], axis)
            axes.yaxis.set_major_locator(MaxNLocator(3 if many else 6))
            axes.yaxis.set_major_formatter(FuncFormatter(_compact))
            time_axis(axes, axis)
        caption = "Thin lines are seeds; a thick one is their mean, over the span that all cover."
        return canvas.picture(name, title, caption)

    def _through_training(
        self, panels: Mapping[str, Callable[..., Estimate]], axis: Axis
    ) -> Canvas | None:
        found = {a: through_training(self.comparison, a, axis) for a in self.comparison.ranked}
        curves = {agent: curve for agent, curve in found.items() if curve}
        if not curves:
            return None
        canvas = Canvas(list(panels), self._legend(curves), height=2.6)
        for axes, statistic in zip(canvas.panels, panels.values(), strict=True):
            for agent, (x, scores) in curves.items():
                self._band(axes, agent, x, statistic(scores))
            time_axis(axes, axis)
        return canvas

    def _band(self, axes: Axes, agent: str, x: np.ndarray, y: Estimate) -> None:
        style = self.styles[agent]
        axes.plot(x, y.value, marker="o" if len(x) < FEW_POINTS else "", markersize=4, **style)
        if y.interval is not None:
            axes.fill_between(x, *y.interval, color=style["color"], alpha=0.18, linewidth=0)

    def _seeds(self, axes: Axes, agent: str, seeds: list[Series], axis: Axis) -> None:
        colour = self.styles[agent]["color"]
        lines = [np.column_stack([getattr(seed, axis), seed.values]) for seed in seeds]
        axes.add_collection(LineCollection(lines, color=colour, linewidth=0.6, alpha=0.35))
        if lone := [line[0] for line in lines if len(line) == 1]:
            axes.plot(*np.transpose(lone), ".", color=colour, alpha=0.5)
        if found := aligned(seeds, axis):
            self._band(axes, agent, found[0], Estimate(found[1].mean(axis=-1), None))

    def _bars(self, by_agent: dict[str, dict[str, float]]) -> Canvas:
        canvas = Canvas(list(by_agent), {}, columns=1, height=1.5, left=0.9, below=1.15)
        for axes, (agent, values) in zip(canvas.panels, by_agent.items(), strict=True):
            games = sorted(
                (game for game in values if not np.isnan(values[game])), key=values.__getitem__
            )
            # One collection and plain texts draw five times as fast as bars and ticks.
            bars = []
            for x, game in enumerate(games):
                place = axes.get_xaxis_transform()
                axes.text(
                    x, -0.04, game, transform=place, rotation=90, ha="center", va="top", size=8
                )
                if np.isfinite(y := values[game]):
                    bars.append([(x - 0.4, 0), (x - 0.4, y), (x + 0.4, y), (x + 0.4, 0)])
                else:
                    axes.text(x, 0.9, "×", transform=place, ha="center")
            axes.add_collection(PolyCollection(bars, color=self.styles[agent]["color"]))
            axes.autoscale_view()
            axes.set(xticks=[], xlim=(-1, max(len(games), 12)))
        return canvas

    def _legend(self, agents: Iterable[str]) -> dict[str, dict[str, Any]]:
        return {agent: self.styles[agent] for agent in agents}


def _compact(value: float, _: Any) -> str:
    return f"{value:.4g}" if abs(value) < 1000 else "-" * int(value < 0) + count(abs(value))


def _percent(value: float, _: Any) -> str:
    return f"{round(100 * value, 6):,g}%"
