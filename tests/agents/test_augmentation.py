import itertools

import jax
import numpy as np
import optax
import pytest

import distjax
from distjax.networks.augmentation import random_shift
from tests.helpers import random_batch

LAYOUTS = {
    "grey": (distjax.Spec((5, 7), 2, "image", "uint8"), (1, 2)),
    "stacked": (distjax.Spec((5, 7), 2, "image", "uint8", stack=4), (2, 3)),
    "channels last": (distjax.Spec((5, 7, 3), 2, "image", "uint8"), (1, 2)),
    "channels first": (distjax.Spec((3, 5, 7), 2, "image", "uint8", channels_first=True), (2, 3)),
}


@pytest.mark.parametrize(("spec", "axes"), LAYOUTS.values(), ids=LAYOUTS)
def test_it_draws_every_shift_within_reach_and_no_other(spec, axes):
    images = np.random.default_rng(0).integers(1, 256, (2, *spec.observation_shape), "uint8")

    def moved(down, right):
        result = np.roll(images, (down, right), axes)
        for axis, by in zip(axes, (down, right), strict=True):
            np.moveaxis(result, axis, 0)[slice(by) if by >= 0 else slice(by, None)] = 0
        return result.tobytes()

    keys = jax.random.split(jax.random.PRNGKey(0), 300)
    found = jax.jit(jax.vmap(lambda key: random_shift(images, key, spec, 2)))(keys)
    expected = itertools.starmap(moved, itertools.product(range(-2, 3), repeat=2))
    assert {shifted.tobytes() for shifted in np.asarray(found)} == set(expected)


@pytest.mark.parametrize(("black", "losses"), [("observation", 1), ("next_observation", 9)])
def test_an_update_moves_what_it_predicts_from_and_not_what_it_bootstraps_from(black, losses):
    spec = distjax.Spec((5, 7, 3), 2, "image", "uint8", scale=1 / 255)
    settings = {"replay.shift": 1, "network.hidden": 8, "optimizer.kind": optax.sgd(1.0)}
    agent = distjax.make_agent(distjax.configure("dqn", settings, env="Toy-v0"), spec)
    state, batch = agent.init(jax.random.PRNGKey(0)), random_batch(spec, 4)
    batch = batch._replace(**{black: np.zeros_like(batch.observation)})
    loss = jax.jit(lambda key: agent.update(state, batch, key)[1].metrics["loss"])
    assert len({float(loss(jax.random.PRNGKey(seed))) for seed in range(60)}) == losses


def test_it_is_refused_without_images_and_off_by_default_outside_atari():
    spec = distjax.Spec((4,), 2)
    assert distjax.configure("quick", env="CartPole-v1").replay.shift == 0
    with pytest.raises(distjax.ConfigError, match=r"--replay\.shift needs images"):
        distjax.make_agent(distjax.configure("dqn", {"replay.shift": 1}, env="Toy-v0"), spec)
