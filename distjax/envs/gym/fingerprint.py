"""A hash of what defines a Gymnasium environment: its arguments, and the user's code behind it.

The code is followed from the entry point through every function, class and value that it names, so
the rest of a script does not count. Other installed packages count by name alone.
"""

import argparse
import collections
import contextlib
import dataclasses
import datetime
import enum
import functools
import hashlib
import importlib
import importlib.util
import inspect
import logging
import numbers
import os
import site
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from distjax.envs.gym import bytecode

# A larger array, such as a memory map, is hashed by this many evenly spaced elements.
MAX_ELEMENTS = 1 << 26
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_PLAIN = (
    str, bytes, numbers.Number, range, PurePath, enum.Enum, np.dtype, datetime.date,
    datetime.timedelta, types.NoneType, types.EllipsisType,
)  # fmt: skip
_RECORDS = argparse.Namespace | types.SimpleNamespace | gymnasium.Env
# Where a library's wrapper, such as a partial, a property or a distribution, keeps what it wraps.
_WRAPPED = (
    "__func__", "__self__", "__wrapped__", "func", "pyfunc", "fget", "fset", "args", "keywords",
    "kwds", "dist", "default_factory", "registry",
)  # fmt: skip
# An environment may count its steps in a global. This maps the hash after it has been used to the
# hash before, so that using an environment does not change its fingerprint.
_BEFORE_PLAY: dict[str, str] = {}
_IN_PLAY: set[str] = set()


def fingerprint(entry: EnvSpec) -> str:
    """Equal for two environments with the same code, values and arguments."""
    now = _Hasher(entry).digest()
    return _BEFORE_PLAY.get(now, now)


@contextlib.contextmanager
def keeping_fingerprint(entry: EnvSpec) -> Iterator[None]:
    """Leaves out of the fingerprint what the environment itself changes in this block."""
    if entry.id in _IN_PLAY:  # an evaluation, inside the block of its training
        yield
        return
    before = fingerprint(entry)
    _IN_PLAY.add(entry.id)
    try:
        yield
    finally:
        _IN_PLAY.discard(entry.id)
        _BEFORE_PLAY[_Hasher(entry).digest()] = before


class _Hasher:
    """Hashes everything that can be reached from a registry entry, breadth first.

    A library's object, such as a file or a generator, differs between processes. Only its type and
    what it wraps are hashed, unless it is plain data or an argument of the environment.
    """

    def __init__(self, entry: EnvSpec) -> None:
        self._entry, self._seen = entry, dict[int, tuple[int, Any]]()
        module = getattr(_constructor(entry), "__module__", None) or ""
        # The environment's own package is followed even if it is installed.
        self._own_packages = {"__main__", module.partition(".")[0]} - {"gymnasium"}
        file = getattr(sys.modules.get(module), "__file__", None)
        self._own_folder = f"{Path(file).absolute().parent}{os.sep}" if file else "\0"

    def digest(self) -> str:
        sha = hashlib.sha256()
        # A queue and no recursion, since a graph of the user's objects can be deep.
        queue = collections.deque([(self._entry, False)])
        while queue:
            value, is_argument = queue.popleft()
            try:
                sha.update(self._own_bytes(value))
                is_argument |= isinstance(value, _Arguments)
                queue.extend((part, is_argument) for part in self._parts(value, is_argument))
            except Exception:  # an object may raise anything when it is looked at
                sha.update(type(value).__name__.encode())
        return sha.hexdigest()[:16]

    def _own_bytes(self, value: Any) -> Any:
        if isinstance(value, _PLAIN):
            # A project that is moved keeps its fingerprint.
            text = repr(value).replace(self._own_folder, "")
            return f"{text};".encode(errors="backslashreplace")
        if _is_array(value) and not (array := np.asarray(value)).dtype.hasobject:
            sample = array.reshape(-1)[:: 1 + array.size // MAX_ELEMENTS]
            return f"{array.shape}{array.dtype}".encode() + sample.tobytes()
        return f"({len(value)}".encode() if isinstance(value, tuple | list) else b"("

    def _parts(self, value: Any, is_argument: bool) -> Iterator[Any]:
        if isinstance(value, str):  # as in `gymnasium.make("Inner-v0")`
            entry = gymnasium.registry.get(value.rpartition(":")[2])
            maker = getattr(entry, "entry_point", "builtins")
            if callable(maker) or self._is_users(maker.partition(":")[0]):
                yield entry
        elif isinstance(value, tuple):
            yield from value
        elif not isinstance(value, _PLAIN):
            if id(value) in self._seen:
                yield self._seen[id(value)][0]
            else:
                self._seen[id(value)] = len(self._seen), value  # keeps its id from being reused
                yield from self._contents(value, is_argument)

    def _contents(self, value: Any, is_argument: bool) -> Iterator[Any]:
        if isinstance(value, EnvSpec):
            layers = value, *value.additional_wrappers
            yield from ((_constructor(layer), _Arguments([layer.kwargs])) for layer in layers)
            yield value.max_episode_steps
        elif isinstance(value, list | collections.deque):
            yield tuple(value)
        elif isinstance(value, set | frozenset):
            yield tuple(sorted(value, key=_sort_key))
        elif isinstance(value, Mapping) and value is not os.environ:
            yield *value.items(), getattr(value, "default_factory", None)
        elif _is_array(value):
            yield tuple(array.flat) if (array := np.asarray(value)).dtype.hasobject else ()
        elif isinstance(value, types.FunctionType):
            yield from self._function(value)
        elif isinstance(value, type) and self._is_users(value.__module__):
            yield value.__bases__, _attributes(value)
        elif isinstance(value, type | types.BuiltinFunctionType | types.ModuleType | np.ufunc):
            yield value.__name__
        elif isinstance(value, gymnasium.Space):
            # Not its attributes, which include a random generator and caches.
            yield repr(value), getattr(value, "low", None), getattr(value, "high", None)
        elif not isinstance(value, logging.Logger):
            is_data = dataclasses.is_dataclass(value) or isinstance(value, _RECORDS)
            has_state = is_argument or is_data or self._is_users(type(value).__module__)
            yield type(value), _wrapped(value), _attributes(value) if has_state else ()

    def _function(self, function: types.FunctionType) -> Iterator[Any]:
        yield _wrapped(function)
        if not self._is_users(function.__globals__.get("__name__", "__main__")):
            yield function.__qualname__
            return
        steps = bytecode.instructions(function)
        yield function.__defaults__, function.__kwdefaults__
        yield tuple((x.opname, x.argval) for x in steps if not inspect.iscode(x.argval))
        found = list(bytecode.outside_values(function, steps))
        for name in filter(self._is_users, bytecode.imported_modules(function, steps)):
            with contextlib.suppress(ImportError):  # a name in a module need not be a module
                found.append(importlib.import_module(name))
        names = dict.fromkeys(step.argval for step in steps if isinstance(step.argval, str))
        for value in found:  # the list grows: the module `helpers` adds `helpers.reward`
            yield value
            if isinstance(value, types.ModuleType) and self._is_users(value.__name__):
                members = (vars(value)[name] for name in names if name in vars(value))
                found += [x for x in members if not any(x is y for y in found)]

    def _is_users(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        if package in sys.stdlib_module_names or package == "distjax":
            return False
        return package in self._own_packages or not _is_installed(package)


class _Arguments(list):
    """Marks the keyword arguments of an environment or a wrapper."""


def _constructor(layer: Any) -> Any:
    maker = layer.entry_point
    return load_env_creator(maker) if isinstance(maker, str) else maker


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__array__")


def _sort_key(item: Any) -> str:
    """Gives a set a fixed order, since that of strings differs between processes."""
    return repr(sorted(map(_sort_key, item)) if isinstance(item, frozenset) else item)


@functools.cache
def _is_installed(package: str) -> bool:
    if package in sys.modules or not package.isidentifier():
        origin = getattr(sys.modules.get(package), "__file__", None)
    else:
        origin = getattr(importlib.util.find_spec(package), "origin", None)
    return str(origin).startswith(_INSTALLED)


def _wrapped(value: Any) -> tuple[Any, ...]:
    stored = getattr(value, "__dict__", {})
    return tuple(
        getattr(value, x, None) for x in _WRAPPED if x in stored or hasattr(type(value), x)
    )


def _attributes(value: Any) -> tuple[tuple[str, Any], ...]:
    """Attributes sorted by name, without those that Python adds, such as a line number."""
    members = dict(getattr(value, "__dict__", {}))
    if not isinstance(value, type):
        slots = inspect.getmembers(type(value), inspect.ismemberdescriptor)
        members |= {name: getattr(value, name, None) for name, _ in slots}
    return tuple(
        (name, member)
        for name, member in sorted(members.items())
        if not name.startswith(("__", "_abc_")) or isinstance(member, types.FunctionType)
    )
