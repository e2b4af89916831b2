"""The benchmarks still fit the code that they measure. Nothing here is timed."""

import importlib
import os
import pkgutil
import sys
from unittest import mock

import jax
import numpy as np
import pytest

import benchmarks
import distjax
from benchmarks import atari, baseline
from distjax.training.plan import resolve

MODULES = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
# `sb3_peer` runs in a virtual environment of its own, which has these.
PEER_PACKAGES = ["sb3_contrib", "stable_baselines3.common.env_util"]


@pytest.mark.parametrize("name", MODULES)
def test_each_module_imports(name, monkeypatch):
    for package in PEER_PACKAGES:
        monkeypatch.setitem(sys.modules, package, mock.Mock())
    with mock.patch.dict(os.environ):  # a benchmark's variables must not reach other tests
        importlib.import_module(f"benchmarks.{name}")


@pytest.mark.parametrize("recipe", ["dqn", "rainbow", "nc-qr-dqn", "iqn"])
@pytest.mark.slow
def test_the_plain_baseline_takes_updates_with_each_kind_of_loss(recipe, monkeypatch):
    monkeypatch.setattr(baseline, "CAPACITY", 32)
    settings = {"env": atari.GAMES[0], "network.hidden": 8, "replay.batch": 2}
    config = resolve(distjax.configure(recipe, settings)).config
    warmup = atari.Warmup(config.env, config.environment, 1, 12, None)
    agent = baseline.Baseline(config, warmup.stream, warmup.played)
    before = agent.params
    with agent.stream:
        for _ in range(8):
            agent.step()
    assert agent.updates == 4
    changes = jax.tree.leaves(jax.tree.map(np.subtract, agent.params, before))
    assert all(np.isfinite(change).all() for change in changes)
    assert any(change.any() for change in changes)


@pytest.mark.slow
def test_distjax_takes_turns_after_the_long_warm_up():
    settings = {"env": "Pong", "network.hidden": 8, "replay.batch": 2, "replay.capacity": "2k"}
    with atari.distjax_turns(("dqn", settings), steps=64) as turn:
        frames_per_second, updates_per_second = turn(0.01)
    assert frames_per_second == pytest.approx(16 * updates_per_second)
