import dataclasses

import pytest

from distjax.config import RECIPES, ConfigError, configure
from distjax.config.build import checked, with_head_sizes
from distjax.config.values import SETTINGS, from_json, get, to_json


def test_rainbow_has_the_papers_settings():
    config = with_head_sizes(configure("rainbow"))
    assert config.replay.warmup * config.frames_per_step == 80_000
    assert config.target.period * config.frames_per_step == 32_000
    assert (config.optimizer.learning_rate, config.optimizer.eps) == (6.25e-5, 1.5e-4)
    assert (config.policy.epsilon, config.network.sigma, config.target.n) == (0, 0.5, 3)
    assert (config.replay.priority, config.replay.beta, config.replay.beta_final) == (0.5, 0.4, 1)
    assert (config.head.v_min, config.head.v_max) == (-10, 10)
    assert (config.head.atoms, config.replay.batch, config.replay.capacity) == (51, 32, 1_000_000)


@pytest.mark.parametrize(
    ("ablation", "changed"),
    [
        ("double", "target.double"),
        ("priority", "replay.priority"),
        ("dueling", "network.dueling"),
        ("multi-step", "target.n"),
        ("distribution", "head.kind"),
    ],
)
def test_an_ablation_changes_one_part(ablation, changed):
    whole, ablated = configure("rainbow"), configure(f"rainbow-no-{ablation}")
    assert [path for path in SETTINGS if get(whole, path) != get(ablated, path)] == [changed]


@pytest.mark.parametrize("recipe", RECIPES)
def test_settings_survive_json(recipe):
    config = configure(recipe, {"checkpoint.snapshots": "1k, 0.2M"})
    assert from_json(to_json(config)) == config


@pytest.mark.parametrize("text", ["2M", "2m", "2e6", "2_000_000", "2,000,000", "2000k", 2e6])
def test_counts_as_people_type_them(text):
    assert configure("dqn", frames=text).frames == 2_000_000


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("1,000,000", (10**6,)),
        ("1M,2M", (10**6, 2 * 10**6)),
        ("800,1600 5,000, 9", (9, 800, 1600, 5000)),
    ],
)
def test_lists_of_counts(text, counts):
    assert configure("dqn", {"checkpoint.snapshots": text}).checkpoint.snapshots == counts


def test_dltv_takes_the_place_of_epsilon_unless_both_are_asked_for():
    assert configure("qr-dqn", {"policy.dltv": 50}).policy.epsilon == 0
    assert configure("qr-dqn", {"policy.dltv": 50, "policy.epsilon": 0.1}).policy.epsilon == 0.1


@pytest.mark.parametrize(
    ("recipe", "settings", "like"),
    [
        ("rainbow", {"network.noise": "none"}, "rainbow-no-noisy"),
        ("rainbow", {"network.sigma": 0}, "rainbow-no-noisy"),
        ("qr-dqn-dltv", {"policy.dltv": 0}, "qr-dqn"),
    ],
)
@pytest.mark.parametrize("env", ["Pong", "CartPole-v1"])
def test_epsilon_comes_back_when_the_other_exploration_is_off(recipe, settings, like, env):
    policy = configure(recipe, settings, env=env).policy
    assert policy == configure(like, env=env).policy
    assert policy.epsilon > 0
    assert configure(recipe, settings | {"policy.epsilon": 0}, env=env).policy.epsilon == 0


def test_dotted_nested_and_hyphenated_keys_agree():
    dotted = configure("c51", {"head.v-min": "-3", "target.double": "yes"})
    assert dotted == configure("C51", head={"v_min": -3}, target={"double": True})
    assert (dotted.head.v_min, dotted.target.double) == (-3, True)


def test_rewards_are_clipped_on_atari_only():
    assert configure("dqn", env="ms_pacman").environment.clip_rewards
    assert not configure("dqn", env="CartPole-v1").environment.clip_rewards


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        ("rainbwo", {}, "did you mean rainbow"),
        ("dqn", {"replay.capacty": 5}, "did you mean replay.capacity"),
        ("dqn", {"gamma": 0.9}, "did you mean target.gamma"),
        ("dqn", {"target.gamma": 1.5}, "--target.gamma takes a number from 0 to 1"),
        ("dqn", {"target.gamma": "nan"}, "takes a number"),
        ("dqn", {"target.gamma": "0,990"}, "takes a number"),
        ("dqn", {"frames": "1.5"}, "whole number"),
        ("dqn", {"frames": "1e999"}, "from 1 to 1,000,000,000,000,000"),
        ("dqn", {"frames": True}, "whole number"),
        ("dqn", {"checkpoint.snapshots": "250,500"}, "one count or several"),
        ("dqn", {"devices.hosts": 2, "devices.count": 2, "devices.coordinator": "a"}, "host:port"),
        ("dqn", {"seed": -1}, "--seed takes a whole number .* from 0"),
        ("dqn", {"target.double": "maybe"}, "true or false"),
        ("dqn", {"head.kind": "quantil"}, "did you mean quantile"),
        ("dqn", {"policy.risk": "cvar:0.1"}, "scalar head has none"),
        ("dqn", {"policy.dltv": 50}, "scalar head has none"),
        ("dqn", {"head.atoms": 51}, "no meaning for a scalar head"),
        ("qr-dqn", {"head.v_max": 5}, "no meaning for a quantile head"),
        ("qr-dqn", {"policy.risk": "cvar:2"}, "η from"),
        ("qr-dqn", {"policy.dltv_in_target": True}, "needs --policy.dltv"),
        ("iqn", {"policy.dltv": 1, "policy.risk": "wang:1"}, "cannot go with"),
        ("c51", {"head.v_min": 3, "head.v_max": 3}, "must be below"),
        ("c51", {"head.atoms": 1}, "2 or more"),
        ("double-dqn", {"network.dueling": True}, "shared-bias"),
        ("dqn", {"optimizer.kind": "a:b", "optimizer.learning_rate": 1}, "no effect"),
        ("dqn", {"devices.count": 3}, "multiple of --devices.count"),
        ("dqn", {"env": "CartPole-v1", "environment.protocol": "sticky"}, "for Atari"),
        ("dqn", {"env": "ALE/Pong-v5", "environment.protocol": "classic"}, "means sticky"),
    ],
)
def test_refusals_name_the_cause(recipe, settings, message):
    with pytest.raises(ConfigError, match=message):
        configure(recipe, settings)


def test_a_config_built_by_hand_is_checked_too():
    with pytest.raises(ConfigError, match="--frames"):
        checked(dataclasses.replace(configure("dqn"), frames=0))
