"""The notes that tell a report's reader what was left out or assumed."""

from collections.abc import Collection, Iterable


class Notes(list[str]):
    def about(self, items: Collection[object], text: str) -> None:
        """Adds `text: a, b, c.`, if there are any items."""
        if items:
            self.append(f"{text}: {listed(items)}.")


def listed(items: Iterable[object], most: int = 8) -> str:
    """The distinct items, as in `a, b, c and 54 more`."""
    names = list(dict.fromkeys(map(str, items)))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
