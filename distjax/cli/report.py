"""`distjax report`."""

import argparse
import functools
import json
import sys

SUMMARY = "Turn runs, sweeps and CSV files of scores into tables, figures and one HTML page."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "distjax report PATH... [--out DIR] [--json] [--frames N] [--games G...]"
    parser.add_argument(
        "paths",
        metavar="PATH",
        nargs="+",
        help="runs, Stable-Baselines3's monitor files, or a CSV of agent,game,seed,frames,score",
    )
    parser.add_argument("--out", metavar="DIR", help="for the page, the tables and the figures")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--frames", metavar="N", help="the cut-off, or own; default: the shortest agent's budget"
    )
    for name, meaning in (("games", "games, or sets such as atari-5,"), ("agents", "agents")):
        parser.add_argument(
            f"--{name}", metavar="X", nargs="+", action="extend", default=[],
            help=f"{meaning} to keep; default: all",
        )  # fmt: skip
    parser.add_argument("--baseline", metavar="AGENT", help="default: dqn, or else the first")
    parser.add_argument(
        "--starts", metavar="FILE", nargs="+", action="extend", default=[],
        help="use only the scores of `distjax eval --starts` with these files",
    )  # fmt: skip


def run(parsed: argparse.Namespace) -> None:
    from distjax.reports.command import report

    summary = report(
        parsed.paths,
        parsed.out,
        frames=parsed.frames,
        games=parsed.games,
        agents=parsed.agents,
        baseline=parsed.baseline,
        starts=parsed.starts,
        say=functools.partial(print, file=sys.stderr if parsed.json else sys.stdout, flush=True),
    )
    if parsed.json:
        print(json.dumps(summary))
