"""Learning from images, through the real loop, replay and torsos."""

import gymnasium as gym
import numpy as np
import pytest

import distjax

SIDE, SQUARE, STEPS = 36, 8, 10


class Corners(gym.Env):
    """Each step shows a square somewhere in one quarter of a noisy image. Naming that one pays."""

    observation_space = gym.spaces.Box(0, 255, (SIDE, SIDE, 1), np.uint8)
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(), {}

    def draw(self):
        self.quarter = self.np_random.integers(4)
        corner = SIDE // 2 * np.array(divmod(self.quarter, 2))
        top, left = corner + self.np_random.integers(SIDE // 2 - SQUARE + 1, size=2)
        image = self.np_random.integers(40, size=(SIDE, SIDE, 1), dtype=np.uint8)
        image[top : top + SQUARE, left : left + SQUARE] = 255
        return image

    def step(self, action):
        self.steps += 1
        reward = float(action == self.quarter)
        return self.draw(), reward, self.steps == STEPS, False, {}


gym.register("Corners-v0", Corners)


@pytest.mark.parametrize("torso", ["nature", "patches"])
@pytest.mark.slow
def test_an_agent_learns_where_the_square_is(torso, tmp_path):
    settings = {
        "env": "Corners-v0",
        "frames": 1600,
        "network.torso": torso,
        "target.gamma": 0.5,
        "replay.capacity": 2000,
        "replay.warmup": 200,
        "replay.batch": 32,
        "eval.period": 0,
        "eval.final_episodes": 16,
    }
    run = distjax.train(distjax.configure("dqn", settings, out=tmp_path), quiet=True)
    assert run.evaluations()[-1]["mean"] > 0.8 * STEPS  # a blind agent is right one time in four
