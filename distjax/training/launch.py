"""`distjax.train`: checks, claims the folders, spreads the seeds over devices, and runs."""

import contextlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, NamedTuple

import jax

from distjax.config.errors import ConfigError, RunError
from distjax.config.games import find_game
from distjax.config.settings import Config
from distjax.config.values import replace
from distjax.training import claim, hosts
from distjax.training.archive import Archive, numbered
from distjax.training.display import Display, gigabytes
from distjax.training.engine import Engine
from distjax.training.guards import Guard
from distjax.training.loop import Diverged, Loop
from distjax.training.memory import Budget, check_memory
from distjax.training.placement import ManyDevices, ManySeeds, OneDevice
from distjax.training.plan import Job, plan
from distjax.training.run import Run
from distjax.training.runtime import keep_freed_memory, use_compilation_cache

Start = tuple[Job, Archive | None]


class Pack(NamedTuple):
    """Runs that step as one, from these checkpoints."""

    starts: Sequence[Start]
    engine: Engine


def train(config: Config, *, quiet: bool = False) -> Any:
    """Trains, or resumes, or leaves a finished run as it is.

    Returns the `Run`, or a list of them if `config.seeds` is more than 1. Raises `ConfigError`
    before any long work, `Interrupted` once a signal has saved the run, and otherwise `RunError`.
    """
    keep_freed_memory()
    hosts.connect(config.devices)
    if config.devices.coordinator == "auto":
        config = replace(config, {"devices.rank": jax.process_index()})
    with Guard(config.checkpoint.stall_seconds) as guard:
        jobs, unfinished = plan(config), []
        display = Display(quiet or not hosts.is_lead())
        for job in jobs:
            if claim.is_finished(job.config, job.run):
                display.say(f"{job.run.path} is finished; a larger --frames extends it")
            else:
                unfinished.append(job)
        _train_past_divergence(unfinished, guard, display)
    return jobs[0].run if config.seeds == 1 else [job.run for job in jobs]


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


def _train_past_divergence(jobs: list[Job], guard: Guard, display: Display) -> None:
    """Seeds are independent: when one diverges, the others go on from their checkpoints."""
    failures = []
    while jobs:
        try:
            _train(jobs, guard, display)
            break
        except Diverged as error:
            failures.append(str(error))
            healthy = (job for job in jobs if job.run not in error.runs)
            jobs = [job for job in healthy if not claim.is_finished(job.config, job.run)]
        guard.paused = False
    if failures:
        raise RunError("; ".join(failures))


def _train(jobs: list[Job], guard: Guard, display: Display) -> None:
    use_compilation_cache()
    config, spec = jobs[0].config, jobs[0].spec
    vmap = wants_vmap(config)
    devices = jax.local_devices()[: len(jobs)] if vmap else [None]
    engine = Engine(config, spec, place(config))
    budget = check_memory(engine, -(-len(jobs) // len(devices)) if vmap else 1)
    hosts.barrier()

    def pack(starts: Sequence[Start], device: Any) -> Pack:
        first = starts[0][0].config
        if len(starts) == 1 and not vmap and first.horizon == config.horizon:
            return Pack(starts, engine)
        return Pack(starts, Engine(first, spec, place(first, len(starts), device)))

    with contextlib.ExitStack() as held:
        for job in jobs if hosts.is_lead() else ():
            held.enter_context(claim.lock(job.run))
            # Another process may have come and gone since the plan was made.
            if claim.earlier_config(now := Run(job.run)) is not None:
                claim.check_same_run(job.config, job.spec, now)
        queues = [
            [pack(starts, device) for starts in _in_step(jobs[i :: len(devices)], vmap, guard)]
            for i, device in enumerate(devices)
        ]
        _announce(jobs[0], engine, budget, display)
        guard.catch_signals()
        guard.rest()
        held.enter_context(display)
        _run_side_by_side(queues, guard, display)


def _in_step(jobs: list[Job], vmap: bool, guard: Guard) -> list[list[Start]]:
    """Groups runs that can start from the same moment; without `vmap`, each is alone."""
    options = []
    for job in jobs:
        options.append({whole.facts["clock"]: whole for whole in claim.resumable(job.run)})
        guard.beat()
    # A kill between two seeds' saves leaves one a checkpoint ahead: all go on from the one before.
    shared = set.intersection(*map(set, options)) if vmap else set()
    groups: dict[Any, list[Start]] = {}
    for job, checkpoints in zip(jobs, options, strict=True):
        clock = max(shared or checkpoints, default=0)
        key = (clock, job.config.horizon) if vmap else job.config.seed
        groups.setdefault(key, []).append((job, checkpoints.get(clock)))
    return list(groups.values())


def _run_side_by_side(queues: list[list[Pack]], guard: Guard, display: Display) -> None:
    """One thread for each device. When one fails, the others save and stop."""

    def run(queue: list[Pack]) -> None:
        for starts, engine in queue:
            for job, checkpoint in starts:
                display.say(_starting_from(job, checkpoint))
            jobs, checkpoints = zip(*starts, strict=True)
            try:
                Loop(jobs, engine, guard, display).run(checkpoints)
            finally:
                engine.release()

    if len(queues) == 1:
        return run(queues[0])
    with ThreadPoolExecutor(len(queues)) as pool:
        for future in as_completed([pool.submit(run, queue) for queue in queues]):
            if future.exception():
                guard.paused = True
                future.result()


def _announce(job: Job, engine: Engine, budget: Budget, display: Display) -> None:
    config, device = job.config, engine.placement.devices[0]
    protocol = config.environment.protocol if find_game(config.env) else "the environment's own"
    if job.note:
        display.say(job.note)
    display.say(
        f"{config.name} on {config.env}: device {config.devices.count} × {device.device_kind}, "
        f"back end {config.environment.backend}, protocol {protocol}, memory "
        f"{gigabytes(budget.replay)} for the replay of {gigabytes(budget.free)} free"
    )
    if config.frames <= engine.step.agent.schedule.warmup * config.frames_per_step:
        display.say("--frames ends within --replay.warmup, so there will be no update")


def _starting_from(job: Job, checkpoint: Archive | None) -> str:
    if checkpoint is None:
        return f"writing to {job.run.path}"
    newest = numbered(job.run.path / "checkpoints")[-1]
    passed_over = "" if newest == checkpoint.path else f"; {newest} is damaged or out of step"
    return f"resuming {job.run.path} at {checkpoint.facts['frames']:,} frames{passed_over}"
