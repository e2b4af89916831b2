"""`distjax recipes`."""

import argparse

from distjax.config import RECIPES, configure
from distjax.config.build import with_head_sizes
from distjax.config.games import find_game
from distjax.config.values import SETTINGS, flag, shown

SUMMARY = "List the recipes, or show every setting of one."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", nargs="?")
    parser.add_argument("--env", default="Pong", help="the defaults differ outside Atari")


def run(parsed: argparse.Namespace) -> None:
    if parsed.recipe is None:
        for name, recipe in RECIPES.items():
            print(f"{name:26}{recipe.summary}")
        return
    config = with_head_sizes(configure(parsed.recipe, env=parsed.env))
    if find_game(config.env) is None:  # its observations decide some defaults
        from distjax.training.plan import resolve

        config = resolve(config).config
    for path, rules in SETTINGS.items():
        print(f"{flag(path):34}{shown(config, path):20} {rules.help}")
