"""Every recipe, and some mixes, on Atari and for accelerators."""

import json
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import distjax
from distjax.training.plan import resolve
from tests.helpers import driven, random_batch

SMALL = {
    "env": "Pong",
    "environment.backend": "ale",
    "environment.count": 2,
    "network.hidden": 16,
    "replay.capacity": 200,
    "replay.warmup": 10,
    "replay.batch": 4,
    "replay.steps_per_update": 4,
}
SMALL_ROLLOUTS = {path: x for path, x in SMALL.items() if not path.startswith("replay")}
SMALL_ROLLOUTS |= {"rollout.steps": 4, "rollout.minibatches": 2}
# Of three updates by version 0.3.0: their mean loss, q and gradient norm, and how far they moved.
FIRST_UPDATES = json.loads((Path(__file__).parents[1] / "fixtures/first-updates.json").read_bytes())
MIXES = [
    ("rainbow", {"head.kind": "non-crossing", "policy.dltv": 5, "network.noise": "independent"}),
    (
        "rainbow",
        {"head.kind": "implicit", "policy.risk": "cpw:0.71", "environment.backend": "auto"},
    ),
    ("double-dqn", {"head.kind": "categorical", "policy.dltv": 5, "network.noise": "factorised"}),
]


def case(recipe, settings):
    """Each compiles a program of its own, so `make test` takes one for each family of heads."""
    is_quick = recipe in ("dqn", "rainbow", "iqn") and not settings
    return pytest.param(recipe, settings, marks=[] if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [case(recipe, {}) for recipe in distjax.RECIPES] + [case(*mix) for mix in MIXES],
    ids=str,
)
def test_it_updates_on_atari_and_lowers_for_accelerators(recipe, settings):
    has_rollouts = "rollout.steps" in distjax.RECIPES[recipe].settings
    small = SMALL_ROLLOUTS if has_rollouts else SMALL
    with driven(distjax.configure(recipe, small | settings)) as driver:
        learner, config = driver.learner, driver.learner.config
        before = learner.weights(0)
        while driver.updates < 3:
            driver.advance()

    def both_halves(state, arrival):
        return jax.tree.leaves(learner.step.learn(learner.step.act(state, arrival)[0], 4))

    traced = jax.jit(both_halves).trace(learner.state, driver.arrival)
    program = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
    assert ("stablehlo.convolution" in program) == (recipe != "quick")

    (metrics,), change = learner.take_metrics(), optax.tree.sub(learner.weights(0), before)
    assert metrics.pop("dropped") == 0
    assert np.isfinite(list(metrics.values())).all()
    assert ("dltv_bonus" in metrics) == bool(config.policy.dltv)
    assert ("crossing_rate" in metrics) == (
        config.head.kind not in ("scalar", "categorical", "actor-critic")
    )
    assert all(leaf.any() for leaf in jax.tree.leaves(change))
    if recipe in FIRST_UPDATES and not settings:
        found = metrics["loss"], metrics["q"], metrics["gradient_norm"], optax.tree.norm(change)
        np.testing.assert_allclose(found, FIRST_UPDATES[recipe], rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize("recipe", ["rainbow", "iqn"])
@pytest.mark.slow
def test_bfloat16_follows_float32(recipe):
    def gradient(precision):
        settings = {"network.precision": precision, "optimizer.kind": optax.sgd(1.0)}
        config, spec, _ = resolve(distjax.configure(recipe, SMALL | settings))
        agent, key = distjax.make_agent(config, spec), jax.random.PRNGKey(0)
        state = jax.jit(agent.init)(key)
        new, info = jax.jit(agent.update)(state, random_batch(spec, 8), key)
        assert {leaf.dtype.name for leaf in jax.tree.leaves((new, info.metrics))} == {"float32"}
        return optax.tree.sub(state.params, new.params), float(info.metrics["loss"])

    (exact, exact_loss), (rough, rough_loss) = gradient("float32"), gradient("bfloat16")
    assert rough_loss == pytest.approx(exact_loss, rel=0.01)
    assert 0 < optax.tree.norm(optax.tree.sub(exact, rough)) < 0.1 * optax.tree.norm(exact)
