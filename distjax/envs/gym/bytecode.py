"""What a function does and what it refers to, read from its bytecode.

Unlike source, bytecode is available in a notebook too, and holds no comments.
"""

import contextlib
import dis
import types
from collections.abc import Iterator
from typing import Any

# Python stores these in the body of a class, but they do not affect its behaviour.
_CLASS_METADATA = ("__firstlineno__", "__doc__")


def instructions(function: types.FunctionType) -> list[dis.Instruction]:
    """The instructions of the function, and of the functions and classes defined inside it."""
    found: list[dis.Instruction] = []
    for code in _code_objects(function.__code__):
        for step in dis.get_instructions(code):
            if step.opname == "STORE_NAME" and step.argval in _CLASS_METADATA:
                found.pop()
            elif step.opname not in ("NOP", "EXTENDED_ARG"):
                found.append(step)
    return found


def outside_values(function: types.FunctionType, steps: list[dis.Instruction]) -> Iterator[Any]:
    """The globals and closure variables that it reads. For `args.price`, just that attribute."""
    enclosed = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it is not filled yet
            enclosed[name] = cell.cell_contents
    scopes = {"LOAD_GLOBAL": function.__globals__, "LOAD_NAME": function.__globals__}
    scopes["LOAD_DEREF"] = enclosed
    for place, step in enumerate(steps):
        if step.opname in scopes and step.argval in scopes[step.opname]:
            yield _follow_lookups(scopes[step.opname][step.argval], steps[place + 1 :])


def imported_modules(function: types.FunctionType, steps: list[dis.Instruction]) -> Iterator[str]:
    """The full names of the modules, and their members, that the function's body imports."""
    package = function.__globals__.get("__package__") or ""
    for place, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level, members = steps[place - 2].argval, steps[place - 1].argval or ()
            base = package.rsplit(".", level - 1)[0] if level else ""
            name = ".".join(filter(None, (base, step.argval)))
            yield from (name, *(f"{name}.{member}" for member in members))


def _follow_lookups(value: Any, following: list[dis.Instruction]) -> Any:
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


def _code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _code_objects(constant)
