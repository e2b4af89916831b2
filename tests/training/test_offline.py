"""Learning with no environment, from a run's replay or a Minari data set."""

import json
import shutil

import gymnasium
import jax
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import distjax
from distjax.config.values import replace
from distjax.runtime import checkpoint
from distjax.training.drivers.offline import load_dataset
from distjax.training.learner import Learner
from distjax.training.plan import resolve
from tests.helpers import SMALL, assert_trees_close, assert_trees_equal, contents

pytestmark = pytest.mark.filterwarnings("ignore:.*is set to None", "ignore:env_spec is None")
OFFLINE = {x: SMALL[x] for x in SMALL if x not in ("replay.capacity", "replay.warmup")}
UNSCORED = {x: OFFLINE[x] for x in OFFLINE if not x.startswith("eval.")}


def offline(data, out, settings=OFFLINE, recipe="cql", **more):
    return distjax.configure(recipe, settings, data=data, out=out, **more)


def transitions(replay, state):
    """All that can be drawn."""
    batch = jax.jit(replay.find)(state, np.linspace(0, 0.9999, 2000, dtype=np.float32)).batch
    rows = np.concatenate([np.reshape(x, (2000, -1)) for x in batch[:5]], axis=1)
    return set(map(tuple, rows.tolist()))


def loaded(config):
    learner = Learner(*resolve(config)[:2])
    learner.start([0])
    load_dataset(learner, lambda: None)
    return transitions(learner.step.replay, learner.state.replay)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    config = distjax.configure("dqn", SMALL, env="CartPole-v1", out=tmp_path_factory.mktemp("run"))
    return distjax.train(config)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pong"])
@pytest.mark.slow
def test_the_data_are_the_transitions_of_a_ring_that_has_wrapped(env, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SLAB_BYTES", 200 if env == "CartPole-v1" else 100_000)
    settings = SMALL | {"replay.capacity": 50, "environment.max_steps": 9, "network.torso": "mlp"}
    frames = 120 * (4 if env == "Pong" else 1)
    run = distjax.train(distjax.configure("dqn", settings, env=env, frames=frames, out=tmp_path))
    online = Learner(run.config, run.spec)
    online.start([0])
    checkpoint.restore_state(run.checkpoints()[-1].path, online, 0, 60)
    checkpoint.restore_ring(run.checkpoints()[-1].path, online, 0, run.spec, lambda: None)
    expected = transitions(online.step.replay, online.state.replay)
    found = loaded(offline(run.path, None, OFFLINE | {"network.torso": "mlp"}))
    # An episode's first frames need no earlier ones, so the data may keep a few more.
    assert expected <= found
    assert len(found - expected) <= 2 * (run.spec.stack - 1)


@pytest.mark.slow
def test_an_offline_run_is_an_ordinary_run_and_resumes_bit_for_bit(source, tmp_path):
    before, settings = contents(source.path), OFFLINE | {"replay.priority": 0.5, "horizon": 200}
    whole = distjax.train(offline(source.path, tmp_path / "whole", settings, frames=200))
    distjax.train(offline(source.path, tmp_path / "halves", settings))
    moved = shutil.copytree(source.path, tmp_path / "moved")
    halves = distjax.train(offline(moved, tmp_path / "halves", settings, frames=200))
    assert_trees_equal(distjax.load(whole).params, distjax.load(halves).params)
    assert (whole.config.env, whole.metrics()[-1]["updates"]) == ("CartPole-v1", 50)
    assert [row["frames"] for row in whole.evaluations()] == [60, 120, 180, 200]
    assert whole.episodes() == []
    assert not list(whole.path.glob("checkpoints/*/replay/frames-*"))
    assert distjax.report([whole.path], out=None)["raw"]["final"]
    assert contents(source.path) == before

    vmapped = offline(moved, tmp_path / "seeds", settings | {"devices.vmap": True}, seeds=3)
    first = distjax.train(replace(vmapped, {"frames": 200}))[0]
    assert_trees_close(distjax.load(first).params, distjax.load(whole).params, atol=1e-4)

    distjax.train(replace(distjax.Run(moved).config, {"frames": 160}))
    with pytest.raises(distjax.ConfigError, match="learnt from other data"):
        distjax.train(offline(moved, halves.path, settings, frames=300), allow_code_change=True)


def test_what_cannot_serve_as_data_is_refused_and_left_alone(source, tmp_path):
    before = contents(source.path)
    for more, message in [
        ({"out": source.path}, "holds the --data"),
        ({"env": "Acrobot-v1"}, "and --env Acrobot-v1 has"),
        ({"policy": {"epsilon": 0.5}}, "no effect with --data"),
        ({"devices": {"count": 2}}, "held on one device"),
    ]:
        with pytest.raises(distjax.ConfigError, match=message):
            distjax.train(offline(source.path, **{"out": tmp_path / "out"} | more), restart=True)
    assert contents(source.path) == before
    copy = distjax.Run(shutil.copytree(source.path, tmp_path / "copy"))
    max(copy.checkpoints()[-1].path.glob("replay/frames-*/**/d/*")).write_bytes(b"spoilt")
    with pytest.raises(distjax.ConfigError, match="is damaged"):
        distjax.train(offline(copy.path, tmp_path / "out"))
    shutil.rmtree(copy.checkpoints()[-1].path / "replay")
    with pytest.raises(distjax.ConfigError, match="has no replay"):
        distjax.train(offline(copy.path, tmp_path / "out"))


@pytest.fixture
def write_minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))

    def write(episodes, **about):
        buffers = [
            EpisodeBuffer(
                observations=states,
                actions=actions,
                rewards=rewards,
                terminations=[False] * (len(actions) - 1) + [ended],
                truncations=[False] * (len(actions) - 1) + [not ended],
            )
            for states, actions, rewards, ended in episodes
        ]
        minari.create_dataset_from_buffers("mine/test-v0", buffers, **about)
        return "mine/test-v0"

    return write


SPACES = {
    "observation_space": gymnasium.spaces.Discrete(9),
    "action_space": gymnasium.spaces.Discrete(2, start=5),
}


def test_minaris_episodes_give_each_n_step_transition_once(write_minari):
    episodes = [([0, 1, 2, 3], [5, 6, 5], [1, 10, 100], True), ([4, 5, 6], [6, 6], [2, 20], False)]
    settings = UNSCORED | {"target.n": 2, "target.gamma": 0.5}
    assert loaded(offline(write_minari(episodes, **SPACES), None, settings)) == {
        (0, 0, 6, 0.25, 2),
        (1, 1, 60, 0, 3),
        (2, 0, 100, 0, 3),
        (4, 1, 12, 0.25, 6),
        (5, 1, 20, 0.5, 6),
    }


@pytest.mark.slow
def test_data_without_an_environment_train_a_policy_that_keeps_to_them(write_minari, tmp_path):
    """Each state shows one action, which costs 1. Only CQL keeps from the one never tried."""
    episodes = [([state, 8], [5 + state % 2], [-1], True) for state in range(6)]
    data, settings = write_minari(episodes, **SPACES), {"frames": "4k"}
    with pytest.warns(UserWarning, match="nothing is evaluated"):
        run = distjax.train(offline(data, tmp_path / "cql", settings), quiet=True)
    assert (run.progress().finished, run.evaluations()) == (True, [])
    assert distjax.load(run).act(np.arange(6)).tolist() == [5, 6] * 3
    with pytest.raises(distjax.ConfigError, match="give one to play in"):
        distjax.load(run).evaluate()
    plain = distjax.train(offline(data, tmp_path / "plain", settings, "qr-dqn"))
    assert distjax.load(plain).act(np.arange(6)).tolist() != [5, 6] * 3


@pytest.mark.parametrize(
    ("arguments", "env"), [({}, "FrozenLake-v1"), ({"is_slippery": False}, "none")]
)
def test_minaris_environment_is_taken_only_if_its_id_gives_the_same(write_minari, arguments, env):
    recorded = gymnasium.make("FrozenLake-v1", **arguments)
    assert offline(write_minari([([0, 1], [2], [0], False)], env=recorded), None, {}).env == env


def test_a_dict_of_observations_is_read_as_its_environment_would_give_it(write_minari):
    space = gymnasium.spaces.Dict(a=SPACES["observation_space"], b=gymnasium.spaces.Box(0, 9, (1,)))
    states = {"a": np.array([1, 2]), "b": np.float32([[7], [8]])}
    data = write_minari([(states, [6], [3], True)], **SPACES | {"observation_space": space})
    assert loaded(offline(data, None, UNSCORED)) == {(*np.eye(9)[1], 7, 1, 3, 0, *np.eye(9)[2], 8)}


@pytest.mark.parametrize(
    ("episode", "message"),
    [
        (([0, 9], [5], [0], True), "the value 9"),
        (([0, 1], [0], [0], True), "an action that is not in"),
        (([0, 1], [5], [np.nan], True), "not a finite number"),
        (([0, 1, 2], [5], [0], True), "3 observations for 1 actions"),
    ],
)
def test_a_bad_episode_is_named(write_minari, episode, message, tmp_path):
    data = write_minari([([0, 1], [5], [0], True), episode], **SPACES)
    with pytest.raises(distjax.ConfigError, match=f"episode 1 has .*{message}"):
        distjax.train(offline(data, tmp_path / "out", UNSCORED))
    assert not distjax.Run(tmp_path / "out").exists()


def test_a_data_set_cannot_make_minari_run_its_code(write_minari, tmp_path):
    data = write_minari([([0, 1], [2], [0], False)], env=gymnasium.make("FrozenLake-v1"))
    path = tmp_path / "minari" / data / "data/metadata.json"
    path.write_text(
        json.dumps(
            {
                k: x
                for k, x in json.loads(path.read_text()).items()
                if "_sp" not in k or k == "env_spec"
            }
        )
    )
    with pytest.raises(distjax.ConfigError, match="observation_space"):
        resolve(offline(data, None))
