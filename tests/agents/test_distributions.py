"""Each head, trained through the real loop and replay, learns the distribution of theory."""

import numpy as np
import pytest

import distjax
from tests.toys import SKEWED, TWO_PEAKED

pytestmark = pytest.mark.slow
GAMMA = 0.5
TRUTH = [
    (1 + GAMMA * np.array(SKEWED[0]), SKEWED[1]),
    SKEWED,
    (-1 + GAMMA * np.array(TWO_PEAKED[0]), TWO_PEAKED[1]),
    TWO_PEAKED,
]
SHORT = {"frames": "24k", "environment.count": 32, "eval.period": 0, "eval.final_episodes": 1}
KNOWN = SHORT | {
    "env": "tests.toys:Known-v0",
    "target.gamma": GAMMA,
    "policy.epsilon": 1,
    "optimizer.learning_rate": 5e-3,
}
# Every probability is a multiple of 1/8 and every return of 1/2, so these heads can be exact.
# FQF's fractions keep moving about a jump, which costs it some atoms.
HEADS = {
    "categorical": {"atoms": 17, "v_min": -4, "v_max": 4},
    "quantile": {"atoms": 8, "kappa": 0},
    "non-crossing": {"atoms": 8, "kappa": 0},
    "implicit": {"kappa": 0, "samples": 16, "policy_samples": 32},
    "fqf": {"atoms": 16, "kappa": 0},
}
TOLERANCE = 0.15


def learnt(folder, head, settings=None):
    config = distjax.configure("dqn", KNOWN | (settings or {}), head=head, out=folder)
    return distjax.load(distjax.train(config, quiet=True)).distribution(np.arange(4))


def worst_distance(distribution):
    locations, weights = distribution
    return max(
        distjax.wasserstein(locations[state, action], values, 1, weights[state, action], chances)
        for state, (values, chances) in enumerate(TRUTH)
        for action in range(2)
    )


@pytest.mark.parametrize("kind", HEADS)
def test_the_distribution_converges(tmp_path, kind):
    assert worst_distance(learnt(tmp_path, {"kind": kind} | HEADS[kind])) < TOLERANCE


def test_the_scalar_head_learns_the_mean(tmp_path):
    values = learnt(tmp_path, {"kind": "scalar"}).mean()
    means = [[np.dot(*truth)] * 2 for truth in TRUTH]
    np.testing.assert_allclose(values, means, atol=TOLERANCE)


def test_importance_weights_undo_the_bias_of_priorities(tmp_path):
    settings = {"replay.priority": 0.5, "replay.beta": 1, "target.n": 2, "network.dueling": True}
    head = {"kind": "categorical"} | HEADS["categorical"]
    assert worst_distance(learnt(tmp_path, head, settings)) < TOLERANCE


def test_a_dropped_discount_would_be_noticed(tmp_path):
    head = {"kind": "quantile"} | HEADS["quantile"]
    assert worst_distance(learnt(tmp_path, head, {"target.gamma": 1})) > 4 * TOLERANCE


def test_flipped_taus_would_be_noticed(tmp_path):
    head = {"kind": "non-crossing", "loss": "tests.toys:flipped_tau_loss", "atoms": 8}
    assert worst_distance(learnt(tmp_path, head)) > 4 * TOLERANCE


@pytest.mark.parametrize("kind", HEADS)
def test_cvar_takes_the_safe_arm_and_neutrality_the_risky_one(tmp_path, kind):
    settings = SHORT | {"frames": "8k", "policy.risk": "cvar:0.25", "policy.epsilon_steps": 4000}
    head = {"kind": kind} | HEADS[kind]
    config = distjax.configure("dqn", settings, env="tests.toys:Arms-v0", head=head, out=tmp_path)
    run = distjax.train(config, quiet=True)
    # Half of the environments act without the risk measure.
    assert 0.45 < np.mean([row["score"] == 1 for row in run.episodes()[-512:]]) < 0.55
    assert distjax.load(run).act([0]).item() == 0
    assert distjax.load(run, {"policy.risk": "neutral"}).act([0]).item() == 1


def test_fqf_moves_its_fractions_to_a_tail_that_equal_ones_cannot_see(tmp_path):
    """An eighth of SKEWED is at 4. The last of three equal atoms is its 5/6 quantile, 1."""

    def last_atom(rate):
        head = {"kind": "fqf", "atoms": 3, "kappa": 0, "fraction_rate": rate}
        return [float(x[1, 0, -1]) for x in learnt(tmp_path / str(rate), head)]

    assert last_atom(0) == pytest.approx([1, 1 / 3], abs=0.1)
    assert last_atom(3e-5) == pytest.approx([4, 1 / 8], abs=0.1)
