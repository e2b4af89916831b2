import json
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import pytest

import distjax
from distjax.config.values import replace
from distjax.runs.archive import numbered
from tests import toys
from tests.helpers import assert_trees_equal, tiny

FIXTURES = Path(__file__).parents[1] / "fixtures"
PICTURES = np.random.default_rng(0).integers(256, size=(5, 6, 5, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {"checkpoint.snapshots": [0, 99, 200], "checkpoint.probes": 6}
    return distjax.train(tiny(tmp_path_factory.mktemp("run"), settings=settings))


def test_a_policy_is_deterministic_unless_given_a_key(run):
    policy, key = distjax.load(run), jax.random.PRNGKey(0)
    locations, weights = policy.distribution(PICTURES)
    assert locations.shape == weights.shape == (5, 2, 51)
    values = policy.q_values(PICTURES)
    np.testing.assert_allclose(values, (locations * weights).sum(-1), rtol=1e-5)
    np.testing.assert_array_equal(policy.act(PICTURES), values.argmax(-1))
    np.testing.assert_array_equal(policy.q_values(PICTURES), values)
    assert (policy.q_values(PICTURES, key) != values).all()
    with pytest.raises(ValueError, match=r"\[batch, 6, 5, 3\]"):
        policy.act(PICTURES[0])


def test_best_weights_are_those_of_the_best_evaluation(run):
    best = max(reversed(run.evaluations()), key=lambda row: row["mean"])["frames"]
    policy = distjax.load(run, weights="best")
    assert policy.frames == best
    assert_trees_equal(
        policy.params, distjax.load(run, weights={200: 200, 400: "final"}[best]).params
    )


def test_snapshots_can_be_followed(run):
    history = distjax.follow(run)
    assert history.frames.tolist() == [0, 100, 200, 400]
    assert history.locations.shape == (4, 6, 2, 51)
    middle = distjax.load(run, weights=99)
    assert_trees_equal(history.weights[1], middle.distribution(history.observations).weights)
    assert history.agreement[1] == np.mean(middle.act(history.observations) == history.actions[-1])
    assert (history.upper_variance > 0).all()
    with pytest.raises(distjax.ConfigError, match="it has 0, 100, 200"):
        distjax.load(run, weights=300)


def test_weights_need_no_replay_and_damage_is_never_loaded(run, tmp_path):
    copy = distjax.Run(shutil.copytree(run, tmp_path / "copy"))
    copy.drop_replay()
    assert not list(copy.path.glob("checkpoints/*/replay"))
    assert_trees_equal(distjax.load(copy).params, distjax.load(run).params)
    with pytest.raises(distjax.ConfigError, match="replay was dropped"):
        distjax.train(tiny(copy.path, frames=800))
    for checkpoint in numbered(copy.path / "checkpoints"):
        shutil.rmtree(checkpoint / "weights")
    with pytest.raises(distjax.ConfigError, match="damaged"):
        distjax.load(copy)


class ShortOrLong(toys.Pictures):
    """Lasts 1 step or 10, in turn."""

    made = 0

    def reset(self, **options):
        result = super().reset(**options)
        ShortOrLong.made += 1
        self.state = 9 * (ShortOrLong.made % 2)
        return result

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 1.0, *rest


def test_evaluation_plays_each_episode_to_its_end_and_counts_the_capped(run):
    gym.register("ShortOrLong-v0", ShortOrLong)
    assert distjax.load(run, env="ShortOrLong-v0").evaluate(2).mean == 5.5
    result = distjax.load(run, {"environment.max_steps": 4}, env="ShortOrLong-v0").evaluate(40)
    assert (sorted(result.lengths), result.capped) == ([1] * 20 + [4] * 20, 20)


def test_own_parts_by_name_are_imported_only_when_allowed(tmp_path):
    parts = {
        "network.torso": "tests.toys:Torso",
        "head.kind": "tests.toys:MeanAndSpread",
        "optimizer.kind": "tests.toys:sgd",
    }
    run = distjax.train(tiny(tmp_path, settings=parts))
    with pytest.raises(distjax.ConfigError, match="never imported unasked"):
        distjax.load(run)
    policy = distjax.load(run, allow_import=True)
    assert policy.distribution(PICTURES).locations.shape == (5, 2, 2)
    assert len(policy.evaluate(2).scores) == 2


@pytest.mark.slow
def test_own_parts_as_objects_resume_and_load(tmp_path):
    parts = {"network.torso": toys.Torso(5), "head.loss": toys.squared_loss}
    distjax.train(tiny(tmp_path, settings=parts))
    run = distjax.train(tiny(tmp_path, settings=parts, frames=600))
    assert run.metrics()[-1]["absolute_error"] > 0
    assert distjax.load(run, {"network.torso": toys.Torso(5)}).frames == 600
    with pytest.raises(distjax.ConfigError, match=r"code or arguments of --network\.torso"):
        distjax.train(tiny(tmp_path, settings=parts | {"network.torso": toys.Torso(6)}, frames=600))
    with pytest.raises(distjax.ConfigError, match="does not fit"):
        distjax.load(run, {"network.torso": toys.Torso(6)})
    with pytest.raises(distjax.ConfigError, match="pass it again"):
        distjax.load(run, allow_import=True)


def test_a_folder_cannot_make_its_code_run(run, tmp_path, monkeypatch):
    copy = shutil.copytree(run, tmp_path / "copy")
    (tmp_path / "planted.py").write_text("")
    monkeypatch.chdir(tmp_path)
    record = run.record | {"env": "planted:Pictures-v0"}
    record["optimizer"] = record["optimizer"] | {"kind": "planted:optimiser"}
    (copy / "config.json").write_text(json.dumps(record))
    with pytest.raises(distjax.ConfigError, match="never imported unasked"):
        distjax.load(copy).evaluate(1)
    assert "planted" not in sys.modules


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_folder_of_each_format_opens_whole(tmp_path, version):
    shutil.unpack_archive(FIXTURES / f"format-{version}.zip", tmp_path)
    run = distjax.Run(tmp_path)
    expected = json.loads((FIXTURES / f"format-{version}.json").read_text())
    for weights, values in expected.items():
        actual = distjax.load(run, weights=weights).q_values(PICTURES)
        np.testing.assert_allclose(actual, values, rtol=1e-4)
    assert distjax.follow(run).frames.tolist() == [200, 400]
    episodes = run.episodes()
    # An environment's fingerprint depends on the version of Python.
    extended = distjax.train(replace(run.config, {"frames": 600}), allow_code_change=version > 1)
    assert extended.episodes()[: len(episodes)] == episodes
    assert [row["frames"] for row in extended.evaluations()] == [200, 400, 600]


def test_a_newer_format_is_refused_by_name(run, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(run.record | {"format_version": 99}))
    for use in (lambda: distjax.load(tmp_path), lambda: distjax.train(tiny(tmp_path))):
        with pytest.raises(distjax.ConfigError, match="format version 99"):
            use()
