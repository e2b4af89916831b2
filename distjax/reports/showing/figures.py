"""The figures of a report."""

import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.ticker import MaxNLocator

from distjax.reports.comparing import estimators, summary
from distjax.reports.comparing.comparison import Comparison
from distjax.reports.comparing.estimators import Estimate, estimate
from distjax.reports.curve import ATARI, Axis, Series, aligned, frame_unit, grouped
from distjax.reports.showing import canvas as layout
from distjax.reports.showing.canvas import Canvas, Picture, time_axis
from distjax.runtime.display import count

AXES: dict[Axis, str] = {"frames": "frames", "hours": "wall-clock"}
AVERAGES = {"Median": estimators.median, "IQM": estimators.iqm, "Mean": estimators.mean}
THRESHOLDS = (0.2, 0.5, 1, 2, 5)
FEW_POINTS = 12
# A band needs fewer resamples than an interval that is printed.
_with_band = partial(estimate, times=300)


def all_figures(comparison: Comparison, results: summary.Summary) -> list[Picture]:
    """The figures that have something to show, in the page's order."""
    with matplotlib.style.context(["default", layout.STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return [picture for picture in _Figures(comparison).draw(results) if picture]


class _Figures:
    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.styles = comparison, layout.line_styles(comparison.agents)

    def draw(self, results: summary.Summary) -> Iterator[Picture | None]:
        if self.comparison.ranked:
            yield self.final_scores(results["final"])
            yield from map(self.aggregate_curves, AXES)
            yield from (self.games_above(), self.profiles())
        if self.comparison.rivals:
            yield from (self.improvement(), self.time_to_baseline())
        units = AXES | {"frames": frame_unit(self.comparison.curves)}
        for axis, stem in AXES.items():
            title = f"Evaluation scores by {units[axis]}"
            yield self.per_game(f"games-by-{stem}", title, "score", None, axis)
        for axis, stem in AXES.items():
            title = f"Training scores, over the last 20 games, by {units[axis]}"
            yield self.per_game(f"training-by-{stem}", title, "training score", "score", axis)
        title = "Share of quantiles that cross"
        yield self.per_game("crossing-rate", title, "share that cross", "crossing_rate")
        metrics = {name for curve in self.comparison.curves for name in curve.metrics}
        for name in sorted(name for name in metrics if name.startswith("sigma/")):
            title = f"Σ̄, the mean noise of layer {name.removeprefix('sigma/')}"
            yield self.per_game(name.replace("/", "-"), title, "mean noise", name)

    def final_scores(self, final: summary.Summary) -> Picture:
        keys = {title: title.lower() for title in AVERAGES} | {"Optimality gap": "optimality_gap"}
        if self.comparison.rivals:
            keys["P(above the baseline)"] = "probability_of_improvement"
        labels = list(map(layout.shortened, final))
        left = 0.4 + layout.INCHES_PER_LETTER * max(map(len, labels))
        canvas = Canvas(list(keys), {}, height=0.3 + 0.28 * len(labels), left=left)
        for axes, (title, key) in zip(canvas.panels, keys.items(), strict=True):
            for y, (agent, own) in enumerate(final.items()):
                colour = self.styles[agent]["color"]
                if ends := own["intervals"].get(key):
                    axes.plot(ends, [y, y], color=colour, lw=9, alpha=0.45, solid_capstyle="butt")
                axes.plot(own.get(key, np.nan), y, "o", color=colour, markersize=4)
            axes.set(yticks=range(len(labels)), yticklabels=[], ylim=(len(labels) - 0.5, -0.5))
            axes.xaxis.set_major_locator(MaxNLocator(3))
            if title in AVERAGES:
                axes.xaxis.set_major_formatter(_percent)
        canvas.panels[0].set_yticklabels(labels)
        caption = "Human-normalised, with 95% intervals."
        return canvas.picture("aggregates", "Final scores at a glance", caption)

    def aggregate_curves(self, axis: Axis) -> Picture | None:
        panels = {title: partial(_with_band, average) for title, average in AVERAGES.items()}
        if not (canvas := self._learning_curves(panels, axis)):
            return None
        for axes in canvas.panels:
            axes.yaxis.set_major_formatter(_percent)
        title = f"Human-normalised score by {AXES[axis]}"
        caption = "With 95% intervals, over the span that all of an agent's runs cover."
        return canvas.picture(f"aggregate-by-{AXES[axis]}", title, caption)

    def games_above(self) -> Picture | None:
        def above(level: float, scores: estimators.Scores) -> Estimate:
            return Estimate(estimators.games_above(scores, level))

        panels = {f"Above {level:.0%}": partial(above, level) for level in THRESHOLDS}
        if not (canvas := self._learning_curves(panels, "frames")):
            return None
        games = len(self.comparison.shared_games)
        for axes in canvas.panels:
            axes.set_ylim(-0.03 * games, 1.03 * games)
            axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
        title = "Games above a share of the human score"
        return canvas.picture("games-above", title, "By the mean over seeds.")

    def profiles(self) -> Picture:
        agents = {a: summary.human_normalised(self.comparison, a) for a in self.comparison.ranked}
        runs = np.concatenate([scores.runs for scores in agents.values()])
        levels = np.linspace(np.clip(runs.min(), -1, 0), np.clip(1.05 * runs.max(), 1, 8), 161)
        canvas = Canvas([""], self._legend(agents), height=3)
        (axes,), profile = canvas.panels, partial(estimators.profile, levels=levels)
        for agent, scores in agents.items():
            self._line(axes, agent, levels, _with_band(profile, scores))
        axes.set(xlabel="human-normalised score", ylabel="share of runs above it")
        axes.xaxis.set_major_formatter(_percent)
        return canvas.picture("profiles", "Performance profiles", "Final scores; 95% intervals.")

    def improvement(self) -> Picture | None:
        gains = summary.improvements(self.comparison)
        if not any(gains.values()):
            return None
        canvas = self._bars(gains)
        for axes in canvas.panels:
            axes.set_yscale("symlog", linthresh=1)
            if max(map(abs, axes.get_ylim())) < 2:
                axes.set_yscale("linear")
            axes.yaxis.set_major_formatter(_percent)
        title = f"Improvement over {self.comparison.baseline}, game by game"
        caption = "Zhou et al., eq. 26. Where bars pass 200%, the scale past 100% is logarithmic."
        return canvas.picture("improvement", title, caption)

    def time_to_baseline(self) -> Picture | None:
        all_timed = all(curve.scores.hours is not None for curve in self.comparison.runs)
        axis: Axis = "hours" if all_timed else "frames"
        times = summary.times_to_baseline(self.comparison, axis)
        own = {g: time for g, time in times.pop(self.comparison.baseline).items() if time > 0}
        if not own:
            return None
        canvas = self._bars({a: {game: times[a][game] / own[game] for game in own} for a in times})
        for axes in canvas.panels:
            axes.axhline(1, color="black", linewidth=0.8)
            axes.set_ylim(0, 2)
            axes.yaxis.set_major_formatter(_percent)
        title = f"Time to the final score of {self.comparison.baseline}"
        caption = (
            f"By {AXES[axis]}, as a share of the baseline's own time, up to 200%; × is never. "
            "Games where the baseline starts with that score are left out."
        )
        return canvas.picture("time-to-baseline", title, caption)

    def per_game(
        self, name: str, title: str, y_label: str, metric: str | None, axis: Axis = "frames"
    ) -> Picture | None:
        """A panel for each game, of a training metric, or of the evaluations if that is None."""
        series = {c: c.metrics.get(metric) if metric else c.scores for c in self.comparison.curves}
        drawn = {curve: one for curve, one in series.items() if one and one.has(axis)}
        if not drawn:
            return None
        by_game = grouped(drawn, lambda curve: curve.game)
        games, legend = sorted(by_game, key=str.lower), self._legend(c.agent for c in drawn)
        not_atari = {curve.game for curve in drawn if curve.suite != ATARI}
        many = len(games) > 9
        columns, height = (6, 1.2) if many else (3, 2.6)
        canvas = Canvas(games, legend, columns, height, between=0.8 if not_atari else 0.6)
        for axes, game in zip(canvas.panels, games, strict=True):
            for agent, curves in grouped(by_game[game], lambda curve: curve.agent).items():
                self._seeds(axes, agent, [drawn[c] for c in curves], axis, band=game in not_atari)
            axes.yaxis.set_major_locator(MaxNLocator(3 if many else 6))
            axes.yaxis.set_major_formatter(_compact)
            axes.set_ylabel(y_label if game in not_atari else "")
            time_axis(axes, axis, frame_unit(by_game[game]))
        caption = "Thin lines are seeds; a thick one is their mean, over the span that all cover."
        if not_atari:
            caption += " Outside Atari, a band is the mean's 95% interval."
        return canvas.picture(name, title, caption)

    def _learning_curves(self, panels: dict[str, Any], axis: Axis) -> Canvas | None:
        """`panels` has, for each title, a function from an agent's scores to an `Estimate`."""
        if not (curves := summary.learning_curves(self.comparison, axis)):
            return None
        canvas = Canvas(list(panels), self._legend(curves))
        for axes, statistic in zip(canvas.panels, panels.values(), strict=True):
            for agent, (x, scores) in curves.items():
                self._line(axes, agent, x, statistic(scores))
            time_axis(axes, axis)
        return canvas

    def _line(self, axes: Axes, agent: str, x: np.ndarray, y: Estimate) -> None:
        line = self.styles[agent]
        axes.plot(x, y.value, marker="o" if len(x) < FEW_POINTS else "", markersize=4, **line)
        if y.interval is not None:
            axes.fill_between(x, *y.interval, color=line["color"], alpha=0.18, linewidth=0)

    def _seeds(self, axes: Axes, agent: str, seeds: list[Series], axis: Axis, band: bool) -> None:
        colour = self.styles[agent]["color"]
        lines = [np.column_stack([getattr(seed, axis), seed.values]) for seed in seeds]
        axes.add_collection(LineCollection(lines, color=colour, linewidth=0.6, alpha=0.35))
        if single_points := [line[0] for line in lines if len(line) == 1]:
            axes.plot(*np.transpose(single_points), ".", color=colour, alpha=0.5)
        if found := aligned(seeds, axis):
            x, values = found
            mean = estimators.mean_over_seeds(values) if band else Estimate(values.mean(axis=-1))
            self._line(axes, agent, x, mean)

    def _bars(self, by_agent: dict[str, dict[str, float]]) -> Canvas:
        canvas = Canvas(list(by_agent), {}, columns=1, height=1.5, left=0.9, below=1.15)
        for axes, (agent, values) in zip(canvas.panels, by_agent.items(), strict=True):
            # One collection and plain texts draw five times as fast as bars and ticks.
            bars, write = [], partial(axes.text, transform=axes.get_xaxis_transform(), ha="center")
            for x, (game, y) in enumerate(sorted(values.items(), key=lambda item: item[1])):
                write(x, -0.04, game, rotation=90, va="top", size=8)
                if np.isfinite(y):
                    bars.append([(x - 0.4, 0), (x - 0.4, y), (x + 0.4, y), (x + 0.4, 0)])
                else:
                    write(x, 0.9, "×")
            axes.add_collection(PolyCollection(bars, color=self.styles[agent]["color"]))
            axes.autoscale_view()
            axes.set(xticks=[], xlim=(-1, max(len(values), 12)))
        return canvas

    def _legend(self, agents: Iterable[str]) -> dict[str, dict[str, Any]]:
        return {agent: self.styles[agent] for agent in agents}


def _compact(value: float, _: Any) -> str:
    return f"{value:.4g}" if abs(value) < 1000 else "-" * int(value < 0) + count(abs(value))


def _percent(value: float, _: Any) -> str:
    return f"{round(100 * value, 6):,g}%"
