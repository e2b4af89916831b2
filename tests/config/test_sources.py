"""Recipes have the values of the code or paper that docs/agents.md names as their source."""

import numpy as np
import pytest

import distjax


def test_double_dqn_is_evaluated_as_in_its_paper():
    assert distjax.configure("double-dqn").eval.epsilon == 0.001


def test_der_has_dopamines_noise_and_importance_weights():
    config = distjax.configure("der")
    assert (config.network.sigma, config.eval.noise) == (0.1, False)
    assert config.replay.beta == config.replay.beta_final == 0.5


def test_btr_weighs_and_evaluates_as_its_authors_do():
    config = distjax.configure("btr")
    assert config.replay.beta == config.replay.beta_final == config.replay.priority
    assert (config.eval.noise, config.eval.epsilon, config.eval.final_episodes) == (False, 0, 100)


def test_btr_takes_as_many_random_actions_as_its_authors_exponential_decay():
    config = distjax.configure("btr", {"network.torso": "mlp"})
    explorer = distjax.make_agent(config, distjax.Spec(shape=(4,), num_actions=2)).explorer
    steps = np.linspace(0, 25e6, 10_000)
    theirs = 0.01 + 0.99 * np.exp(-steps / 2e6)
    assert float(explorer.epsilon(steps).mean()) == pytest.approx(theirs.mean(), rel=0.01)
