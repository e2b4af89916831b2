"""Seconds until distjax can be used: `python -m benchmarks.startup`."""

import statistics
import subprocess
import sys
import tempfile
import time

IMPORT = """import time, jax, flax.linen
started = time.perf_counter()
{}
print(time.perf_counter() - started)"""
FIRST_STEP = """import os, sys
from distjax.cli import main
from distjax.envs import Stream
Stream.recv = lambda stream: os._exit(0)
main(["train", "rainbow", "--env", "Pong", "--out", sys.argv[1]])"""


def inside(statement: str) -> float:
    return float(subprocess.check_output([sys.executable, "-c", IMPORT.format(statement)]))


def whole(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def first_step() -> float:
    with tempfile.TemporaryDirectory() as out:
        return whole("-c", FIRST_STEP, out)


def main() -> None:
    cases = {
        "import distjax, after jax and flax": lambda: inside("import distjax"),
        "the same, and a loss": lambda: inside("from distjax import quantile_huber_loss"),
        "distjax --help": lambda: whole("-m", "distjax", "--help"),
        "a second launch, to its first step": first_step,
    }
    for label, measure in cases.items():
        measure()
        print(f"{label:38}{statistics.median(measure() for _ in range(3)):.3f} s", flush=True)


if __name__ == "__main__":
    main()
