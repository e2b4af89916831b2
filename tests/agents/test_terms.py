"""Terms of the objective, against gradients written out by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import distjax
from tests.helpers import UNSCALED, assert_trees_close, random_batch
from tests.toys import RewardModel, Spread

SPEC = distjax.Spec(shape=(4,), num_actions=3)
BATCH = random_batch(SPEC, 6)
KEY = jax.random.PRNGKey(0)


def build(terms, **settings):
    settings = {"network.hidden": 8, "optimizer.kind": optax.sgd(1.0), "head.atoms": 5} | settings
    config = distjax.configure(
        "qr-dqn", UNSCALED | settings, env="Toy-v0", objective={"terms": terms}
    )
    return distjax.make_agent(config, SPEC)


def descend(agent, state=None):
    """The weights, how far one update lowers them, and its info."""
    state = state or jax.jit(agent.init)(KEY)
    new, info = jax.jit(agent.update)(state, BATCH, KEY)
    return state.params, optax.tree.sub(state.params, new.params), info


def test_cql_adds_its_weighted_gradient_and_leaves_the_priorities():
    agent = build("cql(weight=0.3)")
    (params, step, info), (_, td_step, td_info) = descend(agent), descend(build(()))

    def gap(params):
        q = agent.model.network.apply({"params": params}, BATCH.observation).mean(axis=-1)
        return (BATCH.weight * (jnp.log(jnp.exp(q).sum(1)) - q[np.arange(6), BATCH.action])).mean()

    value, gradient = jax.jit(jax.value_and_grad(gap))(params)
    assert_trees_close(step, optax.tree.add_scale(td_step, 0.3, gradient), atol=1e-6)
    assert info.metrics["loss/cql"] == pytest.approx(float(value), rel=1e-5)
    assert info.metrics["loss"] == pytest.approx(float(td_info.metrics["loss"] + 0.3 * value))
    np.testing.assert_allclose(info.priorities, td_info.priorities, rtol=1e-6)


def test_a_weight_counts_once_even_if_the_term_multiplies_by_it():
    class Careful(Spread):
        def loss(self, inputs):
            return self.weight * super().loss(inputs)[0]

    mine = Careful(weight=0.25)
    metrics = descend(build([mine, Spread(0.5), Spread(2)], **{"objective.td_weight": 0}))[
        2
    ].metrics
    assert metrics["loss/careful"] == metrics["loss/spread"] == metrics["loss/spread_2"]
    assert metrics["loss"] == pytest.approx(2.75 * float(metrics["loss/spread"]))
    assert mine.weight == 0.25


def test_a_terms_parameters_have_their_own_optimiser_or_else_the_agents():
    class Shared(RewardModel):
        optimizer = None

    _, step, _ = descend(build([RewardModel(), Shared()]))
    assert step["terms"]["shared"].any()
    np.testing.assert_allclose(step["terms"]["reward_model"], step["terms"]["shared"] / 2, 1e-5)


def test_each_term_has_a_key_of_its_own_and_may_give_one_number():
    def draw(inputs):
        return jax.random.uniform(inputs.key)

    metrics = descend(build([draw, draw]))[2].metrics
    assert metrics["loss/draw"] != metrics["loss/draw_2"]


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (lambda inputs: inputs.q_values, r"the term lambda must give .* not shape \(6, 3\)"),
        (lambda inputs: None, "not None"),
        (Spread(float("nan")), "must be a finite number"),
        ("tests.toys:SKEWED", "takes a distjax.Term or a function"),
    ],
)
def test_a_bad_term_is_refused(term, message):
    with pytest.raises(distjax.ConfigError, match=message):
        agent = build(term)
        jax.eval_shape(agent.update, jax.eval_shape(agent.init, KEY), BATCH, KEY)


def test_fqfs_fractions_descend_w1_and_move_nothing_else():
    settings = {"head.kind": "fqf", "head.embedding": "linear", "head.activation": "sigmoid"}
    agent = build((), **settings)
    model, state = agent.model, jax.jit(agent.init)(KEY)
    # With every weight positive, the quantile function increases, as the formula assumes.
    params = jax.tree.map(abs, state.params)
    params["terms"] = optax.tree.scale(0.3, optax.tree.random_like(KEY, params["terms"]))
    features, grid = model.features(params, BATCH.observation), (np.arange(4000) + 0.5) / 4000

    def quantiles(taus):
        return distjax.take_action(model.streams(params, features, taus), BATCH.action)

    def w1(layer):
        widths = jax.nn.softmax(features @ layer["weight"].T + layer["bias"])
        middles = widths.cumsum(axis=-1) - widths / 2
        exact = quantiles(np.tile(np.float32(grid), (6, 1)))
        return distjax.wasserstein(quantiles(middles), exact, 1, widths).sum()

    def surrogate(params):
        features = model.features(params, BATCH.observation)
        raw, taus = model.outputs(params, features, "prediction")
        known = model, params, None, BATCH, features, raw, taus, None, None, None, 0
        own = params["terms"]["fractions"]
        return agent.terms[1].term.loss(distjax.TermInputs(*known, own))[0].sum()

    found = jax.jit(jax.grad(surrogate))(params)
    expected = jax.jit(jax.grad(w1))(params["terms"]["fractions"])
    error = optax.tree.norm(optax.tree.sub(found.pop("terms")["fractions"], expected))
    assert error < 0.02 * optax.tree.norm(expected)
    assert optax.tree.norm(found) == 0
