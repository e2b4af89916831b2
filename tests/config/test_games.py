import pytest

from distjax.config.games import ATARI_57, GAME_SETS, find_game, rom_name


@pytest.mark.parametrize(
    ("name", "game", "sticky"),
    [
        ("Pong", "Pong", False),
        (" pong ", "Pong", False),
        ("ms_pacman", "MsPacman", False),
        ("Ms. Pac-Man", "MsPacman", False),
        ("MsPacman-v5", "MsPacman", False),
        ("Pong-v4", "Pong", False),
        ("PongNoFrameskip-v4", "Pong", False),
        ("PongNoFrameskip", "Pong", False),
        ("PongDeterministic-v4", "Pong", False),
        ("Q*bert", "Qbert", False),
        ("Montezuma's Revenge", "MontezumaRevenge", False),
        ("Montezuma’s Revenge", "MontezumaRevenge", False),
        ("H.E.R.O.", "Hero", False),
        ("Pitfall!", "Pitfall", False),
        ("Up'n Down", "UpNDown", False),
        ("Up and Down", "UpNDown", False),
        ("James Bond", "Jamesbond", False),
        ("ALE/Pong-v5", "Pong", True),
        ("ale_py:ALE/Pong-v5", "Pong", True),
        ("Pong-v0", "Pong", True),
        ("PongNoFrameskip-v0", "Pong", True),
    ],
)
def test_spellings(name, game, sticky):
    assert find_game(name) == (game, sticky)


@pytest.mark.parametrize(
    "name",
    ["", "Pon", "Pong-v9", "Pong-ram-v4", "ALE/Tetris-v5", "mine:Pong-v0", "mine/Pong-v0", "a\nb"],
)
def test_other_names_are_not_games(name):
    assert find_game(name) is None


def test_every_game_is_found_by_its_name_and_by_its_rom():
    for game in ATARI_57:
        assert find_game(game) == find_game(rom_name(game)) == (game, False)
    assert rom_name("UpNDown") == "up_n_down"


@pytest.mark.parametrize(("name", "size"), [("atari-57", 57), ("atari-5", 5), ("atari-100k", 26)])
def test_game_sets(name, size):
    assert len(set(GAME_SETS[name]) & set(ATARI_57)) == len(GAME_SETS[name]) == size
