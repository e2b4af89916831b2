"""Chooses the budget and the games on which agents are compared, and notes what is left out."""

import difflib
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from distjax.config.errors import ConfigError, unknown
from distjax.config.games import ATARI_57, games_named
from distjax.reports.comparing.agents import find_agents, find_baseline, label_agents
from distjax.reports.curve import ATARI, TOLERANCE, Curve, frame_unit, grouped, split_environment
from distjax.reports.notes import Notes, listed
from distjax.runtime.display import count

Which = Literal["final", "best"]
FINAL_AND_BEST: tuple[Which, ...] = ("final", "best")
LIMITS = {"game": 200, "agent": 100}


@dataclass(frozen=True)
class Comparison:
    """The runs of a report.

    Attributes:
        curves: Every run that the user chose. The figures of each game draw them all.
        scored: The runs that reached the budget, cut there, by agent and game.
        shared_games: The Atari games on which every agent in `ranked` has such runs.
        ranked: The agents that have aggregates over `shared_games`.
    """

    curves: list[Curve]
    scored: dict[tuple[str, str], list[Curve]]
    shared_games: list[str]
    ranked: list[str]
    baseline: str
    notes: Notes

    @property
    def agents(self) -> list[str]:
        return list(dict.fromkeys(curve.agent for curve in self.curves))

    @property
    def games(self) -> list[str]:
        return sorted({curve.game for curve in self.curves}, key=str.lower)

    @property
    def runs(self) -> list[Curve]:
        """The runs that the tables count."""
        return [curve for seeds in self.scored.values() for curve in seeds]

    @property
    def rivals(self) -> list[str]:
        """The agents that are compared with the baseline."""
        others = [agent for agent in self.ranked if agent != self.baseline]
        return others if self.baseline in self.ranked else []

    def scores(self, agent: str, game: str, which: Which) -> np.ndarray:
        """Each seed's last or best evaluation."""
        runs = [curve.scores.values for curve in self.scored[agent, game]]
        return np.array([run[-1] if which == "final" else run.max() for run in runs])

    def shared_runs(self, agent: str) -> list[Curve]:
        """An agent's runs on the shared games, game by game."""
        return [curve for game in self.shared_games for curve in self.scored[agent, game]]

    def seed_counts(self, agent: str) -> dict[str, int]:
        return {game: len(self.scored[agent, game]) for game in self.shared_games}


def compare(
    curves: list[Curve],
    notes: Notes,
    frames: float | Literal["own"] | None = None,
    games: Sequence[str] = (),
    agents: Sequence[str] = (),
    baseline: str | None = None,
) -> Comparison:
    """Keeps the games and agents that the user chose, and cuts their runs at a common budget."""
    notes.about([c for c in curves if not c.end], "Left out of the tables, with no evaluation")
    curves = _chosen(label_agents(curves, notes), games, agents, notes)
    cut_off = None if frames == "own" else frames
    evaluated = (curve for curve in curves if curve.end)
    groups = grouped(evaluated, lambda c: (c.suite, c.agent) if frames == "own" else c.suite)
    runs = [curve for group in groups.values() for curve in _cut_at_budget(group, cut_off, notes)]
    if cut_off is not None:
        curves = [curve.until(cut_off) for curve in curves]
    on_atari = grouped((c for c in runs if c.suite == ATARI), lambda curve: curve.agent)
    shared = _shared_games(on_atari, notes)
    ranked = list(on_atari) if shared else []
    labels = list(dict.fromkeys(curve.agent for curve in curves))
    baseline = find_baseline(baseline, labels if baseline or not ranked else ranked)
    scored = grouped(runs, lambda curve: (curve.agent, curve.game))
    comparison = Comparison(curves, scored, shared, ranked, baseline, notes)
    _note_differences(comparison, notes)
    return comparison


def _chosen(
    curves: list[Curve], games: Sequence[str], agents: Sequence[str], notes: Notes
) -> list[Curve]:
    found = {kind: list(dict.fromkeys(getattr(c, kind) for c in curves)) for kind in LIMITS}
    by_lower = {game.lower(): game for game in found["game"]}
    asked = [split_environment(name)[1] for word in games for name in games_named(word)]
    if absent := [name for name in asked if name.lower() not in by_lower]:
        if misspelt := [name for name in absent if name not in ATARI_57]:
            raise unknown("game", misspelt[0], [*found["game"], *ATARI_57])
        notes.append(f"There are no results for {listed(absent)}.")
    wanted_games = {by_lower.get(name.lower()) for name in asked} or found["game"]
    wanted_agents = {a for word in agents for a in find_agents(word, found["agent"])}
    curves = [c for c in curves if c.game in wanted_games]
    curves = [c for c in curves if c.agent in wanted_agents or not wanted_agents]
    if not curves:
        raise ConfigError(" ".join(["there is nothing to report.", *notes]))
    for kind, most in LIMITS.items():
        kept = {getattr(curve, kind) for curve in curves}
        if len(kept) > most:
            raise ConfigError(f"a report takes {most} {kind}s, not {len(kept)}: use --{kind}s")
        others = [name for name in found[kind] if name not in kept]
        notes.about(others, "Left out by your choice of games and agents")
    return curves


def _cut_at_budget(curves: list[Curve], asked: float | None, notes: Notes) -> list[Curve]:
    """Cuts one suite's runs at the budget asked for, or else at the shortest agent's."""
    budget = _shortest_budget(curves)
    suite, unit = curves[0].suite, frame_unit(curves)
    if asked is not None and any(curve.reaches(asked) for curve in curves):
        budget = asked
    else:
        if asked is not None:
            notes.append(f"No run on {suite} reaches {count(asked)} {unit}.")
        if longer := [curve.agent for curve in curves if curve.end > (1 + TOLERANCE) * budget]:
            notes.append(
                f"The budgets on {suite} differ, so runs of {listed(longer)} are cut at "
                f"{count(budget)} {unit}. --frames sets another cut-off, and --frames own scores "
                "each agent at its own budget."
            )
    short = [f"{curve} ({count(curve.end)})" for curve in curves if not curve.reaches(budget)]
    cut = [curve.until(budget) for curve in curves if curve.reaches(budget)]
    kept, limit = [curve for curve in cut if curve.end], f"{count(budget)} {unit}"
    notes.about(short, f"Left out of the tables, for stopping short of {limit}")
    unscored = [curve for curve in cut if not curve.end]
    notes.about(unscored, f"Left out of the tables, with no evaluation by {limit}")
    notes.about([c for c in kept if not c.finished], f"Unfinished, and scored at {limit}")
    return kept


def _shortest_budget(curves: list[Curve]) -> float:
    """An agent's budget is the median length of its finished runs, or else of all its runs."""
    agents = grouped(curves, lambda curve: curve.agent).values()
    counted = [[curve for curve in runs if curve.finished] or runs for runs in agents]
    logged = [statistics.median_low(curve.end for curve in runs) for runs in counted]
    # A monitor file ends a little before its run did, which must not cut the other agents short.
    limit = min(statistics.median_low(c.end + c.unlogged_frames for c in runs) for runs in counted)
    return max(budget for budget in logged if budget <= limit)


def _shared_games(by_agent: dict[str, list[Curve]], notes: Notes) -> list[str]:
    played = {agent: {curve.game for curve in curves} for agent, curves in by_agent.items()}
    games = [game for game in ATARI_57 if any(game in own for own in played.values())]
    shared = [game for game in games if all(game in own for own in played.values())]
    for agent, own in played.items():
        text = f"Left out of every agent's aggregates, since {agent} has no result there"
        notes.about([game for game in games if game not in own], text)
    if games and not shared:
        notes.append("No game is shared by all agents, so there are no aggregates: use --agents.")
    return shared


def _note_differences(comparison: Comparison, notes: Notes) -> None:
    """Warns of what still differs between the runs that are compared."""
    for suite, runs in grouped(comparison.runs, lambda curve: curve.suite).items():
        first = min(runs, key=lambda run: run.end + run.unlogged_frames)
        last = max(runs, key=lambda run: run.end)
        if first.end + first.unlogged_frames < (1 - 2 * TOLERANCE) * last.end:
            notes.append(
                f"The final evaluations on {suite} lie at different budgets, from "
                f"{count(first.end)} to {count(last.end)} {frame_unit(runs)} "
                f"({first.agent}; {last.agent})."
            )
        if len(modules := sorted({run.module for run in runs if run.module})) > 1:
            notes.about(modules, f"{suite} is taken to be the same environment in these modules")
        caps = {f"{c.agent} {n}": n for c in runs if (n := c.settings.get("environment.max_steps"))}
        if len(set(caps.values())) > 1:
            notes.about(caps, f"Episodes on {suite} are cut at different steps")
    curves = [curve for agent in comparison.ranked for curve in comparison.shared_runs(agent)]
    if len(protocols := {curve.protocol for curve in curves if curve.protocol}) > 1:
        notes.append(
            f"The protocols differ ({listed(sorted(protocols))}): each agent is labelled "
            "with its own, and scores under one do not carry over to another."
        )
    if unstated := [curve.source for curve in curves if curve.protocol is None]:
        notes.append(f"No protocol is stated in {listed(unstated)}.")
    seeds = {agent: set(comparison.seed_counts(agent).values()) for agent in comparison.ranked}
    if uneven := [agent for agent, counts in seeds.items() if len(counts) > 1]:
        notes.append(
            f"The number of seeds differs between games for {listed(uneven)}: the statistics over "
            "all runs give more weight to games with more seeds."
        )
    if single := [agent for agent, counts in seeds.items() if 1 in counts]:
        notes.append(f"No intervals for {listed(single)}: they need two seeds on every game.")
    for game in (game for game in comparison.games if game not in ATARI_57):
        near = difflib.get_close_matches(game.title(), ATARI_57, n=1, cutoff=0.75)
        hint = f" Is it {near[0]}?" if near else ""
        notes.append(f"{game} has no human score, so it has raw scores and curves only.{hint}")
