"""What every driver shares: the clock, and the updates that the schedule asks for."""

from abc import ABC, abstractmethod

from distjax.training.evaluation.scoreboard import Episode
from distjax.training.learner import Learner
from distjax.training.step import LoopStep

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
    def advance(self) -> list[Episode]:
        """Takes one vector step, with its updates, and returns the games that ended."""

    def freeze(self) -> bool:
        """Stops the driver for good. True if it hung in an environment, so that saving is safe."""
        return False

    def _tick_and_learn(self) -> None:
        """Queues the work of one more vector step, and does not wait for it."""
        learner, schedule, before = self.learner, self.learner.schedule, self.steps
        self.clock += 1
        if due := schedule.updates(self.steps) - schedule.updates(before):
            learner.run(LoopStep.learn, count=due)
        if schedule.target_copies(self.steps) > schedule.target_copies(before):
            learner.run(LoopStep.sync_target)
        # The first ranking comes before the first update.
        since = before - schedule.warmup, self.steps - schedule.warmup
        if learner.step.replay.by_rank and since[0] // RERANK_STEPS < since[1] // RERANK_STEPS:
            learner.run(LoopStep.rerank)
