"""Runs a sweep's tasks on this machine, one process to a device."""

import os
import subprocess
import time
from collections.abc import Callable

from distjax.config.errors import ConfigError
from distjax.runtime.signals import Guard, Interrupted
from distjax.sweeps import probe
from distjax.sweeps.tasks import Task, should_retry

POLL_SECONDS = 0.1
BUSY_SHARE = 0.15  # a GPU with this share of its memory in use is busy; a desktop takes less


def device_slots(platform: str, devices_per_run: int) -> list[dict[str, str]]:
    """For each process that may run at once, the variables that give it its own devices."""
    if platform != "gpu":
        return [{}]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else _idle_gpus()
    if len(names) < devices_per_run:
        raise ConfigError("too few GPUs are free; name those to use in CUDA_VISIBLE_DEVICES")
    starts = range(0, len(names) - devices_per_run + 1, devices_per_run)
    return [{"CUDA_VISIBLE_DEVICES": ",".join(names[i : i + devices_per_run])} for i in starts]


def _idle_gpus() -> list[str]:
    query = "nvidia-smi --query-gpu=uuid,memory.used,memory.total --format=csv,noheader,nounits"
    lines = subprocess.check_output(query.split(), text=True).splitlines()
    gpus = (line.split(", ") for line in lines)
    return [
        name
        for name, used, total in gpus
        if not used.isdecimal() or int(used) < BUSY_SHARE * int(total)
    ]


def run_here(tasks: list[Task], jobs: int | None, say: Callable[[str], None]) -> None:
    """Runs every task, even if some fail. A signal saves and stops those that are running."""
    platform = probe.local_platform()
    per_run = max(task.entries[0].job.config.devices.count for task in tasks)
    free = device_slots(platform, per_run)
    if jobs is not None:
        free = free[:jobs] if platform != "cpu" else free * jobs
    waiting = [(task, 1) for task in reversed(tasks)]
    running: dict[subprocess.Popen, tuple[Task, int, dict[str, str]]] = {}
    with Guard() as guard:
        guard.catch_signals()
        try:
            while (waiting or running) and not guard.signal:
                while waiting and free:
                    (task, tries), slot = waiting.pop(), free.pop()
                    running[task.start(slot)] = task, tries, slot
                    say(f"started {', '.join(entry.label for entry in task.entries)}")
                time.sleep(POLL_SECONDS)
                for process in [process for process in running if process.poll() is not None]:
                    task, tries, slot = running.pop(process)
                    task.finish(process.returncode)
                    free.append(slot)
                    if should_retry(process.returncode, tries):
                        waiting.append((task, tries + 1))
                    for entry in task.entries:
                        say(f"{entry.state()} {entry.label}")
        finally:
            for process in running:
                process.terminate()
            for process, (task, *_) in running.items():
                task.finish(process.wait())
    if guard.signal:
        raise Interrupted("stopped and saved; the same command resumes the sweep", guard.signal)
