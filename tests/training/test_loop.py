import json
import logging
import sys

import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import distjax
from distjax.envs import VectorStep
from distjax.experience.sharded import REPLICATED
from distjax.timing.bench import warm_driver
from distjax.training.drivers.host import as_arrival
from distjax.training.evaluation.scoreboard import Scoreboard
from distjax.training.steps.base import LoopStep
from tests.helpers import assert_clean_logs, assert_trees_equal, contents, tiny


def test_a_run_folder_holds_what_the_docs_say(tmp_path):
    run = distjax.train(tiny(tmp_path, name="mine"))
    record = json.loads((tmp_path / "config.json").read_text())
    assert (record["format_version"], record["name"]) == (3, "mine")
    assert record["versions"]["jax"] == jax.__version__
    assert (record["head"]["v_min"], record["head"]["v_max"]) == (None, None)  # they follow
    assert {"loss", "q", "gradient_norm", "edge_mass", "sigma/value_hidden"} < set(
        run.metrics()[-1]
    )
    assert [(row["frames"], len(row["scores"])) for row in run.evaluations()] == [
        (200, 2),
        (400, 3),
    ]
    assert [row["length"] for row in run.episodes()] == [10] * 36
    assert_clean_logs(run)

    (events,) = tmp_path.glob("events.out.tfevents.*")
    data, points = events.read_bytes(), []
    while data:
        end = 12 + int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12:end]), data[end + 4 :]
        points += [event.step for value in event.summary.value if value.tag == "eval/score"]
    assert points == [200, 400]


@pytest.mark.slow
def test_the_same_seed_gives_the_same_run_whenever_it_saves_or_evaluates(tmp_path):
    busy = {"checkpoint.seconds": 0.01, "eval.period": 100}
    first, second = (
        distjax.train(tiny(tmp_path / name, settings=settings))
        for name, settings in {"a": {}, "b": busy}.items()
    )
    other = distjax.train(tiny(tmp_path / "c", seed=1))
    assert_trees_equal(distjax.load(first).params, distjax.load(second).params)
    assert first.episodes() == second.episodes() != other.episodes()


@pytest.mark.slow
def test_rainbow_learns_cartpole(tmp_path):
    run = distjax.train(distjax.configure("rainbow", env="CartPole-v1", frames="30k", out=tmp_path))
    assert run.evaluations()[-1]["mean"] > 150


@pytest.mark.parametrize("envs", [1, 3, 8])
@pytest.mark.slow
def test_updates_and_target_copies_do_not_depend_on_the_environments(envs):
    settings = {"environment.count": envs, "target.period": 1200, "network.torso": "mlp"}
    with warm_driver(tiny(recipe="dqn", settings=settings)) as (driver, _):
        learner, copies = driver.learner, []
        run = learner.run

        def noting_copies(method, *inputs, **static):
            copies.extend([driver.steps] * (method is LoopStep.sync_target))
            return run(method, *inputs, **static)

        learner.run = noting_copies
        while driver.steps < driver.learner.schedule.warmup + 8400:
            driver.advance()
    assert learner.state.tally.kept == driver.updates == 2100
    assert copies == list(range(1200, 9400, 1200))


def test_the_steady_loop_neither_recompiles_nor_uploads_anything_else(caplog, monkeypatch):
    with warm_driver(tiny(settings={"environment.count": 3})) as (driver, _):
        placement, moved = driver.learner.placement, []
        for _ in range(8):
            driver.advance()

        def allowed(move):
            def wrapper(self, array):
                moved.append(array.shape[0])
                with jax.transfer_guard("allow"):
                    return move(self, array)

            return wrapper

        upload = allowed(lambda _, array: jax.device_put(array, placement.sharding(REPLICATED)))
        monkeypatch.setattr(type(placement), "upload", upload)
        monkeypatch.setattr(type(placement), "download", allowed(type(placement).download))
        driver.advance()
        moved.clear()
        with jax.log_compiles(), jax.transfer_guard("disallow_explicit"):
            caplog.set_level(logging.WARNING)
            for _ in range(100):
                driver.advance()
            assert not caplog.records
            monkeypatch.undo()
            with pytest.raises(Exception, match="Disallowed host-to-device"):
                driver.advance()
    # Each step, one arrival goes up and the actions come down.
    assert moved == [3] * 100 * (len(distjax.Arrival._fields) + 1)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="NumPy's reads are hidden before 3.12")
def test_the_steady_loop_reads_only_the_actions_back(monkeypatch):
    """On a CPU JAX's guard sees no such transfer, so the two ways to read an array are counted."""
    with warm_driver(tiny(settings={"environment.count": 3})) as (driver, _):
        kind, read = type(driver.learner.state.tally.kept), []
        buffer, value = kind.__buffer__, kind._value.fget
        monkeypatch.setattr(kind, "__buffer__", lambda x, f: read.append(x.shape) or buffer(x, f))
        monkeypatch.setattr(kind, "_value", property(lambda x: read.append(x.shape) or value(x)))
        for _ in range(100):
            driver.advance()
        assert read == [(3,)] * 100
        int(driver.learner.state.tally.kept)
        assert read[100] == ()


def step(reward, first=False, terminated=False, life_lost=False):
    flags = (np.array([flag]) for flag in (first, terminated, False, life_lost))
    return VectorStep(np.zeros((1, 1)), np.float32([reward]), *flags)


def test_a_score_is_a_whole_games_and_unclipped():
    game = [step(0, first=True), step(4), step(7, life_lost=True), step(1, life_lost=True)]
    board = Scoreboard(1)
    for _ in range(2):
        assert not any(board.add(one, {}) for one in game)
        assert board.add(step(20, terminated=True), {}) == [(0, 32, 4, {})]


@pytest.mark.parametrize(("clip", "reward"), [(True, 1), (False, 7)])
def test_the_replay_gets_clipped_rewards_and_a_lost_life_as_terminal(clip, reward):
    arrival = as_arrival(step(7, life_lost=True), None, clip)
    assert (arrival.reward[0], arrival.terminal[0], arrival.first[0]) == (reward, True, False)


def test_a_run_with_no_finished_game_and_no_update_still_logs(tmp_path):
    run = distjax.train(tiny(tmp_path, frames=8))
    assert run.episodes() == []
    assert (run.metrics()[-1]["frames"], run.metrics()[-1]["loss"]) == (8, None)


def test_a_loss_that_is_not_finite_stops_the_run_with_good_weights(tmp_path):
    with pytest.raises(distjax.RunError, match=r"non-finite.*last good weights"):
        distjax.train(tiny(tmp_path, "qr-dqn", env="tests.toys:Poisoned-v0", frames="1M"))
    run = distjax.Run(tmp_path)
    assert 400 < run.progress().frames < 1000
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(distjax.load(run).params))
    assert "NaN" not in (tmp_path / "episodes.jsonl").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "Pnog"}, "did you mean Pong"),
        ({"env": "Pendulum-v1"}, "continuous"),
        (
            {"env": "Pong", "replay.capacity": "900M"},
            r"will not fit .* --replay.capacity \d+ would",
        ),
        ({"env": "CartPole-v1", "network.torso": "nature"}, "needs images"),
        ({"replay.capacity": 5}, "at least 20"),
        ({"network.torso": "tests.toys:Nothing"}, "has no 'Nothing'"),
        ({"optimizer.kind": "tests.toys:squared_loss"}, "must be an optimiser"),
        ({"head.loss": "math:sqrt"}, "fails with your --head.loss: TypeError"),
        ({"devices.count": 4}, "JAX sees 2"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(distjax.ConfigError, match=message):
        distjax.train(tiny(tmp_path / "run", settings=settings))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("seeds", [1, 2])
@pytest.mark.parametrize("name", ["thesis.tex", "config.json"])
def test_a_folder_that_holds_something_else_is_left_alone(tmp_path, name, seeds):
    (tmp_path / name).write_text("{}")
    before = contents(tmp_path)
    for out in (tmp_path, tmp_path / name, tmp_path / name / "below"):
        with pytest.raises(distjax.ConfigError, match=name):
            distjax.train(tiny(out, seeds=seeds))
    assert contents(tmp_path) == before
