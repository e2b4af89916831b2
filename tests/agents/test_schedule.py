import math

import pytest

from distjax import configure
from distjax.agents.schedule import Schedule


def test_epsilon_is_one_through_the_warm_up_and_then_falls():
    schedule = Schedule(configure("dqn"))
    values = [float(schedule.epsilon(steps)) for steps in (0, 50_000, 550_000, 1_050_000, 9e9)]
    assert values == pytest.approx([1, 1, 0.55, 0.1, 0.1])
    assert Schedule(configure("rainbow")).epsilon(0) is None


def test_beta_ends_at_the_horizon_whatever_the_length():
    schedule = Schedule(configure("rainbow", frames="800k", horizon="480k"))
    values = [float(schedule.beta(steps)) for steps in (20_000, 70_000, 120_000, 200_000)]
    assert values == pytest.approx([0.4, 0.7, 1, 1])


def test_the_bonus_decays_from_t_of_two():
    schedule = Schedule(configure("qr-dqn-dltv"))
    assert schedule.bonus(0) == pytest.approx(50 * math.sqrt(math.log(2) / 2))
    assert schedule.bonus(1e4) == pytest.approx(50 * math.sqrt(math.log(1e4) / 1e4))


def test_counts_are_exact_past_32_bits_and_for_fractional_periods():
    assert Schedule(configure("dqn")).updates(2**40 + 50_000) == 2**38
    assert Schedule(configure("dqn", {"replay.steps_per_update": 0.1})).updates(50_003) == 30


@pytest.mark.parametrize("frames", [400_000, 4_000_000])
def test_the_schedules_of_quick_follow_its_length(frames):
    schedule = Schedule(configure("quick", frames=frames))
    config, steps = schedule.config, frames / 4
    halfway = (1 + config.policy.epsilon) / 2
    assert schedule.epsilon(schedule.warmup + steps / 40) == pytest.approx(halfway)
    last = config.optimizer.learning_rate * config.optimizer.decay
    assert schedule.learning_rate(schedule.updates(steps)) == pytest.approx(last, rel=1e-3)
