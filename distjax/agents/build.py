"""From a configuration to the parts that it names."""

import copy
import math
import re
from collections.abc import Iterator
from typing import Any

from distjax.agents.agent import Agent
from distjax.agents.exploration.base import Explorer
from distjax.agents.exploration.dltv import DLTV
from distjax.agents.exploration.epsilon import EpsilonGreedy, HeldEpsilonGreedy
from distjax.agents.heads.base import Head
from distjax.agents.model import Model
from distjax.agents.objectives.base import FunctionTerm, Term, WeightedTerm
from distjax.agents.objectives.td import TemporalDifference
from distjax.agents.optimizer import Optimizer
from distjax.agents.schedule import Schedule
from distjax.agents.target import GreedyTarget, MunchausenTarget
from distjax.config.build import with_head_sizes
from distjax.config.errors import ConfigError
from distjax.config.games import ATARI_57, BUSY_GAMES
from distjax.config.parts import HEADS, find_object, is_own, load_part, part_name
from distjax.config.risk import EPISODE_CVAR, parse_risk
from distjax.config.settings import Config, OptimizerSettings, PolicySettings
from distjax.config.spec import Spec
from distjax.networks.network import Network
from distjax.networks.torsos import make_torsos
from distjax.ops.risk import Risk


def make_agent(config: Config, spec: Spec) -> Agent:
    """The agent that `config` describes, for an environment that `spec` describes."""
    _check_shift(config.replay.shift, spec)
    model, schedule = make_model(config, spec), Schedule.of(config)
    explorer = _make_explorer(config.policy, schedule)
    optimism: Any = explorer.otherwise if config.policy.dltv_in_target else None
    target: Any = GreedyTarget(config.target.double, optimism)
    if config.target.munchausen:
        target = MunchausenTarget(config.target.munchausen, config.target.temperature)
    terms = tuple(_make_terms(config, model.head))
    optimizer = _make_optimizer(config.optimizer, schedule)
    return Agent(
        model, target, terms, optimizer, explorer, config.replay.shift, config.policy.neutral_share
    )


def make_model(config: Config, spec: Spec) -> Model:
    """The part of that agent which a policy needs."""
    head = _make_head(with_head_sizes(config))
    # Looking for repeated windows costs time where there are few, as there may be in other images.
    repeats = spec.stack > 1 and config.env in ATARI_57 and config.env not in BUSY_GAMES
    torso, *others = make_torsos(config.network, spec, repeats)
    network = Network(spec, config.network, torso, head.outputs, head.embedding(), tuple(others))
    name, eta = parse_risk(config.policy.risk)
    risk, episode_eta = (Risk(), eta) if name == EPISODE_CVAR else (Risk(name, eta), None)
    return Model(network, head, risk, episode_eta, config.target.cut is not None)


def _check_shift(pixels: int, spec: Spec) -> None:
    if pixels and spec.kind != "image":
        raise ConfigError(f"--replay.shift needs images, not a {spec.kind} observation")
    if pixels and 2 * pixels >= min(spec.image_size):
        raise ConfigError(
            f"--replay.shift {pixels} would move half of an image of {spec.image_size} pixels "
            "out of sight"
        )


def _make_head(config: Config) -> Head:
    settings = config.head
    if is_own(settings.kind):
        return _load(settings.kind, Head, "--head.kind must be a distjax.Head")
    has_support = config.network.normalise_returns or None not in (settings.v_min, settings.v_max)
    if settings.kind == "categorical" and not has_support:
        raise ConfigError(
            "a categorical head needs a support: set --head.v-min and --head.v-max, or let it "
            "follow the returns with --network.normalise-returns true"
        )
    source, reads, defaults = HEADS[settings.kind]
    values = {name: getattr(settings, name) for name in (*reads, *defaults)}
    return find_object(f"distjax.agents.heads.{source}").from_settings(**values)


def _make_terms(config: Config, head: Head) -> Iterator[WeightedTerm]:
    own_loss = None if config.head.loss is None else load_part(config.head.loss)
    if not (own_loss is None or callable(own_loss)):
        raise ConfigError(
            f"--head.loss must be a function of (prediction, target), not {own_loss!r}"
        )
    yield WeightedTerm("td", TemporalDifference(own_loss), config.objective.td_weight)
    yield from head.terms()
    names = ["td", *(term.name for term in head.terms())]
    for part in config.objective.terms:
        name, term, weight = _load_term(part)
        names.append(name)
        yield WeightedTerm(name + f"_{names.count(name)}" * (names.count(name) > 1), term, weight)


def _load_term(part: Any) -> tuple[str, Term, float]:
    term = load_part(part)
    named = getattr(term, "func", term)  # a function with arguments bound to it
    title = getattr(named, "__name__", type(named).__name__)
    if not isinstance(term, Term) and callable(term):
        term = FunctionTerm(term)
    term = copy.copy(_load(term, Term, "--objective.terms takes a distjax.Term or a function"))
    try:
        if not math.isfinite(weight := float(term.weight)):
            raise ValueError
    except (TypeError, ValueError):
        raise ConfigError(f"the weight of {part_name(part)} must be a finite number") from None
    # The agent applies the weight, so a term that also multiplies by it must not count it twice.
    object.__setattr__(term, "weight", 1.0)
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", title).lower().strip("<>"), term, weight


def _make_optimizer(settings: OptimizerSettings, schedule: Schedule) -> Optimizer:
    rate = schedule.ramp_by_updates(settings.learning_rate, settings.learning_rate * settings.decay)
    if not is_own(settings.kind):
        return Optimizer(settings.kind, rate, settings.eps, settings.max_norm)
    rule = load_part(settings.kind)
    if not (hasattr(rule, "init") and hasattr(rule, "update")):
        raise ConfigError(
            f"--optimizer.kind must be an optimiser, like optax.adam(1e-3), not {rule!r}"
        )
    return Optimizer(rule, rate, settings.eps)


def _make_explorer(settings: PolicySettings, schedule: Schedule) -> EpsilonGreedy:
    """Any explorer can be mixed with random actions. A final ε of 0 holds from the first update."""
    chosen = DLTV(settings.dltv) if settings.dltv else settings.explorer
    explorer = _load(chosen, Explorer, "--policy.explorer must be a distjax.Explorer")
    fall = settings.epsilon_steps or schedule.horizon * settings.epsilon_share
    epsilon = schedule.ramp(settings.epsilon > 0, settings.epsilon, max(fall, 1))
    if settings.random_warmup and not settings.epsilon:
        epsilon = schedule.ramp(1, 0, 1)
    if settings.hold > 1:
        return HeldEpsilonGreedy(epsilon, explorer, settings.hold)
    return EpsilonGreedy(epsilon, explorer)


def _load(part: Any, kind: type, requirement: str) -> Any:
    if not isinstance(loaded := load_part(part), kind):
        raise ConfigError(f"{requirement}, not {loaded!r}")
    return loaded
