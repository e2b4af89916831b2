"""The evaluations of a pack of runs: decides which are due, plays them, and logs them."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax

from distjax.agents.build import make_model
from distjax.config.games import find_game
from distjax.config.settings import NO_ENV, Config
from distjax.machine import usable_cores
from distjax.runtime import hosts
from distjax.runtime.display import Display, count, score
from distjax.runtime.signals import Guard
from distjax.training.evaluation.evaluator import Evaluation, Evaluator
from distjax.training.learner import Learner
from distjax.training.recorder import Candidate, Recorder

CORES_FOR_BOTH = 4


class Abandoned(Exception):
    """A signal came during an evaluation."""


class _Underway(NamedTuple):
    candidates: dict[Recorder, Candidate]
    results: Future[list[Evaluation]]


def overlaps_training(learner: Learner) -> bool:
    """Whether training goes on during an evaluation. Users' code may not be thread-safe."""
    config = learner.config
    is_atari = find_game(config.env) is not None
    has_cores = config.devices.hosts == 1 and usable_cores() >= CORES_FOR_BOTH
    return is_atari and has_cores and config.stop.score is None


def _acting_numbers(config: Config) -> tuple[Any, ...]:
    return config.target.gamma, config.head.v_min, config.head.v_max


class Examiner:
    """It plays a copy of the weights with keys of its own, so training is the same without it."""

    def __init__(
        self, recorders: Sequence[Recorder], learner: Learner, guard: Guard, display: Display
    ) -> None:
        self._recorders, self._learner = recorders, learner
        self._guard, self._display = guard, display
        # Runs that step together may differ in what acting depends on, such as γ or the support.
        self._evaluators: dict[Any, Evaluator] = {}
        for config in (recorder.job.config for recorder in recorders):
            if (key := _acting_numbers(config)) not in self._evaluators:
                is_first = key == _acting_numbers(learner.config)
                model = learner.step.agent.model if is_first else make_model(config, learner.spec)
                self._evaluators[key] = Evaluator(model, config)
        self._thread = ThreadPoolExecutor(1)
        self._underway: _Underway | None = None
        self._closed = False

    @property
    def is_playing(self) -> bool:
        return self._underway is not None

    def due(self, frames: int, final: bool) -> list[Recorder]:
        """The runs that owe an evaluation at this frame count."""
        if self._learner.config.env == NO_ENV:
            return []
        if final:
            return [run for run in self._recorders if not run.progress.finished]
        period = self._learner.config.eval.period
        due_at = frames - frames % period if period else 0
        return [run for run in self._recorders if run.progress.evaluated < due_at]

    def evaluate(self, due: list[Recorder], final: bool) -> None:
        """Plays and logs an evaluation, or starts one for `collect` to log."""
        candidates = {recorder: recorder.candidate(final) for recorder in due}
        if overlaps_training(self._learner) and not final:
            self._underway = _Underway(candidates, self._thread.submit(self._play, candidates))
            return
        try:
            results = self._play(candidates)
            for place, (recorder, candidate) in enumerate(candidates.items()):
                if not final and recorder.has_reached(results[place]):
                    # A few episodes may be lucky, so a final evaluation has to confirm them.
                    (results[place],) = self._play({recorder: candidate._replace(final=True)}, 1)
                    confirmed = recorder.has_reached(results[place])
                    candidates[recorder] = candidate._replace(final=confirmed)
        except Abandoned:
            results = []
        # All are played before any is logged, so that an interrupt leaves the runs in step.
        if any(hosts.gather(not results)):
            raise Abandoned
        self._log(candidates, results)

    def collect(self, wait: bool) -> None:
        """Logs the evaluation that was started, if it has ended or `wait` is set."""
        if self._underway is not None and (wait or self._underway.results.done()):
            (candidates, results), self._underway = self._underway, None
            self._guard.unwatch()  # the thread that plays is watched in its place
            self._log(candidates, results.result())
            self._guard.heartbeat()

    def close(self) -> None:
        self._closed = True
        self._thread.submit(self._guard.unwatch)
        self._thread.shutdown()

    def _play(self, candidates: dict[Recorder, Candidate], attempt: int = 0) -> list[Evaluation]:
        settings, first = self._learner.config.eval, next(iter(candidates.values()))
        device, results = self._learner.placement.device, dict[Recorder, Any]()
        for key, evaluator in self._evaluators.items():
            runs = [run for run in candidates if _acting_numbers(run.job.config) == key]
            played = runs and evaluator(
                [jax.device_put(candidates[run].weights, device) for run in runs],
                [run.job.config.seed for run in runs],
                settings.final_episodes if first.final else settings.episodes,
                first.frames + attempt,
                self._check_signal,
            )
            results |= dict(zip(runs, played, strict=True))
        self._guard.unwatch()
        return [results[run] for run in candidates]

    def _check_signal(self) -> None:
        self._guard.heartbeat()
        if self._guard.stop or self._closed:
            raise Abandoned

    def _log(self, candidates: dict[Recorder, Candidate], results: list[Evaluation]) -> None:
        self._guard.heartbeat()
        for (recorder, candidate), result in zip(candidates.items(), results, strict=True):
            recorder.log_evaluation(result, candidate)
            self._display.say(
                f"{recorder.label}  {'final ' * candidate.final}evaluation at "
                f"{count(candidate.frames)} frames: mean {score(result.mean)} over "
                f"{len(result.scores)} episodes ({result.capped} met the cap, "
                f"{result.seconds:.0f} s)"
            )
