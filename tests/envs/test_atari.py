from pathlib import Path

import ale_py.roms
import numpy as np
import pytest

from distjax.config.games import ATARI_57, rom_name
from distjax.config.settings import EnvironmentSettings
from distjax.config.spec import Spec
from distjax.envs import describe
from distjax.envs.atari import AleStream, AtariProtocol, EnvpoolStream

FIRE = 1
both_backends = pytest.mark.parametrize("backend", ["envpool", "ale"])


@both_backends
def test_description(backend):
    found = describe("ms_pacman", EnvironmentSettings(backend=backend))
    assert (found.env, found.note) == ("MsPacman", None)
    assert found.settings == EnvironmentSettings(backend=backend, max_steps=27_000)
    assert found.spec == Spec((84, 84), 9, "image", "uint8", stack=4, scale=1 / 255)


@both_backends
def test_classic_reports_lives_and_does_not_serve(play, backend):
    game = play("Breakout", [0] * 60 + [FIRE] * 150, backend=backend)
    (end,) = np.flatnonzero(game.terminated)
    lost = np.flatnonzero(game.life_lost[: end + 1])
    # A ball that is served is lost within 30 steps. The fifth life ends the game.
    assert len(lost) == 4
    assert lost[0] > 60 and lost[-1] < end
    assert not game.first[1 : end + 1].any()


@both_backends
def test_sticky_starts_alike_then_drifts_and_ignores_lives(play, backend):
    actions = [FIRE, 2, 3, 3, 2] * 12
    game = play("Breakout", actions + [FIRE] * 200, (1, 2), backend=backend, protocol="sticky")
    np.testing.assert_array_equal(game.frame[0, 0], game.frame[0, 1])
    assert not np.array_equal(game.frame[:60, 0], game.frame[:60, 1])
    assert game.terminated.any() and not game.life_lost.any()


@both_backends
def test_classic_actions_never_stick(play, backend):
    # With the ball unserved, the frames show nothing of the no-ops but a flicker elsewhere.
    paddles = play("Breakout", [2, 3, 3, 2] * 8, (1, 2), backend=backend).frame[5:, :, 74:79]
    assert not np.array_equal(paddles[0], paddles[1])
    np.testing.assert_array_equal(paddles[:, 0], paddles[:, 1])


def test_the_back_ends_give_the_same_frames_raw_rewards_and_lives():
    actions = np.random.default_rng(0).integers(6, size=(250, 1))

    def play_from_one_noop(stream):
        with stream:
            steps = [stream.reset()]
            for action in actions:
                stream.send(action)
                steps.append(stream.recv())
        return [np.concatenate(field) for field in zip(*steps, strict=True)]

    # ale-py draws 0 or 1 no-ops here, and this seed draws 1.
    ale = play_from_one_noop(AleStream("SpaceInvaders", AtariProtocol(0, 2, True), 999, [3]))
    envpool = play_from_one_noop(
        EnvpoolStream("SpaceInvaders", AtariProtocol(0, 1, True), 999, [3])
    )
    for ours, theirs in zip(ale, envpool, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    _, reward, *_, life_lost = ale
    assert reward.max() >= 5 and life_lost.any()


def test_the_back_ends_hold_the_same_57_cartridges():
    # The cartridge decides the action set, and comparing files spares 114 emulator starts.
    import envpool
    from envpool.atari.registration import atari_rom_path

    for game in ATARI_57:
        assert f"{game}-v5" in envpool.list_all_envs()
        theirs = Path(atari_rom_path, f"{rom_name(game)}.bin").read_bytes()
        assert ale_py.roms.get_rom_path(rom_name(game)).read_bytes() == theirs, game
