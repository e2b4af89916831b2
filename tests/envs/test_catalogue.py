import importlib
import subprocess
import sys

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Sequence, Text, Tuple

from distjax.config.errors import ConfigError
from distjax.config.settings import EnvironmentSettings
from distjax.envs import catalogue, describe, open_stream


def refusal(env, **settings):
    with pytest.raises(ConfigError) as error:
        describe(env, EnvironmentSettings(**settings))
    assert "\n" not in str(error.value)
    return str(error.value)


@pytest.mark.parametrize(
    ("name", "canonical", "cap"),
    [
        ("CartPole-v0", "CartPole-v0", 200),
        ("cartpole", "CartPole-v1", 500),
        ("ACROBOT-V1", "Acrobot-v1", 500),
        ("Blackjack", "Blackjack-v1", 27_000),
    ],
)
def test_gymnasium_spellings(name, canonical, cap):
    found = describe(name, EnvironmentSettings())
    assert (found.env, found.settings.max_steps) == (canonical, cap)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Brekout", "did you mean Breakout"),
        ("ALE/Brekout-v5", "did you mean Breakout"),
        ("BrekoutNoFrameskip-v4", "did you mean Breakout"),
        ("Pong-v9", "did you mean Pong"),
        ("CartPol-v1", "did you mean CartPole-v1"),
        ("cartpol", "did you mean CartPole-v1"),
        ("LunarLander-v2", "did you mean LunarLander-v3"),
        ("", "unknown environment"),
        ("Pong-ram-v4", "RAM"),
        ("ALE/Pong-ram-v5", "RAM"),
        ("Pong-ramNoFrameskip-v4", "RAM"),
        ("ALE/Tetris-v5", "not one of the 57"),
        ("ale_py:AdventureNoFrameskip-v4", "not one of the 57"),
        ("air_raid", "not one of the 57"),
        ("gymnasium:ALE/Pong-v5", "without an Atari protocol"),
        ("Pendulum-v1", "continuous actions"),
        ("no_such_module:Own-v0", "cannot import 'no_such_module'"),
        ("json:Own-v0", "unknown environment"),
    ],
)
def test_refused_names(name, words):
    assert words in refusal(name)


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"action_space": MultiDiscrete([[2], [2]])}, "with one axis"),
        ({"observation_space": Sequence(Discrete(2))}, "unsupported observations (Sequence)"),
        ({"observation_space": Dict(mission=Text(5))}, "unsupported observations (Text)"),
        ({"observation_space": Tuple([Box(0, 1, (0,))])}, "unsupported observations (Box)"),
        ({"observation_space": Box(0, 1, (3,)), "observations": [np.zeros(1)]}, "shape (1,)"),
        ({"reset": lambda **_: 0}, "must return (observation, info)"),
        ({"step": lambda _: (0, 0, False, {})}, "fails on its first step"),
    ],
)
def test_refused_environments(register, attributes, words):
    assert words in refusal(register(**attributes))


def test_ales_screen_under_another_name_is_refused(register):
    assert "without an Atari protocol" in refusal(register("ale_py.env:AtariEnv", game="pong"))


def test_a_missing_dependency(monkeypatch):
    monkeypatch.setitem(sys.modules, "Box2D", None)
    assert "Box2D is not installed" in refusal("LunarLander-v3")


def test_a_module_that_raises(workdir):
    (workdir / "my_faults.py").write_text("raise OSError('no\\nmap')")
    assert "OSError: no map" in refusal("my_faults:Own-v0")


@pytest.mark.parametrize(
    ("env", "backend"), [("CartPole-v1", "envpool"), ("CartPole-v1", "ale"), ("Pong", "gymnasium")]
)
def test_a_back_end_that_does_not_fit(env, backend):
    message = refusal(env, backend=backend)
    assert "--environment.backend" in message and "distjax[envpool]" in message


@pytest.mark.parametrize(
    ("error", "lacks_egl", "words"),
    [
        (ModuleNotFoundError(name="envpool"), True, "not installed"),
        (ImportError("cannot open\nshared object file"), True, "libegl1"),
        (FileNotFoundError("EGL"), False, "FileNotFoundError: EGL); reinstall it"),
    ],
)
def test_ale_serves_when_envpool_cannot_load(monkeypatch, error, lacks_egl, words):
    def import_module(name, *rest, real=importlib.import_module):
        if name.startswith("envpool"):
            raise error
        return real(name, *rest)

    monkeypatch.setattr(importlib, "import_module", import_module)
    monkeypatch.setattr(catalogue, "_lacks_egl", lambda: lacks_egl)
    found = describe("Pong", EnvironmentSettings())
    assert found.settings.backend == "ale"
    for line in (found.note, refusal("Pong", backend="envpool")):
        assert words in line and "distjax[envpool]" in line and "\n" not in line


def test_envpool_is_the_default():
    assert describe("Pong", EnvironmentSettings()).settings.backend == "envpool"


def test_a_stream_needs_resolved_settings():
    with pytest.raises(ValueError, match="not resolved"):
        open_stream("CartPole-v1", EnvironmentSettings(), [1])


def test_importing_loads_no_emulator_and_no_jax():
    code = "import sys, distjax.envs; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jax", "envpool", "ale_py", "gymnasium"} & set(loaded)
