"""ONNX Runtime computes what `distjax.load` does."""

import pickle
import subprocess
import sys

import gymnasium
import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

import distjax
from distjax.agents.build import make_model
from distjax.config.build import with_head_sizes
from distjax.envs.gym.spaces import read_spec, space_to_json
from distjax.policy import export
from tests.helpers import small
from tests.toys import Torso

VECTOR, PICTURE = Box(-9, 9, (3,)), Box(0, 255, (40, 40, 3), np.uint8)
GRID = Box(0, 1, (6, 6, 2), bool)
ATARI = {"network.normalise_observations": False, "environment.stack": 4}
CASES = {
    "scalar": ({"head.kind": "scalar", "network.noise": "factorised"}, Discrete(5, start=2)),
    "categorical": ({"head.kind": "categorical", "policy.risk": "cvar:0.3"}, MultiDiscrete([2, 3])),
    "non-crossing": ({"head.kind": "non-crossing", "policy.risk": "cpw:0.7"}, VECTOR),
    "implicit": ({"head.kind": "implicit", "policy.risk": "wang:-0.7"}, GRID),
    "fqf": ({"head.kind": "fqf", "network.hidden": "8,6"}, Tuple([VECTOR, Discrete(3)])),
    "nature": (ATARI | {"head.kind": "implicit"}, Box(0, 255, (40, 40), np.uint8)),
    "patches": ({"network.torso": "patches"}, PICTURE),
    "impala": ({"network.torso": "impala"}, PICTURE),
    "impala-btr": ({"network.torso": "impala-btr"}, PICTURE),
    "actor-critic": (
        {"head.kind": "actor-critic", "rollout.steps": 4, "network.torso_norm": True},
        GRID,
    ),
    "own": ({"network.torso": Torso()}, VECTOR),
    "parts": ({"environment.stack": 2}, Dict(a=PICTURE, b=GRID, c=VECTOR, d=Discrete(2))),
    "episode-cvar": ({"policy.risk": "episode-cvar:0.3"}, VECTOR),
}


def random_policy(settings, space, actions):
    settings = {"network.hidden": 8, "environment.masks": "on"} | settings
    config = with_head_sizes(distjax.configure("quick", settings, env="CartPole-v1"))
    env = gymnasium.Env()
    env.observation_space, env.action_space = space, actions
    spec, rng = read_spec("it", env, config.environment), np.random.default_rng(0)

    def draw(path, like):
        if "statistics" in str(path):  # all above 0, but for the lowest returns
            return np.float32(rng.uniform(1, 3, like.shape) * (-1 if "low" in str(path) else 1))
        inputs = like.size / max(like.shape[0], like.shape[-1] * (like.ndim == 4))
        return np.float32(rng.normal(0, max(inputs, 4) ** -0.5, like.shape))

    shapes = jax.eval_shape(make_model(config, spec).init, jax.random.PRNGKey(0))
    params = jax.tree.map_with_path(draw, shapes)
    return distjax.Policy(config, spec, params, 0, False, space_to_json(space))


def named(observations):
    if not isinstance(observations, dict | tuple):
        return {"observation": observations}
    parts = observations.items() if isinstance(observations, dict) else enumerate(observations)
    return {f"observation.{key}": x for key, x in parts}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_it_agrees_for_every_head_and_torso(case, tmp_path, monkeypatch):
    settings, space = CASES[case]
    actions = MultiDiscrete([2, 3], start=[0, -1]) if case == "parts" else Discrete(5, start=1)
    policy = random_policy(settings, space, actions)
    monkeypatch.setattr(export, "load", lambda *_, **__: policy)
    session = onnxruntime.InferenceSession(distjax.export("run", tmp_path / "policy.onnx"))
    if policy.spec.stack > 1:
        space = gymnasium.vector.utils.batch_space(space, policy.spec.stack)
    for size in (1, 7):
        batch = gymnasium.vector.utils.batch_space(space, size)
        batch.seed(size)
        observations, mask = batch.sample(), np.random.default_rng(size).random((size, 5)) < 0.6
        mask[:, [0, 4]] = True
        inputs, threshold = named(observations) | {"mask": mask}, None
        if case == "episode-cvar":
            previous, reward = np.float32([np.nan, *range(size - 1)]), np.ones(size, np.float32)
            inputs |= {"previous_threshold": previous, "reward": reward}
            first = policy.first_threshold(observations, mask=mask)
            threshold = np.where(np.isnan(previous), first, policy.next_threshold(previous, reward))
            np.testing.assert_allclose(session.run(["threshold"], inputs)[0], threshold, atol=1e-5)
        action, *found = session.run(export.OUTPUTS, inputs)
        returns = policy.distribution(observations, threshold=threshold)
        for ours, theirs in zip(found, [returns.mean(), *returns], strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)
        np.testing.assert_array_equal(
            action, policy.act(observations, mask=mask, threshold=threshold)
        )


@pytest.mark.slow
def test_the_command_writes_a_file_that_needs_no_jax(tmp_path):
    run = distjax.train(small(tmp_path / "run"), quiet=True)
    command = [sys.executable, "-m", "distjax", "export", run.path, "--out", tmp_path / "p.onnx"]
    assert subprocess.run(command, check=True, capture_output=True).stderr == b""
    script = (
        "import sys, pickle; sys.modules['jax'] = sys.modules['distjax'] = None\n"
        "import onnxruntime\n"
        "inputs = {'observation': pickle.load(sys.stdin.buffer)}\n"
        "print(onnxruntime.InferenceSession('p.onnx').run(['action'], inputs)[0].tolist())"
    )
    pictures = np.random.default_rng(0).integers(256, size=(20, 6, 5, 3), dtype=np.uint8)
    shown = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps(pictures), cwd=tmp_path
    )
    assert shown.decode().strip() == str(distjax.load(run).act(pictures).tolist())


def test_another_suffix_is_refused(tmp_path):
    with pytest.raises(distjax.ConfigError, match=r"ends in \.onnx"):
        distjax.export(tmp_path, tmp_path / "weights.pt")
