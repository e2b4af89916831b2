"""A stored result is returned only for the same experiment, and the same command resumes it."""

import functools
import importlib
import json
import shutil
import sys
import warnings
from pathlib import Path

import flax.linen as nn
import gymnasium
import jax
import numpy as np
import optax
import pytest

import distjax
from distjax.config import build
from distjax.runs.record import write_record
from distjax.training.plan import plan
from tests import toys
from tests.helpers import agents_in, contents, register, small, tiny


def scaled_loss(prediction, target, scale):
    return scale * (prediction.raw[:, 0] - target.mean()) ** 2


def loss_with_weights(weights):
    return lambda prediction, target: scaled_loss(prediction, target, weights[400:404])


def loss_with_gradient_through(hold):
    return lambda p, target: scaled_loss(p, target, 1 + hold(p.raw[:, 0]) ** 2)


class Torso(nn.Module):
    activation: object

    @nn.compact
    def __call__(self, x):
        return self.activation(nn.Dense(3)(x.reshape(len(x), -1)))


class Stretched(distjax.Head):
    outputs = 1

    def __init__(self, stretch):
        self.stretch = stretch

    def distribution(self, raw):
        return distjax.Distribution.uniform(self.stretch * raw)

    def loss(self, prediction, target):
        return (prediction.distribution.mean() - target.mean()) ** 2


@pytest.mark.parametrize(
    ("path", "make", "first", "second"),
    [
        ("optimizer.kind", lambda rule: rule(1e-3), optax.adam, optax.sgd),
        ("optimizer.kind", lambda n: optax.sgd(optax.linear_schedule(0.1, 0, n)), 10**6, 10**7),
        ("head.loss", lambda scale: functools.partial(scaled_loss, scale=scale), 1, 2),
        ("head.loss", lambda at: loss_with_weights(np.arange(2000.0) == at), 401, 402),
        ("head.loss", loss_with_gradient_through, jax.lax.stop_gradient, lambda x: x),
        ("network.torso", Torso, nn.relu, nn.tanh),
        ("head.kind", Stretched, 1.0, 2.0),
    ],
)
@pytest.mark.slow
def test_a_part_is_known_by_what_it_computes(tmp_path, path, make, first, second):
    distjax.train(small(tmp_path, settings={path: make(first)}))
    before = contents(tmp_path)
    assert distjax.train(small(tmp_path, settings={path: make(first)})).progress().finished
    with pytest.raises(distjax.ConfigError, match=f"code or arguments of --{path}"):
        distjax.train(small(tmp_path, settings={path: make(second)}), quiet=True)
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_a_report_pools_only_seeds_with_the_same_code(tmp_path):
    for seed, rate in enumerate([0.01, 0.01, 0.02]):
        distjax.train(
            small(tmp_path / f"{seed}", settings={"optimizer.kind": optax.sgd(rate)}, seed=seed)
        )
    agents = agents_in(tmp_path)
    assert len(agents) == 2
    assert all("optimizer.kind code=" in agent for agent in agents)


def test_loading_with_another_torso_is_not_silent(tmp_path):
    run = distjax.train(small(tmp_path, settings={"network.torso": Torso(nn.relu)}))
    with warnings.catch_warnings(action="error", category=UserWarning):
        distjax.load(run, {"network.torso": Torso(nn.relu)})
    with pytest.warns(UserWarning, match=r"--network\.torso cannot be shown to compute"):
        distjax.load(run, {"network.torso": Torso(nn.tanh)})


SHOP = '''
import gymnasium, logging, numpy as np
import prices
from tests.toys import Pictures

TAX, SALES, LUCK, LOG = 0.1, [], np.random.default_rng(), logging.getLogger()
FRAMES = 120

class Shop(Pictures):
    """Sells."""
    bonus = 1

    def __init__(self, size):
        self.size = size

    def step(self, action):
        observation, reward, *rest = super().step(action)
        SALES.append(LUCK.random())
        LOG.debug("sold")
        return observation, prices.price(reward) - TAX + self.bonus, *rest

gymnasium.registry.pop("Shop-v0", None)
gymnasium.register("Shop-v0", Shop, kwargs={"size": 3})
'''
SOURCES = {"shop": SHOP, "prices": "def price(x):\n    return 2 * x\n"}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Trains on the shop with one piece of its source replaced, as a new process would."""
    folder = tmp_path_factory.mktemp("shop")

    def train(out, old="", new="", **options):
        for name, source in SOURCES.items():
            (folder / f"{name}.py").write_text(source.replace(old, new))
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(folder)
            patch.setattr(sys, "dont_write_bytecode", True)
            return distjax.train(small(out, "shop:Shop-v0"), **options)

    return functools.partial(train, train(folder / "run").path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("- TAX", "+ TAX"),
        ("= 0.1", "= 0.2"),
        ("bonus = 1", "bonus = 2"),
        ("2 * x", "3 * x"),
        ('"size": 3', '"size": 4'),
    ],
)
def test_an_edited_environment_is_another_experiment(shop, old, new):
    with pytest.raises(distjax.ConfigError, match="code or arguments of --env shop:Shop-v0"):
        shop(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("FRAMES = 120", "FRAMES = 500"),
        ("Sells.", "Sells goods."),
        ("TAX, SALES", "# VAT\nTAX, SALES"),
    ],
)
def test_the_rest_of_its_file_may_change(shop, old, new):
    assert shop(old, new).progress().finished
    assert distjax.train(small(shop(old, new).path, "shop:Shop-v0")).progress().finished


def test_using_a_space_does_not_change_its_environment(tmp_path):
    class Fresh(toys.Pictures):
        observation_space = gymnasium.spaces.Box(0, 255, (6, 5, 3), np.uint8)

    distjax.train(small(tmp_path, register(Fresh)))
    print(Fresh.observation_space, Fresh.observation_space.sample())
    assert distjax.train(small(tmp_path, register(Fresh))).progress().finished


def test_the_user_can_vouch_for_changed_code(tmp_path):
    def priced(price):
        return register(lambda: toys.Pennies() if price else toys.Pictures())

    distjax.train(small(tmp_path, priced(0)))
    with pytest.raises(distjax.ConfigError, match="--allow-code-change"):
        distjax.train(small(tmp_path, priced(1), frames=160))
    distjax.train(small(tmp_path, priced(1), frames=160), allow_code_change=True)
    assert distjax.train(small(tmp_path, priced(1), frames=200)).progress().frames == 200


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"target.gamma": 0.5}, {}, "--target.gamma was 0.5, now 0.99"),
        ({}, {"eval.epsilon": 0.5}, "scored with --eval.epsilon 0"),
    ],
)
def test_another_command_does_not_get_the_stored_score(tmp_path, first, second, message):
    distjax.train(small(tmp_path, settings=first))
    with pytest.raises(distjax.ConfigError, match=message):
        distjax.train(small(tmp_path, settings=second))


@pytest.mark.slow
def test_the_same_command_goes_on_after_the_defaults_have_changed(tmp_path, monkeypatch):
    settings = {"head.kappa": 2, "seeds": 2}
    for run in distjax.train(small(tmp_path, settings=settings)):
        earlier = run.config
    shutil.rmtree(run.path)  # as if the second seed had not begun
    new = {"optimizer.learning_rate": 0.5, "target.gamma": 0.5, "head.kind": "categorical"}
    monkeypatch.setattr(build, "OUTSIDE_ATARI", build.OUTSIDE_ATARI | new)
    with pytest.warns(UserWarning, match=r"not today's defaults .*--target\.gamma 0.99"):
        runs = distjax.train(small(tmp_path, settings=settings, frames=160), quiet=True)
    for run in runs:
        assert run.progress().frames == 160
        for group in ("optimizer", "target", "head"):
            assert getattr(run.config, group) == getattr(earlier, group)


def test_a_seed_takes_nothing_from_a_neighbour_with_another_command(tmp_path):
    distjax.train(small(tmp_path / "seed-0", horizon=500, name="long"))
    config = distjax.train(small(tmp_path / "seed-1", seed=1)).config
    assert (config.horizon, config.name) == (120, "dqn")


def test_a_sweeps_other_games_keep_the_defaults_that_it_began_with(tmp_path, monkeypatch):
    (tmp_path / "sweep.json").touch()
    began = plan(distjax.configure("c51", env="Pong", out=tmp_path / "c51/Pong/seed-0"))
    began.run.path.mkdir(parents=True)
    write_record(began, saved=False)
    monkeypatch.setitem(distjax.RECIPES["c51"].settings, "target.n", 5)
    for folder, n in (("c51/Qbert/seed-0", 1), ("other/Qbert/seed-0", 5)):
        assert (
            plan(distjax.configure("c51", env="Qbert", out=tmp_path / folder)).config.target.n == n
        )


def test_a_run_of_format_1_goes_on_with_its_own_settings_and_keeps_its_logs(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures/format-1.zip", tmp_path / "a")
    record = json.loads((tmp_path / "a/config.json").read_text())
    config = distjax.configure(record["recipe"], env=record["env"], frames=600, out=tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "b", ignore=shutil.ignore_patterns("checkpoints"))
    with pytest.warns(UserWarning) as said:
        run = distjax.train(config, quiet=True)
    assert any("--env cannot be compared" in str(warning.message) for warning in said)
    assert (run.progress().frames, run.config.network.hidden) == (600, record["network"]["hidden"])
    with pytest.raises(distjax.ConfigError, match="checkpoints is gone"):
        distjax.train(distjax.Run(tmp_path / "b").config)


@pytest.mark.slow
def test_an_extended_run_learns_as_a_fresh_one_does(tmp_path):
    for frames in ("2k", "30k"):
        run = distjax.train(
            distjax.configure("dqn", env="CartPole-v1", frames=frames, out=tmp_path)
        )
    assert run.config.horizon == 30_000
    assert run.evaluations()[-1]["mean"] > 150


def test_a_horizon_that_was_given_holds(tmp_path):
    distjax.train(small(tmp_path, horizon=120))
    assert distjax.train(small(tmp_path, frames=200)).config.horizon == 120


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network.noise": "none", "policy.epsilon": 0}, "nothing explores"),
        ({"replay.warmup": 3000}, "no update"),
        ({"target.period": 1000}, "values will not pass"),
        ({"horizon": 200}, "step size stays at 1%"),
    ],
)
def test_settings_that_hinder_learning_are_named_even_when_quiet(tmp_path, settings, message):
    with pytest.warns(UserWarning, match=message):
        distjax.train(tiny(tmp_path, settings=settings), quiet=True)
