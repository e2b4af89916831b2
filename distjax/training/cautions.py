"""Settings that are allowed, but that keep an agent from exploring or learning."""

from collections.abc import Collection

from distjax.agents.schedule import Schedule
from distjax.config.build import has_explorer, has_noise
from distjax.config.parts import is_own
from distjax.config.settings import NO_ENV, Config


def cautions(config: Config, given: Collection[str] = ()) -> list[str]:
    """What the user must hear before such a run starts."""
    schedule, steps = Schedule.of(config), config.frames // config.frames_per_step
    optimizer, updates = config.optimizer, schedule.updates(steps)
    has_step_size = not is_own(optimizer.kind)
    found = {
        "the data name no environment that may be opened unasked, so nothing is evaluated: "
        "give one as --env": config.env == NO_ENV and "env" not in given,
        "nothing explores: --policy.epsilon is 0, and there is no noise and no DLTV bonus": not (
            config.policy.epsilon or has_explorer(config) or has_noise(config) or config.data
        ),
        "--frames ends within --replay.warmup, so there will be no update": (
            steps <= schedule.warmup
        ),
        "--replay.steps-per-update is longer than the run, so there will be no update": (
            steps > schedule.warmup and not updates and not config.rollout.steps
        ),
        "--frames ends within the first rollout, so there will be no update": (
            config.rollout.steps and not updates
        ),
        "--target.period is longer than the run, so values will not pass between steps": (
            updates and config.target.gamma and not schedule.target_copies(steps)
        ),
        "--optimizer.learning-rate is 0, so nothing will be learnt": (
            has_step_size and not optimizer.learning_rate
        ),
        f"past --horizon the step size stays at {optimizer.decay:.0%} of the first": (
            has_step_size and optimizer.decay < 1 and schedule.horizon < steps
        ),
        "--network.hidden is 1, which is too narrow to learn with": (config.network.hidden == 1),
        "--network.torso-gradient is 0, so the torso will not learn": (
            not config.network.torso_gradient
        ),
    }
    return [message for message, applies in found.items() if applies]
