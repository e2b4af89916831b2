"""Deals a launch's runs out to the devices, in packs that step as one and fit in memory."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from distjax.config.errors import ConfigError
from distjax.config.settings import Config
from distjax.config.values import to_json
from distjax.runs import claim
from distjax.runs.archive import Archive
from distjax.runs.record import Job
from distjax.runtime.engine import Engine
from distjax.runtime.memory import Budget, check_memory, memory_budget
from distjax.runtime.placement import ManyDevices, ManySeeds, OneDevice

Start = tuple[Job, Archive | None]


class Pack(NamedTuple):
    """Runs that step as one, from these checkpoints."""

    starts: Sequence[Start]
    engine: Engine


def place(config: Config, seeds: int = 1, device: Any = None) -> OneDevice:
    """The placement of `seeds` runs of `config`."""
    if config.devices.count == 1:
        device = device or jax.local_devices()[0]
        return OneDevice(device) if seeds == 1 else ManySeeds(device, seeds)
    each = config.devices.count // config.devices.hosts
    if each > jax.local_device_count():
        raise ConfigError(
            f"--devices.count asks for {each} devices here, and JAX sees {jax.local_device_count()}"
        )
    by_host = (jax.local_devices(host)[:each] for host in range(config.devices.hosts))
    return ManyDevices([device for devices in by_host for device in devices])


def wants_vmap(config: Config) -> bool:
    """Whether seeds step as one. On a CPU, vmapped convolutions are slower than taking turns."""
    if config.devices.vmap is None:
        return jax.default_backend() != "cpu" and config.devices.count == 1
    return config.devices.vmap


class Dealer:
    """Building one compiles the runs' steps, and refuses a run that does not fit even alone.

    Attributes:
        at_once: The most seeds that a device holds at a time.
        budget: The memory of that many.
    """

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._engines: dict[Any, Engine] = {}
        self._vmap = wants_vmap(jobs[0].config)
        self._devices: list[Any] = jax.local_devices()[: len(jobs)] if self._vmap else [None]
        self.at_once = -(-len(jobs) // len(self._devices)) if self._vmap else 1
        for job in {_kind(job): job for job in jobs}.values():
            self.budget = self._shrink_to_fit(job)

    def queues(self, jobs: Sequence[Job], on_step: Callable[[], None]) -> list[list[Pack]]:
        """The packs that each device trains in turn."""
        queues = []
        for index, device in enumerate(self._devices):
            groups = _in_step(jobs[index :: len(self._devices)], self._vmap, on_step)
            size = self.at_once
            packs = [group[i : i + size] for group in groups for i in range(0, len(group), size)]
            queues.append([Pack(x, self._engine(x[0][0], len(x), device)) for x in packs])
        return queues

    def _shrink_to_fit(self, job: Job) -> Budget:
        while True:
            engine = self._engine(job, self.at_once, self._devices[0])
            budget = memory_budget(engine, len(self._devices))
            shares_host = len(self._devices) > 1 and self._devices[0].platform == "cpu"
            if budget.fits or (self.at_once == 1 and not shares_host):
                check_memory(budget, job.config)
                return budget
            if self.at_once == 1:
                self._devices = self._devices[:1]
            else:
                self.at_once = max(1, int(self.at_once * budget.free / budget.needed))

    def _engine(self, job: Job, seeds: int, device: Any) -> Engine:
        key = _kind(job), seeds, device
        if key not in self._engines:
            self._engines[key] = Engine(job.config, job.spec, place(job.config, seeds, device))
        return self._engines[key]


def _kind(job: Job) -> str:
    """Equal for jobs that differ only in their seeds. Folders can hold different defaults."""
    return str(to_json(dataclasses.replace(job.config, seed=0, out=None)))


def _in_step(jobs: Sequence[Job], vmap: bool, on_step: Callable[[], None]) -> list[list[Start]]:
    """Groups runs that can start from the same moment; without `vmap`, each is alone."""
    options = []
    for job in jobs:
        options.append({whole.facts["clock"]: whole for whole in claim.resumable(job.run)})
        on_step()
    # A kill between two seeds' saves leaves one a checkpoint ahead: all go on from the one before.
    shared = set.intersection(*map(set, options)) if vmap and options else set()
    groups: dict[Any, list[Start]] = {}
    for job, checkpoints in zip(jobs, options, strict=True):
        clock = max(shared or checkpoints, default=0)
        key = (clock, _kind(job)) if vmap else job.config.seed
        groups.setdefault(key, []).append((job, checkpoints.get(clock)))
    return list(groups.values())
