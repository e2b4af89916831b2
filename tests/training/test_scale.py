"""Several seeds, devices and hosts, through the one loop."""

import json
import os
import socket
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

import distjax
from distjax.runs import archive
from distjax.training.learner import Learner
from distjax.training.plan import resolve
from distjax.training.steps.base import LoopStep
from tests.helpers import (
    assert_clean_logs,
    assert_trees_close,
    assert_trees_equal,
    start,
    tiny,
    wait_until,
)
from tests.training.sharding_checks import check_importance_weights, check_update


@pytest.mark.slow
def test_vmapped_seeds_are_the_runs_that_they_would_be_alone(tmp_path):
    """Three seeds on two devices: a pair vmapped on one, and a single on the other."""
    settings = {"frames": 120, "checkpoint.snapshots": 100}
    together = distjax.train(
        tiny(tmp_path / "a", settings=settings | {"devices.vmap": True}, seeds=3)
    )
    in_turn = distjax.train(tiny(tmp_path / "b", settings=settings, seeds=3))
    assert [run.path.name for run in together] == ["seed-0", "seed-1", "seed-2"]
    for ours, alone in zip(together, in_turn, strict=True):
        assert ours.episodes() == alone.episodes()
        assert_trees_close(distjax.load(ours).params, distjax.load(alone).params, atol=1e-4)
    assert together[0].episodes() != together[2].episodes()

    # As after a kill between two seeds' saves: one is a checkpoint ahead.
    def extend(name, frames, vmap):
        more = {"frames": frames, "devices.vmap": vmap}
        return distjax.train(tiny(tmp_path / name, settings=settings | more, seeds=3))

    archive.remove(extend("a", 160, True)[2].checkpoints()[-1].path)
    archive.remove(extend("b", 160, False)[0].checkpoints()[-1].path)
    ours, alone = extend("a", 200, True)[0], extend("b", 200, False)[0]
    assert_clean_logs(ours)
    assert ours.episodes() == alone.episodes()
    assert_trees_close(distjax.load(ours).params, distjax.load(alone).params, atol=1e-4)


@pytest.mark.parametrize("vmap", [False, True])
@pytest.mark.slow
def test_a_seed_that_diverges_does_not_stop_the_others(tmp_path, vmap):
    settings = {"env": "tests.toys:Unlucky-v0", "frames": 1000, "devices.vmap": vmap}
    settings |= {"head.kind": "quantile"}
    with pytest.raises(distjax.RunError, match=r"non-finite.*seed-0$"):
        distjax.train(tiny(tmp_path, settings=settings, seeds=3))
    finished = [distjax.Run(tmp_path / f"seed-{seed}").progress().finished for seed in range(3)]
    assert finished == [False, True, True]


@pytest.mark.parametrize("head", ["categorical", "implicit"])
@pytest.mark.slow
def test_the_update_on_two_devices_is_the_update_on_one(head):
    check_update(tiny(settings={"devices.count": 2, "head.kind": head}))


def test_importance_weights_stay_right_when_the_shards_differ():
    check_importance_weights(tiny(settings={"devices.count": 2}))


def test_no_frame_of_the_ring_leaves_its_device():
    config, spec, _ = resolve(tiny(settings={"devices.count": 2}))
    learner = Learner(config, spec)
    learner.start([0])
    assert [shard.data.shape[1] for shard in learner.state.frames.addressable_shards] == [2, 2]
    program = learner.compile(LoopStep.learn, count=1).as_text()
    moves = [line for line in program.splitlines() if " all-" in line or " collective-" in line]
    assert any("all-reduce" in line for line in moves)
    assert not any("u8[" in line for line in moves)


ARMS = {
    "env": "tests.toys:Arms-v0",
    "head.kind": "quantile",
    "head.kappa": 0,
    "policy.epsilon": 1,
    "replay.beta": 1,
    "optimizer.learning_rate": 0.02,
    "horizon": 3000,
    "eval.period": 1000,
    "devices.count": 2,
    "checkpoint.snapshots": 100,
}


def assert_learnt_the_arms(run):
    assert_clean_logs(run)
    values = distjax.load(run).q_values(jnp.zeros(1, int))
    assert len(values.devices()) == 1
    np.testing.assert_allclose(values[0], [1, 2], atol=0.5)


@pytest.mark.slow
def test_two_devices_learn_and_resume(tmp_path):
    distjax.train(tiny(tmp_path, settings=ARMS, frames=1000))
    assert_learnt_the_arms(distjax.train(tiny(tmp_path, settings=ARMS, frames=3000)))


def on_two_hosts(launch):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    return [
        launch(
            {"devices.hosts": 2, "devices.rank": rank, "devices.coordinator": address}, environment
        )
        for rank in (0, 1)
    ]


def finish(processes, exit_code):
    try:
        outputs = [process.communicate(timeout=240)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [exit_code] * 2, outputs
    return outputs


@pytest.mark.slow
def test_two_hosts_learn_stop_together_and_resume(tmp_path):
    def launch(hosts, environment):
        return start(tmp_path, ARMS | hosts | {"frames": 3000}, env=environment)

    run, processes = distjax.Run(tmp_path), on_two_hosts(launch)
    try:
        wait_until(run.evaluations, processes[0])
    finally:
        processes[1].terminate()
    finish(processes, 143)
    stopped = run.progress().frames
    assert 1000 <= stopped < 3000
    assert f"at {stopped:,} frames" in finish(on_two_hosts(launch), 0)[0]
    assert_learnt_the_arms(run)
    # Each game takes a step and a reset, so both hosts' games together are half the frames.
    assert len(run.episodes()) == pytest.approx(1500, abs=8)
    assert_trees_equal(distjax.follow(run).frames, np.array([100, 3000]))


@pytest.mark.slow
def test_two_hosts_take_the_update_and_the_weights_of_one():
    def launch(hosts, environment):
        command = [sys.executable, "-m", "tests.training.sharding_checks", json.dumps(hosts)]
        return subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    assert all("both hold" in output for output in finish(on_two_hosts(launch), 0))
