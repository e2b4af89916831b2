import jax
import pytest

import distjax
from distjax.runtime import hosts, memory
from distjax.training.learner import Learner
from distjax.training.plan import resolve
from tests.helpers import small


def test_the_needs_of_an_update_come_from_the_compiler(tmp_path):
    settings = {"replay.batch": 65_536, "head.samples": 5000}
    config = distjax.configure("iqn", settings, env="CartPole-v1", out=tmp_path / "run")
    with pytest.raises(distjax.ConfigError, match=r"--replay.batch 65536 .* takes \d{3,}\.\d GB"):
        distjax.train(config)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("room", "at_once"), [(1.1, 1), (2.1, 2)])
@pytest.mark.slow
def test_seeds_that_do_not_fit_together_take_turns(tmp_path, monkeypatch, capsys, room, at_once):
    """There are two devices, which share the host's memory."""
    config = small(tmp_path, seeds=5, devices={"vmap": True})
    resolved, spec, _ = resolve(config)
    learner = Learner(resolved, spec)
    one = memory.memory_budget(learner, learner.compile_ahead().values())
    monkeypatch.setattr(memory, "_free_on_host", lambda: room * one.needed)
    runs = distjax.train(config)
    assert f"{at_once} of 5 seeds at a time" in capsys.readouterr().out
    assert [(run.progress().frames, run.config.replay.capacity) for run in runs] == [
        (120, 1000)
    ] * 5


def test_a_device_that_runs_out_of_memory_gets_a_plain_message(tmp_path, monkeypatch):
    monkeypatch.setattr(Learner, "start", lambda *_: jax.numpy.zeros(2**48).block_until_ready())
    with pytest.raises(distjax.RunError, match="another program may be using it"):
        distjax.train(small(tmp_path))


@pytest.mark.parametrize(
    ("variables", "hosts_count", "devices"),
    [
        ({"SLURM_LOCALID": "0"}, 2, [0, 1, 2, 3]),
        ({"SLURM_LOCALID": "1", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}, 4, [2, 3]),
        ({"SLURM_LOCALID": "1", "CUDA_VISIBLE_DEVICES": "2,3"}, 4, [0, 1]),
    ],
)
def test_a_clusters_task_takes_its_share_of_the_node(monkeypatch, variables, hosts_count, devices):
    asked = {}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(jax.distributed, "initialize", asked.update)
    monkeypatch.setattr(jax, "process_count", lambda: hosts_count)
    settings = {"count": 8, "hosts": hosts_count, "coordinator": "auto"}
    hosts.connect(distjax.configure("dqn", devices=settings).devices)
    assert asked == {"local_device_ids": devices}
