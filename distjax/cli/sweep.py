"""`distjax sweep`."""

import argparse
import functools

from distjax.cli.parsing import add_settings, add_starting_over, given_settings
from distjax.config import ConfigError
from distjax.config.values import SETTINGS

SUMMARY = "Train recipes × games × seeds × settings from a TOML file, here or on Slurm."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "distjax sweep FILE.toml --out DIR [--dry-run | --status] [--group.setting X]"
    parser.epilog = "A setting given here replaces the file's own in every run."
    parser.add_argument("file", metavar="FILE.toml")
    parser.add_argument("--out", dest="folder", metavar="DIR", required=True, help="for all runs")
    parser.add_argument("--dry-run", action="store_true", help="check everything; start nothing")
    parser.add_argument("--status", action="store_true", help="show the state of each run")
    parser.add_argument("--local", action="store_true", help="run here, ignoring [slurm]")
    parser.add_argument("--jobs", metavar="N", type=int, help="processes at once")
    add_starting_over(parser, "set aside the runs that cannot be resumed, and start those over")
    add_settings(parser, (path for path in SETTINGS if path not in ("out", "seed", "name")))


def run(parsed: argparse.Namespace) -> None:
    if parsed.jobs is not None and not 1 <= parsed.jobs <= 100_000:
        raise ConfigError(f"--jobs must be from 1 to 100,000, not {parsed.jobs}")
    import jax

    from distjax.sweeps.command import sweep

    # This process traces JAX environments, and must leave the accelerators to the runs.
    jax.config.update("jax_platforms", "cpu")
    sweep(
        parsed.file,
        parsed.folder,
        given_settings(parsed),
        dry_run=parsed.dry_run,
        status=parsed.status,
        here=parsed.local,
        jobs=parsed.jobs,
        restart=parsed.restart,
        allow_code_change=parsed.allow_code_change,
        say=functools.partial(print, flush=True),
    )
