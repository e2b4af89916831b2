"""From a configuration to the parts that it names."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from distjax.agents import heads
from distjax.agents.agent import Agent
from distjax.agents.model import Model
from distjax.agents.optimizer import make_optimizer
from distjax.agents.schedule import Schedule
from distjax.agents.target import GreedyTarget, MunchausenTarget
from distjax.config.build import with_head_sizes
from distjax.config.errors import ConfigError
from distjax.config.games import ATARI_57, BUSY_GAMES
from distjax.config.parts import load_part
from distjax.config.settings import Config
from distjax.config.spec import Spec
from distjax.networks.embedding import TauEmbedding
from distjax.networks.network import Network
from distjax.networks.torsos import make_torso
from distjax.ops.distribution import Distribution
from distjax.ops.risk import Risk

LossFunction = Callable[[heads.Prediction, Distribution], heads.Loss]


def make_agent(config: Config, spec: Spec) -> Agent:
    """The agent that `config` describes, for an environment that `spec` describes."""
    if config.replay.shift and spec.kind != "image":
        raise ConfigError(f"--replay.shift needs images, not a {spec.kind} observation")
    if config.replay.shift and 2 * config.replay.shift >= min(spec.image_size):
        raise ConfigError(
            f"--replay.shift {config.replay.shift} would move half of an image of "
            f"{spec.image_size} pixels out of sight"
        )
    model = make_model(config, spec)
    schedule = Schedule(config)
    loss = model.head.loss if config.head.loss is None else load_part(config.head.loss)
    if not callable(loss):
        raise ConfigError(f"--head.loss must be a function of (prediction, target), not {loss!r}")
    return Agent(
        model, _make_target(config), _per_example(loss), make_optimizer(schedule), schedule
    )


def make_model(config: Config, spec: Spec) -> Model:
    """The part of that agent which acts."""
    head = _make_head(with_head_sizes(config))
    # Looking for repeats costs time where there are few, and of other images nothing is known.
    repeats = spec.stack > 1 and config.env in ATARI_57 and config.env not in BUSY_GAMES
    torso = make_torso(config.network, spec, repeats)
    network = Network(spec, config.network, torso, head.outputs, head.embedding())
    return Model(network, head, Risk.parse(config.policy.risk))


def _make_target(config: Config) -> GreedyTarget | MunchausenTarget:
    if config.target.munchausen:
        return MunchausenTarget(config.target.munchausen, config.target.temperature)
    return GreedyTarget(config.target.double)


def _make_head(config: Config) -> heads.Head:
    settings: Any = config.head
    match settings.kind:
        case "scalar":
            return heads.ScalarHead(settings.kappa)
        case "categorical":
            return heads.CategoricalHead(settings.atoms, *_support(config))
        case "quantile":
            return heads.QuantileHead(settings.atoms, settings.kappa)
        case "non-crossing":
            return heads.NonCrossingHead(settings.atoms, settings.kappa)
        case "implicit":
            embedding = TauEmbedding(
                settings.embedding, settings.embedding_size, settings.activation, settings.merge
            )
            return heads.ImplicitHead(
                settings.samples,
                settings.kappa,
                settings.target_samples,
                settings.policy_samples,
                embedding,
            )
    head = load_part(settings.kind)
    if not isinstance(head, heads.Head):
        raise ConfigError(f"--head.kind must be a distjax.Head, not {head!r}")
    return head


def _support(config: Config) -> tuple[float, float]:
    low, high = config.head.v_min, config.head.v_max
    if low is None or high is None:
        raise ConfigError(
            f"the range of {config.env}'s discounted returns is not known, and a categorical head "
            "would cut them off: set --head.v-min and --head.v-max, or use --head.kind quantile"
        )
    return low, high


def _per_example(loss: Callable[..., Any]) -> LossFunction:
    """Lets a loss return `losses` or `(losses, metrics)`, and holds it to one loss an example."""

    def checked(prediction: heads.Prediction, target: Distribution) -> heads.Loss:
        result = loss(prediction, target)
        result = heads.Loss(*result) if isinstance(result, tuple) else heads.Loss(result)
        if jnp.shape(result.values) != prediction.raw.shape[:1]:
            raise ConfigError(
                f"a loss must give one value for each of the {len(prediction.raw)} examples, "
                f"not shape {jnp.shape(result.values)}"
            )
        return result

    return checked
