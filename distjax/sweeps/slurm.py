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
from distjax.sweeps.tasks import LOG_FOLDER, Task, deserves_another_try, was_stopped

LARGEST_ARRAY = 1000
MOST_TIME_OUTS = 1000
WARNING_SECONDS = 300
SECONDS_FOR_SLURM_TO_DECIDE = 300


class Worker:
    """What a Slurm job calls. submitit calls `checkpoint` at a time-out or a pre-emption."""

    def __init__(self, task: Task, seconds_to_save: float) -> None:
        self.task, self.seconds_to_save = task, seconds_to_save
        self._child: int | None = None

    def __call__(self) -> None:
        for tries in itertools.count(1):
            exit_code = self._train()
            if not deserves_another_try(exit_code, tries):
                break
        if was_stopped(exit_code):
            # Ending now would count as complete, and a pre-empted job would not be requeued.
            time.sleep(SECONDS_FOR_SLURM_TO_DECIDE)
        if exit_code:
            raise RunError(f"training ended with status {exit_code}")

    def checkpoint(self) -> Any:
        """Lets the run save, and asks for the same task again, in time even if it could not."""
        import submitit

        if self._child is not None:
            # Not through Popen: this runs in a signal handler, inside its `wait`.
            child = psutil.Process(self._child)
            child.terminate()
            for slow in psutil.wait_procs([child], self.seconds_to_save)[1]:
                slow.kill()
        return submitit.helpers.DelayedSubmission(Worker(self.task, self.seconds_to_save))

    def _train(self) -> int:
        # Slurm's warning may reach the child too, which inherits that it is to be ignored.
        handler = signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        process = self.task.start()
        self._child = process.pid
        signal.signal(signal.SIGUSR2, handler)
        process.wait()
        self._child = None
        self.task.finish(process.returncode)
        return process.returncode


def check_available() -> None:
    """Refuses a machine that cannot submit."""
    require_extra("slurm", "submitit")
    if shutil.which("sbatch") is None:
        raise ConfigError(
            "the sweep has [slurm], but there is no sbatch here; --local runs it here"
        )


def queued_jobs() -> frozenset[str]:
    """This user's jobs that Slurm has yet to finish."""
    if shutil.which("squeue") is None:
        return frozenset()
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--user={getpass.getuser()}"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise RunError(f"cannot ask Slurm what is queued: {answer.stderr}")
    return frozenset(answer.stdout.split())


def submit(tasks: list[Task], options: dict[str, Any], out: Path) -> list[str]:
    """Submits job arrays, each to follow the one before, and returns their ids."""
    import submitit

    executor = submitit.SlurmExecutor(out / LOG_FOLDER / "slurm", max_num_timeout=MOST_TIME_OUTS)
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
        "array_parallelism": options.get("jobs", LARGEST_ARRAY),
        "setup": options["setup"],
        "additional_parameters": {"requeue": True} | options["extra"],
    }
    executor.update_parameters(**{key: x for key, x in parameters.items() if x is not None})
    arrays = []
    for start in range(0, len(tasks), LARGEST_ARRAY):
        some = tasks[start : start + LARGEST_ARRAY]
        try:
            jobs = executor.submit_array([Worker(task, 0.8 * warning) for task in some])
        except submitit.core.utils.FailedJobError as error:
            raise ConfigError(f"Slurm refused the sweep: {error}") from error
        for task, job in zip(some, jobs, strict=True):
            for entry in task.entries:
                entry.note("slurm").parent.mkdir(parents=True, exist_ok=True)
                entry.note("slurm").write_text(job.job_id)
        arrays.append(jobs[0].job_id.partition("_")[0])
        executor.update_parameters(dependency=f"afterany:{arrays[-1]}")
    return arrays
