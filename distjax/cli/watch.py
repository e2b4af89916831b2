"""`distjax watch`."""

import argparse

from distjax.cli.parsing import add_loading, given_settings

SUMMARY = "Film a run's weights playing, beside each action's return distribution."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "distjax watch RUN [--out play.mp4] [--seconds S] [--group.setting X]"
    parser.add_argument(
        "--out", metavar="FILE", dest="file", default="play.mp4", help="an .mp4 or a .gif"
    )
    parser.add_argument(
        "--seconds", metavar="S", type=float, default=60, help="of play, at most; default: 60"
    )
    add_loading(parser)


def run(parsed: argparse.Namespace) -> None:
    from distjax.runtime.cache import use_compilation_cache
    from distjax.video.command import watch

    use_compilation_cache()
    video = watch(
        parsed.run,
        parsed.file,
        given_settings(parsed),
        seconds=parsed.seconds,
        seed=parsed.episode_seed,
        weights=parsed.weights,
        allow_import=parsed.allow_import,
    )
    print(f"wrote {video.path}: {video.seconds:.0f} s of play, to a score of {video.score:g}")
