"""From a recipe's name and a user's settings to a checked `Config`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distjax.config.checks import check_effect, check_mix
from distjax.config.errors import ConfigError, unknown
from distjax.config.folders import data_defaults, find_data, has_begun, init_defaults
from distjax.config.games import find_game
from distjax.config.parts import HEADS, base_name, is_own
from distjax.config.recipes import (
    EPSILON_OUTSIDE_ATARI,
    LARGE_IMAGES,
    ONE_STEP,
    OUTSIDE_ATARI,
    RECIPES,
    SMALL_GRIDS,
    WITHOUT_REPLAY,
)
from distjax.config.risk import EPISODE_CVAR, parse_risk
from distjax.config.settings import NO_ENV, Config
from distjax.config.spec import SMALLEST_LARGE_IMAGE, Spec
from distjax.config.values import (
    SETTINGS,
    chosen,
    flatten,
    get,
    merged,
    parse,
    replace,
    with_chosen,
)


def configure(recipe: str, settings: Mapping[str, Any] | None = None, /, **more: Any) -> Config:
    """A recipe's configuration for an environment, with any settings changed.

    Settings have the names of the flags, dotted or nested, and take values or text.

    >>> config = configure("rainbow", {"replay.capacity": "100k"}, env="ALE/Pong-v5", frames="2M")
    >>> config.replay.capacity, config.frames, config.env, config.environment.protocol
    (100000, 2000000, 'Pong', 'sticky')
    >>> configure("rainbow", env="CartPole-v1", head={"kind": "implicit"}).head.kind
    'implicit'
    """
    given = merged(flatten(settings or {}), flatten(more))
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
        random_actions = EPSILON_OUTSIDE_ATARI if config.policy.epsilon else {}
        elsewhere = OUTSIDE_ATARI | random_actions | RECIPES[name].outside_atari
        config = replace(config, elsewhere | ({} if random_actions else {"policy.epsilon": 0}))
    config = replace(config, _suiting_the_parts(replace(config, {**from_data, **given}), atari))
    if "target.n" in given:
        config = replace(config, {"target.cut": None})
    if init := parse("init", given.get("init")):
        given = {**given, "init": Path(init).expanduser().resolve()}
        inherited = init_defaults(given["init"])
        if replace(config, given).head.kind == "categorical":  # its support decides
            inherited.pop("network.normalise_returns", None)
        config = replace(config, inherited)
    config = normalised(with_chosen(replace(config, {**from_data, **given}), given))
    if "environment.protocol" in given and config.environment.protocol != parse(
        "environment.protocol", given["environment.protocol"]
    ):
        raise ConfigError(f"{given['env']} means sticky actions; write {config.env} for classic")
    return config


def _suiting_the_parts(asked: Config, atari: bool) -> dict[str, Any]:
    """The defaults that depend on other settings."""
    head, found = asked.head, dict[str, Any]()
    if not atari and head.kind == "scalar":
        found["head.kappa"] = None
    elif head.kind != "scalar" and asked.head.kappa is None and not is_own(head.kind):
        found["head.kappa"] = 0  # in place of a recipe's squared error
    if not atari and (
        asked.policy.dltv or base_name(asked.policy.explorer) in ("dltv", "thompson")
    ):
        # An action that was never tried has no spread to speak of, once returns are normalised.
        found["policy.random_warmup"] = True
    if asked.rollout.steps:
        found |= WITHOUT_REPLAY
    if head.kind == "categorical":
        has_support = None not in (head.v_min, head.v_max)
        papers_support = atari and asked.environment.clip_rewards
        found["network.normalise_returns"] = not (has_support or papers_support)
    if is_own(head.kind):  # its outputs may already be in the user's units
        found["network.normalise_returns"] = False
    if is_own(asked.network.torso):  # it takes one array
        found["environment.flatten"] = True
    if not asked.network.normalise_observations:
        found["environment.keep_normalisers"] = True
    if asked.objective.terms == ("cql",) and not (asked.data or atari):
        found["objective.terms"] = "cql(weight=0.1)"  # or it would cling to its own first play
    if asked.data and not atari:  # the later steps of a return were another policy's
        found |= ONE_STEP
    if parse_risk(asked.policy.risk)[0] == EPISODE_CVAR:
        # The later steps of an n-step return were chosen for another threshold.
        found |= {"network.threshold_input": True} | ONE_STEP
    return found


def with_image_defaults(config: Config, spec: Spec) -> Config:
    """Outside Atari, suits the settings that were left open to the images in the observation."""
    sides = [min(part.image_size) for part in spec.inputs if part.kind == "image"]
    if not sides or find_game(config.env):
        return config
    recipe = RECIPES[config.recipe]
    defaults = SMALL_GRIDS | recipe.on_images | recipe.on_grids
    if max(sides) >= SMALLEST_LARGE_IMAGE:
        defaults = LARGE_IMAGES | recipe.on_images
    given = chosen(config) | ({"network.hidden"} if config.init else set())
    settled = set() if config.policy.epsilon else {"policy.epsilon"}  # another explorer is in use
    if config.init or len(sides) < len(spec.inputs):  # a vector beside the images has any units
        settled.add("network.normalise_observations")
    config = replace(config, {k: x for k, x in defaults.items() if k not in given | settled})
    return with_chosen(config, given)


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
    if config.head.kind == "categorical" and atari and not config.network.normalise_returns:
        sizes |= {"v_min": -10, "v_max": 10} if config.environment.clip_rewards else {}
    missing = {name: x for name, x in sizes.items() if getattr(config.head, name) is None}
    return replace(config, {"head": missing})
