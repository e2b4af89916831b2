"""Callbacks, `--stop.score`, logged infos and `--init`."""

import numpy as np
import pytest

import distjax
from tests.helpers import assert_trees_equal, contents
from tests.own_envs import Reporting
from tests.training.test_own_envs import score, short


def config(out, settings=None):
    return short(out, Reporting, {"eval.period": 1600} | (settings or {}))


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    events = []
    return distjax.train(config(tmp_path_factory.mktemp("run")), callback=events.append), events


def test_a_callback_sees_every_row_and_infos_are_logged(watched):
    run, events = watched
    assert [x.row for x in events if x.kind == "metrics"] == run.metrics()
    assert [x.row for x in events if x.kind == "evaluation"] == run.evaluations()
    assert all(row["info/hits"] == row["score"] for row in run.episodes())
    assert all(row["info/hits"] == pytest.approx(row["mean"]) for row in run.evaluations())
    assert run.evaluations()[-1]["info/won"] == 1
    assert 7 < run.metrics()[-1]["info/hits"] < 10
    assert "info/x" not in run.episodes()[0]


def test_a_stopped_run_gets_its_final_evaluation_and_can_go_on(tmp_path):
    def stop_at_the_second(event):
        if event.kind == "evaluation" and event.row["frames"] >= 3200:
            event.stop()

    run = distjax.train(config(tmp_path), callback=stop_at_the_second)
    assert 3200 <= run.progress().frames <= 3232
    assert [row["final"] for row in run.evaluations()] == [False, False, True]
    assert distjax.train(config(tmp_path)).progress().frames == 8000


@pytest.mark.parametrize(
    ("callback", "error"),
    [(lambda event: 1 / 0, ZeroDivisionError), (lambda event: False, TypeError)],
)
def test_a_callback_that_fails_costs_no_work(callback, error, tmp_path):
    with pytest.raises(error):
        distjax.train(config(tmp_path), callback=callback)
    assert distjax.Run(tmp_path).progress().frames == distjax.Run(tmp_path).metrics()[-1]["frames"]


def test_a_run_ends_at_its_score_until_it_is_asked_for_more(tmp_path):
    run = distjax.train(config(tmp_path, {"stop.score": 9}))
    last, before = run.evaluations()[-1], contents(tmp_path)
    assert (last["final"], len(last["scores"])) == (True, 30)
    assert last["mean"] >= 9
    assert last["frames"] == run.progress().frames < 8000
    distjax.train(config(tmp_path, {"stop.score": 9}))
    assert contents(tmp_path) == before
    report = distjax.report([tmp_path], out=None, frames=8000)
    assert list(report["raw"]["final"]["quick"].values()) == [last["mean"]]
    assert distjax.train(config(tmp_path, {"stop.score": 11})).progress().frames == 8000


@pytest.mark.slow
def test_one_seed_of_a_pack_stops_and_the_other_goes_on(tmp_path):
    def stop_seed_0(event):
        if event.seed == 0:
            event.stop()

    runs = distjax.train(config(tmp_path, {"seeds": 2, "devices.vmap": True}), callback=stop_seed_0)
    assert [run.progress().frames < 8000 for run in runs] == [True, False]
    assert all(run.evaluations()[-1]["final"] for run in runs)


def test_init_starts_from_the_weights_and_their_statistics(watched, tmp_path):
    source, _ = watched
    settings = {"init": source.path, "frames": 320, "optimizer.learning_rate": 0.5, "seed": 3}
    run = distjax.train(config(tmp_path, settings))
    assert_trees_equal(distjax.load(run).params, distjax.load(source).params)
    assert score(run) == 10


@pytest.mark.slow
def test_init_takes_what_fits_and_refuses_if_nothing_does(watched, tmp_path, capsys):
    source, _ = watched
    other = {"init": source.path, "frames": 320, "head.kind": "categorical"}
    run = distjax.train(distjax.configure("quick", other, env=Reporting, out=tmp_path / "run"))
    assert "start fresh: action_output, value_output" in capsys.readouterr().out
    assert_trees_equal(*(distjax.load(x).params["torso"] for x in (run, source)))
    for bad, message in [
        ({"network.hidden": 7}, "no layer of --init"),
        ({"init": tmp_path}, "not a run"),
    ]:
        with pytest.raises(distjax.ConfigError, match=message):
            distjax.train(config(tmp_path / "bad", other | bad))
    assert not (tmp_path / "bad").exists()
    assert np.isfinite(score(run))
