"""Which runs are seeds of one agent: those with one name, protocol, settings and code."""

import collections
import dataclasses
import re
from collections.abc import Callable, Iterable
from typing import Any

from distjax.config.errors import ConfigError, unknown
from distjax.config.parts import BUILT_IN, is_own
from distjax.reports.curve import ATARI, Curve, grouped, listed

SETTINGS_IN_A_LABEL = 3


def tell_apart(curves: list[Curve], notes: list[str]) -> list[Curve]:
    """The curves in order, each seed once, under labels that show where namesakes differ."""
    protocols = {curve.protocol for curve in curves if curve.family == ATARI} - {None}
    labelled = []
    for (name, kind), namesakes in grouped(curves, lambda c: (c.agent, c.family)).items():
        variants = grouped(namesakes, _identity(namesakes))
        by_protocol = kind == ATARI and len(protocols) > 1
        labels = _labels(name, list(map(dict, variants)), by_protocol)
        if len(labels) > 1:
            notes.append(f"Runs named {name} differ, and are kept apart as {'; '.join(labels)}.")
        for label, variant in zip(labels, variants.values(), strict=True):
            labelled += [dataclasses.replace(curve, agent=label) for curve in variant]
            if len(variant) > 1 and (doubt := _what_is_unknown(variant)):
                notes.append(f"{label} is taken to be one agent, {doubt}.")
    labelled.sort(key=lambda c: (_natural(c.agent), c.game.lower(), _natural(c.seed), -c.end))
    repeats = grouped(labelled, lambda curve: (curve.agent, curve.game, curve.seed)).values()
    if again := [curve.source for _, *others in repeats for curve in others]:
        notes.append(f"Left out, as a seed that another folder holds too: {listed(again)}.")
    return [first for first, *_ in repeats]


def pick(wanted: str, labels: Iterable[str]) -> list[str]:
    """The agent with this label, or else all that were told apart under this name."""
    labels, key = list(labels), wanted.strip().casefold()
    found = [label for label in labels if label == wanted] or [
        label for label in labels if key in (label.casefold(), _name(label))
    ]
    if not found:
        raise unknown("agent", wanted, labels)
    return found


def pick_baseline(wanted: str | None, labels: list[str]) -> str:
    """By default `dqn`, as in the papers, or else the first agent."""
    if wanted is None:
        return next((label for label in labels if _name(label) == "dqn"), labels[0])
    first, *others = pick(wanted, labels)
    if others:
        raise ConfigError(f"--baseline {wanted} could be {' or '.join([first, *others])}")
    return first


def _what_is_unknown(variant: list[Curve]) -> str | None:
    if len(files := {curve.source for curve in variant if curve.is_from_csv}) > 1:
        return f"though it is in {listed(sorted(files))}"
    unproven = [
        path
        for curve in variant
        for path in ("env", *BUILT_IN)
        if is_own(curve.settings.get(path, curve.game if path == "env" else None))
        and path not in curve.fingerprints
        and not curve.is_from_csv
    ]
    if unproven:
        return f"though {listed(unproven)} is known by name only in some runs: give each a --name"
    return None


def _identity(namesakes: list[Curve]) -> Callable[[Curve], tuple[tuple[str, Any], ...]]:
    """A CSV file states no settings: several are one agent, unless they hold the same seed."""
    rows = [curve for curve in namesakes if curve.is_from_csv]
    clash = len({(curve.game, curve.seed, curve.protocol) for curve in rows}) < len(rows)

    known = {pair for curve in namesakes for pair in curve.fingerprints.items()}
    versions = collections.Counter(path for path, _ in known)
    edited = sorted(path for path, count in versions.items() if count > 1)

    def identity(curve: Curve) -> tuple[tuple[str, Any], ...]:
        origin = (curve.source if clash else "CSV") if curve.is_from_csv else "distjax"
        code = ((f"{path} code", curve.fingerprints.get(path, "unknown")[:7]) for path in edited)
        return ("origin", origin), *curve.settings.items(), *code

    return identity


def _labels(name: str, variants: list[dict[str, Any]], by_protocol: bool) -> list[str]:
    labels: list[str] = []
    for variant in variants:
        words = [variant["origin"]] if len({v["origin"] for v in variants}) > 1 else []
        peers = [other for other in variants if other["origin"] == variant["origin"]]
        differing = [key for key in variant if any(peer[key] != variant[key] for peer in peers)]
        if by_protocol or "protocol" in differing:
            words.append(variant["protocol"] or "no stated protocol")
        shown = [f"{key}={variant[key]}" for key in differing if key != "protocol"]
        words += shown[:SETTINGS_IN_A_LABEL]
        if shown[SETTINGS_IN_A_LABEL:]:
            words.append(f"variant {len(labels) + 1}")
        labels.append(f"{name} ({', '.join(words)})" if words else name)
    return labels


def _name(label: str) -> str:
    return label.casefold().split(" (")[0]


def _natural(text: str) -> list[Any]:
    """Sorts atoms=5 before atoms=11."""
    parts = re.split(r"(\d{1,18})", text.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]
