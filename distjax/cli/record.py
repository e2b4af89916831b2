"""`distjax record`."""

import argparse

from distjax.cli.parsing import add_loading, given_settings

SUMMARY = "Make a file of starts for `eval --starts`, from a run's play or from the keyboard."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "distjax record (RUN | --env ENV) [--out starts.json] [--count N]"
    parser.epilog = (
        "On the keyboard: arrows and space on Atari, else digits. Escape ends and saves."
    )
    parser.add_argument("--out", metavar="FILE", dest="file", default="starts.json")
    parser.add_argument("--count", metavar="N", type=int, default=100, help="default: 100")
    add_loading(parser, needs_run=False)


def run(parsed: argparse.Namespace) -> None:
    from distjax.runtime.cache import use_compilation_cache
    from distjax.starts.command import record

    use_compilation_cache()
    count = record(
        parsed.run,
        parsed.file,
        given_settings(parsed),
        count=parsed.count,
        seed=parsed.episode_seed,
        weights=parsed.weights,
        allow_import=parsed.allow_import,
    )
    print(f"wrote {parsed.file}: {count} starts")
