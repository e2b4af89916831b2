"""Reads the launches out of a program that XLA has compiled for a GPU."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

# These only name memory that is there already.
FREE = {
    "after-all", "bitcast", "constant", "get-tuple-element", "opt-barrier", "parameter", "tuple",
}  # fmt: skip
_COMPUTATION = re.compile(r"^(ENTRY )?%([\w.\-]+) \([^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"\s*(?:ROOT )?%([\w.\-]+) = (\(.*?\)|\S+) ([\w\-]+)\(([^)]*)")
_COLLECTIVE = re.compile(r"all-(gather|reduce|to-all)|collective-|reduce-scatter|send|recv")
_ARRAY = re.compile(r"(\w+)\[([\d,]*)\]")


class Array(NamedTuple):
    """Its type as HLO writes it, such as `f32`, and how many elements it has."""

    kind: str
    size: int

    @property
    def bytes(self) -> int:
        bits = re.search(r"\d+", self.kind)
        return self.size * (int(bits[0]) // 8 if bits else 1)


class Launch(NamedTuple):
    """One instruction that the device runs, and how often in one call."""

    operation: str
    inputs: list[Array]
    outputs: list[Array]
    times: int
    line: str

    @property
    def asks_the_host(self) -> bool:
        """Whether the host must read a value back before it can launch anything more."""
        is_callback = self.operation == "custom-call" and "callback" in self.line
        return is_callback or self.operation in ("while", "conditional", "infeed", "outfeed")

    @property
    def is_collective(self) -> bool:
        return _COLLECTIVE.search(self.line.partition(", metadata=")[0]) is not None


def launches(hlo: str) -> list[Launch]:
    """Loops of known length are unrolled. One of unknown length is a launch of `while`."""
    bodies = {
        "ENTRY" if entry else name: body.splitlines()
        for entry, name, body in _COMPUTATION.findall(hlo)
    }

    def walk(name: str, times: int) -> Iterator[Launch]:
        results: dict[str, list[Array]] = {}
        for match in filter(None, map(_INSTRUCTION.match, bodies[name])):
            label, result, operation, operands = match.groups()
            results[label], line = _arrays(result), match.string
            inner = re.search(r"(?:body|to_apply)=%([\w.\-]+)", line)
            trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
            if inner and (operation == "call" or trips):
                yield from walk(inner[1], times * int(trips[1] if trips else 1))
            elif operation not in FREE:
                inputs = [x for one in re.findall(r"%([\w.\-]+)", operands) for x in results[one]]
                # A library's call ends its outputs with scratch memory, which it may never touch.
                scratch = operation == "custom-call" and len(results[label]) > 1
                yield Launch(
                    operation, inputs, results[label][: -1 if scratch else None], times, line
                )

    return list(walk("ENTRY", 1))


def _arrays(shape: str) -> list[Array]:
    return [
        Array(kind, math.prod(int(n) for n in sizes.split(",") if n))
        for kind, sizes in _ARRAY.findall(shape)
    ]
