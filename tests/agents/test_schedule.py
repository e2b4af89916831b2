import math

import pytest

import distjax
from distjax import configure
from distjax.agents.schedule import Schedule
from distjax.training.learner import Learner

ATARI = distjax.Spec((84, 84), 4, "image", "uint8", stack=4)


def agent(recipe, **settings):
    return distjax.make_agent(configure(recipe, **settings), ATARI)


def test_epsilon_is_one_through_the_warm_up_and_then_falls():
    epsilon = agent("dqn").explorer.epsilon
    values = [float(epsilon(steps)) for steps in (0, 50_000, 550_000, 1_050_000, 9e9)]
    assert values == pytest.approx([1, 1, 0.55, 0.1, 0.1])
    assert agent("rainbow").explorer.epsilon(0) == 0


def test_beta_ends_at_the_horizon_whatever_the_length():
    config = configure("rainbow", {"network.torso": "mlp"}, frames="800k", horizon="480k")
    beta = Learner(config, distjax.Spec((4,), 2)).step.beta
    values = [float(beta(steps)) for steps in (20_000, 70_000, 120_000, 200_000)]
    assert values == pytest.approx([0.4, 0.7, 1, 1])


def test_the_bonus_decays_from_t_of_two():
    dltv = agent("qr-dqn-dltv").explorer.otherwise
    spread = distjax.Distribution.uniform([0, 0, 2 * math.sqrt(1.5)])  # σ₊² is 1
    assert dltv.bonus(spread, 0) == pytest.approx(50 * math.sqrt(math.log(2) / 2))
    assert dltv.bonus(spread, 1e4) == pytest.approx(50 * math.sqrt(math.log(1e4) / 1e4))


def test_counts_are_exact_past_32_bits_and_for_fractional_periods():
    assert Schedule.of(configure("dqn")).updates(2**40 + 50_000) == 2**38
    assert Schedule.of(configure("dqn", {"replay.steps_per_update": 0.1})).updates(50_003) == 30


@pytest.mark.parametrize("frames", [400_000, 4_000_000])
def test_the_schedules_of_quick_follow_its_length(frames):
    config, quick = configure("quick", frames=frames), agent("quick", frames=frames)
    schedule, steps = Schedule.of(config), frames // 4
    halfway = (1 + config.policy.epsilon) / 2
    assert quick.explorer.epsilon(schedule.warmup + steps / 40) == pytest.approx(halfway)
    last = config.optimizer.learning_rate * config.optimizer.decay
    assert quick.optimizer.learning_rate(schedule.updates(steps)) == pytest.approx(last, rel=1e-3)
