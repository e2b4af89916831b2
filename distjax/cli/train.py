"""`distjax train`."""

import argparse

from distjax.cli.parsing import add_settings, given_settings
from distjax.config import configure

SUMMARY = "Train an agent, or resume its run."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "distjax train RECIPE [--env ENV] [--frames N] [--out DIR] [--group.setting X]"
    parser.epilog = "`distjax recipes RECIPE --env ENV` shows the defaults. Counts take k and M."
    parser.add_argument("recipe", metavar="RECIPE", help="one of those in `distjax recipes`")
    add_settings(parser)


def run(parsed: argparse.Namespace) -> None:
    config = configure(parsed.recipe, given_settings(parsed))
    from distjax.training.launch import train

    train(config)
