"""What a data set is: steps by row and environment, as the replay stores them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from distjax.config.spec import Spec

# Takes the first row, and frames of shape `[rows, envs, size]`.
FrameWriter = Callable[[int, np.ndarray], None]


class StoredSteps(NamedTuple):
    """Each `[rows, envs]`, oldest first: the steps since an episode began, and what led there."""

    ages: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminals: np.ndarray


class Dataset(ABC):
    """Subclasses set the attributes when they open, and write `read`.

    Attributes:
        observation_space: As JSON, if it is known.
        fingerprint: Changes when the data do.
        clipped_rewards: The rewards were clipped before they were stored.
    """

    spec: Spec
    rows: int
    envs: int
    observation_space: dict[str, Any] | None
    fingerprint: str
    clipped_rewards: bool = False

    @abstractmethod
    def read(self, write_frames: FrameWriter) -> StoredSteps:
        """Hands over the frames in pieces, so that they are never all in memory twice."""
