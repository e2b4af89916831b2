"""What `train` tells a user's callback."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from distjax.runs.run import Row, Run


@dataclass
class Event:
    """A row that has just been logged.

    Attributes:
        kind: `metrics` for a row of `metrics.jsonl`, `evaluation` for one of `evaluations.jsonl`.
        run: Whose it is, with that run's `seed`.
    """

    kind: Literal["metrics", "evaluation"]
    row: Row
    run: Run
    seed: int
    stopped: bool = False

    def stop(self) -> None:
        """Ends this run here, with its final evaluation."""
        self.stopped = True


Callback = Callable[[Event], Any]


def asks_to_stop(callback: Callback, event: Event) -> bool:
    """Calls it. Libraries disagree on what a callback's True means, so neither one is taken."""
    if type(callback(event)).__name__ == "bool":  # NumPy's too
        raise TypeError("a callback ends a run by calling event.stop(), not by returning a bool")
    return event.stopped
