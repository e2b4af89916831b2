"""The interface that every environment back end implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from distjax.config.errors import UserCodeError
from distjax.config.spec import Spec


class CannotOpen(UserCodeError):
    """An environment's constructor raised, with `opened` copies of this stream already open."""

    def __init__(self, name: str, opened: int, cause: Exception) -> None:
        limit = f" {opened + 1} times at once (try --environment.count {opened})"
        super().__init__(f"cannot make {name}{limit if opened else ''}", cause)
        self.opened = opened


class VectorStep(NamedTuple):
    """One step of every environment. No later step overwrites these arrays.

    Attributes:
        frame: `[E, *spec.shape]` of `spec.dtype`: the newest frame only.
        reward: Unclipped; 0 on a first step.
        first: The frame starts an episode, and the action before it was ignored.
        terminated: The game is over.
        truncated: The episode hit a limit before its end. Never set together with `terminated`.
        life_lost: A life was lost and the game goes on; only under Atari's `classic` protocol.
    """

    frame: np.ndarray
    reward: NDArray[np.float32]
    first: NDArray[np.bool_]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    life_lost: NDArray[np.bool_]


def joined(steps: Sequence[VectorStep]) -> VectorStep:
    """The steps of several streams, as those of one."""
    if len(steps) == 1:
        return steps[0]
    return VectorStep(*map(np.concatenate, zip(*steps, strict=True)))


class Stream(ABC):
    """`count` environments that step together: `reset`, then `send` and `recv` in turn.

    An environment whose episode has ended starts the next one on the following step.

    Attributes:
        final_infos: The numbers in the `info` of each episode that the last step ended, by place.
    """

    def __init__(self, spec: Spec, count: int) -> None:
        self.spec = spec
        self.count = count
        self.final_infos: dict[int, dict[str, float]] = {}
        self._state = "new"

    def reset(self) -> VectorStep:
        """Starts an episode in every environment. The seeds are applied on the first call only."""
        if self._state == "stepping":
            self.recv()
        if self._state == "closed":
            raise RuntimeError("the stream is closed")
        self._idle = np.zeros(self.count, bool)
        step = self._reset()
        self._state = "ready"
        return step

    def send(self, actions: ArrayLike, idle: NDArray[np.bool_] | None = None) -> None:
        """Starts a step, with one action for each environment. Atari runs it in the background.

        `idle` marks environments whose episodes have ended and that should not start another.
        """
        # The emulators check none of this: they hang or read out of bounds.
        if self._state != "ready":
            raise RuntimeError(f"send must follow reset or recv, but the stream is {self._state}")
        array = np.asarray(actions)
        if array.shape != (self.count,) or array.dtype.kind not in "iu":
            raise ValueError(
                f"actions must be {self.count} integers, not {array.dtype} of shape {array.shape}"
            )
        chosen = array.tolist()
        if min(chosen) < 0 or max(chosen) >= self.spec.num_actions:
            raise ValueError(f"actions must be in 0..{self.spec.num_actions - 1}, not {chosen}")
        self._idle = np.zeros(self.count, bool) if idle is None else idle.copy()
        self._send(chosen)
        self._state = "stepping"

    def recv(self) -> VectorStep:
        """Waits for the step that the last `send` began."""
        if self._state != "stepping":
            raise RuntimeError(f"recv must follow send, but the stream is {self._state}")
        # Set first, so that after an interrupt `close` does not wait for a step already taken.
        self._state = "ready"
        return self._recv()

    def close(self) -> None:
        """Frees the environments. Safe with a `send` outstanding, and safe to repeat."""
        state, self._state = self._state, "closed"
        if state != "closed":
            self._close(stepping=state == "stepping")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def _reset(self) -> VectorStep: ...

    @abstractmethod
    def _send(self, actions: list[int]) -> None: ...

    @abstractmethod
    def _recv(self) -> VectorStep: ...

    @abstractmethod
    def _close(self, stepping: bool) -> None: ...
