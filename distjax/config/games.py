"""The Atari games, however they are spelt."""

import re

from distjax.config.errors import unknown

# fmt: off
ATARI_57 = (
    "Alien", "Amidar", "Assault", "Asterix", "Asteroids", "Atlantis", "BankHeist", "BattleZone",
    "BeamRider", "Berzerk", "Bowling", "Boxing", "Breakout", "Centipede", "ChopperCommand",
    "CrazyClimber", "Defender", "DemonAttack", "DoubleDunk", "Enduro", "FishingDerby", "Freeway",
    "Frostbite", "Gopher", "Gravitar", "Hero", "IceHockey", "Jamesbond", "Kangaroo", "Krull",
    "KungFuMaster", "MontezumaRevenge", "MsPacman", "NameThisGame", "Phoenix", "Pitfall", "Pong",
    "PrivateEye", "Qbert", "Riverraid", "RoadRunner", "Robotank", "Seaquest", "Skiing", "Solaris",
    "SpaceInvaders", "StarGunner", "Surround", "Tennis", "TimePilot", "Tutankham", "UpNDown",
    "Venture", "VideoPinball", "WizardOfWor", "YarsRevenge", "Zaxxon",
)
ATARI_100K = (
    "Alien", "Amidar", "Assault", "Asterix", "BankHeist", "BattleZone", "Boxing", "Breakout",
    "ChopperCommand", "CrazyClimber", "DemonAttack", "Freeway", "Frostbite", "Gopher", "Hero",
    "Jamesbond", "Kangaroo", "Krull", "KungFuMaster", "MsPacman", "Pong", "PrivateEye", "Qbert",
    "RoadRunner", "Seaquest", "UpNDown",
)
# So little repeats in these that a CPU gains nothing by looking for it: with each distinct window
# computed once, over 63% of the torso's arithmetic is left (benchmarks/distinct_windows.py).
BUSY_GAMES = (
    "BankHeist", "BattleZone", "BeamRider", "Enduro", "FishingDerby", "Frostbite", "Krull",
    "Robotank", "Solaris", "SpaceInvaders", "Tutankham", "UpNDown", "YarsRevenge", "Zaxxon",
)
# fmt: on
ATARI_5 = ("BattleZone", "DoubleDunk", "NameThisGame", "Phoenix", "Qbert")
GAME_SETS = {"atari-57": ATARI_57, "atari-5": ATARI_5, "atari-100k": ATARI_100K}

_SPELLING = re.compile(
    r"(?:ale_py:)?(?P<namespace>ale/)?(?P<title>.*?)"
    r"(?:noframeskip|deterministic)?(?:-v(?P<version>[045]))?",
    re.DOTALL,
)
_BY_TITLE = {game.lower(): game for game in ATARI_57} | {
    "montezumasrevenge": "MontezumaRevenge",
    "robottank": "Robotank",
    "upanddown": "UpNDown",
}


def find_game(name: str) -> tuple[str, bool] | None:
    """The game that `name` spells and whether that spelling means sticky actions, or None."""
    game, spelling = _BY_TITLE.get(spelt_title(name)), _parse(name)
    # Gymnasium's ALE/ names and its -v0 names are the ones with sticky actions.
    sticky = spelling["namespace"] is not None or spelling["version"] == "0"
    return None if game is None else (game, sticky)


def games_named(text: str) -> list[str]:
    """The names between commas, with a set such as `atari-5` standing for its games."""
    games: list[str] = []
    for name in filter(None, map(str.strip, text.split(","))):
        key = re.sub(r"^atari[-_ ]?", "atari-", name.lower())
        if key.startswith("atari-") and ":" not in key and key not in GAME_SETS:
            raise unknown("game set", name, GAME_SETS)
        games += GAME_SETS.get(key, [name])
    return games


def spelt_title(name: str) -> str:
    """A name without its case, punctuation and Gymnasium's affixes: `mspacman`."""
    return re.sub(r"[\s_*'’.!-]", "", _parse(name)["title"])


def _parse(name: str) -> re.Match[str]:
    match = _SPELLING.fullmatch(name.strip().lower())
    assert match is not None  # the title takes whatever the affixes leave
    return match


def rom_name(game: str) -> str:
    """`MsPacman` as ale-py spells it: `ms_pacman`."""
    return re.sub(r"(?<!^)(?=[A-Z])", "_", game).lower()
