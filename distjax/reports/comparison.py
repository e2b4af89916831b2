"""What is compared with what: one budget and one set of games, and a note of all that is not."""

import difflib
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from distjax.config.errors import ConfigError, unknown
from distjax.config.games import ATARI_57, find_game, games_named
from distjax.reports.agents import pick, pick_baseline, tell_apart
from distjax.reports.curve import ATARI, SLACK, Curve, grouped, listed
from distjax.runtime.display import count

Which = Literal["final", "best"]
MAX_AGENTS = 100
MAX_GAMES = 200
CAP = "environment.max_steps"


@dataclass(frozen=True)
class Comparison:
    """The runs of a report.

    Attributes:
        curves: All that were chosen, for the figures of each game.
        scored: Those that reached the budget, cut there, by agent and game.
        shared: The games with a human score that every agent in `ranked` has there.
        ranked: The agents that have aggregates.
    """

    curves: list[Curve]
    scored: dict[tuple[str, str], list[Curve]]
    shared: list[str]
    ranked: list[str]
    baseline: str
    notes: list[str]

    @property
    def agents(self) -> list[str]:
        return list(dict.fromkeys(curve.agent for curve in self.curves))

    @property
    def games(self) -> list[str]:
        return sorted({curve.game for curve in self.curves}, key=str.lower)

    @property
    def rivals(self) -> list[str]:
        """The agents that are set against the baseline."""
        others = [agent for agent in self.ranked if agent != self.baseline]
        return others if self.baseline in self.ranked else []

    def scores(self, agent: str, game: str, which: Which) -> np.ndarray:
        """Each seed's last or best evaluation."""
        runs = [curve.scores.values for curve in self.scored.get((agent, game), [])]
        return np.array([run[-1] if which == "final" else run.max() for run in runs])

    def shared_curves(self, agent: str) -> list[Curve]:
        """An agent's runs in the aggregates, game by game."""
        return [curve for game in self.shared for curve in self.scored[agent, game]]


def compare(
    curves: list[Curve],
    notes: list[str],
    frames: float | Literal["own"] | None = None,
    games: Sequence[str] = (),
    agents: Sequence[str] = (),
    baseline: str | None = None,
) -> Comparison:
    """Narrows `curves` to the user's choice, and then to what can be set side by side."""
    if idle := [curve for curve in curves if not curve.end]:
        notes.append(f"Not evaluated yet, so in no table: {listed(idle)}.")
    curves = _chosen(tell_apart(curves, notes), games, agents, notes)
    evaluated = [curve for curve in curves if curve.end]
    at_budget = [
        curve
        for group in grouped(evaluated, lambda c: (c.family, frames == "own" and c.agent)).values()
        for curve in _at_one_budget(group, None if frames == "own" else frames, notes)
    ]
    if frames not in (None, "own"):
        curves = [curve.until(float(frames)) for curve in curves]
    scored = grouped(at_budget, lambda curve: (curve.agent, curve.game))
    on_atari = grouped((c for c in at_budget if c.family == ATARI), lambda curve: curve.agent)
    shared = _shared_games(on_atari, notes)
    ranked = list(on_atari) if shared else []
    labels = list(dict.fromkeys(curve.agent for curve in curves))
    baseline = pick_baseline(baseline, labels if baseline or not ranked else ranked)
    comparison = Comparison(curves, scored, shared, ranked, baseline, notes)
    notes += _cautions(comparison)
    return comparison


def _chosen(
    curves: list[Curve], games: Sequence[str], agents: Sequence[str], notes: list[str]
) -> list[Curve]:
    all_games, all_agents = grouped(curves, lambda c: c.game), grouped(curves, lambda c: c.agent)
    by_lower = {game.lower(): game for game in all_games}
    asked = [(find_game(name) or [name])[0] for word in games for name in games_named(word)]
    for name in (name for name in asked if name.lower() not in by_lower and name not in ATARI_57):
        raise unknown("game", name, [*all_games, *ATARI_57])
    if absent := [name for name in asked if name.lower() not in by_lower]:
        notes.append(f"There are no results for {listed(absent)}.")
    wanted_games = {by_lower.get(name.lower()) for name in asked} or set(all_games)
    wanted_agents = {label for word in agents for label in _agents_named(word, list(all_agents))}
    curves = [
        curve
        for curve in curves
        if curve.game in wanted_games and curve.agent in (wanted_agents or all_agents)
    ]
    if not curves:
        raise ConfigError(" ".join(["there is nothing to report.", *notes]))
    for kind, everything, most in (
        ("game", all_games, MAX_GAMES),
        ("agent", all_agents, MAX_AGENTS),
    ):
        kept = {getattr(curve, kind) for curve in curves}
        if len(kept) > most:
            raise ConfigError(f"a report takes {most} {kind}s, not {len(kept)}: use --{kind}s")
        if others := [name for name in everything if name not in kept]:
            notes.append(f"Left out by your choice of games and agents: {listed(others)}.")
    return curves


def _agents_named(word: str, labels: list[str]) -> list[str]:
    """Commas separate names, unless they are part of a label."""
    names = [word] if word in labels else filter(str.strip, word.split(","))
    return [label for name in names for label in pick(name, labels)]


def _at_one_budget(curves: list[Curve], asked: float | None, notes: list[str]) -> list[Curve]:
    """By default the budget is the shortest agent's, and an agent's is its middle run's."""
    budgets = {
        agent: statistics.median_low([c.end for c in runs if c.finished] or [c.end for c in runs])
        for agent, runs in grouped(curves, lambda curve: curve.agent).items()
    }
    place, budget = curves[0].family, min(budgets.values())
    if asked is not None and max(curve.end for curve in curves) >= (1 - SLACK) * asked:
        budget = asked
    else:
        if asked is not None:
            notes.append(f"No run on {place} reaches {count(asked)} frames.")
        if longer := [curve.agent for curve in curves if curve.end > (1 + SLACK) * budget]:
            notes.append(
                f"The budgets on {place} differ, so runs of {listed(longer)} are cut at "
                f"{count(budget)} frames. --frames sets another cut-off, and --frames own scores "
                "each agent at its own budget."
            )
    kept, short, sparse = [], [], []
    for curve in curves:
        if curve.end < (1 - SLACK) * budget:
            short.append(f"{curve} ({count(curve.end)})")
        elif (cut := curve.until(budget)).end:
            kept.append(cut)
        else:
            sparse.append(curve)
    if short:
        notes.append(
            f"Left out of the tables, as short of {count(budget)} frames: {listed(short)}."
        )
    if sparse:
        notes.append(
            f"Left out of the tables, with no evaluation by {count(budget)} frames: "
            f"{listed(sparse)}."
        )
    if unfinished := [curve for curve in kept if not curve.finished]:
        notes.append(f"Unfinished, and scored at {count(budget)} frames: {listed(unfinished)}.")
    return kept


def _shared_games(by_agent: dict[str, list[Curve]], notes: list[str]) -> list[str]:
    played = {agent: {curve.game for curve in curves} for agent, curves in by_agent.items()}
    games = [game for game in ATARI_57 if any(game in own for own in played.values())]
    shared = [game for game in games if all(game in own for own in played.values())]
    for agent, own in played.items():
        if lacking := [game for game in games if game not in own]:
            notes.append(
                f"Left out of every agent's aggregates, since {agent} has no result there: "
                f"{listed(lacking)}."
            )
    if games and not shared:
        notes.append("No game is shared by all agents, so there are no aggregates: use --agents.")
    return shared


def _cautions(comparison: Comparison) -> list[str]:
    """What a reader should know of the runs that do stand side by side."""
    curves = [curve for agent in comparison.ranked for curve in comparison.shared_curves(agent)]
    scored = (curve for runs in comparison.scored.values() for curve in runs)
    notes = []
    for place, runs in grouped(scored, lambda curve: curve.family).items():
        first, last = (end(runs, key=lambda curve: curve.end) for end in (min, max))
        if first.end < (1 - 2 * SLACK) * last.end:
            notes.append(
                f"The final evaluations on {place} lie at different budgets, from "
                f"{count(first.end)} to {count(last.end)} frames ({first.agent}; {last.agent})."
            )
        caps = {f"{run.agent} {cap}": cap for run in runs if (cap := run.settings.get(CAP))}
        if len(set(caps.values())) > 1:
            notes.append(f"Episodes on {place} are cut at different steps: {listed(caps)}.")
    if len(protocols := {curve.protocol for curve in curves} - {None}) > 1:
        notes.append(
            f"The protocols differ ({listed(sorted(map(str, protocols)))}): each agent is labelled "
            "with its own, and scores under one do not carry over to another."
        )
    if unstated := [curve.source for curve in curves if curve.protocol is None]:
        notes.append(f"No protocol is stated in {listed(unstated)}.")
    seeds = {
        agent: {len(comparison.scored[agent, game]) for game in comparison.shared}
        for agent in comparison.ranked
    }
    if uneven := [agent for agent, counts in seeds.items() if len(counts) > 1]:
        notes.append(
            f"The number of seeds differs between games for {listed(uneven)}: the statistics over "
            "all runs weigh games with more seeds more."
        )
    if single := [agent for agent, counts in seeds.items() if 1 in counts]:
        notes.append(f"No intervals for {listed(single)}: they need two seeds on every game.")
    for game in (game for game in comparison.games if game not in ATARI_57):
        near = difflib.get_close_matches(game.title(), ATARI_57, n=1, cutoff=0.75)
        hint = f" Is it {near[0]}?" if near else ""
        notes.append(f"{game} has no human score, so it has raw scores and curves only.{hint}")
    return notes
