"""Training with the environments on the device."""

import json
import logging

import jax
import numpy as np
import pytest

import distjax
from distjax.runs import archive
from distjax.training.drivers import device
from distjax.training.learner import Learner
from distjax.training.plan import resolve
from tests.helpers import assert_clean_logs, assert_trees_close, assert_trees_equal, tiny
from tests.training.test_resume import restored

WALK = "tests.jax_toys:Walk"
ROLLOUTS = {
    "frames": 640,
    "environment.count": 4,
    "network.hidden": 8,
    "rollout.steps": 8,
    "rollout.minibatches": 2,
    "eval.period": 320,
}


def on_walk(out, recipe="rainbow", settings=None, **more):
    settings = {"env": WALK} | (settings or {})
    if "rollout.steps" in distjax.RECIPES[recipe].settings:
        return distjax.configure(recipe, ROLLOUTS | settings, out=out, **more)
    return tiny(out, recipe, settings, **more)


def weights(run):
    return distjax.load(run, allow_import=True).params


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        pytest.param("quantile-pqn", {"policy.risk": "episode-cvar:0.5"}, marks=pytest.mark.slow),
        pytest.param("prioritized-dueling-dqn", {"frames": 1400}, marks=pytest.mark.slow),
        pytest.param("noisy-a2c", {"devices.count": 2}, marks=pytest.mark.slow),
        ("dqn", {}),
    ],
)
def test_a_killed_run_resumes_bit_for_bit(tmp_path, monkeypatch, recipe, settings):
    """The second try also comes back to the host after every stride."""
    config = on_walk(tmp_path, recipe, settings)
    run = distjax.train(config)
    state, episodes, evaluations = restored(run).state, run.episodes(), run.evaluations()
    archive.remove(run.checkpoints()[-1].path)
    assert 0 < run.progress().frames < config.frames
    monkeypatch.setattr(device, "CALL_SECONDS", 0)
    run = distjax.train(config)
    assert_trees_equal(restored(run).state, state)
    assert run.episodes() == episodes
    assert [row["scores"] for row in run.evaluations()] == [row["scores"] for row in evaluations]


@pytest.mark.slow
def test_the_schedule_and_the_logs_are_those_of_the_host_loop(tmp_path):
    run = distjax.train(on_walk(tmp_path, "dqn"))
    assert_clean_logs(run)
    state = restored(run).state
    assert state.train.optimizer_state[0].count == run.metrics()[-1]["updates"] == 90
    # Every step of every environment is in a finished game, starts one, or is in the last.
    played = sum(row["length"] + 1 for row in run.episodes())
    assert played + ((state.world.length + 1) * ~state.world.ended).sum() == 400
    assert np.isclose(
        sum(row["score"] for row in run.episodes()) + state.world.score[~state.world.ended].sum(),
        state.store.rewards.sum(),
        atol=1e-3,
    )

    policy = distjax.load(run, allow_import=True)
    compiled, stepped = policy.evaluate(40), policy.evaluate(40, calibrate=True)
    assert (compiled.lengths, compiled.capped) == (stepped.lengths, stepped.capped)
    np.testing.assert_allclose(compiled.scores, stepped.scores, atol=1e-4)
    assert len(set(compiled.scores)) == 40


@pytest.mark.parametrize(("ratio", "period"), [(1, 4), (6, 28), (20, 100)])
@pytest.mark.slow
def test_updates_and_copies_follow_any_ratio(ratio, period):
    settings = {"replay.steps_per_update": ratio, "target.period": period}
    learner = Learner(*resolve(on_walk(None, "dqn", settings))[:2])
    learner.start([0])
    driver = device.DeviceDriver(learner)
    for until in 5 * period + 40, 25 * period:
        while driver.frames < until:
            driver.advance(until)
        train = learner.state.train
        assert learner.state.tally.kept == driver.updates == (driver.steps - 40) // ratio
        is_copied = all(
            jax.tree.leaves(jax.tree.map(np.array_equal, train.params, train.target_params))
        )
        assert is_copied == (driver.steps % period == 0)


@pytest.mark.parametrize("recipe", distjax.RECIPES)
@pytest.mark.slow
def test_every_recipe_learns_with_masks_and_takes_no_illegal_action(recipe):
    config = on_walk(None, recipe, {"env": "tests.jax_toys:Doors", "environment.count": 2})
    learner = Learner(*resolve(config)[:2])
    learner.start([0])
    before = learner.weights(0)
    games = learner.play([False] * 12, learner.most_updates)
    assert set(games.score[games.length > 0].tolist()) == {5}
    (metrics,) = learner.take_metrics()
    assert metrics["dropped"] == 0
    assert (
        learner.weights(0)["action_output"]["weight"] != before["action_output"]["weight"]
    ).any()


@pytest.mark.slow
def test_numbers_are_vmapped_with_seeds_and_each_run_is_its_own(tmp_path, caplog):
    def config(name, rate, gamma, **more):
        settings = {"optimizer.learning_rate": rate, "target.gamma": gamma, "devices.vmap": True}
        return on_walk(tmp_path / name, "pqn", settings, **more)

    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        runs = distjax.train([config("a", 0.01, 0.9, seeds=2), config("b", 0.03, 0.5, seeds=2)])
    assert sum("XLA compilation of jit(play)" in x.message for x in caplog.records) <= len(
        jax.devices()
    )
    alone = distjax.train(config("c", 0.03, 0.5, seed=1))
    assert [(run.config.target.gamma, run.config.seed) for run in runs][2:] == [(0.5, 0), (0.5, 1)]
    assert_trees_close(weights(runs[3]), weights(alone), atol=1e-4)
    assert [x["length"] for x in runs[3].episodes()] == [x["length"] for x in alone.episodes()]
    assert (
        abs(
            weights(runs[1])["action_output"]["bias"] - weights(alone)["action_output"]["bias"]
        ).max()
        > 1e-3
    )
    with pytest.raises(distjax.ConfigError, match="share a folder"):
        distjax.train([config("d", 0.01, 0.9), config("d", 0.03, 0.9)])


@pytest.mark.slow
def test_a_sweep_of_numbers_is_one_process_with_ordinary_folders(tmp_path):
    settings = "\n".join(f"{path} = {json.dumps(x)}" for path, x in ROLLOUTS.items())
    (tmp_path / "rates.toml").write_text(
        f'recipe = "pqn"\nenv = "gymnax::CartPole-v1"\nseeds = 2\n{settings}\n'
        "optimizer.learning_rate = [0.001, 0.01]"
    )
    lines = []
    runs = distjax.sweep(tmp_path / "rates.toml", tmp_path / "runs", say=lines.append)
    assert sum(line.startswith("started") for line in lines) == 1
    assert [run.config.optimizer.learning_rate for run in runs] == [0.001, 0.001, 0.01, 0.01]
    assert len(distjax.report(tmp_path / "runs")["raw"]["final"]) == 2
    assert len(distjax.load(runs[0], env="CartPole-v1").evaluate(2).scores) == 2
    assert distjax.watch(runs[0], tmp_path / "play.gif", seconds=1).path.exists()


@pytest.mark.slow
def test_bench_times_it():
    result = distjax.bench(on_walk(None, "pqn"), seconds=0.3)
    assert result["updates_per_second"] == pytest.approx(result["frames_per_second"] / 4)
