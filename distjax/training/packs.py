"""Deals a launch's runs out to the devices, in packs: runs that are vmapped together."""

import collections
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax

from distjax.agents.numbers import split_numbers
from distjax.agents.schedule import Schedule
from distjax.config.settings import Config
from distjax.config.values import own_parts, to_json
from distjax.machine import usable_cores
from distjax.runs import resuming
from distjax.runs.archive import Archive
from distjax.runs.record import Job
from distjax.runtime.memory import Budget, check_memory, memory_budget
from distjax.runtime.placement import place, wants_vmap
from distjax.training.learner import Learner
from distjax.training.steps.build import make_step

READ_BY_THE_HOST = (
    "env", "frames", "data", "init", "environment", "rollout", "eval", "stop", "checkpoint",
    "devices",
)  # fmt: skip
Start = tuple[Job, Archive | None]


class Pack(NamedTuple):
    """Runs that are vmapped together, each with the checkpoint that it starts from."""

    starts: Sequence[Start]
    learner: Learner


class Packer:
    """Building one compiles the runs' steps, and refuses a run that does not fit even alone.

    Attributes:
        at_once: The most runs that a device holds at a time.
        budget: The memory of that many.
    """

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._learners: dict[Any, Learner] = {}
        self._vmap = wants_vmap(jobs[0].config.devices)
        self._devices = _thread_devices(jobs[0].config, self._vmap)[: len(jobs)]
        distinct = {_settings_but_seed(job): job for job in jobs}
        may_mix = self._vmap and len(distinct) > 1
        self._kinds = {text: _kind(job) if may_mix else text for text, job in distinct.items()}
        sizes = collections.Counter(map(self._kind_of, jobs))
        self.at_once = -(-max(sizes.values()) // len(self._devices)) if self._vmap else 1
        for job in {self._kind_of(job): job for job in jobs}.values():
            self.budget = self._shrink_to_fit(job)

    def queues(self, jobs: Sequence[Job], heartbeat: Callable[[], None]) -> list[list[Pack]]:
        """The packs that each thread trains in turn."""
        queues = []
        for index in range(len(self._devices)):
            own, size = jobs[index :: len(self._devices)], self.at_once
            groups = _groups_at_one_clock(own, self._kind_of if self._vmap else None, heartbeat)
            packs = [group[i : i + size] for group in groups for i in range(0, len(group), size)]
            queues.append([Pack(x, self._learner([job for job, _ in x], index)) for x in packs])
        return queues

    def _kind_of(self, job: Job) -> Hashable:
        return self._kinds[_settings_but_seed(job)]

    def _shrink_to_fit(self, job: Job) -> Budget:
        while True:
            learner = self._learner([job] * self.at_once, 0)
            budget = memory_budget(learner, learner.compile_ahead().values(), len(self._devices))
            shares_host = len(self._devices) > 1 and learner.placement.device.platform == "cpu"
            if budget.fits or (self.at_once == 1 and not shares_host):
                check_memory(budget, job.config)
                return budget
            if self.at_once == 1:
                self._devices = self._devices[:1]
            else:
                self.at_once = max(1, int(self.at_once * budget.free / budget.needed))

    def _learner(self, jobs: Sequence[Job], thread: int) -> Learner:
        texts, (config, spec, *_) = tuple(map(_settings_but_seed, jobs)), jobs[0]
        if (texts, thread) not in self._learners:
            members = [job.config for job in jobs] if len(set(texts)) > 1 else []
            placement = place(config.devices, len(jobs), self._devices[thread])
            self._learners[texts, thread] = Learner(config, spec, placement, members)
        return self._learners[texts, thread]


def _thread_devices(config: Config, vmap: bool) -> list[Any]:
    """A device for each thread that trains; None is the default one.

    A compiled loop's operations are too small to share among CPU cores, so each gets whole runs.
    """
    devices = config.devices
    if (
        config.environment.backend == "jax"
        and devices.count == 1
        and jax.default_backend() == "cpu"
    ):
        return jax.local_devices()[:1] * usable_cores()
    return jax.local_devices() if vmap else [None]


def _kind(job: Job) -> Hashable:
    """Equal for runs that can step as one: they differ only in numbers that the step takes."""
    config = job.config
    if own_parts(config):
        return _settings_but_seed(job)
    skeleton = split_numbers(make_step(config, job.spec))[1]
    return skeleton, Schedule.of(config), *(getattr(config, name) for name in READ_BY_THE_HOST)


def _settings_but_seed(job: Job) -> str:
    """Equal for jobs that differ only in their seeds. Folders can hold different defaults."""
    return str(to_json(dataclasses.replace(job.config, seed=0, out=None)))


def _groups_at_one_clock(
    jobs: Sequence[Job], kind: Callable[[Job], Hashable] | None, heartbeat: Callable[[], None]
) -> list[list[Start]]:
    """Groups runs that can start from the same moment; without `kind`, each is alone."""
    options = []
    for job in jobs:
        options.append({saved.metadata["clock"]: saved for saved in resuming.resumable(job.run)})
        heartbeat()
    # A kill between two seeds' saves leaves one a checkpoint ahead: all go on from the one before.
    shared = set.intersection(*map(set, options)) if kind and options else set()
    groups: dict[Any, list[Start]] = {}
    for job, checkpoints in zip(jobs, options, strict=True):
        clock = max(shared or checkpoints, default=0)
        key = (clock, kind(job)) if kind else job.run.path
        groups.setdefault(key, []).append((job, checkpoints.get(clock)))
    return list(groups.values())
