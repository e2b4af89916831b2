"""What a function does and what it refers to, read from its bytecode.

Bytecode is there in a notebook too, and holds no comments.
"""

import contextlib
import dis
import types
from collections.abc import Iterator
from typing import Any

# Python stores these in the body of a class, and they say nothing of what it does.
_ABOUT_A_CLASS = ("__firstlineno__", "__doc__")


def instructions(function: types.FunctionType) -> list[dis.Instruction]:
    """Those of the function, and of all that is defined inside it."""
    found: list[dis.Instruction] = []
    for code in _nested(function.__code__):
        for step in dis.get_instructions(code):
            if step.opname == "STORE_NAME" and step.argval in _ABOUT_A_CLASS:
                found.pop()
            elif step.opname not in ("NOP", "EXTENDED_ARG"):
                found.append(step)
    return found


def outside_values(function: types.FunctionType, steps: list[dis.Instruction]) -> Iterator[Any]:
    """The globals and enclosed variables that it reads. Of `args.price`, only the price."""
    enclosed = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it is not filled yet
            enclosed[name] = cell.cell_contents
    scopes = {"LOAD_GLOBAL": function.__globals__, "LOAD_NAME": function.__globals__}
    scopes["LOAD_DEREF"] = enclosed
    for place, step in enumerate(steps):
        if step.opname in scopes and step.argval in scopes[step.opname]:
            yield _narrowed(scopes[step.opname][step.argval], steps[place + 1 :])


def imported_modules(function: types.FunctionType, steps: list[dis.Instruction]) -> Iterator[str]:
    """The full names of those that it imports for itself, and of what it takes from them."""
    package = function.__globals__.get("__package__") or ""
    for place, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level, members = steps[place - 2].argval, steps[place - 1].argval or ()
            base = package.rsplit(".", level - 1)[0] if level else ""
            name = ".".join(filter(None, (base, step.argval)))
            yield from (name, *(f"{name}.{member}" for member in members))


def _narrowed(value: Any, following: list[dis.Instruction]) -> Any:
    """Follows `.name` and `["key"]` for as long as they name stored data."""
    while len(following) > 1:
        first, second = following[:2]
        stored = {} if isinstance(value, type) else getattr(value, "__dict__", {})
        is_key = first.opname == "LOAD_CONST" and second.opname == "BINARY_SUBSCR"
        if first.opname in ("LOAD_ATTR", "LOAD_METHOD") and first.argval in stored:
            if isinstance(value, types.ModuleType):
                return value
            value, following = stored[first.argval], following[1:]
        elif is_key and type(value) is dict and first.argval in value:
            value, following = value[first.argval], following[2:]
        else:
            break
    return value


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)
