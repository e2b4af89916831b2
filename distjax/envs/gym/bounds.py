"""Bounds on the discounted return, from which a categorical support is set."""

import math
from dataclasses import dataclass, field
from typing import Any

from distjax.envs.catalogue import Description

Range = tuple[float, float]


@dataclass(frozen=True)
class Rewards:
    """The range of an environment's rewards."""

    running: Range  # on a step that does not end the episode
    final: Range  # on a step that does
    # The constructor's arguments for which the ranges hold; None allows any value.
    options: dict[str, Any] = field(default_factory=dict)

    def hold_for(self, arguments: dict[str, Any]) -> bool:
        """Whether the ranges are known to hold for an environment built with `arguments`."""
        return all(
            key in self.options and self.options[key] in (None, value)
            for key, value in arguments.items()
        )


# By class, not by id: anyone may register an environment under a familiar id.
_CONTROL, _TOY = "gymnasium.envs.classic_control", "gymnasium.envs.toy_text"
KNOWN_REWARDS = {
    f"{_CONTROL}.acrobot:AcrobotEnv": Rewards((-1, -1), (0, 0)),
    f"{_CONTROL}.cartpole:CartPoleEnv": Rewards((1, 1), (1, 1)),
    f"{_CONTROL}.mountain_car:MountainCarEnv": Rewards((-1, -1), (-1, -1)),
    f"{_TOY}.blackjack:BlackjackEnv": Rewards((0, 0), (-1, 1), {"sab": None, "natural": False}),
    f"{_TOY}.cliffwalking:CliffWalkingEnv": Rewards((-100, -1), (-1, -1), {"is_slippery": None}),
    f"{_TOY}.frozen_lake:FrozenLakeEnv": Rewards(
        (0, 0), (0, 1), dict.fromkeys(("desc", "map_name", "is_slippery", "success_rate"))
    ),
    f"{_TOY}.taxi:TaxiEnv": Rewards((-10, -1), (20, 20)),
}


def return_bounds(description: Description, gamma: float) -> Range | None:
    """Bounds on the discounted return from any state under any policy; None if there are none.

    They include 0, the return from a terminal state. The step limit does not tighten them, since
    the learner bootstraps through it. No bound is known for Atari.
    """
    rewards = description.settings.backend == "gymnasium" and _known_rewards(description)
    if not rewards:
        return None
    running, final = rewards.running, rewards.final
    if description.settings.clip_rewards:
        running, final = _clip(running), _clip(final)
    # After T running steps the return is (1 - γᵀ) r / (1 - γ) + γᵀ f: a mix of these extremes.
    extremes = [0.0, *final, *(_discounted_sum(reward, gamma) for reward in running)]
    low, high = float(min(extremes)), float(max(extremes))
    return (low, high) if -math.inf < low < high < math.inf else None


def _known_rewards(description: Description) -> Rewards | None:
    from distjax.envs.gym.registry import find_entry

    _, entry = find_entry(description.env)
    known = KNOWN_REWARDS.get(str(entry.entry_point))
    if known and known.hold_for(entry.kwargs) and not entry.additional_wrappers:
        return known
    declared = description.spec.reward_range
    return None if declared is None else Rewards(declared, declared)


def _clip(rewards: Range) -> Range:
    low, high = (max(-1.0, min(1.0, reward)) for reward in rewards)
    return low, high


def _discounted_sum(reward: float, gamma: float) -> float:
    if gamma < 1:
        return reward / (1 - gamma)
    return math.copysign(math.inf, reward) if reward else 0.0
