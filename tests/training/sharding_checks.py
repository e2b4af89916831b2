"""Checks that hold on several devices, and, run as a script by each, on several hosts."""

import json
import sys

import jax
import numpy as np

import distjax
from distjax.config.values import replace
from distjax.experience.sharded import REPLICATED, SPLIT
from distjax.runtime import hosts
from distjax.runtime.placement import place
from distjax.training.learner import Learner
from distjax.training.plan import resolve
from tests.helpers import assert_trees_close, random_batch, tiny


def check_update(config):
    config, spec, _ = resolve(config)
    placement, agent, key = (
        place(config.devices),
        distjax.make_agent(config, spec),
        np.uint32([0, 1]),
    )
    state, batch = jax.device_get(jax.jit(agent.init)(key)), random_batch(spec, 8)
    expected = jax.jit(agent.update)(state, batch, key)
    update = jax.jit(agent.update, out_shardings=placement.sharding(REPLICATED))
    actual = update(state, jax.device_put(batch, placement.sharding(SPLIT)), key)
    assert_trees_close(jax.device_get(actual), jax.device_get(expected), rtol=1e-3, atol=2e-5)


def check_importance_weights(config):
    """One shard's masses are 1 and 3, the other's 100 and 100: with β = 1 all four count alike."""
    settings = {"target.n": 1, "target.cut": None, "replay.priority": 1, "environment.count": 2}
    config, spec, _ = resolve(replace(config, settings))
    placement = place(config.devices)
    replay = Learner(config, spec).step.replay

    def draw():
        state, zeros = replay.init(), np.zeros(2, np.int32)
        for t in range(3):
            frame, action = np.zeros((2, *spec.shape), spec.dtype), np.int32([t - 1, t + 1])
            state = replay.add(
                state, distjax.Arrival(frame, action, 0.0 * zeros, zeros > 0, zeros > 0)
            )
        masses = np.float32([1, 3, 100, 100])
        priorities = replay.reprioritise(state.priorities, np.int32([0, 1, 0, 1]), masses)
        sample = replay.sample(state._replace(priorities=priorities), np.uint32([0, 1]), 800, 1.0)
        return sample.batch.action, sample.batch.weight, priorities.largest

    which, weights, largest = jax.device_get(
        jax.jit(draw, out_shardings=placement.sharding(REPLICATED))()
    )
    np.testing.assert_allclose(np.bincount(which), [100, 300, 200, 200], atol=1)
    np.testing.assert_allclose(np.bincount(which, weights), 100, atol=1)
    assert largest == 100


if __name__ == "__main__":
    config = tiny(settings=json.loads(sys.argv[1]) | {"devices.count": 2})
    hosts.connect(config.devices)
    check_update(config)
    check_importance_weights(config)
    print("both hold")
