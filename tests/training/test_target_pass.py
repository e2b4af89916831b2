"""One target pass for all the updates of a step."""

import jax
import numpy as np
import pytest

from tests.helpers import assert_trees_close, driven, tiny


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
@pytest.mark.slow
def test_a_steps_updates_are_those_of_one_at_a_time(recipe, settings):
    with driven(tiny(None, recipe, settings | {"optimizer.learning_rate": 0.02}), 1) as driver:
        state, step = driver.learner.state, driver.learner.step
    found, _ = jax.jit(step.learn, static_argnums=1)(state, 3)

    update, key = jax.jit(step.update), jax.random.fold_in(state.keys.learn, state.clock)
    for index in range(3):
        state = update(state, jax.random.fold_in(key, index))
    assert found.tally.kept == 4
    np.testing.assert_allclose(found.tally.sums["loss"], state.tally.sums["loss"], rtol=1e-5)
    assert_trees_close(found.train.params, state.train.params, atol=1e-4)
