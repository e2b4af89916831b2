"""Every recipe, and some mixes, on Atari and for accelerators."""

import jax
import numpy as np
import optax
import pytest

import distjax
from distjax.runtime.engine import Engine
from distjax.training.drivers.host import Pipeline, open_training_stream
from distjax.training.packs import place
from distjax.training.plan import resolve
from tests.helpers import random_batch

SMALL = {
    "env": "Pong",
    "environment.count": 2,
    "network.hidden": 16,
    "replay.capacity": 200,
    "replay.warmup": 10,
    "replay.batch": 4,
    "replay.steps_per_update": 4,
}
MIXES = [
    ("rainbow", {"head.kind": "non-crossing", "policy.dltv": 5, "network.noise": "independent"}),
    ("rainbow", {"head.kind": "implicit", "policy.risk": "cpw:0.71", "environment.backend": "ale"}),
    ("double-dqn", {"head.kind": "categorical", "policy.dltv": 5, "network.noise": "factorised"}),
]


@pytest.mark.parametrize(
    ("recipe", "settings"), [(recipe, {}) for recipe in distjax.RECIPES] + MIXES, ids=str
)
def test_it_updates_on_atari_and_lowers_for_accelerators(recipe, settings):
    config, spec, _ = resolve(distjax.configure(recipe, SMALL | settings))
    engine = Engine(config, spec, place(config))
    engine.start([0])
    before = engine.weights(0)
    with open_training_stream(config, [0], 0) as stream:
        pipeline = Pipeline(engine, stream)
        while pipeline.updates < 3:
            pipeline.advance()

    def both_halves(state, tally, arrival):
        train, replay, keys = state
        replay, actions = engine.step.act(replay, train.params, keys.act, arrival)
        learner = train, replay.priorities, tally
        return actions, engine.step.learn(learner, replay, keys.learn, 4)

    export = jax.export.export(
        jax.jit(lambda *a: jax.tree.leaves(both_halves(*a))), platforms=["cuda", "tpu"]
    )
    exported = export(engine.state, engine.tally, pipeline.arrival())
    assert ("stablehlo.convolution" in exported.mlir_module()) == (recipe != "quick")

    (metrics,) = engine.take_metrics()
    assert metrics.pop("dropped") == 0
    assert np.isfinite(list(metrics.values())).all()
    assert ("dltv_bonus" in metrics) == bool(config.policy.dltv)
    assert ("crossing_rate" in metrics) == (config.head.kind not in ("scalar", "categorical"))
    assert all(
        jax.tree.leaves(jax.tree.map(lambda a, b: (a != b).any(), before, engine.weights(0)))
    )


@pytest.mark.parametrize("recipe", ["rainbow", "iqn"])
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
