"""Mixes of settings that have no meaning, refused by name."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from distjax.config.errors import ConfigError, UserCodeError
from distjax.config.games import find_game
from distjax.config.parts import BUILT_IN, is_own
from distjax.config.risk import parse_risk
from distjax.config.settings import MAX_COUNT, Config, HeadSettings
from distjax.config.values import flag, get

_IMPLICIT = (
    "samples", "target_samples", "policy_samples", "embedding", "embedding_size", "activation",
    "merge",
)  # fmt: skip
HEAD_SETTINGS = {
    "scalar": ("kappa",),
    "categorical": ("atoms", "v_min", "v_max"),
    "quantile": ("atoms", "kappa"),
    "non-crossing": ("atoms", "kappa"),
    "implicit": ("kappa", *_IMPLICIT),
}


def head_settings(kind: Any) -> tuple[str, ...]:
    """The settings that a head reads. The user's own reads none."""
    return () if is_own(kind) else HEAD_SETTINGS[kind]


def check_effect(config: Config, given: Iterable[str]) -> None:
    """Refuses a setting that the user gave and that this run would ignore."""
    network, head, policy = config.network, config.head, config.policy
    kind = "your own" if is_own(head.kind) else f"a {head.kind}"
    read_by_head = ("kind", "loss", *head_settings(head.kind))
    prioritised = config.replay.priority, "without --replay.priority"
    epsilon_greedy = policy.epsilon, "while --policy.epsilon is 0"
    snapshots = config.checkpoint.snapshots
    needs: dict[str, tuple[Any, str]] = {
        "network.sigma": (network.noise == "factorised", "without --network.noise factorised"),
        "head.kappa": (head.loss is None, "on your own --head.loss"),
        "head.embedding_size": (head.embedding != "linear", "on --head.embedding linear"),
        "target.temperature": (config.target.munchausen, "without --target.munchausen"),
        "replay.beta": prioritised,
        "replay.beta_final": prioritised,
        "policy.epsilon_steps": epsilon_greedy,
        "policy.hold": epsilon_greedy if policy.hold > 1 else (True, ""),
        "checkpoint.probes": (snapshots, "without --checkpoint.snapshots"),
        "checkpoint.snapshots": (
            max(snapshots, default=0) <= config.frames,
            f"past --frames ({config.frames:,})",
        ),
    }
    refusals = []
    for path in sorted(given):
        group, _, name = path.rpartition(".")
        is_met, condition = needs.get(path, (True, ""))
        if group == "head" and name not in read_by_head:
            refusals.append(f"{flag(path)} has no meaning for {kind} head")
        elif group == "optimizer" and name != "kind" and is_own(config.optimizer.kind):
            refusals.append(f"{flag(path)} has no effect: your own optimiser is used as it is")
        elif not is_met:
            refusals.append(f"{flag(path)} has no effect {condition}")
    if refusals:
        raise ConfigError("; ".join(refusals))


@contextlib.contextmanager
def blame_own_parts(config: Config) -> Iterator[None]:
    """Names the user's parts in an error that comes from tracing an agent that has some."""
    own = [flag(path) for path in BUILT_IN if is_own(get(config, path))]
    try:
        yield
    except Exception as error:
        if not own or isinstance(error, ConfigError):
            raise
        raise UserCodeError(f"the agent fails with your {' and '.join(own)}", error) from error


def check_mix(config: Config) -> None:
    """Refuses settings that contradict each other."""
    network, head, policy, devices = config.network, config.head, config.policy, config.devices
    risky = parse_risk(policy.risk)[0] != "neutral"
    one_atom = head.kind == "scalar" or head.atoms == 1
    refusals = {
        "--policy.risk needs a distribution, and a scalar head has none": risky and one_atom,
        "--policy.dltv needs a distribution, and a scalar head has none": policy.dltv and one_atom,
        "--policy.dltv needs 3 quantiles or more, or its bonus is always 0": policy.dltv
        and head.kind != "categorical"
        and (head.policy_samples if head.kind == "implicit" else head.atoms) in (1, 2),
        "--policy.dltv cannot go with --policy.risk on an implicit head, whose distorted τ "
        "would change the variance": policy.dltv and risky and head.kind == "implicit",
        "--policy.dltv-in-target needs --policy.dltv": policy.dltv_in_target and not policy.dltv,
        "--target.munchausen averages over the next actions, so none is left to pick: set "
        "--target.double and --policy.dltv-in-target to false": (
            config.target.munchausen and (config.target.double or policy.dltv_in_target)
        ),
        "--network.shared-bias has no meaning with --network.dueling, which subtracts it; "
        "set one to false": network.shared_bias and network.dueling,
        "a categorical head needs --head.atoms of 2 or more": (
            head.kind == "categorical" and head.atoms == 1
        ),
        "--head.v-min must be below --head.v-max": (
            head.v_min is not None and head.v_max is not None and head.v_min >= head.v_max
        ),
        "--head.v-min and --head.v-max are too close for float32 to tell the atoms apart": (
            _atoms_collide(head)
        ),
        "--environment.protocol sticky is for Atari games": (
            config.environment.protocol == "sticky" and find_game(config.env) is None
        ),
        f"--environment.count must be a multiple of --devices.count ({devices.count})": (
            config.environment.count % devices.count
        ),
        f"--replay.batch must be a multiple of --devices.count ({devices.count})": (
            config.replay.batch % devices.count
        ),
        "--devices.count must be a multiple of --devices.hosts": devices.count % devices.hosts,
        "--devices.rank must be below --devices.hosts": devices.rank >= devices.hosts,
        "--devices.hosts above 1 and --devices.coordinator go together": (
            (devices.hosts > 1) != (devices.coordinator is not None)
        ),
        "--devices.coordinator takes host:port or auto": not re.fullmatch(
            r"auto|.+:\d{1,5}", devices.coordinator or "auto"
        ),
        "--devices.vmap puts whole runs on a device, so it cannot go with --devices.count": (
            devices.vmap and devices.count > 1
        ),
        f"--seed plus --seeds must not pass {MAX_COUNT:,}": (
            config.seed + config.seeds - 1 > MAX_COUNT
        ),
    }
    for message, applies in refusals.items():
        if applies:
            raise ConfigError(message)


def _atoms_collide(head: HeadSettings) -> bool:
    if head.v_min is None or head.v_max is None:
        return False
    spacing = (head.v_max - head.v_min) / max(1, (head.atoms or 2) - 1)
    return spacing < max(1e-30, 2**-22 * max(abs(head.v_min), abs(head.v_max)))
