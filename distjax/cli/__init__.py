"""The command line: parses arguments, calls the library, and prints its errors as one line."""

import contextlib
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from distjax.cli import bench, evaluate, export, recipes, record, report, sweep, train, watch
from distjax.cli.parsing import Parser
from distjax.config.errors import DistjaxError, UserCodeError, one_line
from distjax.sweeps import ERROR_FILE_VARIABLE

# Each has SUMMARY, `add_arguments` and `run`, and imports JAX only once it runs.
COMMANDS = {
    "train": train,
    "eval": evaluate,
    "watch": watch,
    "record": record,
    "export": export,
    "sweep": sweep,
    "report": report,
    "bench": bench,
    "recipes": recipes,
}


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Runs one command and exits."""
    parser = Parser(prog="distjax", description="Distributional reinforcement learning in JAX.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        summary = command.SUMMARY
        command.add_arguments(commands.add_parser(name, help=summary, description=summary))
    try:
        parsed = parser.parse_args(arguments)
        COMMANDS[parsed.command].run(parsed)
    except Exception as error:
        _report(error)
        sys.exit(getattr(error, "exit_code", 1))
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)


def _report(error: Exception) -> None:
    """Prints one line, after a traceback if the error was unexpected or in the user's code."""
    notes = getattr(error, "__notes__", [])  # training adds one if it saved after the error
    is_plain = isinstance(error, DistjaxError) or (isinstance(error, OSError) and not notes)
    if isinstance(error, UserCodeError):
        traceback.print_exception(error.__cause__)
    elif not is_plain:
        traceback.print_exception(error)
    line = " ".join("; ".join([str(error) if is_plain else one_line(error), *notes]).split())
    if file := os.environ.get(ERROR_FILE_VARIABLE):
        with contextlib.suppress(OSError):  # the error may be a full disk
            Path(file).write_text(line, encoding="utf-8", errors="backslashreplace")
    print("distjax:", line, file=sys.stderr)
