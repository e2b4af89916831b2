"""The Nature torso's kernel for a CPU, held to the dense convolutions."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

import distjax
from distjax.envs import open_stream
from distjax.networks.torsos import NATURE, ConvTorso, NatureTorso, encode
from distjax.ops.kernels import distinct, windows
from distjax.ops.kernels.blocks import cut_into_blocks
from distjax.training.learner import Learner
from distjax.training.plan import resolve
from distjax.training.steps.base import LoopStep
from tests.helpers import assert_trees_equal


def image_spec(shape, dtype="uint8", **more):
    return distjax.Spec(shape, 2, "image", dtype, scale=1 / 255, **more)


ATARI, SMALL = image_spec((84, 84), stack=4), image_spec((44, 44))
GEOMETRY = (2, 1), (4, 2), (3, 1)


def dense(spec, params, images):
    return ConvTorso(NATURE).apply(params, encode(images, spec, "float32"))


def shared(spec, params, images, dtype="float32"):
    return NatureTorso(NATURE, spec, dtype).apply(params, images)


def with_gradient(torso, spec, params, images):
    y, pullback = jax.vjp(lambda params: torso(spec, params, images), params)
    # Equal examples get unequal gradients, so that one which is lost or counted twice shows.
    return y, pullback(jnp.cos(jnp.arange(y.size)).reshape(y.shape).astype(y.dtype))


compiled = jax.jit(with_gradient, static_argnums=(0, 1))


@functools.cache
def weights(spec, seed=0):
    images = np.zeros((8, *spec.observation_shape), spec.dtype)
    return jax.jit(NatureTorso(NATURE, spec, "float32").init)(jax.random.PRNGKey(seed), images)


def assert_close(found, expected, tolerance=2e-5):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert np.abs(theirs).max() > 0
        np.testing.assert_allclose(np.float32(ours), theirs, atol=tolerance * np.abs(theirs).max())


def assert_exact(spec, images, run=compiled):
    params = weights(spec)
    assert_close(run(shared, spec, params, images), compiled(dense, spec, params, images))


def noise(spec, batch, seed=0):
    shape = batch, *spec.observation_shape
    return np.random.default_rng(seed).integers(256, size=shape).astype(spec.dtype)


def specks(spec, batch, seed=0):
    """Two backgrounds, with a few bytes of each image changed."""
    rng = np.random.default_rng(seed)
    images = noise(spec, 2, seed)[rng.integers(2, size=batch)]
    images.reshape(-1)[rng.integers(images.size, size=2 * batch)] = 7
    return images


@jax.jit
def totals(planes):
    found = windows.find_windows(cut_into_blocks(planes), GEOMETRY)
    return [layer.total for layer in found]


def play(game):
    """Eight stacks, from different times of random play."""
    config, spec, _ = resolve(distjax.configure("dqn", {"env": game}))
    frames = []
    with open_stream(game, config.environment, [0]) as stream:
        stream.reset()
        for actions in np.random.default_rng(0).integers(spec.num_actions, size=(240, 1)):
            stream.send(actions)
            frames.append(stream.recv().frame[0])
    return np.reshape(frames, (8, -1, 84, 84))[:, -4:]


@pytest.mark.parametrize("game", ["Pong", "Seaquest", "BattleZone"])
def test_it_is_exact_on_games_and_computes_each_distinct_window_once(game):
    images = play(game)
    assert_exact(ATARI, images)
    # The pixels that a window of each layer sees, and how far apart the windows are.
    for total, (side, stride) in zip(totals(images), [(8, 4), (20, 8), (36, 8)], strict=True):
        starts = range(0, 84 - side + 1, stride)
        seen = {
            (y, x, image[:, y : y + side, x : x + side].tobytes())
            for image in images
            for y in starts
            for x in starts
        }
        assert total == len(seen)


def test_it_is_exact_on_noise_and_on_identical_frames():
    images = noise(ATARI, 8)
    assert totals(images) == [8 * 400, 8 * 81, 8 * 49]
    assert_exact(ATARI, images)
    assert totals(images[[0] * 8]) == [400, 81, 49]
    assert_exact(ATARI, images[[0] * 8])


def test_it_is_exact_on_either_side_of_each_capacity():
    """Identical frames are changed a pixel at a time, until no window repeats."""
    spec, batch = image_spec((36, 36)), 23
    images, seen = noise(spec, 1)[[0] * batch], set()
    most = batch * np.array([64, 9, 1])
    edges = {
        (layer, capacity + excess)
        for layer in range(3)
        for capacity in distinct.capacities(most[layer], first_layer=layer == 0)
        for excess in (0, 1)
    }
    for example, y, x in np.ndindex(batch - 1, 8, 8):
        # In this order, each pixel makes at most one more window of each layer distinct.
        images[example + 1, 4 * y, 4 * x] ^= example + 1
        counts = np.array(totals(spec.planes(images))).tolist()
        if at_edge := set(enumerate(counts)) & edges - seen:
            assert_exact(spec, images)
            seen |= at_edge
    assert seen == edges
    assert counts == most.tolist()


def test_blocks_with_the_same_hash_are_not_taken_for_equal(monkeypatch):
    # No other test has this batch size, so the kernel is traced anew.
    monkeypatch.setattr(windows, "hash_blocks", lambda blocks: blocks[..., 0])
    assert_exact(SMALL, specks(SMALL, 9))


@pytest.mark.parametrize(
    ("spec", "batch"),
    [
        (image_spec((47, 38, 3)), 37),
        (image_spec((2, 37, 50), channels_first=True), 8),
        (image_spec((20, 44)), 8),
        (image_spec((40, 40), "float32"), 8),
    ],
    ids=["colour, and a second group", "channels first", "too small", "floats"],
)
def test_it_takes_any_image(spec, batch):
    assert_exact(spec, specks(spec, batch))


def test_its_weights_are_those_of_the_dense_torso():
    images = encode(noise(SMALL, 8), SMALL, "float32")
    assert_trees_equal(
        weights(SMALL), jax.jit(ConvTorso(NATURE).init)(jax.random.PRNGKey(0), images)
    )


def test_it_gives_bfloat16_if_asked():
    images, params = specks(SMALL, 8), weights(SMALL)
    found = compiled(functools.partial(shared, dtype="bfloat16"), SMALL, params, images)
    assert found[0].dtype == jnp.bfloat16
    assert_close(found, compiled(dense, SMALL, params, images), 0.02)


def test_vmapped_runs_may_have_different_numbers_of_distinct_windows():
    runs = [(weights(SMALL, 0), specks(SMALL, 8)), (weights(SMALL, 1), noise(SMALL, 8))]
    stacked = jax.tree.map(lambda *x: np.stack(x), *runs)
    found = jax.jit(jax.vmap(functools.partial(with_gradient, shared, SMALL)))(*stacked)
    for index, run in enumerate(runs):
        ours = jax.tree.map(lambda x, index=index: x[index], found)
        assert_close(ours, compiled(dense, SMALL, *run))


def assert_only_sums_cross_devices(program):
    moves = [line for line in program.splitlines() if " all-" in line or " collective-" in line]
    assert moves
    assert all(" all-reduce" in line and "u8[" not in line for line in moves)
    assert "popcnt" in program


def test_each_device_searches_its_own_share_of_the_batch():
    mesh = Mesh(np.array(jax.devices("cpu")[:2]), ("shards",), axis_types=(AxisType.Auto,))
    images, params = specks(SMALL, 8), weights(SMALL)
    split = jax.device_put(images, NamedSharding(mesh, PartitionSpec("shards")))
    program = compiled.lower(shared, SMALL, jax.device_get(params), split).compile()
    assert_close(program(jax.device_get(params), split), compiled(dense, SMALL, params, images))
    assert_only_sums_cross_devices(program.as_text())


def test_a_run_on_two_devices_uses_it_and_moves_no_frame():
    settings = {"env": "Pong", "devices.count": 2, "replay.capacity": 400, "replay.warmup": 100}
    config, spec, _ = resolve(distjax.configure("dqn", settings | {"network.hidden": 8}))
    program = Learner(config, spec).compile(LoopStep.learn, count=1)
    assert_only_sums_cross_devices(program.as_text())


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_only_a_cpu_looks_for_distinct_windows(platform):
    traced = compiled.trace(shared, SMALL, weights(SMALL), noise(SMALL, 8))
    program = traced.lower(lowering_platforms=(platform,)).as_text()
    assert ("stablehlo.popcnt" in program) == (platform == "cpu")
    assert "stablehlo.convolution" in program
