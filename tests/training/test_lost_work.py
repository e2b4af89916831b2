"""No result is deleted unasked, and training is on the disk before the user's code can fail."""

import dataclasses
import errno
import fcntl
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import distjax
from distjax.runs.lock import is_locked, lock
from distjax.runtime import cache
from tests import toys
from tests.helpers import agents_in, assert_trees_equal, contents, register, small, start


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return distjax.train(small(tmp_path_factory.mktemp("run"), checkpoint={"snapshots": 60}))


@pytest.fixture
def run(finished, tmp_path):
    return distjax.Run(shutil.copytree(finished, tmp_path / "run"))


def unmount(folder):
    shutil.rmtree(folder / "checkpoints")
    (folder / "checkpoints").symlink_to(folder.parent / "scratch")


def cut_short(log):
    log.write_text(log.read_text().splitlines(keepends=True)[0])


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda folder: shutil.rmtree(folder / "checkpoints"), "checkpoints is gone"),
        (unmount, "link to .*scratch, which is missing"),
        (lambda folder: cut_short(folder / "evaluations.jsonl"), "evaluations.jsonl was cut short"),
        (lambda folder: (folder / "episodes.jsonl").unlink(), "episodes.jsonl was cut short"),
    ],
)
def test_a_folder_that_cannot_be_resumed_is_left_alone_until_a_restart(run, harm, message):
    harm(run.path)
    before, metrics = contents(run.path), run.metrics()
    for frames in (120, 200):
        with pytest.raises(distjax.ConfigError, match=f"{message}.*--restart"):
            distjax.train(small(run.path, frames=frames))
    assert contents(run.path) == before
    again = distjax.train(small(run.path, seed=1), restart=True)
    assert (again.config.seed, again.progress().frames, again.snapshots()) == (1, 120, [])
    old = distjax.Run(run.path / "set-aside/1")
    assert (old.config.seed, old.metrics(), len(old.snapshots())) == (0, metrics, 1)


def test_a_restart_keeps_the_old_run_whole_and_out_of_reports(run, finished):
    (run.path / "notes.txt").write_text("mine")
    distjax.train(small(run.path, target={"gamma": 0.5}), restart=True)
    assert (run.path / "notes.txt").read_text() == "mine"
    assert_trees_equal(distjax.load(run.path / "set-aside/1").params, distjax.load(finished).params)
    assert agents_in(run.path.parent) == ["dqn"]


def test_a_restart_with_bad_input_moves_nothing(run):
    before = contents(run.path)
    with pytest.raises(distjax.ConfigError, match="has no effect"):
        distjax.train(small(run.path, network={"sigma": 0.1}), restart=True)
    assert contents(run.path) == before


def test_a_run_killed_before_its_first_save_starts_over(run):
    shutil.rmtree(run.path / "checkpoints")
    (run.path / "config.json").write_text(json.dumps(run.record | {"saved": False}))
    rows = (run.path / "metrics.jsonl").read_text()
    assert distjax.train(small(run.path)).progress().frames == 120
    assert (run.path / "set-aside/1/metrics.jsonl").read_text() == rows


def test_a_replay_deleted_by_hand_counts_as_dropped(run):
    for replay in run.path.glob("checkpoints/*/replay"):
        shutil.rmtree(replay)
    before = contents(run.path)
    assert distjax.train(small(run.path)).progress().finished
    with pytest.raises(distjax.ConfigError, match="replay was dropped"):
        distjax.train(small(run.path, frames=200))
    assert contents(run.path) == before


def test_the_settings_of_a_copy_extend_the_copy(run, finished):
    before = contents(finished.path)
    assert distjax.train(dataclasses.replace(run.config, frames=200)).path == run.path
    assert (run.progress().frames, contents(finished.path)) == (200, before)


class Breaks(toys.Pictures):
    """Raises `error` at its 40th step, while the file `switch` exists."""

    def __init__(self, switch, error):
        self.switch, self.error, self.steps = switch, error, 0

    def step(self, action):
        self.steps += 1
        if self.steps == 40 and self.switch.exists():
            raise self.error("the toy broke")
        return super().step(action)


@pytest.mark.parametrize("error", [ZeroDivisionError, SystemExit])
def test_an_environments_error_comes_after_a_save(tmp_path, error):
    (switch := tmp_path / "switch").touch()
    config = small(tmp_path / "run", register(Breaks, switch=switch, error=error), frames=200)
    with pytest.raises(error, match="saved at 86 frames"):
        distjax.train(config)
    assert distjax.load(tmp_path / "run").frames == 86
    switch.unlink()
    assert distjax.train(config).progress().frames == 200


def test_a_run_extended_too_far_can_be_ended_sooner(tmp_path):
    (switch := tmp_path / "switch").touch()
    env = register(Breaks, switch=switch, error=OSError)
    with pytest.raises(OSError, match="the toy broke"):
        distjax.train(small(tmp_path / "run", env, frames="80M"))
    run = distjax.train(small(tmp_path / "run", env))
    assert (run.config.frames, run.config.horizon, run.progress().finished) == (120, 120, True)


@pytest.mark.slow
def test_an_evaluation_that_kills_the_process_costs_no_training(tmp_path):
    code = f"""
import os, distjax
from tests import toys
from tests.helpers import register, small

class Crashes(toys.Pictures):
    def reset(self, *, seed=None, options=None):
        if seed is not None and seed % 2 == 0:  # as only evaluation's seeds are
            os._exit(9)
        return super().reset(seed=seed)

distjax.train(small({str(tmp_path)!r}, register(Crashes)))
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    assert distjax.load(tmp_path).frames == 60


class Licensed(toys.Pictures):
    """A simulator of which only `seats` can be open."""

    taken = 0

    def __init__(self, seats):
        if Licensed.taken == seats:
            raise RuntimeError("no licence is free")
        Licensed.taken += 1

    def close(self):
        Licensed.taken -= 1


@pytest.mark.slow
def test_a_simulator_that_opens_only_once_is_trained_and_evaluated(tmp_path):
    env = register(Licensed, seats=1)
    with pytest.raises(distjax.ConfigError, match=r"--environment\.count 1"):
        distjax.train(small(tmp_path / "two", env))
    run = distjax.train(small(tmp_path / "one", env, environment={"count": 1}))
    assert [row["lengths"] for row in run.evaluations()] == [[10] * 2, [10] * 3]
    assert distjax.load(run).evaluate(4).lengths == [10] * 4
    settings = {"environment.count": 1, "devices.vmap": True}
    runs = distjax.train(small(tmp_path / "seeds", env, settings, seeds=3))
    assert all(run.progress().finished for run in runs)
    assert Licensed.taken == 0


def test_half_a_row_on_a_full_disk_does_not_spoil_the_log(run, monkeypatch):
    opened = Path.open

    def fills_up(path, mode="r", **options):
        file = opened(path, mode, **options)
        if mode == "a" and path.name == "metrics.jsonl":
            file.write('{"fra')
            file.close()
            raise OSError(errno.ENOSPC, "No space left on device")
        return file

    with monkeypatch.context() as patch, pytest.raises(distjax.RunError, match="no space left"):
        patch.setattr(Path, "open", fills_up)
        distjax.train(small(run.path, frames=200))
    assert run.metrics()[-1]["frames"] == 120
    assert distjax.train(small(run.path, frames=200)).metrics()[-1]["frames"] == 200


def test_only_a_run_that_asks_for_it_is_ended_by_a_stall(finished):
    assert finished.config.checkpoint.stall_seconds is None
    code = """
import bdb, time
from distjax.runtime.signals import Guard

class Dawdler(bdb.Bdb):
    def user_line(self, frame):
        time.sleep(3)
        self.set_continue()

with Guard(1) as guard:
    Dawdler().set_trace()
    guard.heartbeat()
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_other_files_beside_and_above_the_seeds_are_ignored(tmp_path):
    distjax.train(small(tmp_path, seeds=2))
    (tmp_path / "report").mkdir()
    (tmp_path / "slurm-1.out").touch()
    (tmp_path / "config.json").write_text('{"theme": "dark"}')
    distjax.train(small(tmp_path / "seed-0", frames=160))
    assert agents_in(tmp_path) == ["dqn"]
    runs = distjax.train(small(tmp_path, seeds=2, frames=160))
    assert [run.progress().frames for run in runs] == [160, 160]
    assert agents_in(tmp_path) == ["dqn"]


def test_without_flock_a_lock_names_its_file_and_lapses(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with lock(tmp_path):
        assert is_locked(tmp_path)
        with pytest.raises(distjax.ConfigError, match=rf"{tmp_path}/\.lock-lease"):
            distjax.train(small(tmp_path))
    (tmp_path / ".lock-lease").touch()  # as a job that was killed leaves it
    os.utime(tmp_path / ".lock-lease", (time.time() - 61,) * 2)
    assert not is_locked(tmp_path)
    assert distjax.train(small(tmp_path)).progress().finished


@pytest.mark.slow
def test_a_save_that_the_disk_refuses_is_one_line(tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    no_cache = os.environ | {"XDG_CACHE_HOME": os.devnull}
    process = start(tmp_path, preexec_fn=limit_files, env=no_cache)
    output = process.communicate()[0]
    assert "Traceback" not in output
    assert output.splitlines()[-1].startswith("distjax: cannot save")


def compile_with_cache(caches, most_bytes=cache.MAX_BYTES):
    """Compiles one program in a new process, in which a warning is an error."""
    code = (
        f"from distjax.runtime import cache; cache.MAX_BYTES = {most_bytes}; "
        "cache.use_compilation_cache(); import jax; jax.jit(jax.numpy.sin)(1.0)"
    )
    environment = os.environ | {"XDG_CACHE_HOME": str(caches)}
    command = [sys.executable, "-W", "error::UserWarning", "-c", code]
    subprocess.run(command, env=environment, check=True)


def test_the_compilation_cache_mends_itself_is_bounded_and_is_skipped_if_unwritable(tmp_path):
    compile_with_cache(tmp_path)
    (entry,) = tmp_path.glob("distjax/*sin*")
    size, unused = entry.stat().st_size, shutil.copy(entry, entry.with_name("unused-cache"))
    os.utime(unused, (0, 0))
    entry.write_bytes(entry.read_bytes()[: size // 2])
    compile_with_cache(tmp_path, most_bytes=size)
    assert entry.stat().st_size > 0.9 * size
    assert not unused.exists()
    compile_with_cache(entry)
