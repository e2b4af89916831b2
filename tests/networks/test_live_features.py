"""IQN's hidden layer over the live features, held to the plain one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import distjax
from distjax.networks import network
from distjax.ops.kernels.live_features import CHUNK, project_live_features
from tests.helpers import random_batch

FEATURES = 3 * CHUNK - 5


def plain(features, basis, embedding, bias, weight):
    return jnp.inner(features[:, None] * jax.nn.relu(jnp.inner(basis, embedding) + bias), weight)


@jax.jit(static_argnums=0)
def with_gradients(layer, *arguments):
    y, pullback = jax.vjp(lambda x, *rest: layer(jax.nn.relu(x), *rest), *arguments)
    return y, pullback(jnp.cos(jnp.arange(y.size)).reshape(y.shape))


def assert_close(found, expected):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5 * np.abs(theirs).max())


def arguments(live):
    rng = np.random.default_rng(live)
    shapes = (3, FEATURES), (3, 5, 6), (FEATURES, 6), (FEATURES,), (7, FEATURES)
    x, *rest = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    x[0] = abs(x[0])
    x[:, rng.permutation(FEATURES)[live:]] = -1
    return x, *rest


@pytest.mark.parametrize("live", [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, FEATURES])
def test_it_is_exact_however_many_features_are_live(live):
    given = arguments(live)
    assert_close(with_gradients(project_live_features, *given), with_gradients(plain, *given))


def test_vmapped_runs_may_have_different_features_live():
    stacked = jax.tree.map(lambda *x: np.stack(x), arguments(3), arguments(FEATURES))
    found, expected = (
        jax.vmap(lambda *x, layer=layer: with_gradients(layer, *x))(*stacked)
        for layer in (project_live_features, plain)
    )
    assert_close(found, expected)


def test_a_dueling_iqn_has_the_same_outputs_and_gradients_with_it(monkeypatch):
    settings = {"env": "Pong", "network.hidden": 8, "network.dueling": True}
    spec = distjax.Spec((44, 44), 3, "image", "uint8", scale=1 / 255)
    model = distjax.make_agent(distjax.configure("iqn", settings), spec).model
    key = jax.random.PRNGKey(0)
    params, images = jax.jit(model.init)(key), random_batch(spec, 2).observation

    def run(fewest_taus):
        def objective(params):
            raw, _ = model.outputs(params, model.features(params, images), "prediction", key)
            return jnp.sin(raw + jnp.arange(3)[:, None]).sum(), raw

        monkeypatch.setattr(network, "FEWEST_TAUS_TO_SKIP", fewest_taus)
        lowered = jax.jit(jax.grad(objective, has_aux=True)).lower(params)
        return lowered.compile()(params), lowered.as_text().count("stablehlo.while")

    (found, loops), (expected, plain_loops) = run(1), run(10**6)
    assert loops == plain_loops + 2
    assert_close(found, expected)
