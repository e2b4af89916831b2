"""From a configuration to its step."""

from jax.sharding import Mesh

from distjax.agents.agent import Agent
from distjax.agents.build import make_agent
from distjax.agents.schedule import Schedule
from distjax.config.settings import Config
from distjax.config.spec import Spec
from distjax.envs.jax.registry import open_world
from distjax.experience.datasets import open_dataset
from distjax.experience.replay import Replay
from distjax.experience.sharded import ShardedReplay
from distjax.training.steps.base import LoopStep
from distjax.training.steps.rollout import RolloutStep

# In examples. A larger pass would take much memory, and its products would be no faster.
LARGEST_TARGET_PASS = 1024


def make_step(config: Config, spec: Spec, mesh: Mesh | None = None) -> LoopStep:
    """For a resolved configuration, on one device or on a mesh."""
    agent, environment, target = make_agent(config, spec), config.environment, config.target
    beta = Schedule.of(config).ramp(config.replay.beta, config.replay.beta_final)
    parts = agent, _make_replay(config, spec, mesh), beta, environment.count, config.batch
    is_compiled = environment.backend == "jax" and not config.data
    world = open_world(config.env, environment) if is_compiled else None
    if config.rollout.steps:
        return RolloutStep(*parts, world=world, steps=config.rollout.steps, lam=target.lam)
    return LoopStep(*parts, _joint_targets(config, agent), target.cut, world)


def _make_replay(config: Config, spec: Spec, mesh: Mesh | None) -> Replay:
    replay, target, envs = config.replay, config.target, config.environment.count
    capacity = replay.capacity
    if config.data:
        data = open_dataset(config.data)
        capacity, envs = (data.rows + target.n + spec.stack + 1) * data.envs, data.envs
    elif config.rollout.steps:
        capacity = (config.rollout.steps + spec.stack + 1) * envs
    by_rank = replay.by_rank and replay.priority > 0
    settings = spec, capacity, envs, target.n, target.gamma, replay.priority, by_rank
    return ShardedReplay(*settings, mesh=mesh) if mesh else Replay(*settings)


def _joint_targets(config: Config, agent: Agent) -> int:
    """One pass for several updates reads the target network's weights once."""
    known_ahead = not config.replay.priority and not config.target.double
    # Noise gives each update weights of its own, and IQN's products are large already.
    # The patches torso has few weights to read, and is slower under `vmap`.
    saves_work = (
        config.network.noise == "none"
        and agent.model.network.embedding is None
        and config.network.torso != "patches"
    )
    return LARGEST_TARGET_PASS // config.replay.batch if known_ahead and saves_work else 1
