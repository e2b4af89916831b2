"""Mixes of settings that have no meaning, refused by name."""

import contextlib
import re
from collections.abc import Iterable, Iterator

from distjax.config.errors import ConfigError, UserCodeError
from distjax.config.games import find_game
from distjax.config.parts import HEADS, base_name, is_own
from distjax.config.risk import EPISODE_CVAR, parse_risk
from distjax.config.settings import MAX_COUNT, NO_ENV, Config, HeadSettings
from distjax.config.values import SETTINGS, flag, own_parts


def check_effect(config: Config, given: Iterable[str]) -> None:
    """Refuses a setting that the user gave and that this run would ignore."""
    kind, read_by_head = "your own", ["kind", "loss"]
    if not is_own(config.head.kind):
        schema = HEADS[config.head.kind]
        kind, read_by_head = (
            f"a {config.head.kind}",
            [*read_by_head, *schema.reads, *schema.defaults],
        )
    refusals = []
    for path in sorted(given):
        group, _, name = path.rpartition(".")
        if group == "head" and name not in read_by_head:
            refusals.append(f"{flag(path)} has no meaning for {kind} head")
        elif unmet := [need for need in SETTINGS[path].needs if not need.is_met(config)]:
            refusals.append(f"{flag(path)} has no effect {unmet[0].otherwise}")
    if refusals:
        raise ConfigError("; ".join(refusals))


@contextlib.contextmanager
def blame_own_parts(config: Config) -> Iterator[None]:
    """Names the user's parts in an error that comes from tracing an agent that has some."""
    try:
        yield
    except Exception as error:
        own = " and ".join(map(flag, own_parts(config)))
        if not own or isinstance(error, ConfigError):
            raise
        raise UserCodeError(f"the agent fails with your {own}", error) from error


def check_mix(config: Config) -> None:
    """Refuses settings that contradict each other."""
    network, head, policy, devices = config.network, config.head, config.policy, config.devices
    risky = parse_risk(policy.risk)[0] != "neutral"
    rollout, steps = config.rollout, config.rollout.steps * config.environment.count
    one_atom = head.kind in ("scalar", "actor-critic") or head.atoms == 1
    explorer = base_name(policy.explorer)
    dltv = policy.dltv or explorer == "dltv"
    refusals = {
        "--policy.risk needs a distribution, and a scalar head has none": risky and one_atom,
        "--policy.dltv needs a distribution, and a scalar head has none": dltv and one_atom,
        "--policy.explorer thompson needs a distribution, and a scalar head has none": (
            explorer == "thompson" and one_atom
        ),
        "--policy.dltv chooses an explorer, and so does --policy.explorer: set --policy.dltv 0": (
            policy.dltv and explorer != "epsilon-greedy"
        ),
        "--policy.dltv needs 3 quantiles or more, or its bonus is always 0": dltv
        and head.kind != "categorical"
        and (head.policy_samples if head.kind == "implicit" else head.atoms) in (1, 2),
        "--policy.dltv cannot go with --policy.risk on an implicit head, whose distorted τ "
        "would change the variance": dltv and risky and head.kind == "implicit",
        "--policy.risk episode-cvar cannot go with --target.munchausen or --policy.dltv-in-target, "
        "which choose the next action in their own way": (
            network.threshold_input and (config.target.munchausen or policy.dltv_in_target)
        ),
        "--policy.risk episode-cvar needs a --target.gamma above 0": (
            parse_risk(policy.risk)[0] == EPISODE_CVAR and not config.target.gamma
        ),
        "--head.kappa none is the squared error, which only a scalar head has": (
            head.kappa is None and head.kind != "scalar" and not is_own(head.kind)
        ),
        "--policy.dltv-in-target needs --policy.dltv": policy.dltv_in_target and not dltv,
        "--target.munchausen averages over the next actions, so none is left to pick: set "
        "--target.double and --policy.dltv-in-target to false": (
            config.target.munchausen and (config.target.double or policy.dltv_in_target)
        ),
        "--network.shared-bias has no meaning with --network.dueling, which subtracts it; "
        "set one to false": network.shared_bias and network.dueling,
        f"a {head.kind} head needs --head.atoms of 2 or more": (
            head.kind in ("categorical", "fqf") and head.atoms == 1
        ),
        "--objective.td-weight 0 leaves nothing to learn from without --objective.terms": not (
            config.objective.td_weight or config.objective.terms
        ),
        "an actor learns from its own newest steps: --head.kind actor-critic needs "
        "--rollout.steps, as in the recipe a2c": head.kind == "actor-critic" and not steps,
        "--data needs a replay, so it cannot go with --rollout.steps": config.data and steps,
        f"--rollout.minibatches must divide a rollout's {steps // devices.count:,} steps on each "
        "device (--rollout.steps × --environment.count)": (
            steps // devices.count % rollout.minibatches
        ),
        "a JAX environment runs on one host: leave out --devices.hosts": (
            config.environment.backend == "jax" and devices.hosts > 1
        ),
        "--env none needs --data to learn from": config.env == NO_ENV and config.data is None,
        "--data is held on one device, so it cannot go with --devices.count": (
            config.data is not None and devices.count > 1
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
            not steps and config.replay.batch % devices.count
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
