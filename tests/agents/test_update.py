"""The learner step, against rlax and against what each part promises."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import rlax

import distjax
from distjax.agents.exploration.dltv import DLTV
from distjax.agents.model import Model
from distjax.agents.target import GreedyTarget
from tests.helpers import UNSCALED, assert_trees_close, assert_trees_equal, random_batch

# Batch, actions, atoms, N′ and K all differ, so that a wrong axis cannot hide.
SPEC = distjax.Spec(shape=(4,), num_actions=3)
BATCH = random_batch(SPEC, 6)
KEY = jax.random.PRNGKey(0)
HEADS = {
    "scalar": {"kappa": 1},
    "categorical": {"atoms": 7, "v_min": -2, "v_max": 3},
    "quantile": {"atoms": 7, "kappa": 1},
    "non-crossing": {"atoms": 7, "kappa": 1},
    "implicit": {"samples": 7, "target_samples": 5, "policy_samples": 9},
    "fqf": {"atoms": 7},
}


def build(kind="quantile", settings=None, **head):
    settings = (
        {"network.hidden": 8, "optimizer.kind": optax.sgd(1.0), "target.cut": None}
        | UNSCALED
        | (settings or {})
    )
    head = {"kind": kind} | HEADS[kind] | head
    agent = distjax.make_agent(distjax.configure("dqn", settings, env="Toy-v0", head=head), SPEC)
    state, other = map(jax.jit(agent.init), jax.random.split(KEY))
    return agent, state._replace(target_params=other.params)


def raw(agent, params, observations, role="prediction", **options):
    features = agent.model.features(params, observations)
    return agent.model.outputs(params, features, role, **options)[0]


def rlax_losses(kind, out, target, selector):
    step = BATCH.action, BATCH.reward, BATCH.discount
    if kind == "scalar":
        errors = jax.vmap(rlax.double_q_learning)(
            out[..., 0], *step, target[..., 0], selector[..., 0]
        )
        return rlax.huber_loss(errors)
    if kind == "categorical":
        support = jnp.tile(jnp.linspace(-2, 3, 7), (6, 1))
        means = jax.nn.softmax(selector) @ support[0]
        loss = jax.vmap(rlax.categorical_double_q_learning)
        return loss(support, out, *step, support, target, means)
    if kind == "non-crossing":
        out, target, selector = (
            jax.nn.relu(x[..., 7:8] + 1) * jax.nn.softmax(x[..., :7]).cumsum(-1) + x[..., 8:]
            for x in (out, target, selector)
        )
    out, target, selector = (x.swapaxes(1, 2) for x in (out, target, selector))
    loss = jax.vmap(rlax.quantile_q_learning, (0, None, 0, 0, 0, 0, 0, None))
    return loss(out, (jnp.arange(7) + 0.5) / 7, *step, selector, target, 1.0)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("kind", ["scalar", "categorical", "quantile", "non-crossing"])
def test_the_weighted_loss_and_its_gradient_are_rlaxs(kind, double):
    agent, state = build(kind, {"target.double": double, "network.dueling": double})

    def expected(params):
        target = raw(agent, state.target_params, BATCH.next_observation)
        selector = raw(agent, state.params, BATCH.next_observation) if double else target
        losses = rlax_losses(kind, raw(agent, params, BATCH.observation), target, selector)
        return (BATCH.weight * losses).mean()

    loss, grads = jax.jit(jax.value_and_grad(expected))(state.params)
    new, info = jax.jit(agent.update)(state, BATCH, KEY)
    assert info.metrics["loss"] == pytest.approx(float(loss), rel=1e-5)
    assert info.metrics["gradient_norm"] == pytest.approx(float(optax.tree.norm(grads)), rel=1e-4)
    assert_trees_close(optax.tree.sub(state.params, new.params), grads, atol=2e-6)
    assert_trees_equal(new.target_params, state.target_params)


@pytest.mark.parametrize("kind", HEADS)
def test_priorities_ignore_the_weights_and_no_gradient_reaches_the_target(kind):
    agent, state = build(kind, {"network.noise": "factorised"})

    @jax.jit
    def gradient_and_priorities(batch):
        def loss(target_params):
            info = agent.update(state._replace(target_params=target_params), batch, KEY)[1]
            return info.metrics["loss"], info.priorities

        return jax.grad(loss, has_aux=True)(state.target_params)

    grads, priorities = gradient_and_priorities(BATCH)
    assert optax.tree.norm(grads) == 0
    assert (priorities > 0).all()
    assert_trees_equal(priorities, gradient_and_priorities(BATCH._replace(weight=BATCH.reward))[1])


@pytest.mark.parametrize("kind", HEADS)
def test_an_update_that_is_not_finite_is_dropped(kind):
    agent, state = build(kind, {"optimizer.kind": "adam"})
    batch = BATCH._replace(reward=jnp.asarray(BATCH.reward).at[2].set(jnp.nan))
    new, info = jax.jit(agent.update)(state, batch, KEY)
    assert not info.finite
    assert_trees_equal(new, state)


@pytest.mark.parametrize("noise", ["factorised", "independent"])
def test_noise_differs_between_updates_and_between_environments(noise):
    agent, state = build("scalar", {"network.noise": noise})
    losses = [jax.jit(agent.update)(state, BATCH, k)[1].metrics["loss"] for k in (KEY, KEY + 1)]
    assert losses[0] != losses[1]
    alike = np.ones((5, 4), np.float32)
    shared = raw(agent, state.params, alike, noise_key=KEY)
    own = raw(agent, state.params, alike, noise_key=KEY, own_noise=True)
    assert np.ptp(shared, axis=0).max() < 1e-6
    assert np.ptp(own, axis=0).min() > 1e-3


class Table(Model):
    """A model whose weights are the quantiles of every next state."""

    def __init__(self):
        super().__init__(**vars(build("quantile", atoms=2)[0].model))

    def features(self, params, observations, thresholds=None):
        return None

    def outputs(self, params, *args, **options):
        return jnp.float32([params]), None


@pytest.mark.parametrize(("double", "expected"), [(False, [1, 6]), (True, [3, 3])])
def test_the_target_takes_one_action_for_all_quantiles(double, expected):
    batch = distjax.Batch(None, None, jnp.ones(1), jnp.full(1, 0.5), None)
    online, target = [[0, 0], [1, 1]], [[0, 10], [4, 4]]
    result = GreedyTarget(double)(Table(), online, target, batch, KEY)
    assert result.locations.tolist() == [expected]


@pytest.mark.parametrize(
    ("double", "bonus", "expected"),
    [
        (False, 0.88, [3, 3, 3, 3]),
        (False, 0.89, [1, 1.5, 2.5, 4.5]),
        (True, 0.44, [1, 1.5, 2.5, 4.5]),
        (True, 0.45, [3, 3, 3, 3]),
    ],
)
def test_the_bonus_picks_the_targets_action_and_adds_nothing_to_it(double, bonus, expected):
    batch = distjax.Batch(None, None, jnp.ones(1), jnp.full(1, 0.5), None)
    # The spread action is 1.25 behind in both tables. Its σ₊² is 8 online and 2 in the target.
    online, target = [[6.75] * 4, [0, 2, 6, 14]], [[0, 1, 3, 7], [4] * 4]
    optimism = DLTV(bonus / float(distjax.dltv_schedule(1, 0)))
    result = GreedyTarget(double, optimism)(Table(), online, target, batch, KEY)
    assert result.locations.tolist() == [expected]


def test_the_bonus_reaches_the_target_only_when_asked():
    def loss(settings):
        agent, state = build("quantile", settings)
        return jax.jit(agent.update)(state, BATCH, KEY, 10.0)[1].metrics["loss"]

    assert loss({"policy.dltv": 50}) == pytest.approx(float(loss({})), rel=1e-6)
    assert abs(loss({"policy.dltv": 50, "policy.dltv_in_target": True}) - loss({})) > 1e-4


def test_epsilon_greedy_explores_evenly_at_its_rate():
    agent, state = build("scalar")
    alike = np.ones((30_000, 4), np.float32)
    greedy = agent.model.act(state.params, alike[:1]).item()
    shares = np.bincount(agent.model.act(state.params, alike, KEY, epsilon=0.3)) / len(alike)
    np.testing.assert_allclose(shares, 0.1 + 0.7 * np.eye(3)[greedy], atol=0.01)


def test_non_crossing_quantiles_stay_ordered_with_dueling_and_noise_for_any_weights():
    agent, state = build("non-crossing", {"network.dueling": True, "network.noise": "factorised"})

    @jax.jit
    def quantiles(key, scale):
        params = optax.tree.scale(scale, optax.tree.random_like(key, state.params))
        outputs = raw(agent, params, BATCH.observation, noise_key=key, own_noise=True)
        return agent.model.head.distribution(outputs).locations

    for seed, scale in itertools.product(range(10), (0.01, 0.3, 3, 100)):
        assert (np.diff(quantiles(jax.random.PRNGKey(seed), scale)) >= 0).all()
    fresh = agent.model.head.distribution(raw(agent, state.params, BATCH.observation))
    assert (np.diff(fresh.locations) > 0).all()


def test_the_non_crossing_heads_short_cut_gives_the_mean():
    head, outputs = distjax.NonCrossingHead(7), 30 * jax.random.normal(KEY, (6, 3, 9))
    value = head.value(outputs, distjax.Risk.parse("neutral"))
    np.testing.assert_allclose(value, head.distribution(outputs).mean(), atol=1e-4)


def test_iqn_keeps_its_three_counts_apart_and_distorts_only_the_policys_taus():
    agent, state = build("implicit", {"policy.risk": "cvar:0.25"})
    features = agent.model.features(state.params, BATCH.observation)
    for role, count in {"prediction": 7, "target": 5, "policy": 9}.items():
        outputs, taus = agent.model.outputs(state.params, features, role, KEY)
        assert (outputs.shape, taus.shape) == ((6, 3, count), (6, count))
        assert (taus.max() <= 0.25) == (role == "policy")


@pytest.mark.parametrize(
    ("embedding", "activation", "merge"),
    [
        ("cosine", "relu", "product"),
        ("linear", "sigmoid", "residual"),
        ("mlp", "relu", "concatenate"),
    ],
)
def test_iqns_embeddings_follow_their_formulas(embedding, activation, merge):
    agent, state = build("implicit", embedding=embedding, activation=activation, merge=merge)
    params, psi, taus = state.params["embedding"], np.full((1, 8), 2.0), np.array([[0.2, 0.7]])

    def dense(name, x):
        return x @ params[name]["weight"].T + params[name]["bias"]

    if embedding == "cosine":
        basis = np.cos(np.pi * np.arange(64) * taus.T)
    else:
        basis = taus.T if embedding == "linear" else np.maximum(dense("hidden", taus.T), 0)
    phi = getattr(jax.nn, activation)(dense("output", basis))
    expected = {"product": 2 * phi, "residual": 2 + 2 * phi, "concatenate": np.c_[psi[[0, 0]], phi]}
    module = agent.model.head.embedding()
    actual = module.apply({"params": params}, jnp.float32(psi), jnp.float32(taus))
    np.testing.assert_allclose(actual[0], expected[merge], atol=1e-4)


def test_dueling_subtracts_the_mean_advantage():
    agent, state = build("categorical", {"network.dueling": True})
    params = state.params | {"value_output": optax.tree.zeros_like(state.params["value_output"])}
    advantages = raw(agent, params, BATCH.observation)
    np.testing.assert_allclose(advantages.mean(axis=1), 0, atol=1e-6)
    values = raw(agent, state.params, BATCH.observation) - advantages
    assert np.ptp(values, axis=1).max() < 1e-6 < abs(values).min()


def test_the_torsos_gradient_is_scaled_and_nothing_else():
    def step(scale):
        agent, state = build("scalar", {"network.torso_gradient": scale})
        return optax.tree.sub(jax.jit(agent.update)(state, BATCH, KEY)[0].params, state.params)

    whole = step(1)
    assert_trees_close(
        step(0.5), whole | {"torso": optax.tree.scale(0.5, whole["torso"])}, atol=1e-6
    )


def test_a_shared_bias_is_one_number():
    _, state = build("scalar", {"network.shared_bias": True})
    assert state.params["action_output"]["bias"].shape == (1,)


def test_a_loss_of_the_wrong_shape_is_refused():
    agent, state = build("categorical", loss=lambda prediction, target: prediction.raw.mean())
    with pytest.raises(distjax.ConfigError, match="one value for each of the 6 examples"):
        jax.eval_shape(agent.update, state, BATCH, KEY)


@pytest.mark.parametrize("kind", HEADS)
def test_munchausen_asks_the_target_network_about_both_states(kind):
    agent, state = build(kind, {"target.munchausen": 0.5, "target.temperature": 0.2})
    model, keys = agent.model, jax.random.split(KEY, 5)

    @jax.jit
    def both():
        def ask(observations, role, key):
            outputs = raw(agent, state.target_params, observations, role, key=key)
            return model.head.distribution(outputs)

        now = ask(BATCH.observation, "policy", keys[3]).mean()
        after = ask(BATCH.next_observation, "policy", keys[2]).mean()
        values = ask(BATCH.next_observation, "target", keys[0]).mean()
        log_pi = 0.2 * jax.nn.log_softmax(now / 0.2)[jnp.arange(6), BATCH.action]
        pi = jax.nn.softmax(after / 0.2)
        soft = (pi * (values - 0.2 * jnp.log(pi))).sum(axis=-1)
        expected = BATCH.reward + 0.5 * log_pi.clip(-1, 0) + BATCH.discount * soft
        return agent.target(model, state.params, state.target_params, BATCH, KEY).mean(), expected

    assert_trees_close(*both(), atol=1e-5)
