"""Users' environments learn from the defaults: in any units, with masks, parts and stacks."""

import jax
import numpy as np
import pytest

import distjax
from distjax.training.plan import resolve
from tests import own_envs
from tests.helpers import driven
from tests.own_envs import Signal

SHORT = {
    "frames": 8000,
    "network.hidden": 32,
    "replay.capacity": 8000,
    "replay.batch": 32,
    "policy.epsilon_steps": 3000,
    "target.gamma": 0.5,
    "target.n": 1,
    "eval.period": 0,
}


def short(out, env, settings=None, recipe="quick"):
    return distjax.configure(recipe, SHORT | (settings or {}), env=env, out=out)


def score(run):
    return run.evaluations()[-1]["mean"]


def test_awkward_units_are_learnt_and_shown_as_they_are(tmp_path):
    env = Signal(unit=5000, gain=np.array([1e-3, 1, 1, 100]), offset=np.array([0, 0, 0, 1e4]))
    run = distjax.train(short(tmp_path, env), quiet=True)
    assert score(run) == 50_000
    policy, (observation, _) = distjax.load(run), env.reset(seed=0)
    values = np.sort(policy.q_values([observation])[0])
    np.testing.assert_allclose(values, [4000, 4000, 9000], rtol=0.15)  # 0.8 of a reward is to come
    assert 5000 < run.metrics()[-1]["q"] < 10_000
    with pytest.raises(distjax.ConfigError, match="never imported unasked"):
        policy.evaluate(1)
    assert distjax.load(run, env=env).evaluate(2).scores == [50_000] * 2


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("quick", {}),
        pytest.param("dqn", {"target.munchausen": 0.9}, marks=pytest.mark.slow),
        pytest.param("rainbow", {"objective.terms": "cql"}, marks=pytest.mark.slow),
        pytest.param("nc-qr-dqn-dltv", {}, marks=pytest.mark.slow),
        pytest.param("fqf", {}, marks=pytest.mark.slow),
    ],
)
def test_other_units_give_the_same_agent(recipe, settings):
    """Powers of two, so that not even rounding differs."""

    def trained(**units):
        config = distjax.configure(recipe, settings, env=Signal(**units), network={"hidden": 8})
        with driven(config, updates=150) as driver:
            return driver.learner.weights(0)

    plain, other = trained(), trained(unit=2.0**14, gain=2.0**-9)
    ranges = [weights.pop("statistics")["returns"].high for weights in (plain, other)]
    assert ranges[1] / ranges[0] == pytest.approx(2**14, rel=1e-3)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=2e-3), plain, other)


@pytest.mark.parametrize("unit", [-3000, 0.001])
@pytest.mark.slow
def test_a_categorical_support_follows_the_returns(unit, tmp_path):
    run = distjax.train(short(tmp_path, Signal(unit), {"policy.epsilon": 1}, "c51"), quiet=True)
    returns = distjax.load(run).distribution([[1, 0, 0, 0]])
    ends = np.sort(returns.locations[0, 0, np.array([0, -1])] / unit)
    best, worst = (2, 1) if unit > 0 else (0, 1)
    assert -0.5 < ends[0] <= 0
    assert 0.97 * max(best, worst) < ends[1] < 3
    expected = [1.8, 0.8, 0.8] if unit > 0 else [1, 0, 0]
    np.testing.assert_allclose(returns.mean()[0] / unit, expected, atol=0.2)


@pytest.mark.parametrize("env", [own_envs.MaskInInfo, own_envs.MaskByMethod])
@pytest.mark.slow
def test_masks_hold_in_training_and_a_policy_insists_on_them(env, tmp_path):
    run = distjax.train(short(tmp_path, env, {"eval.epsilon": 0.5}), quiet=True)
    policy, cues = distjax.load(run, env=env), np.eye(3, 4)
    assert policy.act(cues, mask=np.ones((3, 3))).tolist() == [0, 1, 2]
    assert policy.act(cues, mask=[[0, 0, 1]] * 3).tolist() == [2, 2, 2]
    traced = jax.jit(lambda x, mask: policy.act(x, mask=mask))(cues, np.eye(3)[::-1])
    assert traced.tolist() == [2, 1, 0]
    for mask, message in [
        (None, "trained with action masks: pass mask="),
        (np.zeros((3, 3)), "allows no action"),
        (np.ones((2, 3)), "2 masks for 3 observations"),
        (np.ones(3), "must be a batch of masks"),
    ]:
        with pytest.raises(ValueError, match=message):
            policy.act(cues, mask=mask)
    assert policy.q_values(cues).shape == (3, 3)


@pytest.mark.slow
def test_a_mask_in_the_observation_is_read_there_also_offline(tmp_path):
    env = own_envs.MaskInObservation
    settings = {"checkpoint.snapshots": 4000, "checkpoint.probes": 5}
    run = distjax.train(short(tmp_path / "run", env, settings), quiet=True)
    assert score(run) == 10
    seen = {"cue": np.eye(3, 4)[0], "action_mask": np.int8([0, 0, 1])}
    assert distjax.load(run).act([seen]).item() == 2
    assert distjax.follow(run).actions.shape == (2, 5)
    assert distjax.watch(run, tmp_path / "play.gif", {"env": env}).score == 10
    offline = {"data": run.path, "frames": 4000, "network.hidden": 32, "eval.period": 0}
    assert (
        score(distjax.train(distjax.configure("cql", offline, env=env, out=tmp_path / "o"))) == 10
    )


class First(distjax.Explorer):
    def choose(self, inputs, state):
        return np.zeros(len(inputs.values), int), state


@pytest.mark.parametrize("explorer", ["boltzmann(temperature=99)", "thompson", "dltv", First])
def test_no_explorer_plays_an_illegal_action(explorer):
    config, spec, _ = resolve(
        short(None, own_envs.MaskInInfo, {"policy.explorer": explorer, "policy.epsilon": 0.5})
    )
    agent, key = distjax.make_agent(config, spec), jax.random.PRNGKey(0)
    mask = np.random.default_rng(0).permuted(np.tile(np.uint8([1, 1, 0]), (600, 1)), axis=1)
    frames = np.concatenate([np.zeros((600, 16), np.uint8), mask], axis=1)
    actions = jax.jit(lambda: agent.act(agent.init(key).params, frames, key, 10**6))()
    assert mask[np.arange(600), actions].all()
    assert len(set(actions.tolist())) == 3


@pytest.mark.parametrize(
    "settings", [{}, {"target.double": True}, {"target.munchausen": 0.9}], ids=str
)
def test_a_target_takes_its_maximum_over_the_legal_actions(settings):
    plain = {"head.kind": "scalar", "network.normalise_returns": False, "network.dueling": False}
    config, spec, _ = resolve(short(None, own_envs.MaskInInfo, plain | settings))
    agent, key = distjax.make_agent(config, spec), jax.random.PRNGKey(0)
    params = jax.tree.map(
        lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(agent.model.init, key)
    )
    params["action_output"]["bias"] = np.float32([1, 5, 9])
    frames = np.pad(np.uint8([[1, 1, 1], [1, 1, 0], [1, 0, 0]]), ((0, 0), (16, 0)))
    batch = distjax.Batch(frames, np.array([2, 1, 0]), np.zeros(3), np.ones(3), frames)
    target = jax.jit(agent.bellman_target)(distjax.TrainState(params, params, None), batch, key)
    np.testing.assert_allclose(target.mean(), [9, 5, 1], atol=1e-4)


@pytest.mark.slow
def test_each_image_has_a_torso_and_actions_have_dimensions(tmp_path):
    config = short(tmp_path, own_envs.Camera, {"frames": 16_000, "network.hidden": "32,24"})
    with pytest.warns(UserWarning, match="does not see 'mission'"):
        run = distjax.train(config, quiet=True)
    assert score(run) >= 9.8
    policy, env = distjax.load(run), own_envs.Camera()
    assert policy.params["other_torsos_0"]["conv_0"]["kernel"].shape == (3, 3, 2, 16)
    assert policy.params["action_hidden_2"]["weight"].shape == (24, 32)
    observation, _ = env.reset(seed=0)
    assert env.step(policy.act([observation])[0])[1] == 1


@pytest.mark.slow
def test_stacked_frames_give_a_memory(tmp_path):
    run = distjax.train(short(tmp_path, own_envs.Delayed, {"environment.stack": 2}), quiet=True)
    assert score(run) == 10
    policy, cues = distjax.load(run), np.eye(3, 4)
    assert policy.act([[cues[2], cues[0]], [cues[1], cues[2]]]).tolist() == [2, 1]
    with pytest.raises(ValueError, match=r"shape \[batch, 2, 4\]"):
        policy.act(cues)
