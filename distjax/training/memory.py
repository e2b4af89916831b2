"""Whether a run fits its device, before anything is allocated."""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import jax
import psutil

from distjax.config.errors import ConfigError
from distjax.training.display import gigabytes
from distjax.training.engine import Engine

# For the emulators, the compiled step's temporaries and a checkpoint's slabs.
WORKING_BYTES = 1 << 30


class Budget(NamedTuple):
    """Bytes, on one device or on the host that holds the CPU devices."""

    replay: float
    learner: float
    free: float


def check_memory(engine: Engine, runs: int) -> Budget:
    """Refuses `runs` replays that would not fit, with a capacity that would."""
    devices, config = engine.placement.devices, engine.config
    on_host = devices[0].platform == "cpu"
    share = runs * (len(devices) if on_host else 1)
    budget = Budget(
        tree_bytes(engine.shapes.replay) * share / config.devices.count,
        # The gradients, and the copies that a checkpoint takes.
        2 * tree_bytes(engine.shapes.train) * share,
        _free_on_host() if on_host else _free_on(devices[0]),
    )
    room = budget.free - budget.learner - WORKING_BYTES
    if budget.replay <= room:
        return budget
    fits = int(0.95 * config.replay.capacity * room / budget.replay)
    advice = "nor would the network alone"
    if fits >= 1000:
        advice = f"--replay.capacity {round(fits // 1000 * 1000)} would"
    raise ConfigError(
        f"a replay of {config.replay.capacity:,} transitions takes {gigabytes(budget.replay)} and "
        f"will not fit in the {gigabytes(budget.free)} of memory that is free; {advice}"
    )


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
