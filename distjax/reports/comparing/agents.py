"""Groups runs into agents. Seeds of one agent share a name, protocol, settings and code."""

import dataclasses
import re
from typing import Any

from distjax.config.errors import ConfigError, unknown
from distjax.config.parts import BUILT_IN, is_own
from distjax.reports.curve import ATARI, Curve, grouped, plain_name
from distjax.reports.notes import Notes, listed

DIFFERENCES_IN_A_LABEL = 3


def label_agents(curves: list[Curve], notes: Notes) -> list[Curve]:
    """Sorts the runs, drops repeated seeds, and labels agents that share a name but differ."""
    protocols = {curve.protocol for curve in curves if curve.suite == ATARI} - {None}
    labelled = []
    for (name, suite), namesakes in grouped(curves, lambda c: (c.agent, c.suite)).items():
        variants = _variants(namesakes)
        labels = _labels(name, list(map(dict, variants)), suite == ATARI and len(protocols) > 1)
        if len(labels) > 1:
            notes.append(f"Runs named {name} differ, and are kept apart as {'; '.join(labels)}.")
        for label, runs in zip(labels, variants.values(), strict=True):
            labelled += [dataclasses.replace(curve, agent=label) for curve in runs]
            if len(runs) > 1 and (doubt := _reason_to_doubt(runs)):
                notes.append(f"{label} is taken to be one agent, though {doubt}.")
    labelled.sort(key=lambda c: (_natural(c.agent), c.game.lower(), _natural(c.seed), -c.end))
    copies = grouped(labelled, lambda curve: (curve.agent, curve.game, curve.seed)).values()
    repeated = [curve.source for _, *others in copies for curve in others]
    notes.about(repeated, "Left out, because another folder holds the same seed")
    return [first for first, *_ in copies]


def find_agents(wanted: str, labels: list[str]) -> list[str]:
    """The labels that `--agents` means. Commas separate names, unless they are part of a label."""
    names = [wanted] if wanted in labels else filter(str.strip, wanted.split(","))
    return [label for name in names for label in _matching(name, labels)]


def find_baseline(wanted: str | None, labels: list[str]) -> str:
    """The label that `--baseline` means. The default is `dqn`, or else the first agent."""
    if wanted is None:
        return next((label for label in labels if _name(label) == "dqn"), labels[0])
    if len(found := _matching(wanted, labels)) > 1:
        raise ConfigError(f"--baseline {wanted} could be {' or '.join(found)}")
    return found[0]


def _matching(wanted: str, labels: list[str]) -> list[str]:
    """This exact label, or else every label of an agent with this name."""
    key = wanted.strip().casefold()
    found = [label for label in labels if key in (label.casefold(), _name(label))]
    if not found:
        raise unknown("agent", wanted, labels)
    return [wanted] if wanted in labels else found


def _variants(namesakes: list[Curve]) -> dict[tuple[tuple[str, Any], ...], list[Curve]]:
    """Groups runs of one name by their origin, settings and code, given as (key, value) pairs."""
    # Files state no settings, so they are one agent unless two hold the same seed.
    seeds = [(c.origin, c.game, c.seed, c.protocol) for c in namesakes if c.origin != "distjax"]
    seeds_clash = len(set(seeds)) < len(seeds)
    hashes: dict[tuple[str, Any], set[str]] = {}
    for curve in namesakes:
        for path, code in curve.fingerprints.items():
            hashes.setdefault((path, curve.settings.get(path)), set()).add(code)

    def identity(curve: Curve) -> tuple[tuple[str, Any], ...]:
        origin = curve.source if seeds_clash and curve.origin != "distjax" else curve.origin
        # A hash of a part's code matters only where the same text stands for different code.
        code = sorted(
            (f"{path} code", curve.fingerprints.get(path, "unknown")[:7])
            for (path, text), versions in hashes.items()
            if len(versions) > 1 and text == curve.settings.get(path)
        )
        return ("origin", origin), *curve.settings.items(), *code

    return grouped(namesakes, identity)


def _labels(name: str, variants: list[dict[str, Any]], show_protocol: bool) -> list[str]:
    labels = []
    for number, variant in enumerate(variants, 1):
        peers = [other for other in variants if other["origin"] == variant["origin"]]
        words = [variant["origin"]] if len(peers) < len(variants) else []
        differing = [key for key in variant if any(peer.get(key) != variant[key] for peer in peers)]
        if show_protocol or "protocol" in differing:
            words.append(variant["protocol"] or "no stated protocol")
        # A recipe's name alone would hide that the user has replaced some of its parts.
        own = _own_parts(variant) if name == variant.get("recipe") else []
        others = [key for key in differing if key not in ("protocol", *own)]
        words += [f"{key}={_text(variant[key])}" for key in own + others[:DIFFERENCES_IN_A_LABEL]]
        if len(others) > DIFFERENCES_IN_A_LABEL:
            words.append(f"variant {number}")
        labels.append(f"{name} ({', '.join(words)})" if words else name)
    return labels


def _reason_to_doubt(runs: list[Curve]) -> str | None:
    """Why runs that are pooled might not be the same agent."""
    if runs[0].origin != "distjax":
        files = sorted({curve.source for curve in runs})
        return f"it is in {listed(files)}" if len(files) > 1 else None
    own_env = any(run.module or is_own(run.game) for run in runs)
    own = (["env"] if own_env else []) + _own_parts(runs[0].settings)
    if unhashed := [path for path in own if any(path not in run.fingerprints for run in runs)]:
        return f"some runs did not record the code of {listed(unhashed)}: give each a --name"
    return None


def _own_parts(settings: dict[str, Any]) -> list[str]:
    return [path for path in BUILT_IN if is_own(settings.get(path))]


def _text(value: Any) -> str:
    if isinstance(value, tuple) and all(isinstance(part, str) for part in value):
        value = " + ".join(value) or None
    return plain_name(str(value))


def _name(label: str) -> str:
    return label.casefold().split(" (")[0]


def _natural(text: str) -> list[Any]:
    """A sort key that puts atoms=5 before atoms=11."""
    parts = re.split(r"(\d{1,18})", text.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
