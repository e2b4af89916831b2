"""Priorities by rank, against a sort."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import rankdata

from distjax.experience import sum_tree
from distjax.experience.priorities import ByRank
from tests.helpers import driven, tiny

SAMPLER, SLOTS = ByRank(0.7), np.arange(100)
init, add, update, rerank = map(
    jax.jit, (SAMPLER.init, SAMPLER.add, SAMPLER.update, SAMPLER.rerank)
)


def masses(priorities):
    return np.asarray(sum_tree.leaves(priorities.tree))[:100]


def ranked(losses):
    return rerank(update(init(np.ones(100, bool)), SLOTS, np.float32(losses)))


@pytest.mark.parametrize("scale", [1e-6, 1, 1e20])
def test_the_mass_follows_the_rank_whatever_the_scale_and_ties_share_theirs(scale):
    losses = scale * 1.05 ** np.random.default_rng(0).integers(150, size=100)
    np.testing.assert_allclose(masses(ranked(losses)), rankdata(-losses) ** -0.7, rtol=1e-5)


def test_new_transitions_come_first_and_empty_slots_have_no_rank():
    new = add(ranked(SLOTS + 1), SLOTS[[0, 1, 99]], np.array([True, True, False]))
    assert masses(new)[[0, 1, 99]].tolist() == [1, 1, 0]
    np.testing.assert_allclose(masses(rerank(new))[[0, 1, 98, 99]], [1.5**-0.7] * 2 + [3**-0.7, 0])


def test_between_rankings_a_loss_gets_the_rank_that_it_would_have_had():
    losses = jnp.float32([90.5, 0, 95.5, jnp.nan])
    new = update(ranked(SLOTS + 1), SLOTS[[0, 1, 1, 2]], losses)
    np.testing.assert_allclose(masses(new)[:3], np.array([11, 6, 98]) ** -0.7, rtol=1e-5)


@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.slow
def test_the_recipe_ranks_its_replay_as_it_trains(devices):
    config = tiny(recipe="prioritized-dueling-dqn", settings={"devices.count": devices})
    assert (config.replay.priority, config.replay.beta, config.replay.beta_final) == (0.7, 0.5, 1)
    with driven(config, 250) as driver:  # the second ranking has just been made
        priorities = jax.device_get(driver.learner.state.priorities)
    shards = (np.reshape(x, (devices, -1)) for x in (priorities.tree[0], priorities.ranks.bins))
    for found, bins in zip(*shards, strict=True):
        bins, found = bins[found > 0].astype(int), found[found > 0]
        assert len(set(bins)) > 50
        np.testing.assert_allclose(found, rankdata(-bins) ** -0.7, rtol=1e-5)
