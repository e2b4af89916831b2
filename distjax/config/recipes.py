"""The recipes: each paper's agent as its differences from the defaults in `settings`."""

from typing import Any, NamedTuple

Settings = dict[str, Any]


class Recipe(NamedTuple):
    """A named agent, and its further changes outside Atari, on images there, and on small ones."""

    summary: str
    settings: Settings
    outside_atari: Settings = {}  # noqa: RUF012
    on_images: Settings = {}  # noqa: RUF012
    on_grids: Settings = {}  # noqa: RUF012


ONE_STEP: Settings = {"target.n": 1, "target.cut": None}
# What a recipe with a replay gives up when it learns from rollouts.
WITHOUT_REPLAY = ONE_STEP | {
    "target.double": False,
    "target.munchausen": 0,
    "replay.priority": 0,
    "policy.neutral_share": 0,
}
_DQN: Settings = {
    "optimizer.kind": "rmsprop",
    "optimizer.eps": 0.01 / 32**2,
    "policy.epsilon": 0.1,
    "eval.epsilon": 0.05,
}
_DOUBLE = _DQN | {
    "target.double": True,
    "target.period": 30_000,
    "network.shared_bias": True,
    "policy.epsilon": 0.01,
    "eval.epsilon": 0.001,
}
_PRIORITIES: Settings = {
    "replay.priority": 0.6,
    "optimizer.learning_rate": 2.5e-4 / 4,
    "optimizer.eps": 0.01 / 32**2 / 16,
}
_RANKS: Settings = {"replay.by_rank": True, "replay.priority": 0.7, "replay.beta": 0.5}
_DUELING = _DOUBLE | {
    "network.dueling": True,
    "network.shared_bias": False,
    "network.torso_gradient": 2**-0.5,
    "optimizer.learning_rate": 6.25e-5,
    "optimizer.max_norm": 10,
}
_NOISY: Settings = {"network.noise": "factorised", "policy.epsilon": 0, "eval.epsilon": 0}
_C51: Settings = {"head.kind": "categorical", "optimizer.max_norm": 10}
_RAINBOW = (_C51 | _NOISY) | {
    "network.dueling": True,
    "target.n": 3,
    "target.double": True,
    "target.period": 8_000,
    "replay.priority": 0.5,
    "replay.warmup": 20_000,
    "optimizer.learning_rate": 6.25e-5,
    "optimizer.eps": 1.5e-4,
}
_NO_NOISE: Settings = {
    "network.noise": "none",
    "policy.epsilon": 0.01,
    "policy.epsilon_steps": 250_000 // 4,
    "eval.epsilon": 0.001,
}
_QR: Settings = {"head.kind": "quantile", "optimizer.learning_rate": 5e-5, "optimizer.max_norm": 10}
_IQN = _QR | {"head.kind": "implicit", "optimizer.max_norm": None}
_NC_QR = _QR | {"head.kind": "non-crossing"}
_DLTV: Settings = {"policy.dltv": 50, "policy.epsilon": 0}
_DER = _RAINBOW | {
    "frames": 400_000,
    "environment.count": 1,
    "network.sigma": 0.1,
    "target.n": 10,
    "target.period": 2_000,
    "optimizer.learning_rate": 1e-4,
    "replay.capacity": 100_000,
    "replay.warmup": 1_600,
    "replay.steps_per_update": 1,
    "replay.beta": 0.5,
    "replay.beta_final": 0.5,
    "eval.period": 0,
    "eval.final_episodes": 100,
    "eval.epsilon": 0.001,
    "eval.noise": False,
}
_BTR: Settings = {
    "environment.count": 64,
    "environment.protocol": "sticky",
    "network.torso": "impala-btr",
    "network.dueling": True,
    "network.noise": "factorised",
    "head.kind": "implicit",
    "head.samples": 8,
    "head.target_samples": 8,
    "head.policy_samples": 8,
    "target.gamma": 0.997,
    "target.n": 3,
    "target.munchausen": 0.9,
    "target.period": 500 * 64,
    "optimizer.learning_rate": 1e-4,
    "optimizer.eps": 0.005 / 256,
    "optimizer.max_norm": 10,
    "replay.capacity": 2**20,
    "replay.warmup": 200_000,
    "replay.batch": 256,
    "replay.steps_per_update": 64,
    "replay.priority": 0.2,
    # The authors' code declares a β of 0.45, but weighs by the priority exponent.
    "replay.beta": 0.2,
    "replay.beta_final": 0.2,
    # As many random actions as in their exponential decay, whose time constant is 2M steps.
    "policy.epsilon_steps": 3_600_000,
    "eval.episodes": 100,
    "eval.final_episodes": 100,
    "eval.epsilon": 0,
    "eval.noise": False,
}
_QUICK = _C51 | {
    "frames": 1_200_000,
    "network.torso": "patches",
    "network.hidden": 256,
    "network.layer_norm": True,
    "network.dueling": True,
    "target.gamma": 0.98,
    "target.n": 7,
    "target.period": 1_000,
    "optimizer.learning_rate": 1.5e-3,
    "optimizer.eps": 1e-5,
    "optimizer.decay": 0.02,
    "replay.capacity": 100_000,
    "replay.warmup": 4_000,
    "replay.batch": 64,
    "replay.steps_per_update": 16,
    "replay.shift": 1,
    "replay.priority": 0.6,
    "replay.beta": 0.3,
    "replay.beta_final": 0.3,
    "policy.epsilon_steps": None,
    "policy.epsilon": 0.03,
    "policy.hold": 8,
    "eval.period": 0,
}
_QUICK_ELSEWHERE: Settings = {"head.kind": "quantile", "replay.priority": 0}
_PQN_SCHEDULE: Settings = {
    "environment.count": 128,
    "rollout.steps": 32,
    "rollout.epochs": 2,
    "rollout.minibatches": 32,
    "target.lam": 0.65,
    "optimizer.kind": "radam",
    "optimizer.eps": 1e-8,
    "optimizer.max_norm": 10,
    "policy.epsilon_steps": None,
    "policy.epsilon_share": 0.1,
    "policy.hold": 1,
}
_PQN = _PQN_SCHEDULE | {
    "network.layer_norm": True,
    "network.torso_norm": True,
    "network.init": "he",
    "head.kappa": None,
    "policy.epsilon": 0.001,
    "eval.epsilon": 0,
}
# The authors' settings for CartPole and Acrobot, with normalised returns for their scaled rewards.
_PQN_ELSEWHERE = _PQN_SCHEDULE | {
    "frames": 500_000,
    "environment.count": 32,
    "rollout.steps": 64,
    "rollout.epochs": 4,
    "rollout.minibatches": 16,
    "network.hidden": 256,
    "target.lam": 0.95,
    "optimizer.learning_rate": 1e-4,
    "optimizer.decay": 0,
    "policy.epsilon": 0.2,
    "policy.epsilon_share": 0.2,
    "eval.period": 100_000,
}
# The authors' settings for MinAtar.
_PQN_ON_IMAGES = _PQN_SCHEDULE | {
    "frames": 10_000_000,
    "network.hidden": 128,
    "network.normalise_observations": False,
    "optimizer.learning_rate": 5e-4,
    "policy.epsilon": 0.05,
    "eval.period": 500_000,
}
_QUANTILES: Settings = {"head.kind": "quantile", "head.kappa": 0}
_CATEGORIES: Settings = {"head.kind": "categorical"}
# distjax's own, for MinAtar in a minute. The cross-entropy bears a far larger step size.
_CATEGORIES_ON_GRIDS: Settings = {
    "frames": 1_000_000,
    "network.hidden": 64,
    "head.atoms": 21,
    "rollout.steps": 16,
    "rollout.epochs": 1,
    "rollout.minibatches": 16,
    "optimizer.learning_rate": 3e-2,
    "policy.epsilon": 0.01,
    "eval.period": 0,
}
_A2C_SCHEDULE: Settings = {
    "environment.count": 16,
    "rollout.steps": 5,
    "rollout.epochs": 1,
    "rollout.minibatches": 1,
    "target.lam": 1,
    "optimizer.kind": "a3c-rmsprop",
    "optimizer.learning_rate": 7e-4,
    "optimizer.eps": 1e-5,
    "optimizer.max_norm": 0.5,
}
_A2C = _A2C_SCHEDULE | {
    "head.kind": "actor-critic",
    "objective.td_weight": 0.5,  # on δ² / 2
    "policy.explorer": "boltzmann(temperature=1)",
    "policy.epsilon": 0,
    "eval.epsilon": 0,
}
_A2C_ELSEWHERE = _A2C_SCHEDULE | {"frames": 500_000, "eval.period": 100_000, "eval.noise": False}
_A2C_ON_IMAGES: Settings = {
    "frames": 10_000_000,
    "optimizer.learning_rate": 7e-4,
    "eval.period": 500_000,
}
_NOISY_ACTOR: Settings = {"network.noise": "independent", "head.entropy": 0}

RECIPES = {
    "quick": Recipe(
        "Made for a CPU: Pong in minutes, and your own environment", _QUICK, _QUICK_ELSEWHERE
    ),
    "dqn": Recipe("Q-learning with replay and a target network", _DQN),
    "double-dqn": Recipe("DQN whose online network picks the target's action", _DOUBLE),
    "prioritized-dqn": Recipe(
        "Double DQN with proportional priorities", _DOUBLE | _PRIORITIES | {"eval.epsilon": 0.01}
    ),
    "dueling-dqn": Recipe("Double DQN with value and advantage streams", _DUELING),
    "prioritized-dueling-dqn": Recipe(
        "Dueling DQN with priorities by rank", _DUELING | _PRIORITIES | _RANKS
    ),
    "noisy-dqn": Recipe("DQN that explores with noisy layers", _DQN | _NOISY),
    "noisy-dueling-dqn": Recipe("Dueling DQN that explores with noisy layers", _DUELING | _NOISY),
    "c51": Recipe("A categorical distribution on 51 fixed atoms", _C51),
    "rainbow": Recipe("C51 with double, dueling, noise, priorities and 3 steps", _RAINBOW),
    "rainbow-no-double": Recipe("Rainbow without double Q", _RAINBOW | {"target.double": False}),
    "rainbow-no-priority": Recipe("Rainbow with uniform replay", _RAINBOW | {"replay.priority": 0}),
    "rainbow-no-dueling": Recipe("Rainbow with one stream", _RAINBOW | {"network.dueling": False}),
    "rainbow-no-multi-step": Recipe("Rainbow with 1-step returns", _RAINBOW | ONE_STEP, ONE_STEP),
    "rainbow-no-distribution": Recipe("Rainbow on means", _RAINBOW | {"head.kind": "scalar"}),
    "rainbow-no-noisy": Recipe("Rainbow with ε-greedy exploration", _RAINBOW | _NO_NOISE),
    "qr-dqn": Recipe("Quantile regression on 200 quantiles, κ = 1", _QR),
    "qr-dqn-0": Recipe("QR-DQN with the plain quantile loss, κ = 0", _QR | {"head.kappa": 0}),
    "iqn": Recipe("Implicit quantile network", _IQN),
    "fqf": Recipe("IQN that learns at which 32 levels to look", _IQN | {"head.kind": "fqf"}),
    "cql": Recipe("Conservative QR-DQN, for --data", _QR | {"objective.terms": "cql"}),
    "nc-qr-dqn": Recipe("QR-DQN whose quantiles cannot cross", _NC_QR),
    "qr-dqn-dltv": Recipe("QR-DQN that explores by its upper variance", _QR | _DLTV),
    "nc-qr-dqn-dltv": Recipe("NC-QR-DQN that explores by its upper variance", _NC_QR | _DLTV),
    "der": Recipe("Data-efficient Rainbow, on the Atari 100k protocol", _DER),
    "btr": Recipe("Beyond The Rainbow: Munchausen IQN on a wide IMPALA torso", _BTR),
    "pqn": Recipe(
        "Q(λ) on rollouts, with no replay or target network", _PQN, _PQN_ELSEWHERE, _PQN_ON_IMAGES
    ),
    "quantile-pqn": Recipe(
        "PQN with distributional λ-returns", _PQN | _QUANTILES, _PQN_ELSEWHERE, _PQN_ON_IMAGES
    ),
    "categorical-pqn": Recipe(
        "The same with C51's head; made for small grids",
        _PQN | _CATEGORIES,
        _PQN_ELSEWHERE,
        _PQN_ON_IMAGES,
        _CATEGORIES_ON_GRIDS,
    ),
    "a2c": Recipe("The synchronous form of A3C", _A2C, _A2C_ELSEWHERE, _A2C_ON_IMAGES),
    "noisy-a2c": Recipe(
        "A2C that explores with noisy layers", _A2C | _NOISY_ACTOR, _A2C_ELSEWHERE, _A2C_ON_IMAGES
    ),
}

# Outside Atari a recipe keeps its parts and takes this size and schedule.
OUTSIDE_ATARI: Settings = {
    "frames": 160_000,
    "environment.count": 32,
    "environment.protocol": "classic",
    "environment.clip_rewards": False,
    "environment.masks": "auto",
    "environment.flatten": False,
    "environment.keep_normalisers": False,
    "network.torso": "auto",
    "network.hidden": 128,
    "network.normalise_observations": True,
    "network.normalise_returns": True,
    "head.kappa": 0,
    "target.gamma": 0.99,
    "target.n": 3,
    "target.cut": 0.025,
    "target.period": 512,
    "optimizer.kind": "adam",
    "optimizer.learning_rate": 4e-3,
    "optimizer.eps": 1e-5,
    "optimizer.max_norm": 10,
    "optimizer.decay": 0.01,
    "replay.capacity": 200_000,
    "replay.warmup": 1_000,
    "replay.batch": 128,
    "replay.steps_per_update": 8,
    "replay.shift": 0,
    "policy.epsilon_steps": 30_000,
    "policy.neutral_share": 0.5,
    "eval.period": 20_000,
    "eval.episodes": 10,
    "eval.epsilon": 0,
}
# Where the recipe has random actions at all.
EPSILON_OUTSIDE_ATARI: Settings = {"policy.epsilon": 0.05, "policy.hold": 16}
# Changes to those, by the largest image that the agent sees.
SMALL_GRIDS: Settings = {"optimizer.learning_rate": 1e-3, "replay.batch": 64}
LARGE_IMAGES: Settings = {
    "network.hidden": 256,
    "optimizer.learning_rate": 5e-4,
    "replay.capacity": 100_000,
    "replay.batch": 32,
    "target.period": 2_000,
}
