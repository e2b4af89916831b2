"""`distjax record`, `eval --starts` and `report --starts`."""

import json

import numpy as np
import pygame
import pytest

import distjax
from distjax.cli import main
from distjax.envs import open_stream
from distjax.envs.starts import Starts, StartsStream, for_starts
from distjax.training.plan import resolve
from tests.helpers import small

PENNIES = "tests.toys:Pennies-v0"


def command(*words):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, words)))
    return ended.value.code


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Each game is ten steps that pay 0.0004."""
    folder = tmp_path_factory.mktemp("starts")
    run = distjax.train(small(folder / "run", PENNIES))
    assert (
        command("record", run.path, "--out", folder / "s.json", "--count", 40, "--allow-import")
        == 0
    )
    return run, folder / "s.json"


@pytest.mark.slow
def test_only_what_follows_a_start_counts_and_reports_keep_it_apart(recorded, capsys):
    run, file = recorded
    with pytest.raises(distjax.ConfigError):
        distjax.report(run, starts=file)
    capsys.readouterr()
    assert command("eval", run.path, "--starts", file, "--json", "--allow-import") == 0
    result, left = (
        json.loads(capsys.readouterr().out),
        [10 - len(x.actions) for x in Starts.read(file).starts],
    )
    assert result["lengths"] == left and len(left) == 40 and len(set(left)) > 5
    np.testing.assert_allclose(result["scores"], np.multiply(left, 0.0004), rtol=1e-5)

    def final(**options):
        return distjax.report(run, **options)["raw"]["final"]["dqn"]["Pennies-v0"]

    assert final() == pytest.approx(0.004)
    assert final(starts=file) == pytest.approx(result["mean"])
    assert command("eval", run.path, "--starts", file, "--eval.epsilon=1", "--allow-import") == 0
    assert len(run.evaluations_from_starts()) == 1


def test_the_prefix_counts_towards_the_cap(recorded, tmp_path):
    (tmp_path / "s.json").write_text(
        json.dumps(
            {"env": PENNIES, "protocol": "classic", "starts": [{"seed": 1, "actions": [0] * 4}]},
            indent=1,
        ),
        encoding="utf-8-sig",
    )

    def evaluate(cap):
        policy = distjax.load(recorded[0], {"environment.max_steps": cap}, allow_import=True)
        return policy.evaluate(2, starts=tmp_path / "s.json")

    assert evaluate(7)[1:3] == ([3, 3], 2)
    with pytest.raises(distjax.ConfigError, match="step 4 of the start with seed 1 ends the game"):
        evaluate(4)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda x: x.update(env="Pong"), "these starts are for --env Pong"),
        (lambda x: x.update(starts=[]), "no file of starts.*length >= 1"),
        (lambda x: x["starts"][0].update(actions=[2]), "action above"),
        (lambda x: x["starts"][0].update(actions=[0.5]), "no file of starts.*actions"),
        (lambda x: x["starts"][0].update(seed=5), "another frame than was recorded"),
    ],
)
def test_a_bad_file_is_refused(recorded, tmp_path, edit, message):
    edit(content := json.loads(recorded[1].read_text()))
    (tmp_path / "s.json").write_text(json.dumps(content))
    with pytest.raises(distjax.ConfigError, match=message):
        distjax.load(recorded[0], allow_import=True).evaluate(starts=tmp_path / "s.json")


def test_a_file_is_not_written_over(recorded):
    with pytest.raises(distjax.ConfigError, match="exists"):
        distjax.record(*recorded, allow_import=True)


def type_keys(monkeypatch, *steps):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    events = ([pygame.event.Event(kind, key=key) for kind, key in step] for step in steps)
    monkeypatch.setattr(pygame.event, "get", lambda: next(events))


def test_the_keyboards_sticky_game_is_replayed_with_its_whole_stack(tmp_path, monkeypatch):
    down, up = pygame.KEYDOWN, pygame.KEYUP
    type_keys(
        monkeypatch,
        [(down, pygame.K_SPACE), (up, pygame.K_SPACE)], [],
        [(down, pygame.K_RIGHT)], [(down, pygame.K_UP)],
        [(up, pygame.K_RIGHT), (down, pygame.K_LEFT)], [], [], [(down, pygame.K_ESCAPE)],
    )  # fmt: skip
    assert distjax.record(None, tmp_path / "s.json", {"env": "ALE/Breakout-v5"}) == 7
    starts = Starts.read(tmp_path / "s.json")
    longest = max(starts.starts, key=lambda start: len(start.actions))
    assert (starts.env, starts.protocol, longest.actions) == (
        "Breakout",
        "sticky",
        [1, 0, 2, 2, 2, 3],
    )

    config, spec, _ = resolve(for_starts(distjax.configure("dqn", env="ALE/Breakout-v5")))

    def frames(stream, actions):
        with stream:
            return [stream.reset().frame] + [
                stream.send([x]) or stream.recv().frame for x in actions
            ]

    whole = frames(open_stream("Breakout", config.environment, [longest.seed]), longest.actions)
    shown = frames(StartsStream("Breakout", config.environment, spec, iter([longest])), [0] * 3)
    np.testing.assert_array_equal(shown, whole[-4:])


def test_elsewhere_the_digits_are_the_actions(tmp_path, monkeypatch):
    type_keys(
        monkeypatch, [], [(pygame.KEYDOWN, pygame.K_1)], [], [(pygame.KEYDOWN, pygame.K_ESCAPE)]
    )
    distjax.record(None, tmp_path / "s.json", {"env": "CartPole-v1"})
    assert sorted(x.actions for x in Starts.read(tmp_path / "s.json").starts) == [[], [0], [0, 1]]
