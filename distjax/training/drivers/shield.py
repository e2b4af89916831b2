"""Keeps a failing environment from taking the learner down before it has saved."""

import threading
from typing import Any

import numpy as np

from distjax.envs import Stream, VectorStep


class Shield:
    """A stream that notes its first error in `failure`, and from then on only starts episodes.

    Such steps make no transition, so a host can keep in step until all have agreed to save.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream, self.count = stream, stream.count
        self.failure: BaseException | None = None
        self._waiting, self._gate = False, threading.Lock()

    def reset(self) -> VectorStep:
        self._step = self._stream.reset()
        return self._step

    def send(self, actions: Any) -> None:
        if self.failure is None:
            self._stream.send(actions)

    def recv(self) -> VectorStep:
        if self.failure is None:
            self._waiting = True
            try:
                self._step = self._stream.recv()
                return self._step
            except (Exception, SystemExit) as error:
                self.failure = error
            finally:
                with self._gate:
                    self._waiting = False
        nothing = VectorStep(self._step.frame, *map(np.zeros_like, self._step[1:]))
        return nothing._replace(first=np.ones(self.count, bool))

    def freeze(self) -> bool:
        """Keeps the loop from ever leaving `recv` again, and says whether it is in there now."""
        self._gate.acquire()
        return self._waiting
