"""A sweep on a real Slurm survives a failed run, a pre-emption and a time-out. See run.sh."""

import json
import subprocess
import sys
import time
from pathlib import Path

import distjax
from tests.helpers import TINY, assert_clean_logs

SWEEP = """recipe = "rainbow"
games = ["tests.toys:Fragile-v0", "tests.toys:Sleepy-v0"]
[slurm]
partition = "low"
time = 1
jobs = 1
setup = ["export FRAGILE=break"]
[settings]
"""


def wait_for(what, condition):
    deadline = time.monotonic() + 400
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.5)
    print(what, flush=True)


def main(folder):
    settings = TINY | {"frames": 4000}
    del settings["env"]
    file, out = folder / "sweep.toml", folder / "sweep"
    file.write_text(SWEEP + "\n".join(f"{k} = {json.dumps(v)}" for k, v in settings.items()))
    _, run = distjax.sweep(file, out)
    log = out / "logs/rainbow/tests.toys_Sleepy-v0/seed-0.log"

    def stops():
        return log.read_text().count("stopped and saved")

    wait_for("the second run trains", run.evaluations)
    subprocess.run(["sbatch", "--partition=high", "--output=/dev/null", "--wrap=true"], check=True)
    wait_for("it is pre-empted, and saves", lambda: stops() == 1)
    wait_for("it is requeued, meets its time limit, and saves", lambda: stops() == 2)
    wait_for("it is requeued, and finishes", lambda: run.progress().finished)
    wait_for("the queue is empty", lambda: not subprocess.check_output(["squeue", "--noheader"]))
    assert_clean_logs(run)
    lines = []
    distjax.sweep(file, out, status=True, say=lines.append)
    print(*lines)
    assert lines[-1].endswith("1 failed, 1 finished")
    assert "the toy broke" in lines[-1]


if __name__ == "__main__":
    main(Path(sys.argv[1]))
