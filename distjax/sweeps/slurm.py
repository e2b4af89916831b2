"""Submits a sweep's tasks to Slurm, through submitit."""

import getpass
import itertools
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

import psutil

from distjax.config.errors import ConfigError, RunError, require_extra
from distjax.sweeps.tasks import LOG_FOLDER, Entry, Task, should_retry, was_stopped

MAX_ARRAY_SIZE = 1000
MAX_TIMEOUTS = 1000
WARNING_SECONDS = 300
REQUEUE_WAIT_SECONDS = 300


class Worker:
    """What a Slurm job calls. submitit calls `checkpoint` at a time-out or a pre-emption."""

    def __init__(self, task: Task, seconds_to_save: float) -> None:
        self.task, self.seconds_to_save = task, seconds_to_save
        self._child: int | None = None

    def __call__(self) -> None:
        for tries in itertools.count(1):
            exit_code = self._train()
            if not should_retry(exit_code, tries):
                break
        if was_stopped(exit_code):
            # Slurm requeues a pre-empted job only if it has not exited by itself.
            time.sleep(REQUEUE_WAIT_SECONDS)
        if exit_code:
            raise RunError(f"training ended with status {exit_code}")

    def checkpoint(self) -> Any:
        """Has the run save and stop, kills it if that takes too long, and requeues the task."""
        import submitit

        if self._child is not None:
            # This is a signal handler that interrupts `Popen.wait`, so it cannot use the Popen.
            child = psutil.Process(self._child)
            child.terminate()
            for slow in psutil.wait_procs([child], self.seconds_to_save)[1]:
                slow.kill()
        return submitit.helpers.DelayedSubmission(Worker(self.task, self.seconds_to_save))

    def _train(self) -> int:
        # Slurm's warning signal may reach the child too. Started like this, it ignores it.
        handler = signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        process = self.task.start({})
        self._child = process.pid
        signal.signal(signal.SIGUSR2, handler)
        process.wait()
        self._child = None
        self.task.finish(process.returncode)
        return process.returncode


def check_available() -> None:
    """Raises a ConfigError if this machine cannot submit jobs."""
    require_extra("slurm", "submitit")
    if shutil.which("sbatch") is None:
        raise ConfigError(
            "the sweep has [slurm], but there is no sbatch here; --local runs it here"
        )


def mark_queued(runs: list[Entry]) -> list[Entry]:
    """The runs, with `queued` set for those whose Slurm job has not ended."""
    ids = {e.label: e.file("slurm").read_text() for e in runs if e.file("slurm").exists()}
    queue = _queued_jobs() if ids and shutil.which("squeue") else set()
    return [entry._replace(queued=ids.get(entry.label) in queue) for entry in runs]


def _queued_jobs() -> set[str]:
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--user={getpass.getuser()}"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise RunError(f"cannot ask Slurm what is queued: {answer.stderr}")
    return set(answer.stdout.split())


def submit(tasks: list[Task], options: dict[str, Any], out: Path) -> list[str]:
    """Submits job arrays, which run one after another, and returns their ids."""
    import submitit

    executor = submitit.SlurmExecutor(out / LOG_FOLDER / "slurm", max_num_timeout=MAX_TIMEOUTS)
    warning = min(WARNING_SECONDS, options["time"] * 60 // 3)
    extra = {key.replace("-", "_"): value for key, value in options["extra"].items()}
    cpus = extra.get("cpus_per_task", options.get("cpus"))
    parameters = {
        "job_name": f"distjax-{out.name}",
        "time": options["time"],
        "signal_delay_s": warning,
        "partition": options.get("partition"),
        "account": options.get("account"),
        "gres": f"gpu:{options['gpus']}" if options.get("gpus") else None,
        "cpus_per_task": options.get("cpus"),
        # From Slurm 22.05 to 23.02, srun does not inherit this from sbatch.
        "srun_args": [f"--cpus-per-task={cpus}"] if cpus else None,
        "mem": f"{options['memory_gb']}G" if "memory_gb" in options else None,
        "array_parallelism": options.get("jobs", MAX_ARRAY_SIZE),
        "setup": options["setup"],
        "additional_parameters": {"requeue": True} | options["extra"],
    }
    executor.update_parameters(**{key: x for key, x in parameters.items() if x is not None})
    arrays = []
    for start in range(0, len(tasks), MAX_ARRAY_SIZE):
        some = tasks[start : start + MAX_ARRAY_SIZE]
        try:
            jobs = executor.submit_array([Worker(task, 0.8 * warning) for task in some])
        except submitit.core.utils.FailedJobError as error:
            raise ConfigError(f"Slurm refused the sweep: {error}") from error
        for task, job in zip(some, jobs, strict=True):
            for entry in task.entries:
                entry.file("slurm").parent.mkdir(parents=True, exist_ok=True)
                entry.file("slurm").write_text(job.job_id)
        arrays.append(jobs[0].job_id.partition("_")[0])
        executor.update_parameters(dependency=f"afterany:{arrays[-1]}")
    return arrays
