"""The errors that reach a user as one line, without a traceback."""

import difflib
import importlib.util
from collections.abc import Iterable


class DistjaxError(Exception):
    """Something that the user can act on; the message is one line."""

    exit_code = 1


class ConfigError(DistjaxError, ValueError):
    """Bad input, found before any long work."""

    exit_code = 2


class UserCodeError(ConfigError):
    """The user's own part or environment raised the error that is this one's `__cause__`."""

    def __init__(self, context: str, cause: BaseException) -> None:
        super().__init__(f"{context}: {one_line(cause)}")


class RunError(DistjaxError, RuntimeError):
    """A run that started and cannot go on."""


def one_line(error: BaseException) -> str:
    """An error's type and message, with its line breaks taken out."""
    return " ".join(f"{type(error).__name__}: {error}".split())


def require_extra(extra: str, *modules: str) -> None:
    """Names the extra that installs `modules`, if one of them is missing."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise ConfigError(f"this needs {module}: pip install 'distjax[{extra}]'")


def unknown(what: str, name: str, known: Iterable[str]) -> ConfigError:
    """The error for a name that is not among `known`, with the near matches."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    near = [by_lower[match] for match in difflib.get_close_matches(name.lower(), by_lower)]
    if near:
        return ConfigError(f"unknown {what} {name!r}; did you mean {' or '.join(near)}?")
    choices = f"; choose from {', '.join(by_lower.values())}" if len(by_lower) <= 30 else ""
    return ConfigError(f"unknown {what} {name!r}{choices}")
