"""Deals a launch's runs out to the devices, in packs: runs that are vmapped together."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from distjax.config.values import to_json
from distjax.runs import resuming
from distjax.runs.archive import Archive
from distjax.runs.record import Job
from distjax.runtime.memory import Budget, check_memory, memory_budget
from distjax.runtime.placement import place, wants_vmap
from distjax.training.learner import Learner

Start = tuple[Job, Archive | None]


class Pack(NamedTuple):
    """Runs that are vmapped together, each with the checkpoint that it starts from."""

    starts: Sequence[Start]
    learner: Learner


class Packer:
    """Building one compiles the runs' steps, and refuses a run that does not fit even alone.

    Attributes:
        at_once: The most seeds that a device holds at a time.
        budget: The memory of that many.
    """

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._learners: dict[Any, Learner] = {}
        self._vmap = wants_vmap(jobs[0].config.devices)
        self._devices: list[Any] = jax.local_devices()[: len(jobs)] if self._vmap else [None]
        self.at_once = -(-len(jobs) // len(self._devices)) if self._vmap else 1
        for job in {_settings_but_seed(job): job for job in jobs}.values():
            self.budget = self._shrink_to_fit(job)

    def queues(self, jobs: Sequence[Job], heartbeat: Callable[[], None]) -> list[list[Pack]]:
        """The packs that each device trains in turn."""
        queues = []
        for index, device in enumerate(self._devices):
            groups = _groups_at_one_clock(jobs[index :: len(self._devices)], self._vmap, heartbeat)
            size = self.at_once
            packs = [group[i : i + size] for group in groups for i in range(0, len(group), size)]
            queues.append([Pack(x, self._learner(x[0][0], len(x), device)) for x in packs])
        return queues

    def _shrink_to_fit(self, job: Job) -> Budget:
        while True:
            learner = self._learner(job, self.at_once, self._devices[0])
            budget = memory_budget(learner, learner.compile_ahead().values(), len(self._devices))
            shares_host = len(self._devices) > 1 and self._devices[0].platform == "cpu"
            if budget.fits or (self.at_once == 1 and not shares_host):
                check_memory(budget, job.config)
                return budget
            if self.at_once == 1:
                self._devices = self._devices[:1]
            else:
                self.at_once = max(1, int(self.at_once * budget.free / budget.needed))

    def _learner(self, job: Job, seeds: int, device: Any) -> Learner:
        key = _settings_but_seed(job), seeds, device
        if key not in self._learners:
            self._learners[key] = Learner(
                job.config, job.spec, place(job.config.devices, seeds, device)
            )
        return self._learners[key]


def _settings_but_seed(job: Job) -> str:
    """Equal for jobs that differ only in their seeds. Folders can hold different defaults."""
    return str(to_json(dataclasses.replace(job.config, seed=0, out=None)))


def _groups_at_one_clock(
    jobs: Sequence[Job], vmap: bool, heartbeat: Callable[[], None]
) -> list[list[Start]]:
    """Groups runs that can start from the same moment; without `vmap`, each is alone."""
    options = []
    for job in jobs:
        options.append({saved.metadata["clock"]: saved for saved in resuming.resumable(job.run)})
        heartbeat()
    # A kill between two seeds' saves leaves one a checkpoint ahead: all go on from the one before.
    shared = set.intersection(*map(set, options)) if vmap and options else set()
    groups: dict[Any, list[Start]] = {}
    for job, checkpoints in zip(jobs, options, strict=True):
        clock = max(shared or checkpoints, default=0)
        key = (clock, _settings_but_seed(job)) if vmap else job.config.seed
        groups.setdefault(key, []).append((job, checkpoints.get(clock)))
    return list(groups.values())
