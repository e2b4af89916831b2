import errno
import os
import random
import shutil
import signal
import time

import jax
import numpy as np
import pytest

import distjax
from distjax.runs.archive import numbered
from distjax.runtime import checkpoint
from distjax.training import launch
from distjax.training.drivers.host import HostDriver, open_training_stream
from distjax.training.evaluation import examiner
from distjax.training.learner import Learner
from tests.helpers import assert_clean_logs, assert_trees_equal, contents, start, tiny, wait_until


def restored(run, folder=None, clock=None):
    """A learner with the state in a checkpoint: by default, the newest."""
    folder, learner = folder or run.checkpoints()[-1].path, Learner(run.config, run.spec)
    learner.start([99])
    checkpoint.restore_state(folder, learner, 0, clock or run.progress().clock)
    checkpoint.restore_ring(folder, learner, 0, run.spec, lambda: None)
    return learner


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """A run with checkpoints at 400 and 600 frames, whose horizon follows its length."""
    folder = tmp_path_factory.mktemp("run")
    distjax.train(tiny(folder, horizon=None))
    return distjax.train(tiny(folder, horizon=None, frames=600))


@pytest.fixture
def run(extended, tmp_path):
    return distjax.Run(shutil.copytree(extended, tmp_path / "run"))


def test_the_whole_state_comes_back_slab_by_slab(extended, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SLAB_BYTES", 100_000)
    learner = restored(extended)
    with open_training_stream(extended.config, [0], 150) as stream:
        driver = HostDriver(learner, stream, 150)
        while driver.frames < 4500:  # past the end of the ring
            driver.advance()
    learner.take_metrics()
    checkpoint.save_state(tmp_path, learner, 0)
    checkpoint.save_ring(tmp_path, learner, 0, extended.spec, driver.clock, lambda: None)
    assert len(list(tmp_path.glob("replay/frames-*"))) == 4
    assert_trees_equal(restored(extended, tmp_path, driver.clock).state, learner.state)


def test_an_extension_moves_its_horizon_and_cuts_games_as_truncations(run):
    assert (run.config.frames, run.config.horizon) == (600, 600)
    assert_clean_logs(run)
    state = jax.device_get(restored(run).state)
    replay, restart = state.replay, 100
    assert jax.tree.leaves(state.train.optimizer_state)[0] == (600 - 40) // 4
    assert (replay.ring.ages[restart] == 0).all()
    assert not replay.terminals[restart - 1 : restart + 1].any()
    assert not replay.priorities.tree[0].reshape(-1)[4 * (restart - 1) : 4 * restart].any()
    assert (replay.ring.frames[restart] != replay.ring.frames[0]).any(axis=-1).all()


def test_a_finished_run_is_left_as_it_is(run):
    before = contents(run.path)
    distjax.train(tiny(run.path, horizon=None, frames=600))
    assert contents(run.path) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target.gamma": 0.9}, "--target.gamma was 0.99, now 0.9"),
        ({"seed": 1}, "--seed was 0, now 1"),
        ({"frames": 500}, "--frames was 600, now 500"),
        ({"env": "CartPole-v1"}, "--env was"),
    ],
)
def test_a_changed_setting_is_refused_with_the_difference(run, change, message):
    before = contents(run.path)
    with pytest.raises(distjax.ConfigError, match=message):
        distjax.train(tiny(run.path, horizon=None, settings={"frames": 800} | change))
    assert contents(run.path) == before


def test_a_run_that_appears_just_before_the_lock_is_not_overwritten(run, tmp_path, monkeypatch):
    lock, out = launch.lock, tmp_path / "raced"
    monkeypatch.setattr(launch, "lock", lambda late: (run.path.rename(out), lock(late))[1])
    with pytest.raises(distjax.ConfigError, match="--seed was 0, now 1"):
        distjax.train(tiny(out, horizon=None, seed=1, frames=600))
    assert distjax.Run(out).config.seed == 0


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def largest_file(folder):
    return max(filter(os.path.isfile, folder.rglob("*")), key=os.path.getsize)


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: flip_a_bit(largest_file(folder / "replay")),
        lambda folder: flip_a_bit(folder / "manifest.json"),
        lambda folder: largest_file(folder / "weights").unlink(),
    ],
)
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(run, extended, damage, capsys):
    damage(run.checkpoints()[-1].path)
    final = (run.path / "evaluations.jsonl").read_text().splitlines()[-1]
    with (run.path / "metrics.jsonl").open("a") as log:
        log.write('{"frames": 6')
    distjax.train(tiny(run.path, horizon=None, frames=600))
    assert "at 400 frames" in capsys.readouterr().out
    assert_clean_logs(run)
    assert (run.path / "set-aside/1/evaluations.jsonl").read_text() == final + "\n"
    assert len(numbered(run.path / "set-aside/1/checkpoints")) == 1
    assert run.episodes() == extended.episodes()
    assert_trees_equal(distjax.load(run).params, distjax.load(extended).params)


def test_a_run_with_only_damaged_checkpoints_does_not_start_over(run):
    for archive in run.checkpoints():
        flip_a_bit(largest_file(archive.path))
    logs = run.metrics()
    with pytest.raises(distjax.ConfigError, match="every checkpoint"):
        distjax.train(tiny(run.path, horizon=None, frames=800))
    assert run.metrics() == logs


def test_a_full_disk_costs_no_checkpoint(run, monkeypatch):
    def fills_up(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = contents(run.path / "checkpoints")
    with monkeypatch.context() as patch, pytest.raises(distjax.RunError, match="no space left"):
        patch.setattr(checkpoint, "save_frames", fills_up)
        distjax.train(tiny(run.path, horizon=None, frames=800))
    assert contents(run.path / "checkpoints") == before
    assert_clean_logs(distjax.train(tiny(run.path, horizon=None, frames=800)))
    assert len(numbered(run.path / "checkpoints")) == 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_an_evaluation_that_a_signal_interrupts_is_played_on_resuming(run, monkeypatch, number):
    with monkeypatch.context() as patch, pytest.raises(distjax.Interrupted) as stop:
        check = examiner.Examiner._check_signal
        interrupt = lambda x: (signal.raise_signal(number), check(x))  # noqa: E731
        patch.setattr(examiner.Examiner, "_check_signal", interrupt)
        distjax.train(tiny(run.path, horizon=None, frames=800))
    assert stop.value.exit_code == 128 + number
    assert (run.progress().frames, run.progress().finished) == (800, False)
    assert_clean_logs(distjax.train(tiny(run.path, horizon=None, frames=800)))


@pytest.mark.slow
def test_a_live_run_is_locked_and_sigterm_saves_it(tmp_path):
    settings, run = {"frames": "10M", "env": "tests.toys:Slow-v0"}, distjax.Run(tmp_path)
    with start(tmp_path, settings) as process:
        try:
            wait_until(run.evaluations, process)
            with pytest.raises(distjax.ConfigError, match="another process"):
                distjax.train(tiny(tmp_path, settings=settings))
        finally:
            process.terminate()
        assert "the same command resumes" in process.communicate()[0]
    assert process.returncode == 143
    assert run.progress().frames == run.metrics()[-1]["frames"] > 0


@pytest.mark.slow
def test_a_stalled_run_saves_and_exits(tmp_path):
    settings = {"env": "tests.toys:Fragile-v0", "checkpoint.stall_seconds": 20}
    process = start(tmp_path, settings, env=os.environ | {"FRAGILE": "hang"})
    try:
        output = process.communicate(timeout=120)[0]
    finally:
        process.kill()
    assert "no progress for 20 s" in output
    assert "toys.py" in output
    assert process.returncode == 3
    assert distjax.load(tmp_path).frames == 8


@pytest.mark.slow
def test_kill_9_at_random_moments(tmp_path, request):
    """`pytest tests/training/test_resume.py -k kill --kills 20` is the long form."""
    kills, rng, run = request.config.getoption("--kills"), random.Random(0), distjax.Run(tmp_path)
    settings = {"env": "tests.toys:Slow-v0", "frames": 1000 * kills, "replay.capacity": 40_000}
    settings |= {"checkpoint.seconds": 0.2}
    earlier, episodes, inside_saves = None, [], 0

    def check_that_the_last_checkpoint_came_back():
        now = jax.device_get(restored(run).state.replay)
        if earlier is not None:
            rows = int(earlier.ring.clock)
            assert now.ring.clock > rows
            for then, kept in zip(
                (*earlier.ring[:2], *earlier[1:4]), (*now.ring[:2], *now[1:4]), strict=True
            ):
                np.testing.assert_array_equal(kept[:rows], then[:rows])
            assert run.episodes()[: len(episodes)] == episodes
        return now

    def drafts():
        return list(tmp_path.glob("checkpoints/*.unfinished"))

    for kill in range(kills):
        frames = run.progress().frames
        with start(tmp_path, settings) as process:
            try:
                wait_until(lambda: run.progress().frames > frames and not drafts(), process)  # noqa: B023
                if kill % 2:
                    wait_until(drafts, process)
                time.sleep(rng.uniform(0, 0.05 if kill % 2 else 0.4))
            finally:
                process.kill()
            output = process.communicate()[0]
        assert (f"at {frames:,} frames" if kill else "writing to") in output
        inside_saves += bool(drafts())
        earlier = check_that_the_last_checkpoint_came_back()
        episodes = [row for row in run.episodes() if row["frames"] <= run.progress().frames]

    distjax.train(tiny(tmp_path, settings=settings | {"checkpoint.seconds": None}))
    check_that_the_last_checkpoint_came_back()
    assert inside_saves
    assert_clean_logs(distjax.Run(tmp_path))
    assert len(list(tmp_path.glob("checkpoints/*"))) == 2
    # Games last 10 steps after a reset: each stretch between two restarts logs all that it ends.
    ages = jax.device_get(restored(run).state.replay.ring.ages)
    assert 0 <= len(run.episodes()) - (ages == 10).sum() <= 4 * (kills + 1)
    print(f"{kills} kills, {inside_saves} of them inside a save")
