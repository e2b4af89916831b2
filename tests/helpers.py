"""What several test files share."""

import contextlib
import itertools
import subprocess
import sys
import time

import gymnasium
import jax
import numpy as np

import distjax
from distjax.config.values import flag
from distjax.training.drivers.host import HostDriver, open_training_stream
from distjax.training.learner import Learner
from distjax.training.plan import resolve

TINY = {
    "env": "tests.toys:Pictures-v0",
    "frames": 400,
    "horizon": 400,
    "environment.count": 4,
    "network.hidden": 8,
    "replay.capacity": 4000,
    "replay.warmup": 40,
    "replay.batch": 8,
    "replay.steps_per_update": 4,
    "target.period": 60,
    "eval.period": 200,
    "eval.episodes": 2,
    "eval.final_episodes": 3,
}


def tiny(out=None, recipe="rainbow", settings=None, **more):
    """A run of a second or two."""
    return distjax.configure(recipe, TINY | (settings or {}), out=out, **more)


@contextlib.contextmanager
def driven(config, updates=0):
    """A fresh run's driver, without a folder, once it has made this many updates."""
    learner = Learner(*resolve(config)[:2])
    learner.start([0])
    with open_training_stream(learner.config, [0], 0) as stream:
        driver = HostDriver(learner, stream)
        while driver.updates < updates:
            driver.advance()
        yield driver


def start(out, settings=None, **options):
    """The same run, in a process of its own."""
    flags = [f"{flag(path)}={value}" for path, value in (TINY | (settings or {})).items()]
    command = [sys.executable, "-m", "distjax", "train", "rainbow", f"--out={out}", *flags]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def wait_until(condition, process, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def assert_trees_equal(left, right):
    jax.tree.map(np.testing.assert_array_equal, left, right)


def assert_trees_close(left, right, **tolerances):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, **tolerances), left, right)


def contents(folder):
    """Every file's bytes and time, to show that a folder was left alone."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def assert_clean_logs(run):
    """Whole rows, in order, with no repeat, that end where the run does."""
    for log in run.path.glob("*.jsonl"):
        assert log.read_bytes().endswith(b"\n")
    config, metrics = run.config, run.metrics()
    for before, after in itertools.pairwise(metrics):
        assert before["frames"] < after["frames"]
        assert before["seconds"] <= after["seconds"]
    assert metrics[-1]["frames"] == run.progress().frames >= config.frames
    due = (metrics[-1]["frames"] - config.replay.warmup) // config.replay.steps_per_update
    assert metrics[-1]["updates"] == due
    episodes = [row["frames"] for row in run.episodes()]
    assert episodes == sorted(episodes)
    evaluated = [row["frames"] for row in run.evaluations()]
    assert evaluated == sorted(set(evaluated))
    assert set(range(config.eval.period, config.frames, config.eval.period)) <= set(evaluated)
    assert evaluated[-1] == metrics[-1]["frames"]


# So that a fresh agent's outputs are returns as they stand, as in the papers' formulas.
UNSCALED = {"network.normalise_observations": False, "network.normalise_returns": False}


def random_batch(spec, size, seed=0):
    rng = np.random.default_rng(seed)
    observations = rng.uniform(0, 1 / spec.scale, (2, size, *spec.observation_shape))
    observations = observations.astype(spec.dtype)
    reward, weight = rng.uniform(0.1, 1, (2, size)).astype(np.float32)
    action = rng.integers(spec.num_actions, size=size, dtype=np.int32)
    discount = np.where(np.arange(size) % 3, 0.9, 0).astype(np.float32)
    return distjax.Batch(observations[0], action, reward, discount, observations[1], weight)


# The smallest agent, for tests that are about a run's folder or its environment.
SMALL = {
    "frames": 120,
    "environment.count": 2,
    "network.hidden": 8,
    "replay.capacity": 1000,
    "replay.warmup": 20,
    "replay.batch": 4,
    "replay.steps_per_update": 4,
    "target.n": 1,
    "target.period": 20,
    "optimizer.decay": 1,
    "eval.period": 60,
    "eval.episodes": 2,
    "eval.final_episodes": 3,
}


def small(out, env="tests.toys:Pictures-v0", settings=None, **more):
    settings = SMALL | (settings or {})
    if "optimizer.kind" in settings:
        del settings["optimizer.decay"]
    return distjax.configure("dqn", settings, env=env, out=out, **more)


def register(entry_point, **arguments):
    """Gives the id of an environment, in place of the one that was last registered here."""
    gymnasium.registry.pop("Mine-v0", None)
    gymnasium.register("Mine-v0", entry_point, kwargs=arguments)
    return "Mine-v0"


def agents_in(folder):
    return list(distjax.report([folder], out=None)["raw"]["final"])
