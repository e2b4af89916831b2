"""What every driver shares: the clock, and the updates that the schedule asks for."""

import math
from abc import ABC, abstractmethod

from distjax.training.evaluation.scoreboard import Episode
from distjax.training.learner import Learner
from distjax.training.steps.base import LoopStep

RERANK_STEPS = 1000


class Driver(ABC):
    """The clock counts vector steps, resets included, so all seeds and hosts stay in step.

    Attributes:
        failure: What an environment raised. The learner's state is still valid, and can be saved.
    """

    failure: BaseException | None = None

    def __init__(self, learner: Learner, clock: int) -> None:
        self.learner, self.clock = learner, clock
        self._envs, self._frames_per_step = learner.step.envs, learner.config.frames_per_step

    @property
    def steps(self) -> int:
        return self.clock * self._envs

    @property
    def frames(self) -> int:
        return self.steps * self._frames_per_step

    @property
    def updates(self) -> int:
        return self.learner.schedule.updates(self.steps)

    @abstractmethod
    def advance(self, until: float = math.inf) -> list[tuple[int, Episode]]:
        """Takes a stride with its updates, or several, but none that starts at `until` frames.

        Returns the games that ended, each after the frame count at which it did.
        """

    def freeze(self) -> bool:
        """Stops the driver for good. True if it hung in an environment, so that saving is safe."""
        return False

    def _tick_and_learn(self) -> None:
        """Queues the work of one more vector step, and does not wait for it."""
        learner, schedule, before = self.learner, self.learner.schedule, self.steps
        self.clock += 1
        if due := schedule.updates(self.steps) - schedule.updates(before):
            learner.learn(due)
        if schedule.target_copies(self.steps) > schedule.target_copies(before):
            learner.run(LoopStep.sync_target)
        if self._reranks(before, self.steps):
            learner.run(LoopStep.rerank)

    def _reranks(self, before: int, after: int) -> bool:
        """Whether priorities are ranked between these steps, as they are before any update."""
        first, second = (
            (x - self.learner.schedule.warmup) // RERANK_STEPS for x in (before, after)
        )
        return self.learner.step.replay.by_rank and first < second
