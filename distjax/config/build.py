"""From a recipe's name and a user's settings to a checked `Config`."""

from collections.abc import Mapping
from typing import Any

from distjax.config.checks import check_effect, check_mix
from distjax.config.errors import ConfigError, unknown
from distjax.config.folders import data_defaults, find_data, has_begun
from distjax.config.games import find_game
from distjax.config.parts import HEADS, is_own
from distjax.config.recipes import (
    EPSILON_OUTSIDE_ATARI,
    OUTSIDE_ATARI,
    RECIPES,
    SCALAR_OUTSIDE_ATARI,
)
from distjax.config.settings import NO_ENV, Config
from distjax.config.values import SETTINGS, flatten, get, parse, replace, with_chosen


def configure(recipe: str, settings: Mapping[str, Any] | None = None, /, **more: Any) -> Config:
    """A recipe's configuration for an environment, with any settings changed.

    Settings have the names of the flags, dotted or nested, and take values or text.

    >>> config = configure("rainbow", {"replay.capacity": "100k"}, env="ALE/Pong-v5", frames="2M")
    >>> config.replay.capacity, config.frames, config.env, config.environment.protocol
    (100000, 2000000, 'Pong', 'sticky')
    >>> configure("rainbow", env="CartPole-v1", head={"kind": "implicit"}).head.kind
    'implicit'
    """
    given = flatten(settings or {}) | flatten(more)
    config = unchecked(recipe, given)
    # A run that has begun keeps the defaults in its folder, and `train` checks it with those.
    if not has_begun(config):
        check_mix(config)
        check_effect(config, given)
    return config


def unchecked(recipe: str, given: Mapping[str, Any]) -> Config:
    """The recipe with these settings, by dotted path, whether or not they go together."""
    name = recipe.strip().lower().replace("_", "-").replace("prioritised", "prioritized")
    if name not in RECIPES:
        raise unknown("recipe", recipe, RECIPES)
    config = replace(Config(recipe=name), RECIPES[name].settings)
    from_data: dict[str, Any] = {}
    if data := parse("data", given.get("data")):
        given = {**given, "data": find_data(data)}
        from_data = data_defaults(given["data"], given.get("env"))
    atari = find_game(parse("env", {"env": config.env, **from_data, **given}["env"])) is not None
    config = replace(config, _exploration(config, replace(config, given)))
    if not atari:
        epsilon = EPSILON_OUTSIDE_ATARI if config.policy.epsilon else 0
        config = replace(config, OUTSIDE_ATARI | {"policy.epsilon": epsilon})
        if parse("head.kind", given.get("head.kind", config.head.kind)) == "scalar":
            config = replace(config, SCALAR_OUTSIDE_ATARI)
    config = normalised(with_chosen(replace(config, {**from_data, **given}), given))
    if "environment.protocol" in given and config.environment.protocol != parse(
        "environment.protocol", given["environment.protocol"]
    ):
        raise ConfigError(f"{given['env']} means sticky actions; write {config.env} for classic")
    return config


def _exploration(recipe: Config, asked: Config) -> dict[str, Any]:
    """Another explorer replaces ε-greedy, which comes back if noise or DLTV is switched off."""
    if has_explorer(asked):
        return {"policy.epsilon": 0}
    if recipe.policy.epsilon or has_noise(asked):
        return {}
    base = RECIPES["rainbow-no-noisy" if has_noise(recipe) else "qr-dqn"]
    fallback = replace(Config(), base.settings)
    paths = "policy.epsilon", "policy.epsilon_steps", "eval.epsilon"
    return {path: get(fallback, path) for path in paths}


def has_explorer(config: Config) -> bool:
    """Whether an explorer other than ε-greedy chooses the actions."""
    return bool(config.policy.dltv) or config.policy.explorer != "epsilon-greedy"


def has_noise(config: Config) -> bool:
    """Whether noisy layers explore."""
    noise = config.network.noise
    return noise == "independent" or (noise == "factorised" and config.network.sigma > 0)


def normalised(config: Config) -> Config:
    """`config` with each value in its type and range, and its game spelt one way."""
    config = replace(config, {path: get(config, path) for path in SETTINGS})
    if found := find_game(config.env):
        game, sticky = found
        protocol = "sticky" if sticky else config.environment.protocol
        config = replace(config, {"env": game, "environment.protocol": protocol})
    return replace(config, {"env": NO_ENV}) if config.env.lower() == NO_ENV else config


def checked(config: Config) -> Config:
    """`normalised(config)`, after every check that needs no environment."""
    check_mix(config := normalised(config))
    return config


def with_head_sizes(config: Config) -> Config:
    """Fills in the sizes of a built-in head, and Atari's support, if they were left open."""
    if is_own(config.head.kind):
        return config
    atari = find_game(config.env) is not None
    sizes = {name: pair[not atari] for name, pair in HEADS[config.head.kind].defaults.items()}
    if config.head.kind == "categorical" and atari and config.environment.clip_rewards:
        sizes |= {"v_min": -10, "v_max": 10}
    return fill_head(config, sizes)


def fill_head(config: Config, defaults: Mapping[str, Any]) -> Config:
    """Gives these values to those of the head's settings that are still None."""
    missing = {name: x for name, x in defaults.items() if getattr(config.head, name) is None}
    return replace(config, {"head": missing})
