"""From a configuration to the runs that it stands for, with every default resolved. No JAX."""

import dataclasses
from typing import NamedTuple

from distjax.config.build import checked, fill_head, with_head_sizes
from distjax.config.checks import check_mix
from distjax.config.errors import ConfigError
from distjax.config.settings import MAX_COUNT, Config
from distjax.config.spec import Spec
from distjax.config.values import replace
from distjax.envs import describe, return_bounds
from distjax.training import claim
from distjax.training.run import Run


class Resolved(NamedTuple):
    """Settings with nothing left open, their environment, and what the user should be told."""

    config: Config
    spec: Spec
    note: str | None


class Job(NamedTuple):
    """One seed's run."""

    config: Config
    spec: Spec
    note: str | None
    run: Run


def resolve(config: Config) -> Resolved:
    """Fills in what depends on the environment: its back end, its cap, a categorical support."""
    config = with_head_sizes(checked(config))
    description = describe(config.env, config.environment)
    config = dataclasses.replace(
        config,
        env=description.env,
        environment=description.settings,
        horizon=config.horizon or config.frames,
        name=config.name or config.recipe,
    )
    bounds = return_bounds(description, config.target.gamma)
    if config.head.kind == "categorical" and bounds:
        config = fill_head(config, {"v_min": bounds[0], "v_max": bounds[1]})
    check_mix(config)
    most = MAX_COUNT * config.environment.count * config.frames_per_step
    if config.frames > most:
        raise ConfigError(f"--frames can be at most {most:,} with this --environment.count")
    return Resolved(config, description.spec, description.note)


def plan(config: Config) -> list[Job]:
    """Checks each seed's settings against its folder, and writes nothing."""
    jobs = []
    for member in claim.seed_configs(checked(config)):
        assert member.out is not None
        run = Run(member.out)
        earlier = claim.earlier_config(run)
        resolved = resolve(member if earlier is None else _as_first_launched(member, earlier))
        if earlier is not None:
            claim.check_same_run(resolved.config, resolved.spec, run)
        jobs.append(Job(*resolved, Run(run.path)))
    return jobs


def _as_first_launched(config: Config, earlier: Config) -> Config:
    """What was left to a default stays as the first launch settled it."""
    kept = {"horizon": config.horizon or earlier.horizon, "name": config.name or earlier.name}
    if config.environment.backend == "auto" and config.env == earlier.env:
        kept["environment.backend"] = earlier.environment.backend
    return replace(config, kept)
