import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pytest

from distjax.config.settings import EnvironmentSettings
from distjax.envs import VectorStep, describe, open_stream


class Scripted(gymnasium.Env):
    """Shows the given observations in turn, pays its action, and ends on the last observation."""

    def __init__(self, observation_space=None, observations=(0, 1, 2), **attributes):
        self.observation_space = observation_space or gymnasium.spaces.Discrete(3)
        self.action_space = gymnasium.spaces.Discrete(2)
        self.observations = observations
        vars(self).update(attributes)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observations[0], {}

    def step(self, action):
        self.time += 1
        over = self.time == len(self.observations) - 1
        return self.observations[self.time], action, over, False, {}


@pytest.fixture
def register():
    """Registers an environment, by default a `Scripted` one, until the test ends."""
    before = dict(gymnasium.registry)

    def register(entry_point=Scripted, name="Own-v0", limit=None, wrappers=(), **kwargs):
        gymnasium.registry.pop(name, None)
        gymnasium.register(
            name, entry_point, max_episode_steps=limit, additional_wrappers=wrappers, kwargs=kwargs
        )
        return name

    yield register
    # ale-py registers its games once, when it is first imported.
    games = {
        name: entry
        for name, entry in gymnasium.registry.items()
        if "ale_py" in str(entry.entry_point) and name != "Own-v0"
    }
    gymnasium.registry.clear()
    gymnasium.registry.update(before | games)


@pytest.fixture
def scripted():
    return Scripted


@pytest.fixture
def workdir(tmp_path, monkeypatch, register):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path not in ("", ".")])
    return tmp_path


@pytest.fixture(scope="session")
def play():
    """Plays `actions[t]` at step t, and returns the steps with a leading time axis."""

    def play(env, actions, seeds=(1,), **settings):
        resolved = EnvironmentSettings(**settings)
        if resolved.backend == "auto":
            resolved = describe(env, resolved).settings
        resolved = replace(resolved, max_steps=resolved.max_steps or 27_000)
        with open_stream(env, resolved, seeds) as stream:
            steps = [stream.reset()]
            for action in actions:
                stream.send(np.broadcast_to(np.int32(action), len(seeds)))
                steps.append(stream.recv())
        return VectorStep(*map(np.stack, zip(*steps, strict=True)))

    return play
