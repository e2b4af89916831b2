"""The Atari games, however they are spelt."""

import re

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
# fmt: on
ATARI_5 = ("BattleZone", "DoubleDunk", "NameThisGame", "Phoenix", "Qbert")
GAME_SETS = {"atari-57": ATARI_57, "atari-5": ATARI_5, "atari-100k": ATARI_100K}

_SPELLING = re.compile(r"(ale/)?(.+?)(?:(noframeskip|deterministic)?-v([045]))?")
_BY_LETTERS = {game.lower(): game for game in ATARI_57} | {"montezumasrevenge": "MontezumaRevenge"}


def find_game(name: str) -> tuple[str, bool] | None:
    """The game that `name` spells and whether that spelling means sticky actions, or None."""
    match = _SPELLING.fullmatch(name.strip().lower())
    if match is None or ":" in name:
        return None
    namespace, title, _, version = match.groups()
    game = _BY_LETTERS.get(re.sub(r"[\s_*'.-]", "", title))
    # Gymnasium's ALE/ names and its -v0 names are the ones with sticky actions.
    return None if game is None else (game, namespace is not None or version == "0")


def rom_name(game: str) -> str:
    """`MsPacman` as ale-py spells it: `ms_pacman`."""
    return re.sub(r"(?<!^)(?=[A-Z])", "_", game).lower()
