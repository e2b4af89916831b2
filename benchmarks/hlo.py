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
_INSTRUCTION = re.compile(r"\s*(?:ROOT )?%[\w.\-]+ = (\(.*?\)|\S+) ([\w\-]+)\(")
_ARRAY = re.compile(r"(\w+)\[([\d,]*)\]")


class Launch(NamedTuple):
    """One instruction that the device runs, and how often in one call."""

    operation: str
    result: str
    times: int
    line: str

    @property
    def arrays(self) -> list[tuple[str, int]]:
        """The type and the number of elements of each array that it gives."""
        return [
            (kind, math.prod(int(n) for n in sizes.split(",") if n))
            for kind, sizes in _ARRAY.findall(self.result)
        ]

    @property
    def asks_the_host(self) -> bool:
        """Whether the host must read a value back before it can launch anything more."""
        is_callback = self.operation == "custom-call" and "callback" in self.line
        return is_callback or self.operation in ("while", "conditional", "infeed", "outfeed")

    @property
    def is_collective(self) -> bool:
        return (
            re.search(r"all-(gather|reduce|to-all)|collective-|reduce-scatter", self.line[:200])
            is not None
        )


def launches(hlo: str) -> list[Launch]:
    """Loops of known length are unrolled. One of unknown length is a launch of `while`."""
    bodies = {
        "ENTRY" if entry else name: body.splitlines()
        for entry, name, body in _COMPUTATION.findall(hlo)
    }

    def walk(name: str, times: int) -> Iterator[Launch]:
        for line in bodies[name]:
            if (match := _INSTRUCTION.match(line)) is None or match[2] in FREE:
                continue
            inner = re.search(r"(?:body|to_apply)=%([\w.\-]+)", line)
            trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
            if inner and (match[2] == "call" or trips):
                yield from walk(inner[1], times * int(trips[1] if trips else 1))
            else:
                yield Launch(match[2], match[1], times, line)

    return list(walk("ENTRY", 1))
