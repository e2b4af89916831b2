import imageio_ffmpeg
import jax
import numpy as np
import pytest
from PIL import Image

import distjax
from distjax.config.settings import EnvironmentSettings
from distjax.envs import describe
from distjax.envs.screen import open_screen
from distjax.training.plan import resolve
from distjax.video import drawing
from distjax.video.histograms import histograms
from tests.helpers import tiny

HEADS = {
    "scalar": "CartPole-v1",
    "categorical": "Pong",
    "quantile": "tests.toys:Pictures-v0",
    "non-crossing": "FrozenLake-v1",
    "implicit": "CartPole-v1",
}


def untrained(config):
    config, spec, _ = resolve(config)
    policy = distjax.Policy(config, spec, None, 0, may_import_env=True)
    policy.params = jax.jit(policy.model.init)(jax.random.PRNGKey(0))
    return policy


@pytest.mark.parametrize(("kind", "env"), HEADS.items())
@pytest.mark.slow
def test_every_head_is_filmed(kind, env, tmp_path, monkeypatch):
    settings = {"head.kind": kind, "environment.max_steps": 6, "eval.final_episodes": 1}
    settings |= {"env": env, "frames": 1, "network.torso": "mlp"}
    config = tiny(run := tmp_path / "run", "dqn", settings)
    # Training compiles for seconds, and a folder is loaded in the same way for every head.
    if kind == "quantile":
        distjax.train(config, quiet=True)
    else:
        monkeypatch.setattr("distjax.policy.policy.load", lambda *_, **__: untrained(config))
    is_gif = kind in ("scalar", "quantile")
    out = tmp_path / ("new/play.gif" if is_gif else "a: b.MP4")
    video = distjax.watch(run, out, allow_import=True)
    if is_gif:
        pixels = np.asarray(Image.open(out).convert("RGB"))
    else:
        about, *frames = imageio_ffmpeg.read_frames(str(out))
        assert len(frames) == round(video.seconds * about["fps"]) > 1
        pixels = np.frombuffer(frames[0], np.uint8).reshape(480, 960, 3)
    for colour in (drawing.CHOSEN, drawing.PLAIN):
        bars = pixels[:, drawing.VIEW[0] + drawing.NAME_WIDTH : -drawing.MEAN_WIDTH]
        assert (abs(bars - np.array(colour)).max(axis=-1) < 40).sum() > 20
    assert pixels[30:450, :480].std() > 5
    assert env != "CartPole-v1" or video.score == 6


@pytest.mark.parametrize("protocol", ["classic", "sticky"])
def test_the_colour_screen_shows_the_game_that_the_agent_sees(protocol):
    found = describe("Breakout", EnvironmentSettings(protocol=protocol))
    with open_screen(found.env, found.settings, 3) as screen:
        screen.reset()
        assert screen.action_names == ["NOOP", "FIRE", "RIGHT", "LEFT"]
        for action in np.random.default_rng(0).integers(4, size=150):
            seen = screen.step(action).frame[0]
            shown = Image.fromarray(screen.picture()).convert("L").resize((84, 84), Image.BOX)
            # Any other place of the paddle would light other columns of its rows.
            lit = [np.flatnonzero(np.asarray(x)[76, 6:-6] > 40) for x in (seen, shown)]
            assert abs(lit[0].mean() - lit[1].mean()) < 1


def test_histograms_keep_mass_means_and_a_fixed_supports_atoms():
    quantiles = np.random.default_rng(0).uniform(-3, 5, (300, 2, 7)).astype(np.float32)
    grid, masses = histograms(quantiles, np.full_like(quantiles, 1 / 7))
    np.testing.assert_allclose(masses.sum(axis=-1), 1, atol=1e-5)
    np.testing.assert_allclose(masses @ grid, quantiles.mean(axis=-1), atol=1e-4)
    weights = np.float32([[[0, 0, 0, 0.25, 0.75, 0, 0, 0]]])
    grid, masses = histograms(np.float32([[range(8)]]), weights)
    assert (grid.tolist(), masses[0, 0].tolist()) == ([2, 3, 4, 5], [0, 0.25, 0.75, 0])


def test_an_observation_without_a_picture_is_shown_as_numbers():
    spec = distjax.Spec((3,), 2)
    first, second = (drawing.view(None, np.float32([0, 1, x]), spec) for x in (2, 3))
    assert first.tobytes() != second.tobytes()
