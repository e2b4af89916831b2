"""Users' own parts: objects given directly, or named as `module:object`."""

import dataclasses
import importlib
import sys
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from distjax.config.errors import ConfigError, UserCodeError, one_line

BUILT_IN: dict[str, tuple[str, ...]] = {
    "network.torso": ("auto", "nature", "small-conv", "patches", "impala", "impala-btr", "mlp"),
    "head.kind": ("scalar", "categorical", "quantile", "non-crossing", "implicit"),
    "head.loss": (),
    "optimizer.kind": ("adam", "rmsprop"),
}


def is_own(part: Any) -> bool:
    """Whether a part, or an environment's name, is the user's own and not a built-in one."""
    return ":" in part if isinstance(part, str) else part is not None


def import_module(name: str) -> ModuleType:
    """Imports a user's module, from the working directory too."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ConfigError(f"cannot import {name!r}: {one_line(error)}") from None
        raise UserCodeError(f"cannot import {name!r}", error) from error


def load_part(part: Any) -> Any:
    """The object behind one of the user's parts. A class is called, without arguments."""
    if isinstance(part, str):
        if part.startswith("<"):
            raise ConfigError(
                f"{part} was given as an object and cannot be imported: pass it again"
            )
        module, _, path = part.partition(":")
        try:
            part = reduce(getattr, path.split("."), import_module(module))
        except AttributeError:
            raise ConfigError(f"module {module!r} has no {path!r}") from None
    try:
        return part() if isinstance(part, type) else part
    except Exception as error:
        raise UserCodeError(f"cannot build {part.__name__} without arguments", error) from error


def part_name(part: Any) -> str | None:
    """What a run folder calls a part: `module:object`, in brackets if it cannot be imported."""
    if part is None or isinstance(part, str):
        return part
    named = part if hasattr(part, "__qualname__") else type(part)
    name = f"{named.__module__}:{named.__qualname__}"
    if named is part and named.__module__ != "__main__" and "<" not in name:
        return name
    if named is not part and dataclasses.is_dataclass(part):
        # Plain attributes tell one width of a torso from another when a run resumes.
        plain = {
            k: v
            for k, v in vars(part).items()
            if isinstance(v, int | float | str | tuple) and k[0] != "_" and " at 0x" not in repr(v)
        }
        name += "(" + ", ".join(f"{key}={value}" for key, value in plain.items()) + ")"
    return f"<{name}>"
