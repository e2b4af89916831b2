"""`distjax train`."""

import argparse
import json
import shlex
import shutil
import sys
from typing import Any

from distjax.cli.parsing import Parser, add_settings, add_starting_over, given_settings
from distjax.config import configure
from distjax.config.parts import is_own
from distjax.config.settings import NO_ENV

SUMMARY = "Train an agent, or resume its run."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "distjax train RECIPE [--env ENV] [--frames N] [--out DIR] [--group.setting X]"
    parser.epilog = "`distjax recipes RECIPE --env ENV` shows the defaults. Counts take k and M."
    parser.add_argument("recipe", metavar="RECIPE", help="one of those in `distjax recipes`")
    add_starting_over(parser, "set the folder's run aside, and start over")
    # A sweep's further runs for the same process, each as a JSON list of this command's arguments.
    parser.add_argument(
        "--also", action="append", default=[], type=json.loads, help=argparse.SUPPRESS
    )
    add_settings(parser)


def run(parsed: argparse.Namespace) -> None:
    add_arguments(parser := Parser(prog="distjax train"))
    commands = [parsed, *map(parser.parse_args, parsed.also)]
    configs = [configure(command.recipe, given_settings(command)) for command in commands]
    from distjax.runtime import hosts
    from distjax.training.launch import train

    runs = train(configs, restart=parsed.restart, allow_code_change=parsed.allow_code_change)
    if hosts.is_lead():
        _conclude(runs)


def _conclude(runs: list[Any]) -> None:
    from distjax.runtime.display import score

    for run in runs:
        last = [row for row in run.evaluations() if row["final"]][-1:]
        for row in (row for row in last if row["mean"] is not None):
            episodes = len(row["scores"])
            print(f"{run.path}: score {score(row['mean'])}, the mean of {episodes} episodes")
    config = runs[0].config
    if config.env == NO_ENV:
        print(*(f"{run.path}: trained, and not evaluated" for run in runs), sep="\n")
        return
    # `make` runs distjax from an environment that is not on the PATH.
    program = ["distjax"] if shutil.which("distjax") else [sys.executable, "-m", "distjax"]
    own = ["--allow-import"] * any(
        map(is_own, (config.env, config.network.torso, config.head.kind))
    )
    print(
        "see it play:",
        shlex.join([*program, "watch", str(runs[0].path), "--out", "play.mp4", *own]),
    )
