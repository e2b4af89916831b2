"""Environments as objects and factories, their arguments, masks, wrappers and workers."""

import functools
import os
import subprocess
import sys
import threading

import gymnasium as gym
import numpy as np
import pytest

import distjax
from distjax.cli.parsing import Parser, add_settings, given_settings
from distjax.config.environment import Kwargs
from distjax.config.folders import seed_folders
from distjax.config.values import from_json, to_json
from distjax.envs import open_stream
from distjax.envs.gym.masks import legal_actions
from distjax.envs.stream import joined
from distjax.sweeps.file import read_sweep
from distjax.training.plan import resolve
from tests import own_envs
from tests.own_envs import Signal


def resolved(env, **settings):
    return resolve(distjax.configure("quick", env=env, environment=settings))


def played(env, steps=12, seeds=(1, 2, 3), **settings):
    config = resolved(env, **settings).config
    with open_stream(config.env, config.environment, seeds) as stream:
        found, infos = [stream.reset()], []
        for _ in range(steps):
            stream.send([0] * len(seeds))
            found.append(stream.recv())
            infos += stream.final_infos.items()
    return joined(found), infos


@pytest.mark.parametrize(
    ("env", "kwargs", "name"),
    [
        (Signal, {"unit": 7}, "tests.own_envs_Signal"),
        ("tests.own_envs:Signal", "unit=7", "tests.own_envs_Signal"),
        (Signal(7), {}, "Signal"),
        (functools.partial(Signal, 7), {}, "Signal"),
        (lambda: Signal(7), {}, "lambda"),
    ],
    ids=["class", "name", "instance", "partial", "lambda"],
)
def test_every_form_plays_the_same(env, kwargs, name):
    (steps, _), (plain, _) = played(env, kwargs=kwargs), played(Signal)
    np.testing.assert_array_equal(steps.frame, plain.frame)
    np.testing.assert_array_equal(steps.reward, 7 * plain.reward)
    assert seed_folders(distjax.configure("quick", env=env))[0].name == f"quick-{name}-seed0"


def test_a_factory_keeps_its_wrappers_and_an_instance_is_left_alone():
    assert played("tests.own_envs:make_signal", 4, [1])[0].truncated.tolist() == [0, 0, 0, 0, 1]
    original = gym.make("CartPole-v1", max_episode_steps=2)
    assert played(original, 2, [1])[0].truncated[-1]
    assert original.unwrapped.state is None


def test_copies_of_an_instance_do_not_share_its_random_draws():
    class Private(Signal):
        def observe(self):
            return self.generator.random(4)

    original = Private()
    original.generator = np.random.default_rng()
    (first, _), (again, _) = played(original, 0), played(original, 0)
    assert len(np.unique(first.frame, axis=0)) == 3
    np.testing.assert_array_equal(first.frame, again.frame)


def test_what_cannot_make_several_environments_is_refused():
    one, locked = Signal(), Signal()
    locked.lock = threading.Lock()
    for env, message in [
        (lambda: one, "returns the same environment each time"),
        (locked, "cannot be copied .* pass a function"),
        (lambda: 3, "must return one gymnasium.Env"),
        (gym.make_vec("CartPole-v1", 2), "not a vector environment"),
        ("<__main__:Mine>", "given as an object"),
    ]:
        with pytest.raises(distjax.ConfigError, match=message):
            played(env)
    with pytest.raises(distjax.ConfigError, match="unexpected keyword argument 'units'"):
        played(Signal, kwargs="units=2")
    with pytest.raises(distjax.ConfigError, match="made already"):
        played(one, kwargs="unit=2")


@pytest.mark.parametrize(
    "typed",
    [
        ["--environment.kwargs", "Size=8, slippery=False, map='8x8'"],
        ["--environment.kwargs", "map=8x8 slippery=false Size=8"],
        ["--environment.kwargs", '{"Size": 8, "slippery": false, "map": "8x8"}'],
        ["--environment.kwargs", "{'Size': 8, 'slippery': False}", "--environment.kwargs=map=8x8"],
        [
            "--environment.kwargs.Size",
            "8",
            "--environment.kwargs.slippery=false",
            "--environment.kwargs.map",
            "8x8",
        ],
    ],
)
def test_arguments_as_people_type_them(typed):
    parser = Parser()
    add_settings(parser)
    config = distjax.configure("quick", given_settings(parser.parse_args(typed)), env="cartpole")
    assert config.environment.kwargs == {"Size": 8, "slippery": False, "map": "8x8"}
    assert from_json(to_json(config)) == config


@pytest.mark.parametrize(
    "bad", ["8", "a=1, a=2", "a=open('x')", "a:1", {"a": np.ones(2)}, {"a b": 1}]
)
def test_arguments_that_are_not_named_literals_are_refused(bad):
    with pytest.raises(distjax.ConfigError, match=r"--environment\.kwargs"):
        Kwargs.parse(bad)


def test_arguments_and_depths_are_swept(tmp_path):
    (tmp_path / "s.toml").write_text(
        'recipes = "quick"\nenvs = "tests.own_envs:Signal"\n[settings]\n'
        "environment.kwargs = { unit = [1, 2], gain = 3 }\nnetwork.hidden = [8, [8, 4]]\n"
    )
    variants = read_sweep(tmp_path / "s.toml", {"environment.kwargs": "offset=5"}).variants
    assert variants[-1].name == "quick network.hidden=8,4 environment.kwargs.unit=2"
    last = distjax.configure("quick", variants[-1].settings, env=Signal)
    assert (len(variants), last.network.hidden) == (4, (8, 4))
    assert last.environment.kwargs == {"unit": 2, "gain": 3, "offset": 5}


def test_a_multi_discrete_mask_in_each_form():
    spec = distjax.Spec((), 6, action_ranges=((0, 2), (0, 3)))
    table = np.array([[0, 0, 0], [1, 0, 1]])
    for mask in ([0, 1, 1, 0, 1], (np.int8([0, 1]), np.int8([1, 0, 1])), table, table.ravel()):
        assert legal_actions(mask, spec).tolist() == table.ravel().tolist()
    assert spec.env_action(np.array([3, 5]), np.stack).tolist() == [[1, 0], [1, 2]]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (lambda time: [1, 1], "not 3 zeros and ones"),
        (lambda time: [0, -np.inf, 0], "not 3 zeros and ones"),
        (lambda time: [time < 5] * 3, "at step 5 .* no legal action"),
        (lambda time: None if time < 5 else [1, 1, 0], "at step 5 .* --environment.masks on"),
    ],
)
def test_a_bad_mask_is_named(mask, message):
    class Mine(Signal):
        def info(self):
            return {"action_mask": mask(self.time)}

    with pytest.raises(distjax.DistjaxError, match=message):
        played(Mine)


def test_too_many_combinations_are_refused():
    env = Signal()
    env.action_space = gym.spaces.MultiDiscrete([10] * 30)
    with pytest.raises(distjax.ConfigError, match="combinations of actions, and at most 4,096"):
        resolved(env)


def test_running_normalisers_are_taken_off():
    def wrapped():
        inner = gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(Signal(5)))
        return gym.wrappers.TimeLimit(inner, 99)

    np.testing.assert_equal(played(wrapped)[0], played(Signal(5))[0])
    assert (
        "without its NormalizeReward and NormalizeObservation" in resolved(wrapped).description.note
    )
    assert played(wrapped, keep_normalisers=True)[0].reward.max() != 5
    with pytest.raises(distjax.ConfigError, match="ClipReward relies on it"):
        resolved(lambda: gym.wrappers.ClipReward(wrapped(), -1, 1))


@pytest.mark.parametrize(
    ("env", "kinds"),
    [("MiniGrid-Empty-5x5-v0", ["image", "vector"]), ("MinAtar/Breakout-v1", ["image"])],
)
def test_the_usual_suites_need_no_import(env, kinds):
    assert [part.kind for part in resolved(env).spec.inputs] == kinds


def test_a_users_own_entry_for_ales_ram_is_an_environment(register):
    name = register("ale_py.env:AtariEnv", game="breakout", obs_type="ram")
    assert resolved(name).spec.shape == (128,)


def test_workers_play_what_one_process_does():
    (here, infos), (there, their_infos) = (played(own_envs.Reporting, workers=n) for n in (0, 2))
    np.testing.assert_equal(here, there)
    assert [(env, x["hits"]) for env, x in infos] == [(env, x["hits"]) for env, x in their_infos]
    assert len({info["by/pid"] for _, info in their_infos} - {os.getpid()}) == 2
    with pytest.raises(RuntimeError, match="KeyError: 'the sixth step'") as error:
        played(own_envs.Breaking, workers=2)
    assert "own_envs.py" in str(error.value.__cause__)


def test_a_slow_environment_in_a_script_without_a_guard_gets_workers(tmp_path):
    (tmp_path / "script.py").write_text(
        "import distjax, distjax.envs.gym.trial as trial, distjax.envs as envs, tests.own_envs\n"
        "trial.usable_cores = lambda: 2\n"
        "class Mine(tests.own_envs.Signal): pass\n"
        "config = distjax.configure('quick', env=Mine(seconds=0.002))\n"
        "found = envs.describe(config.env, config.environment)\n"
        "with envs.open_stream(found.env, found.settings, [1, 2, 3]) as stream:\n"
        "    print(found.settings.workers, stream.reset().frame.shape)\n"
    )
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path) == b"2 (3, 4)\n"
