"""Every setting, with its meaning, its range and its rules. The defaults are Atari's DQN."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

from distjax.config.environment import Kwargs
from distjax.config.games import find_game
from distjax.config.parts import is_own

Part = Annotated[Any, "a built-in name, module:object, or the object itself"]
Widths = Annotated[int | tuple[int, ...], "one width, or several"]

MAX_COUNT = 2**31 - 1
DEFAULT_MAX_STEPS = 27_000  # Atari's 108,000 frames
# The environment of a run that learns from data and is never evaluated.
NO_ENV = "none"


class Need(NamedTuple):
    """What a setting needs in order to have an effect, and the words for when that is lacking."""

    is_met: Callable[["Config"], Any]
    otherwise: str


class Rules(NamedTuple):
    """What holds for one setting.

    Attributes:
        low: The least value, for a number; `high` is the greatest.
        needs: A user who gives the setting without these is refused.
        resume: It may change when a run resumes, since learning does not depend on it.
        load: It may change when a run's weights are loaded.
        incidental: It says which run this is or how it is kept, so reports do not compare it.
        per_launch: It belongs to one launch, and is never taken from a run folder.
    """

    help: str
    low: float | None = None
    high: float | None = None
    needs: tuple[Need, ...] = ()
    resume: bool = False
    load: bool = False
    incidental: bool = False
    per_launch: bool = False


def setting(default: Any, *rules: Any, **more_rules: Any) -> Any:
    """A field with its `Rules`."""
    return field(default=default, metadata={"rules": Rules(*rules, **more_rules)})


BOOKKEEPING: dict[str, Any] = {"resume": True, "incidental": True}
PER_LAUNCH = BOOKKEEPING | {"per_launch": True}
ONLINE = Need(lambda c: c.data is None, "with --data, where nothing is played into the replay")
REPLAYS = Need(lambda c: not c.rollout.steps, "with --rollout.steps, where there is no replay")
EVALUATED = Need(lambda c: c.env != NO_ENV, "without an --env to evaluate in")
NOT_ATARI = (Need(lambda c: find_game(c.env) is None, "on an Atari game"),)


@dataclass(frozen=True)
class EnvironmentSettings:
    """The environments."""

    count: int = setting(16, "environments that step together", 1, 4096)
    protocol: Literal["classic", "sticky"] = setting(
        "classic", "Atari's rules of play", load=True, incidental=True
    )
    backend: Literal["auto", "envpool", "ale", "gymnasium", "jax"] = setting(
        "auto", "for Atari, auto is envpool if it loads, else ale", load=True, incidental=True
    )
    clip_rewards: bool = setting(True, "learn from rewards clipped to ±1")
    max_steps: int | None = setting(
        None, "steps at which to cut an episode; default: its own, or 27k", 1, MAX_COUNT, load=True
    )
    kwargs: Kwargs = setting(
        Kwargs(), "for its constructor, as in 'size=8, mode=fast'", needs=NOT_ATARI, load=True
    )
    stack: int = setting(1, "frames in an observation; Atari always has 4", 1, 64, NOT_ATARI)
    masks: Literal["off", "auto", "on"] = setting(
        "off", "obey action masks; auto is on if its first step has one", needs=NOT_ATARI
    )
    flatten: bool = setting(
        True, "make one vector of a Dict or Tuple, even of its images", needs=NOT_ATARI
    )
    keep_normalisers: bool = setting(
        True, "leave Gymnasium's running normalisers on it", needs=NOT_ATARI
    )
    workers: int | None = setting(
        None, "processes that step them; default: the cores, if it is slow", 0, 4096, NOT_ATARI,
        load=True, **PER_LAUNCH,
    )  # fmt: skip


FACTORISED = Need(lambda c: c.network.noise == "factorised", "without --network.noise factorised")


@dataclass(frozen=True)
class NetworkSettings:
    """The layers between an observation and the head."""

    torso: Part = setting(
        "auto", "auto, nature, small-conv, patches, impala, impala-btr, mlp, or your own", load=True
    )
    hidden: Widths = setting(512, "width of each stream's hidden layer, or 256,256", 1, 65_536)
    layer_norm: bool = setting(False, "normalise those layers before their ReLU")
    torso_norm: bool = setting(False, "also those of nature and small-conv, over their channels")
    init: Literal["uniform", "he"] = setting("uniform", "first weights of the plain layers")
    normalise_observations: bool = setting(False, "standardise them by running statistics")
    normalise_returns: bool = setting(False, "scale the outputs to the range of the returns")
    threshold_input: bool = setting(False, "take episode-cvar's threshold; on with that measure")
    dueling: bool = setting(False, "separate value and advantage streams")
    noise: Literal["none", "factorised", "independent"] = setting("none", "noisy dense layers")
    sigma: float = setting(0.5, "σ₀ of factorised noise", 0, 100, (FACTORISED,))
    shared_bias: bool = setting(False, "one output bias for all actions")
    torso_gradient: float = setting(1.0, "multiplies the gradient into the torso", 0, 100)
    precision: Literal["float32", "bfloat16"] = setting(
        "float32", "of the layers; weights, losses and optimiser stay float32", load=True
    )

    @property
    def widths(self) -> tuple[int, ...]:
        return self.hidden if isinstance(self.hidden, tuple) else (self.hidden,)


HEADS_OWN_LOSS = Need(lambda c: c.head.loss is None, "on your own --head.loss")
WIDE_EMBEDDING = Need(lambda c: c.head.embedding != "linear", "on --head.embedding linear")


@dataclass(frozen=True)
class HeadSettings:
    """What the network predicts, and the loss on it. `parts.HEADS` says which head reads what."""

    kind: Part = setting(
        "scalar",
        "scalar, categorical, quantile, non-crossing, implicit, fqf, actor-critic, or yours",
        load=True,
    )
    loss: Part = setting(None, "your own loss, in place of the head's")
    atoms: int | None = setting(None, "atoms or quantiles; the default is the head's", 1, 10_000)
    v_min: float | None = setting(None, "lowest atom of a categorical support", -1e30, 1e30)
    v_max: float | None = setting(None, "highest atom of a categorical support", -1e30, 1e30)
    kappa: float | None = setting(
        1.0, "Huber's κ; 0 gives the absolute error, none the squared", 0, 1e30, (HEADS_OWN_LOSS,)
    )
    samples: int | None = setting(None, "IQN's N; default: 64 (8 off Atari)", 1, 10_000)
    target_samples: int | None = setting(None, "IQN's N′; default: 64 (8 off Atari)", 1, 10_000)
    policy_samples: int | None = setting(None, "IQN's K; default: 32 (16 off Atari)", 1, 10_000)
    embedding: Literal["cosine", "linear", "mlp"] = setting("cosine", "IQN's embedding of τ")
    embedding_size: int = setting(64, "its cosines, or hidden units", 1, 10_000, (WIDE_EMBEDDING,))
    activation: Literal["relu", "sigmoid"] = setting("relu", "applied to IQN's embedding")
    merge: Literal["product", "residual", "concatenate"] = setting(
        "product", "how IQN joins features and embedding"
    )
    fraction_rate: float | None = setting(
        None, "step size of FQF's fractions; default: 2.5e-9 (1e-5 off Atari)", 0, 1000
    )
    entropy: float = setting(0.01, "weight of an actor's entropy bonus", 0, 1000)


@dataclass(frozen=True)
class ObjectiveSettings:
    """The sum that an update descends."""

    td_weight: float = setting(1.0, "weight of the head's loss on the Bellman target", 0, 1e6)
    terms: tuple[Part, ...] = setting((), "further terms, as in 'cql(weight=4) + mine:Spread'")


ROLLOUTS = (Need(lambda c: c.rollout.steps, "without --rollout.steps"),)
MUNCHAUSEN = Need(lambda c: c.target.munchausen, "without --target.munchausen")


@dataclass(frozen=True)
class TargetSettings:
    """The Bellman target."""

    gamma: float = setting(0.99, "discount", 0, 1)
    n: int = setting(1, "steps of reward before the bootstrap", 1, 1000, (REPLAYS,))
    cut: float | None = setting(
        None, "end a return sooner, once its rewards vary by this share of the returns' range",
        1e-6, 1, (REPLAYS,),
    )  # fmt: skip
    lam: float = setting(0.65, "λ of a rollout's returns; 0 is one step", 0, 1, ROLLOUTS)
    double: bool = setting(False, "the online network picks the target's action", needs=(REPLAYS,))
    munchausen: float = setting(
        0.0, "Munchausen's α, usually 0.9; 0 is the greedy target", 0, 1, (REPLAYS,)
    )
    temperature: float = setting(0.03, "τ of Munchausen's policy", 1e-6, 1e6, (MUNCHAUSEN,))
    period: int = setting(
        10_000, "steps between copies to the target network", 1, MAX_COUNT, (REPLAYS,)
    )


BUILT_IN_RULE = (
    Need(lambda c: not is_own(c.optimizer.kind), "on your own optimiser, which is used as it is"),
)


@dataclass(frozen=True)
class OptimizerSettings:
    """The gradient step."""

    kind: Part = setting("adam", "adam, radam, rmsprop, a3c-rmsprop, or your own Optax optimiser")
    learning_rate: float = setting(2.5e-4, "step size", 0, 1000, BUILT_IN_RULE)
    eps: float = setting(0.01 / 32, "added to the denominator", 1e-30, 1000, BUILT_IN_RULE)
    max_norm: float | None = setting(
        None, "clip the gradient to this global norm", 1e-30, 1e30, BUILT_IN_RULE
    )
    decay: float = setting(
        1.0, "the step size falls linearly to this share at the horizon", 0, 1, BUILT_IN_RULE
    )


PRIORITISED = (Need(lambda c: c.replay.priority, "without --replay.priority"),)


@dataclass(frozen=True)
class ReplaySettings:
    """The replay. Sizes count transitions."""

    capacity: int = setting(1_000_000, "transitions kept", 1, 10**9, (ONLINE, REPLAYS))
    warmup: int = setting(50_000, "steps before the first update", 0, MAX_COUNT, (ONLINE, REPLAYS))
    batch: int = setting(32, "transitions in an update, over all devices", 1, 65_536, (REPLAYS,))
    steps_per_update: float = setting(
        4.0, "steps for each update; may be under 1", 0.001, 1e6, (REPLAYS,)
    )
    shift: int = setting(0, "most pixels by which an update moves the images it learns on", 0, 64)
    priority: float = setting(0.0, "priority exponent; 0 is uniform", 0, 2, (REPLAYS,))
    by_rank: bool = setting(False, "a priority is 1 / the rank of the loss", needs=PRIORITISED)
    beta: float = setting(0.4, "importance exponent at the start", 0, 1, PRIORITISED)
    beta_final: float = setting(1.0, "importance exponent at the horizon", 0, 1, PRIORITISED)


@dataclass(frozen=True)
class RolloutSettings:
    """Learning from the newest steps only, with no replay and no target network."""

    steps: int = setting(0, "of each environment in a rollout; 0 learns from a replay", 0, 10_000)
    epochs: int = setting(2, "passes over a rollout", 1, 1000, ROLLOUTS)
    minibatches: int = setting(32, "updates in a pass", 1, 10_000, ROLLOUTS)


WITHOUT_STEPS = Need(
    lambda c: c.policy.epsilon_steps is None, "without --policy.epsilon-steps none"
)
RANDOM_ACTIONS = Need(lambda c: c.policy.epsilon, "while --policy.epsilon is 0")
RISKY = Need(lambda c: c.policy.risk.lower() != "neutral", "without --policy.risk")
HELD_ACTIONS = RANDOM_ACTIONS._replace(is_met=lambda c: c.policy.epsilon or c.policy.hold == 1)


@dataclass(frozen=True)
class PolicySettings:
    """How actions are chosen."""

    explorer: Part = setting(
        "epsilon-greedy", "epsilon-greedy, dltv, boltzmann, thompson, or your own", needs=(ONLINE,)
    )
    epsilon: float = setting(0.01, "final ε; 0 is 0 from the start", 0, 1, (ONLINE,))
    epsilon_steps: int | None = setting(
        1_000_000,
        "steps after the warm-up in which ε falls; none: a share of the run",
        1,
        10**12,
        (ONLINE, RANDOM_ACTIONS),
    )
    epsilon_share: float = setting(
        0.05, "that share", 0, 1, (ONLINE, RANDOM_ACTIONS, WITHOUT_STEPS)
    )
    hold: int = setting(
        1, "most steps for which a random action is held", 1, 1_000_000, (ONLINE, HELD_ACTIONS)
    )
    random_warmup: bool = setting(
        False, "act at random in the warm-up even if ε is 0", needs=(ONLINE, REPLAYS)
    )
    dltv: float = setting(0.0, "DLTV's c; 0 is no bonus", 0, 1e6)
    dltv_in_target: bool = setting(
        False, "the bonus also picks the target's action", needs=(REPLAYS,)
    )
    risk: str = setting(
        "neutral", "neutral, episode-cvar:η, or cvar:η, wang:η, cpw:η, pow:η, norm:η", load=True
    )
    neutral_share: float = setting(
        0.0, "of training's environments that act without the risk measure", 0, 1, (ONLINE, RISKY)
    )


@dataclass(frozen=True)
class EvalSettings:
    """Evaluation."""

    period: int = setting(
        1_000_000, "frames between evaluations; 0 is none", 0, 10**15, (EVALUATED,), **BOOKKEEPING
    )
    episodes: int = setting(10, "episodes in each", 1, 10**6, (EVALUATED,), **BOOKKEEPING)
    final_episodes: int = setting(30, "episodes at the end", 1, 10**6, (EVALUATED,), **BOOKKEEPING)
    epsilon: float = setting(0.001, "ε while evaluating", 0, 1, resume=True, load=True)
    noise: bool = setting(
        True, "leave noisy layers on, and draw an actor's actions", resume=True, load=True
    )


PERIODIC = Need(lambda c: c.eval.period, "without --eval.period")


@dataclass(frozen=True)
class StopSettings:
    """Ending a run before its last frame."""

    score: float | None = setting(
        None, "stop at an evaluation with this mean", -1e30, 1e30, (EVALUATED, PERIODIC),
        **BOOKKEEPING,
    )  # fmt: skip


SNAPSHOTS = Need(lambda c: c.checkpoint.snapshots, "without --checkpoint.snapshots")
IN_THE_RUN = Need(lambda c: max(c.checkpoint.snapshots, default=0) <= c.frames, "past --frames")


@dataclass(frozen=True)
class CheckpointSettings:
    """What is saved, and when."""

    seconds: float | None = setting(
        None, "between checkpoints; default: 100 × what one takes, or 30", 0.01, 1e9, **BOOKKEEPING
    )
    snapshots: tuple[int, ...] = setting(
        (), "frames at which to keep the weights", 0, 10**15, (IN_THE_RUN,), **BOOKKEEPING
    )
    probes: int = setting(
        64, "states from the replay to keep with a snapshot", 1, 10**5, (SNAPSHOTS,), **BOOKKEEPING
    )
    stall_seconds: float | None = setting(
        None, "exit after this long without progress; 1800 in a sweep", 1, 1e9, **PER_LAUNCH
    )


@dataclass(frozen=True)
class DevicesSettings:
    """Where a run is computed."""

    count: int = setting(1, "devices that share one run, over all hosts", 1, 65_536)
    vmap: bool | None = setting(None, "step runs as one; default: on accelerators", **PER_LAUNCH)
    hosts: int = setting(1, "processes that share one run", 1, 65_536, **PER_LAUNCH)
    rank: int = setting(0, "this process's place among them", 0, 65_535, **PER_LAUNCH)
    coordinator: str | None = setting(
        None, "host:port of rank 0, or auto to ask the cluster", **PER_LAUNCH
    )


@dataclass(frozen=True)
class Config:
    """One run. `distjax.configure` builds it from a recipe.

    Attributes:
        defaults: The path and value of each setting that the user left open. A run that resumes
            takes those from its folder, so that a recipe's new defaults do not disturb it.
    """

    recipe: str = "dqn"
    env: str = setting(
        "Pong",
        "an Atari game, a Gymnasium id, gymnax::ID, jumanji::ID, or module:yours",
        load=True,
        incidental=True,
    )
    frames: int = setting(
        200_000_000, "length of the run; outside Atari, steps", 1, 10**15, **BOOKKEEPING
    )
    horizon: int | None = setting(
        None, "frames at which schedules end; default: the end of the run", 1, 10**15
    )
    seed: int = setting(
        0, "seed of the run, or the first of several", 0, MAX_COUNT, incidental=True
    )
    seeds: int = setting(1, "independent runs, in OUT/seed-N if several", 1, 4096, **PER_LAUNCH)
    out: str | None = setting(None, "run folder; default: runs/NAME-ENV-seedN", **PER_LAUNCH)
    name: str | None = setting(None, "label of this variant; default: the recipe", **BOOKKEEPING)
    data: str | None = setting(None, "learn offline, from a run's replay or a Minari data set")
    init: str | None = setting(None, "start from the weights of this run")
    environment: EnvironmentSettings = EnvironmentSettings()
    network: NetworkSettings = NetworkSettings()
    head: HeadSettings = HeadSettings()
    objective: ObjectiveSettings = ObjectiveSettings()
    target: TargetSettings = TargetSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    replay: ReplaySettings = ReplaySettings()
    rollout: RolloutSettings = RolloutSettings()
    policy: PolicySettings = PolicySettings()
    eval: EvalSettings = EvalSettings()
    stop: StopSettings = StopSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    devices: DevicesSettings = DevicesSettings()
    defaults: tuple[tuple[str, Any], ...] = field(default=(), compare=False, repr=False)

    @property
    def frames_per_step(self) -> int:
        """Atari repeats each action for four frames; elsewhere a frame is a step."""
        return 4 if find_game(self.env) else 1

    @property
    def batch(self) -> int:
        """The examples in an update."""
        steps = self.rollout.steps * self.environment.count
        return steps // self.rollout.minibatches if steps else self.replay.batch

    @property
    def stride(self) -> int:
        """The vector steps that the loop takes at a time: in a JAX environment, up to an update."""
        if self.environment.backend != "jax" or self.data:
            return 1
        return self.rollout.steps or max(
            1, int(self.replay.steps_per_update / self.environment.count)
        )
