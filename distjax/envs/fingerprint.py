"""A hash of what defines a Gymnasium environment: its arguments, and the user's code behind it.

The code is followed from the entry point through every function, class and value that it names, so
comments and the rest of a script do not count. Installed libraries count by name alone.
"""

import argparse
import contextlib
import dataclasses
import datetime
import dis
import enum
import functools
import hashlib
import importlib
import importlib.util
import numbers
import site
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_PLAIN = (
    str, bytes, numbers.Number, range, PurePath, enum.Enum, np.dtype, datetime.date,
    datetime.timedelta, types.NoneType,
)  # fmt: skip
_RECORDS = argparse.Namespace | types.SimpleNamespace | gymnasium.Env
_DESCRIPTORS = property | functools.cached_property | classmethod
_WRAPPED = ("__func__", "__self__", "__wrapped__", "func", "args", "keywords", "fget")
# An environment may count its steps in a global. This maps each hash that such a change has led to
# back to the one before, so that playing an environment does not make it another.
_BEFORE_PLAY: dict[str, str] = {}


def fingerprint(entry: EnvSpec) -> str:
    """Equal for two environments with the same code, values and arguments."""
    now = _hash(entry)
    return _BEFORE_PLAY.get(now, now)


@contextlib.contextmanager
def keeping_fingerprint(entry: EnvSpec) -> Iterator[None]:
    """Leaves out of the fingerprint what the environment itself changes in this block."""
    before = fingerprint(entry)
    try:
        yield
    finally:
        _BEFORE_PLAY[_hash(entry)] = before


def _hash(entry: EnvSpec) -> str:
    makers = [
        (load_env_creator(x.entry_point) if isinstance(x.entry_point, str) else x.entry_point)
        for x in (entry, *entry.additional_wrappers)
    ]
    arguments = [x.kwargs for x in (entry, *entry.additional_wrappers)]
    hasher = _Hasher(own_package=_package(getattr(makers[0], "__module__", "")))
    hasher.add([makers, entry.max_episode_steps])
    hasher.opens_any_object = True
    hasher.add(arguments)
    return hasher.sha.hexdigest()[:16]


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


class _Hasher:
    """`own_package` is followed even if it is installed, since it holds the environment.

    A library's object, such as a logger or a file, differs from one process to the next. It counts
    by its type alone, unless it is plain data or `opens_any_object` is set.
    """

    opens_any_object = False

    def __init__(self, own_package: str) -> None:
        self.sha = hashlib.sha256()
        self._own_package = own_package if own_package not in ("gymnasium", "functools") else None
        self._seen: dict[Any, tuple[int, Any]] = {}

    def add(self, value: Any) -> None:
        """Takes in a value and all that it refers to."""
        if isinstance(value, _PLAIN):
            self.sha.update(repr(value).encode(errors="backslashreplace") + b";")
        elif isinstance(value, tuple | list):
            if isinstance(value, tuple) or self._is_new(value):
                self.add(len(value))
                for item in value:
                    self.add(item)
        elif isinstance(value, set | frozenset):
            self.add(sorted(repr(item) for item in value if isinstance(item, (*_PLAIN, tuple))))
        elif isinstance(value, types.ModuleType):
            self.add(value.__name__)
        elif hasattr(type(value), "__array__"):
            with contextlib.suppress(TypeError, RuntimeError):  # a tensor may not convert
                self._add_array(np.asarray(value))
        elif self._is_new(value):
            self.add(tuple(self._contents(value)))

    def _is_new(self, value: Any) -> bool:
        if id(value) in self._seen:
            self.add(self._seen[id(value)][0])
            return False
        self._seen[id(value)] = len(self._seen), value  # held, so that its id is not reused
        return True

    def _add_array(self, array: np.ndarray) -> None:
        self.add((array.shape, array.dtype))
        if array.dtype.hasobject:
            self.add(tuple(array.flat))
        else:
            self.sha.update(array.tobytes())

    def _contents(self, value: Any) -> Iterator[Any]:
        if isinstance(value, Mapping) and type(value).__module__ != "os":
            yield from value.items()
        elif isinstance(value, types.FunctionType):
            yield from self._function(value)
        elif isinstance(value, type) and self._is_users(value.__module__):
            yield value.__bases__
            yield from _attributes(value)
        elif isinstance(value, type | types.BuiltinFunctionType | np.ufunc):
            yield value.__name__
        elif isinstance(value, gymnasium.Space):
            # Not its attributes, among which it keeps a generator and caches.
            yield repr(value), getattr(value, "low", None), getattr(value, "high", None)
        else:
            yield type(value)
            is_data = dataclasses.is_dataclass(value) or isinstance(value, _RECORDS)
            if is_data or self._is_users(type(value).__module__):
                yield from _attributes(value)
            elif callable(value) or isinstance(value, _DESCRIPTORS):
                yield from (getattr(value, name, None) for name in _WRAPPED)
            elif self.opens_any_object:
                yield from _attributes(value)

    def _function(self, function: types.FunctionType) -> Iterator[Any]:
        yield getattr(function, "__wrapped__", None)
        if not self._is_users(function.__globals__.get("__name__", "__main__")):
            yield function.__qualname__
            return
        yield function.__defaults__, function.__kwdefaults__
        found = []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is not filled yet
                found.append(cell.cell_contents)
        names: dict[str, None] = {}
        for code in _nested(function.__code__):
            constants = [x for x in code.co_consts if not isinstance(x, types.CodeType)]
            is_doc = code is function.__code__ and function.__doc__ is not None
            yield code.co_code, code.co_names, tuple(constants[is_doc:])
            names |= dict.fromkeys(code.co_names)
            found += self._imported(code)
        found += [function.__globals__[name] for name in names if name in function.__globals__]
        for value in found:  # it grows, as `helpers.reward` leads on from the module `helpers`
            yield value
            if isinstance(value, types.ModuleType) and self._is_users(value.__name__):
                members = (vars(value)[name] for name in names if name in vars(value))
                found += [x for x in members if not any(x is y for y in found)]

    def _imported(self, code: types.CodeType) -> Iterator[types.ModuleType]:
        """The user's modules that a function imports for itself."""
        for step in dis.get_instructions(code):
            if step.opname == "IMPORT_NAME" and step.argval and self._is_users(step.argval):
                with contextlib.suppress(ImportError):
                    yield importlib.import_module(step.argval)

    def _is_users(self, module: str | None) -> bool:
        package = _package(module)
        if package in sys.stdlib_module_names or package == "distjax":
            return False
        return package in (self._own_package, "__main__") or not _is_installed(package)


@functools.cache
def _is_installed(package: str) -> bool:
    if package in sys.modules or not package:
        origin = getattr(sys.modules.get(package), "__file__", None)
    else:
        origin = getattr(importlib.util.find_spec(package), "origin", None)
    return str(origin).startswith(_INSTALLED)


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _attributes(value: Any) -> list[tuple[str, Any]]:
    """By name, without what Python adds by itself, such as a class's line number."""
    return [
        (name, member)
        for name, member in sorted(getattr(value, "__dict__", {}).items())
        if not name.startswith(("__", "_abc_")) or isinstance(member, types.FunctionType)
    ]
