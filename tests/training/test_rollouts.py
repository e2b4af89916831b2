"""The agents without a replay, through the real loop."""

import jax
import numpy as np
import optax
import pytest
import rlax

import distjax
from distjax.experience import frames
from distjax.runtime import engine
from distjax.training.plan import resolve
from distjax.training.steps import rollout
from distjax.training.steps.build import make_step
from tests.helpers import UNSCALED, assert_trees_close, driven
from tests.jax_toys import Arms, Coins, coins_left

STEPS, ENVS, GAMMA = 6, 4, 0.9
ONE_UPDATE = UNSCALED | {
    "env": "tests.toys:Pictures-v0",
    "environment.count": ENVS,
    "network.hidden": 8,
    "rollout.steps": STEPS,
    "rollout.epochs": 1,
    "rollout.minibatches": 1,
    "target.gamma": GAMMA,
    "optimizer.kind": optax.sgd(0.1),
}


def second_rollout(recipe, settings):
    """The step, the state before the update, the weights after it, and the arrivals from t = 5."""
    with driven(distjax.configure(recipe, ONE_UPDATE | settings)) as driver:
        arrivals = []
        while driver.clock < 2 * STEPS:
            arrivals.append(driver.arrival)
            before = jax.tree.map(np.array, driver.learner.state)
            driver.advance()
    played = jax.tree.map(lambda *x: np.stack(x), *arrivals[STEPS - 1 :])
    assert played.first[1:].any()
    return driver.learner.step, before, driver.learner.weights(0), played


def plain_returns(played, values, lam):
    """Step t leads from frame t to frame t + 1, unless that starts an episode."""
    returns = np.zeros((STEPS, ENVS))
    for t, env in reversed(list(np.ndindex(STEPS, ENVS))):
        following = values[t + 1, env]
        if t + 1 < STEPS and not played.first[t + 2, env]:
            following = (1 - lam) * following + lam * returns[t + 1, env]
        returns[t, env] = (
            played.reward[t + 1, env] + GAMMA * following * ~played.terminal[t + 1, env]
        )
    return returns


def assert_descends(loss, before, after):
    expected = optax.tree.add_scale(before, -0.1, jax.jit(jax.grad(loss))(before))
    assert_trees_close(after, expected, atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"environment.max_steps": 4},
        pytest.param({"environment.stack": 3}, marks=pytest.mark.slow),
        pytest.param({"devices.count": 2}, marks=pytest.mark.slow),
    ],
    ids=["truncated", "terminated and stacked", "two devices"],
)
def test_pqn_descends_the_squared_error_of_pengs_returns(settings):
    step, state, after, played = second_rollout("pqn", settings)
    rows, envs = np.divmod(np.arange((STEPS + 1) * ENVS), ENVS)
    seen = frames.stacks(
        jax.jit(step.write)(state, jax.tree.map(lambda x: x[-1], played))[0].store.ring,
        step.replay.spec, (rows + STEPS - 1) % step.replay.rows, envs,
    )  # fmt: skip
    np.testing.assert_array_equal(
        np.reshape(seen, (*played.first.shape, -1, 90))[:, :, -1],
        played.frame.reshape(STEPS + 1, ENVS, 90),
    )

    def q_values(params):
        return step.agent.model.choices(params, seen).values.reshape(STEPS + 1, ENVS, -1)

    returns = plain_returns(played, np.max(jax.jit(q_values)(state.train.params), axis=-1), 0.65)

    def loss(params):
        errors = rlax.batched_index(q_values(params)[:-1], played.action[1:]) - returns
        return (~played.first[1:] * errors**2 / 2).mean()

    assert_descends(loss, state.train.params, after)


@pytest.mark.parametrize("recipe", ["a2c", pytest.param("noisy-a2c", marks=pytest.mark.slow)])
def test_a2c_descends_rlaxs_losses_with_the_noise_that_played(recipe):
    step, state, after, played = second_rollout(recipe, {"environment.max_steps": 4})
    model, noise = step.agent.model, step._held_noise(state, STEPS)
    assert (noise != step._held_noise(state, 2 * STEPS)).any()

    def outputs(params):
        choices = model.choices(params, np.concatenate(played.frame), held_noise=noise)
        return choices.values, choices.distributions.mean()[:, 0]

    values = np.reshape(jax.jit(outputs)(state.train.params)[1], (-1, ENVS))
    returns, counts = (
        plain_returns(played, values, 1).ravel(),
        np.float32(~played.first[1:].ravel()),
    )

    def loss(params):
        logits, values = (x[:-ENVS] for x in outputs(params))
        policy = rlax.policy_gradient_loss(
            logits, played.action[1:].ravel(), returns - values, counts
        )
        entropy = (0.01 if recipe == "a2c" else 0) * rlax.entropy_loss(logits, counts)
        return policy + entropy + 0.25 * (counts * (returns - values) ** 2).mean()

    assert_descends(loss, state.train.params, after)


def test_each_pass_takes_every_step_once_in_a_new_order():
    settings = {"rollout.epochs": 2, "rollout.minibatches": 3}
    config, spec, _ = resolve(distjax.configure("pqn", ONE_UPDATE | settings))
    order = make_step(config, spec)._order(jax.random.PRNGKey(0), 6)
    first, second = order.reshape(2, -1).tolist()
    assert sorted(first) == sorted(second) == list(range(STEPS * ENVS)) != first != second


QUICK = {
    "frames": 400_000,
    "network.hidden": 32,
    "rollout.steps": 16,
    "rollout.epochs": 1,
    "rollout.minibatches": 8,
    "optimizer.learning_rate": 1e-2,
    "eval.period": 0,
}
HEADS = {
    "categorical": {"atoms": 9, "v_min": -4, "v_max": 4},
    "quantile": {"atoms": 16},
    "non-crossing": {"atoms": 16},
    "implicit": {"samples": 16, "policy_samples": 32},
    "fqf": {"atoms": 16},
}
TOLERANCE = 0.25


def worst_distance(folder, kind):
    settings = QUICK | {"target.gamma": 1, "target.lam": 0.5, "policy.epsilon": 1}
    head = {"kind": kind} | HEADS[kind]
    config = distjax.configure("quantile-pqn", settings, env=Coins, head=head, out=folder)
    locations, weights = distjax.load(distjax.train(config, quiet=True)).distribution(np.arange(4))
    return max(
        distjax.wasserstein(locations[t, action], coins_left(4 - t, 1), 1, weights[t, action])
        for t, action in np.ndindex(4, 2)
    )


@pytest.mark.parametrize("kind", HEADS)
@pytest.mark.slow
def test_the_distribution_of_four_coins_is_learnt(tmp_path, kind):
    assert worst_distance(tmp_path, kind) < TOLERANCE


@pytest.mark.slow
def test_averaging_the_atoms_would_be_noticed(tmp_path, monkeypatch):
    def averaged(key, rewards, discounts, following, lam, truncated):
        by_atom = jax.vmap(distjax.lambda_return, (None, None, -1, None, None), -1)
        return distjax.Distribution.uniform(
            by_atom(rewards, discounts, following.locations, lam, truncated)
        )

    monkeypatch.setattr(rollout, "distributional_lambda_return", averaged)
    monkeypatch.setattr(engine, "shared_programs", engine.Programs)
    assert worst_distance(tmp_path, "quantile") > 1.5 * TOLERANCE


@pytest.mark.parametrize(
    ("risk", "kind"), [("cvar:0.25", "implicit"), ("episode-cvar:0.25", "quantile")]
)
@pytest.mark.slow
def test_a_risk_measure_takes_the_safe_arm(tmp_path, risk, kind):
    settings = QUICK | {"frames": 60_000, "policy.risk": risk, "head.kind": kind}
    run = distjax.train(distjax.configure("quantile-pqn", settings, env=Arms, out=tmp_path))
    assert run.evaluations()[-1]["scores"] == [1] * 30
    assert distjax.load(run, {"policy.risk": "neutral"}).act([[0.0]]).item() == 1


@pytest.mark.slow
def test_an_actor_draws_its_actions_only_with_a_key(tmp_path):
    settings = {"frames": 160, "eval.noise": True}
    policy = distjax.load(distjax.train(distjax.configure("a2c", settings, env=Arms, out=tmp_path)))
    seen = np.zeros((2000, 1), np.float32)
    chance = float(jax.nn.softmax(policy.model.choices(policy.params, seen).values)[0, 1])
    assert policy.act(seen).mean() == (chance > 0.5)
    assert policy.act(seen, jax.random.PRNGKey(0)).mean() == pytest.approx(chance, abs=0.04)


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        ("pqn", {"replay.capacity": 1000}, "no effect with --rollout.steps"),
        ("pqn", {"target.n": 3}, "no effect with --rollout.steps"),
        ("dqn", {"target.lam": 0.5}, "no effect without --rollout.steps"),
        ("pqn", {"rollout.minibatches": 7}, "must divide a rollout's 4,096 steps"),
        ("dqn", {"head.kind": "actor-critic"}, "needs --rollout.steps"),
        ("a2c", {"policy.risk": "cvar:0.5"}, "needs a distribution"),
    ],
)
def test_refusals(recipe, settings, message):
    with pytest.raises(distjax.ConfigError, match=message):
        distjax.configure(recipe, settings)


def test_any_recipe_can_learn_from_rollouts():
    config = distjax.configure("rainbow", {"rollout.steps": 16})
    assert (config.target.n, config.target.double, config.replay.priority) == (1, False, 0)
    assert distjax.configure("pqn", {"head.kind": "implicit"}).head.kappa == 0
