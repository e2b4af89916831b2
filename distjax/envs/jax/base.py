"""What a JAX environment is."""

from abc import ABC, abstractmethod
from typing import Any

from gymnasium import spaces


class JaxEnv(ABC):
    """One environment as two pure functions. distjax vmaps them, resets, and limits the time.

    An observation is an array or a dictionary of arrays. One under `action_mask` says which actions
    are legal. The state is any tree of arrays.

    Attributes:
        num_actions: The actions are 0 to this number less 1.
        max_steps: An episode is truncated after this many steps.
        observation_space: Gymnasium's Box, Discrete, or a Dict of those. Without one, each array is
            taken as numbers of any size.
    """

    num_actions: int
    max_steps: int | None = None
    observation_space: Any = None

    @property
    def action_space(self) -> Any:
        """Override it for a MultiDiscrete action."""
        return spaces.Discrete(self.num_actions)

    @abstractmethod
    def reset(self, key: Any) -> tuple[Any, Any]:
        """The state and the observation at the start of an episode."""

    @abstractmethod
    def step(self, state: Any, action: Any, key: Any) -> tuple[Any, ...]:
        """The next state, the observation, the reward, and whether the episode has terminated.

        A fifth value may say that it is truncated.
        """
