import jax
import numpy as np

import distjax
from distjax.agents.build import make_agent
from distjax.agents.exploration import held_dice
from distjax.experience.replay import Arrival, Replay
from distjax.training.step import LoopStep


def test_dice_are_uniform_and_each_environment_holds_its_own():
    key = jax.random.PRNGKey(0)
    dice = np.asarray(jax.vmap(lambda clock: held_dice(key, clock, 5, 8))(np.arange(8000)))
    for env, hold in enumerate([8, 4, 2, 1, 8]):
        changes = 1 + np.flatnonzero(np.diff(dice[:, 1, env]))
        assert changes[:3].tolist() == [hold, 2 * hold, 3 * hold]
    assert (dice[:, :, 0] != dice[:, :, 4]).all()
    np.testing.assert_allclose((dice < 0.3).mean(axis=0), 0.3, atol=0.05)


def test_the_loop_holds_random_actions():
    spec, no = distjax.Spec((2,), 1000), np.zeros(1, bool)
    config = distjax.configure("dqn", {"policy.hold": 4}, env="Toy-v0")
    step = LoopStep(make_agent(config, spec), Replay(spec, 20))
    train, replay, keys = step.init(0)
    act, actions = jax.jit(step.act), []
    for _ in range(11):
        arrival = Arrival(np.zeros((1, 2)), np.zeros(1, int), np.zeros(1), no, no)
        replay, (action,) = act(replay, train.params, keys.act, arrival)
        actions.append(int(action))
    first, second, third = actions[::4]
    assert actions == [first] * 3 + [second] * 4 + [third] * 4
    assert len({first, second, third}) == 3
