"""Every setting, with its meaning and its range. The defaults are those of Atari's DQN."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from distjax.config.games import find_game

Part = Annotated[Any, "a built-in name, module:object, or the object itself"]

MAX_COUNT = 2**31 - 1
# What may change on loading: how the weights act, where, and the code of the user's own parts.
LOAD_SETTINGS = (
    "policy.risk", "eval.epsilon", "eval.noise", "network.precision", "environment.backend",
    "environment.protocol", "environment.max_steps", "env", "network.torso", "head.kind",
)  # fmt: skip


def setting(default: Any, meaning: str, low: float | None = None, high: float | None = None) -> Any:
    """A field with its help text and its inclusive range."""
    return field(default=default, metadata={"help": meaning, "low": low, "high": high})


@dataclass(frozen=True)
class EnvironmentSettings:
    """The emulators."""

    count: int = setting(16, "environments that step together", 1, 4096)
    protocol: Literal["classic", "sticky"] = setting("classic", "Atari's rules of play")
    backend: Literal["auto", "envpool", "ale", "gymnasium"] = setting(
        "auto", "for Atari, auto is envpool where it loads and otherwise ale"
    )
    clip_rewards: bool = setting(True, "learn from rewards clipped to ±1")
    max_steps: int | None = setting(
        None, "steps at which an episode is cut; default: its own limit, or 27k", 1, MAX_COUNT
    )


@dataclass(frozen=True)
class NetworkSettings:
    """The layers between an observation and the head."""

    torso: Part = setting(
        "auto", "auto, nature, small-conv, patches, impala, impala-btr, mlp, or your own"
    )
    hidden: int = setting(512, "width of the hidden layer of each stream", 1, 65_536)
    layer_norm: bool = setting(False, "normalise that layer before its ReLU")
    dueling: bool = setting(False, "separate value and advantage streams")
    noise: Literal["none", "factorised", "independent"] = setting("none", "noisy dense layers")
    sigma: float = setting(0.5, "σ₀ of factorised noise", 0, 100)
    shared_bias: bool = setting(False, "one output bias for all actions")
    torso_gradient: float = setting(1.0, "multiplies the gradient into the torso", 0, 100)
    precision: Literal["float32", "bfloat16"] = setting(
        "float32", "of the layers' arithmetic; weights, losses and optimiser stay float32"
    )


@dataclass(frozen=True)
class HeadSettings:
    """What the network predicts, and the loss on it."""

    kind: Part = setting(
        "scalar", "scalar, categorical, quantile, non-crossing, implicit, or your own"
    )
    loss: Part = setting(None, "your own loss, in place of the head's")
    atoms: int | None = setting(
        None, "atoms or quantiles; default: 51 if categorical, else 200 (32 off Atari)", 1, 10_000
    )
    v_min: float | None = setting(None, "lowest atom of a categorical support", -1e30, 1e30)
    v_max: float | None = setting(None, "highest atom of a categorical support", -1e30, 1e30)
    kappa: float = setting(1.0, "Huber threshold κ; 0 gives the absolute error", 0, 1e30)
    samples: int | None = setting(None, "IQN's N; default: 64 (8 off Atari)", 1, 10_000)
    target_samples: int | None = setting(None, "IQN's N′; default: 64 (8 off Atari)", 1, 10_000)
    policy_samples: int | None = setting(None, "IQN's K; default: 32 (16 off Atari)", 1, 10_000)
    embedding: Literal["cosine", "linear", "mlp"] = setting("cosine", "IQN's embedding of τ")
    embedding_size: int = setting(64, "its cosines, or its hidden units", 1, 10_000)
    activation: Literal["relu", "sigmoid"] = setting("relu", "applied to IQN's embedding")
    merge: Literal["product", "residual", "concatenate"] = setting(
        "product", "how IQN joins features and embedding"
    )


@dataclass(frozen=True)
class TargetSettings:
    """The Bellman target."""

    gamma: float = setting(0.99, "discount", 0, 1)
    n: int = setting(1, "steps of reward before the bootstrap", 1, 1000)
    double: bool = setting(False, "the online network picks the target's action")
    munchausen: float = setting(0.0, "Munchausen's α, usually 0.9; 0 is the greedy target", 0, 1)
    temperature: float = setting(0.03, "τ of Munchausen's policy", 1e-6, 1e6)
    period: int = setting(10_000, "steps between copies to the target network", 1, MAX_COUNT)


@dataclass(frozen=True)
class OptimizerSettings:
    """The gradient step."""

    kind: Part = setting("adam", "adam, rmsprop, or your own Optax optimiser")
    learning_rate: float = setting(2.5e-4, "step size", 0, 1000)
    eps: float = setting(0.01 / 32, "added to the denominator", 1e-30, 1000)
    max_norm: float | None = setting(None, "clip the gradient to this global norm", 1e-30, 1e30)
    decay: float = setting(1.0, "the step size falls linearly to this share at the horizon", 0, 1)


@dataclass(frozen=True)
class ReplaySettings:
    """The replay. Sizes count transitions."""

    capacity: int = setting(1_000_000, "transitions kept", 1, 10**9)
    warmup: int = setting(50_000, "steps before the first update", 0, MAX_COUNT)
    batch: int = setting(32, "transitions in an update, over all devices", 1, 65_536)
    steps_per_update: float = setting(4.0, "steps for each update; may be under 1", 0.001, 1e6)
    shift: int = setting(0, "most pixels by which an update moves the images it learns on", 0, 64)
    priority: float = setting(0.0, "priority exponent; 0 is uniform", 0, 2)
    beta: float = setting(0.4, "importance exponent at the start", 0, 1)
    beta_final: float = setting(1.0, "importance exponent at the horizon", 0, 1)


@dataclass(frozen=True)
class PolicySettings:
    """How actions are chosen."""

    epsilon: float = setting(0.01, "final ε; 0 is 0 from the start", 0, 1)
    epsilon_steps: int | None = setting(
        1_000_000,
        "steps after the warm-up in which ε falls; none: a twentieth of the run",
        1,
        10**12,
    )
    hold: int = setting(1, "most steps for which a random action is held", 1, 1_000_000)
    dltv: float = setting(0.0, "DLTV's c; 0 is no bonus", 0, 1e6)
    dltv_in_target: bool = setting(False, "the bonus also picks the target's action")
    risk: str = setting("neutral", "neutral, cvar:η, wang:η, cpw:η, pow:η or norm:η")


@dataclass(frozen=True)
class EvalSettings:
    """Evaluation."""

    period: int = setting(1_000_000, "frames between evaluations; 0 is none", 0, 10**15)
    episodes: int = setting(10, "episodes in each", 1, 1_000_000)
    final_episodes: int = setting(30, "episodes at the end", 1, 1_000_000)
    epsilon: float = setting(0.001, "ε while evaluating", 0, 1)
    noise: bool = setting(True, "leave noisy layers on while evaluating")


@dataclass(frozen=True)
class CheckpointSettings:
    """What is saved, and when."""

    seconds: float | None = setting(
        None, "between checkpoints; default: 100 times what one takes, and at least 30", 0.01, 1e9
    )
    snapshots: tuple[int, ...] = setting((), "frames at which to keep the weights", 0, 10**15)
    probes: int = setting(64, "states drawn from the replay for each snapshot", 1, 100_000)
    stall_seconds: float | None = setting(
        None, "exit after this long without progress; default: never, but 1800 in a sweep", 1, 1e9
    )


@dataclass(frozen=True)
class DevicesSettings:
    """Where a run is computed."""

    count: int = setting(1, "devices that share one run, over all hosts", 1, 65_536)
    vmap: bool | None = setting(None, "step several seeds as one; default: on accelerators")
    hosts: int = setting(1, "processes that share one run", 1, 65_536)
    rank: int = setting(0, "this process's place among them", 0, 65_535)
    coordinator: str | None = setting(None, "host:port of rank 0, or auto to ask the cluster")


@dataclass(frozen=True)
class Config:
    """One run. `distjax.configure` builds it from a recipe.

    Attributes:
        defaults: The path and value of each setting that the user left open. A run that resumes
            takes those from its folder, so that a recipe's new defaults do not disturb it.
    """

    recipe: str = "dqn"
    env: str = setting("Pong", "an Atari game, a Gymnasium id, or module:Name-v0")
    frames: int = setting(200_000_000, "length of the run; outside Atari, steps", 1, 10**15)
    horizon: int | None = setting(
        None, "frames at which schedules end; default: the end of the run", 1, 10**15
    )
    seed: int = setting(0, "seed of the run, or of the first of several", 0, MAX_COUNT)
    seeds: int = setting(1, "independent runs, in OUT/seed-N if more than one", 1, 4096)
    out: str | None = setting(None, "run folder; default: runs/NAME-ENV-seedN")
    name: str | None = setting(None, "label of this variant; default: the recipe")
    environment: EnvironmentSettings = EnvironmentSettings()
    network: NetworkSettings = NetworkSettings()
    head: HeadSettings = HeadSettings()
    target: TargetSettings = TargetSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    replay: ReplaySettings = ReplaySettings()
    policy: PolicySettings = PolicySettings()
    eval: EvalSettings = EvalSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    devices: DevicesSettings = DevicesSettings()
    defaults: tuple[tuple[str, Any], ...] = field(default=(), compare=False, repr=False)

    @property
    def frames_per_step(self) -> int:
        """Atari repeats each action for four frames; elsewhere a frame is a step."""
        return 4 if find_game(self.env) else 1
