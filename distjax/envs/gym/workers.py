"""Slow environments, shared among worker processes through Gymnasium's vector API."""

import contextlib
import functools
import itertools
import signal
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from distjax.config.errors import DistjaxError, RunError, one_line
from distjax.config.settings import EnvironmentSettings
from distjax.envs.gym.stream import GymnasiumStream
from distjax.envs.stream import CannotOpen, Stream, VectorStep, joined


class _Failure(NamedTuple):
    """An error as text, since not every error can be sent between processes."""

    message: str
    traceback: str
    opened: int | None


class _Share(gymnasium.Env):
    """One worker's environments, as one. So the vector steps are those of a single process."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, open_stream: Callable[[], Stream], places: slice) -> None:
        self._open_stream, self._places = open_stream, places
        self._opened = contextlib.ExitStack()

    def serve(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self, method)(*arguments)
        except (Exception, SystemExit) as error:
            message = str(error) if isinstance(error, DistjaxError) else one_line(error)
            return _Failure(message, traceback.format_exc(), getattr(error, "opened", None))

    def open(self) -> Any:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent saves, and closes this
        self._stream = self._opened.enter_context(self._open_stream())
        return self._stream.spec

    def begin(self) -> tuple[VectorStep, dict[int, Any]]:
        return self._stream.reset(), {}

    def advance(self, actions: list[int], idle: np.ndarray) -> tuple[VectorStep, dict[int, Any]]:
        self._stream.send(actions[self._places], idle[self._places])
        step, first = self._stream.recv(), self._places.start
        return step, {first + env: info for env, info in self._stream.final_infos.items()}

    def close(self) -> None:
        self._opened.close()


class WorkerStream(Stream):
    """`settings.workers` processes, each with an equal share of the environments."""

    def __init__(
        self, name: str, entry: EnvSpec, settings: EnvironmentSettings, seeds: Sequence[int]
    ) -> None:
        self._name, workers = str.__str__(name), min(settings.workers or 1, len(seeds))
        edges = [len(seeds) * worker // workers for worker in range(workers + 1)]
        shares = list(itertools.starmap(slice, itertools.pairwise(edges)))
        stream = functools.partial(GymnasiumStream, self._name, entry, settings)
        makers = [functools.partial(_Share, functools.partial(stream, seeds[x]), x) for x in shares]
        # A process in which JAX runs must not fork.
        with _without_main_script():
            self._pool = gymnasium.vector.AsyncVectorEnv(
                makers, shared_memory=False, context="spawn"
            )
        try:
            self._pool.call_async("serve", "open")
            super().__init__(self._answers()[0], len(seeds))
        except BaseException:
            self._close(stepping=False)
            raise

    def _reset(self) -> VectorStep:
        self._pool.call_async("serve", "begin")
        return self._recv()

    def _send(self, actions: list[int]) -> None:
        self._pool.call_async("serve", "advance", actions, self._idle)

    def _recv(self) -> VectorStep:
        steps, infos = zip(*self._answers(), strict=True)
        self.final_infos = {env: info for share in infos for env, info in share.items()}
        return joined(steps)

    def _answers(self) -> Sequence[Any]:
        try:
            answers = self._pool.call_wait()
        except (EOFError, ConnectionError):
            raise RunError(f"a worker process of {self._name} has died") from None
        for failure in (answer for answer in answers if isinstance(answer, _Failure)):
            cause = RuntimeError(f"in a worker process:\n{failure.traceback}")
            if failure.opened is not None:
                raise CannotOpen(
                    self._name, failure.opened, RuntimeError(failure.message)
                ) from cause
            raise WorkerError(failure.message) from cause
        return answers

    def _close(self, stepping: bool) -> None:
        try:
            self._pool.close()
        except (EOFError, ConnectionError):
            self._pool.closed = True
            for process in self._pool.processes:
                process.terminate()


class WorkerError(RuntimeError):
    """An environment raised in its worker process. The cause shows where."""


@contextlib.contextmanager
def _without_main_script() -> Iterator[None]:
    """A spawned process would run the user's script again, and so train again if it has no guard.

    What the script defines still reaches the workers, because it is pickled by value.
    """
    script, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script
