"""Lets the device play a JAX environment and learn, and comes back only to log and save."""

import itertools
import math
import time

import numpy as np

from distjax.training.drivers.base import Driver
from distjax.training.evaluation.scoreboard import Episode
from distjax.training.learner import Learner
from distjax.training.steps.base import LoopStep

CALL_SECONDS = 0.5


class DeviceDriver(Driver):
    """On a CPU a call lasts about `CALL_SECONDS`, and where it ends has no effect on the run."""

    def __init__(self, learner: Learner, clock: int = 0) -> None:
        super().__init__(learner, clock)
        self._on_cpu = learner.placement.device.platform == "cpu"
        self._strides = 1 if self._on_cpu else learner.most_strides

    def advance(self, until: float = math.inf) -> list[tuple[int, Episode]]:
        schedule, stride, started = (
            self.learner.schedule,
            self.learner.config.stride,
            time.monotonic(),
        )
        spans = self._spans(until)
        copies = [schedule.target_copies(x) < schedule.target_copies(y) for x, y in spans]
        games, before = self.learner.play(copies, self._due(*spans[0])), self.steps
        self.clock += len(spans) * stride
        if self._reranks(*spans[-1]):
            self.learner.run(LoopStep.rerank)
        if self._on_cpu:
            fitting = int(len(spans) * CALL_SECONDS / (time.monotonic() - started))
            self._strides = min(max(fitting, 1), self.learner.most_strides)
        # By step, and then by run and environment.
        scores, lengths = (
            np.hstack([*x.reshape(self.learner.members, -1, self._envs)]) for x in games
        )
        times, envs = lengths.nonzero()
        columns = before + (times + 1) * self._envs, envs, scores[times, envs], lengths[times, envs]
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return [(frames, Episode(env, score, length, {})) for frames, env, score, length in rows]

    def _spans(self, until: float) -> list[tuple[int, int]]:
        """The steps before and after each of the next strides. All have as many updates."""
        bounds = itertools.count(self.steps, self.learner.config.stride * self._envs)
        first, *later = itertools.islice(itertools.pairwise(bounds), self._strides)
        spans, due = [first], self._due(*first)
        for span in later:
            if span[0] >= until or self._due(*span) != due or self._reranks(*spans[-1]):
                break
            spans.append(span)
        # An accelerator compiles a program for each number of strides, so it gets only two.
        return spans if self._on_cpu or len(spans) == self._strides else [first]

    def _due(self, before: int, after: int) -> int:
        return self.learner.schedule.updates(after) - self.learner.schedule.updates(before)
