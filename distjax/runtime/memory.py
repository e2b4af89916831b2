"""Whether a run fits its device, before anything is allocated."""

import contextlib
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import psutil

from distjax.config.errors import ConfigError, RunError
from distjax.config.settings import Config
from distjax.runtime.checkpoint import SLAB_BYTES
from distjax.runtime.display import gigabytes
from distjax.runtime.engine import Engine


class Budget(NamedTuple):
    """Bytes, on one device or on the host that holds the CPU devices.

    Attributes:
        learner: Weights and optimiser, and the copies that a checkpoint takes.
        temporaries: What the compiler says that the larger of acting and learning needs.
    """

    replay: float
    learner: float
    temporaries: float
    free: float

    @property
    def needed(self) -> float:
        return self.replay + self.learner + self.temporaries

    @property
    def fits(self) -> bool:
        return self.needed <= self.free


def state_bytes(engine: Engine) -> tuple[int, int]:
    """Those of the learner and of the replay, for all the engine's runs on all its devices."""
    replay = tree_bytes((engine.shapes.frames, engine.shapes.saved_parts()["replay/steps"]))
    return tree_bytes(engine.shapes) - replay, replay


def memory_budget(engine: Engine, programs: Iterable[Any], engines: int = 1) -> Budget:
    """Of this engine, when that many like it run side by side, each on a device of its own."""
    devices, mesh = engine.placement.local_devices, engine.placement.mesh
    on_host = devices[0].platform == "cpu"
    sharing = engines * len(devices) if on_host else 1
    learner, whole_replay = state_bytes(engine)
    replay = whole_replay / (mesh.size if mesh else 1)
    while_saving = 2 * learner + 2 * min(SLAB_BYTES, replay / engine.members)
    temporaries = max(program.memory_analysis().temp_size_in_bytes for program in programs)
    free = _free_on_host() if on_host else _free_on(devices[0])
    return Budget(sharing * replay, sharing * while_saving, sharing * temporaries, free)


def check_memory(budget: Budget, config: Config) -> None:
    """Refuses a run that would not fit, and names the setting that is to blame."""
    if budget.fits:
        return
    free = f"will not fit in the {gigabytes(budget.free)} of memory that is free"
    room = budget.free - budget.learner - budget.temporaries
    capacity = int(0.95 * config.replay.capacity * room / budget.replay) // 1000 * 1000
    if config.data and room > 0:
        raise ConfigError(f"--data {config.data} takes {gigabytes(budget.replay)}, which {free}")
    if capacity > 0 and not config.rollout.steps:
        raise ConfigError(
            f"a replay of {config.replay.capacity:,} transitions takes {gigabytes(budget.replay)} "
            f"and, with {gigabytes(budget.needed - budget.replay)} for learning, {free}; "
            f"--replay.capacity {capacity} would"
        )
    steps = config.rollout.steps
    size = f"--rollout.steps {steps}" if steps else f"--replay.batch {config.replay.batch}"
    raise ConfigError(
        f"the network takes {gigabytes(budget.learner)}, and a step with {size} "
        f"and --environment.count {config.environment.count} takes "
        f"{gigabytes(budget.temporaries + bool(steps) * budget.replay)}, which {free}"
    )


@contextlib.contextmanager
def plain_when_out_of_memory() -> Iterator[None]:
    """A device that other programs use too reports more memory than it can give."""
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        # XLA gives its status code only as the first word of the message.
        if not str(error).startswith("RESOURCE_EXHAUSTED"):
            raise
        raise RunError(
            "the device ran out of memory that it had reported as free, so another program may be "
            "using it: free it, or train one seed at a time with --devices.vmap false; the same "
            "command resumes from the last checkpoint"
        ) from error


def tree_bytes(shapes: Any) -> int:
    """The size of a tree of arrays or of their shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def _free_on(device: Any) -> float:
    stats = device.memory_stats() or {}
    return stats.get("bytes_limit", math.inf) - stats.get("bytes_in_use", 0)


def _free_on_host() -> float:
    """What the machine has free, or less if a container or Slurm sets a limit."""
    free = psutil.virtual_memory().available
    membership, root = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
    if not membership.exists():
        return free
    limits = []
    for controller, group in re.findall(r"^\d+:(memory|):/(.*)$", membership.read_text(), re.M):
        name = "memory.limit_in_bytes" if controller else "memory.max"  # cgroup v1 or v2
        limits += [root / controller / up / name for up in (Path(group), *Path(group).parents)]
    sizes = [limit.read_text().strip() for limit in limits if limit.exists()]
    used = psutil.Process().memory_info().rss
    return min([free, *(int(size) - used for size in sizes if size.isdecimal())])
