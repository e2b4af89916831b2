"""Settings as dotted flags."""

import argparse
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NoReturn, get_args, get_origin

from distjax.config.errors import ConfigError
from distjax.config.values import KWARGS, SETTINGS, TYPES, flag, flatten, merged


class Parser(argparse.ArgumentParser):
    """Raises its errors, and names the near matches of an unknown flag."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message} (see {self.prog} --help)")

    def parse_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        words: list[str] = []
        for word in sys.argv[1:] if args is None else args:
            # argparse would take a value such as -1e3 for a flag.
            is_value = words and re.fullmatch(r"--[^=]+", words[-1]) and re.match(r"-\.?\d", word)
            words.append(f"{words.pop()}={word}" if is_value else word)
        words = list(_with_kwargs_as_pairs(words))
        parsed, extra = self.parse_known_args(words, namespace)
        if extra:
            if extra[0].startswith("--"):
                flatten({extra[0].partition("=")[0]: None})
            self.error(f"{parsed.command} does not take {' '.join(extra)}")
        return parsed


def _with_kwargs_as_pairs(words: list[str]) -> Iterator[str]:
    """`--environment.kwargs.size 8` as `--environment.kwargs=size=8`."""
    remaining = iter(words)
    for word in remaining:
        if (pair := word.removeprefix(f"--{KWARGS}.")) != word:
            word = f"--{KWARGS}={pair}" + ("" if "=" in pair else f"={next(remaining, '')}")
        yield word


def add_settings(parser: argparse.ArgumentParser, paths: Iterable[str] = SETTINGS) -> None:
    """A flag for each setting, grouped as the settings are."""
    groups: dict[str, Any] = {}
    for path in paths:
        kind, title = TYPES[path], path.rpartition(".")[0] or "run"
        if title not in groups:
            groups[title] = parser.add_argument_group(title)
        options: dict[str, Any] = {"dest": path, "default": argparse.SUPPRESS, "metavar": "X"}
        if get_origin(kind) is Literal:
            options["metavar"] = "|".join(get_args(kind))
        elif bool in (kind, *get_args(kind)):
            options |= {"metavar": "true|false", "nargs": "?", "const": "true"}
        elif path in ("objective.terms", KWARGS):
            options["action"] = "append"  # a second flag must not drop the first
        groups[title].add_argument(flag(path), help=SETTINGS[path].help, **options)
        if "_" in path:
            groups[title].add_argument(f"--{path}", help=argparse.SUPPRESS, **options)


def add_starting_over(parser: argparse.ArgumentParser, restart_help: str) -> None:
    """The two answers to a folder that cannot be resumed."""
    parser.add_argument("--restart", action="store_true", help=restart_help)
    parser.add_argument(
        "--allow-code-change",
        action="store_true",
        help="take your changed parts or environment for the same experiment",
    )


def add_loading(
    parser: argparse.ArgumentParser, plays: bool = True, needs_run: bool = True
) -> None:
    """The arguments of a command that loads, and perhaps plays with, a run's weights."""
    parser.add_argument("run", metavar="RUN", nargs=None if needs_run else "?", help="a run folder")
    if plays:
        parser.add_argument(
            "--seed", metavar="N", dest="episode_seed", default="0", help="default: 0"
        )
    parser.add_argument(
        "--weights", metavar="X", default="final", help="final, best, or a snapshot's frames"
    )
    parser.add_argument(
        "--allow-import", action="store_true", help="import the user's own code that RUN names"
    )
    paths = [path for path, rules in SETTINGS.items() if rules.load]
    add_settings(parser, paths if plays else ["network.torso", "head.kind", "policy.risk"])


def given_settings(parsed: argparse.Namespace) -> dict[str, Any]:
    """The settings that were typed, by path."""
    typed = {path: value for path, value in vars(parsed).items() if path in SETTINGS}
    for kwargs in typed.pop(KWARGS, ()):
        typed = merged(typed, {KWARGS: kwargs})
    return {path: " + ".join(x) if isinstance(x, list) else x for path, x in typed.items()}
