import threading

import jax
import numpy as np
import pytest

import distjax
from distjax.config.settings import EnvironmentSettings
from distjax.envs import describe, open_stream
from distjax.training.evaluation import examiner
from distjax.training.evaluation.evaluator import Evaluator
from distjax.training.plan import resolve
from tests.helpers import SMALL, assert_trees_equal

BREAKOUT = SMALL | {
    "env": "Breakout",
    "frames": 480,
    "eval.period": 160,
    "eval.epsilon": 0.5,
    "environment.max_steps": 200,
}


def test_an_idle_emulator_leaves_the_others_as_they_would_be():
    settings = describe("Breakout", EnvironmentSettings()).settings
    actions = np.random.default_rng(0).integers(4, size=(400, 3))
    with (
        open_stream("Breakout", settings, [1, 2, 3]) as busy,
        open_stream("Breakout", settings, [1, 2, 3]) as resting,
    ):
        busy.reset(), resting.reset()
        idle, mixed_steps = np.zeros(3, bool), 0
        for row in actions:
            busy.send(row), resting.send(row, idle)
            expected, step = busy.recv(), resting.recv()
            assert_trees_equal([x[~idle] for x in step], [x[~idle] for x in expected])
            assert not any(x[idle].any() for x in step[1:])
            mixed_steps += idle.any()
            if (idle := idle | step.terminated).all():
                break
    assert idle.all()
    assert mixed_steps > 10


@pytest.mark.parametrize("backend", ["envpool", "ale"])
@pytest.mark.slow
def test_seeds_played_together_score_as_they_do_alone(backend):
    config, spec, _ = resolve(
        distjax.configure("quick", BREAKOUT, environment={"backend": backend})
    )
    model = distjax.make_agent(config, spec).model
    weights = [jax.jit(model.init)(jax.random.PRNGKey(seed)) for seed in (0, 1)]
    evaluate = Evaluator(model, config)
    together = evaluate(weights, [0, 1], 3)
    for seed, result in enumerate(together):
        assert result[:3] == evaluate([weights[seed]], [seed], 3)[0][:3]
    assert len({length for result in together for length in result.lengths}) > 2


@pytest.mark.slow
def test_training_goes_on_during_an_evaluation_and_the_run_is_the_same(tmp_path, monkeypatch):
    def train(name, cores):
        monkeypatch.setattr(examiner, "usable_cores", lambda: cores)
        return distjax.train(distjax.configure("quick", BREAKOUT, out=tmp_path / name))

    in_turn, trained_meanwhile = train("a", 1), threading.Event()
    play, collect = examiner.Examiner._play, examiner.Examiner.collect

    def collect_and_tell(self, wait):
        if self.is_playing and not wait:
            trained_meanwhile.set()
        collect(self, wait)

    def play_once_training_has_moved_on(self, candidates):
        assert trained_meanwhile.wait(60)
        return play(self, candidates)

    monkeypatch.setattr(examiner.Examiner, "collect", collect_and_tell)
    monkeypatch.setattr(examiner.Examiner, "_play", play_once_training_has_moved_on)
    overlapped = train("b", 8)
    for weights in ("final", "best"):
        left, right = (distjax.load(run, weights=weights) for run in (in_turn, overlapped))
        assert_trees_equal((left.frames, left.params), (right.frames, right.params))
    left, right = (
        [(row["frames"], row["scores"], row["lengths"]) for row in run.evaluations()]
        for run in (in_turn, overlapped)
    )
    assert left == right
    assert [frames for frames, *_ in left] == [160, 320, 480]
