"""One target pass for all the updates of a step."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from distjax.runtime.engine import Engine
from distjax.training.drivers.host import Pipeline, open_training_stream
from distjax.training.packs import place
from distjax.training.plan import resolve
from tests.helpers import assert_trees_close, tiny


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("c51", {}),
        ("qr-dqn", {"target.munchausen": 0.9, "replay.shift": 1, "devices.count": 2}),
        # These two need each update's result for the next one's target or batch.
        ("c51", {"target.double": True}),
        ("c51", {"replay.priority": 1}),
    ],
    ids=str,
)
def test_a_steps_updates_are_those_of_one_at_a_time(recipe, settings):
    config, spec, _ = resolve(tiny(None, recipe, settings | {"optimizer.learning_rate": 0.02}))
    engine = Engine(config, spec, place(config))
    engine.start([0])
    with open_training_stream(config, [0], 0) as stream:
        pipeline = Pipeline(engine, stream)
        while pipeline.steps < config.replay.warmup:
            pipeline.advance()
    (train, replay, keys), step = engine.state, engine.step
    learner = train, replay.priorities, jax.tree.map(jnp.zeros_like, engine.tally)
    found, _, tally = jax.jit(step.learn, static_argnums=3)(learner, replay, keys.learn, 3)

    update, losses = jax.jit(step.update), []
    for index in range(3):
        key = jax.random.fold_in(jax.random.fold_in(keys.learn, replay.ring.clock), index)
        train, priorities, one = update(train, replay, key)
        replay = replay._replace(priorities=priorities)
        losses.append(one.sums["loss"])
    assert tally.kept == 3
    np.testing.assert_allclose(tally.sums["loss"], sum(losses), rtol=1e-5)
    assert_trees_close(found.params, train.params, atol=1e-4)
