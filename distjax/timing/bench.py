"""`distjax bench`: where a configuration's time and memory go, on the code that trains it."""

import contextlib
import math
import resource
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from distjax.config.errors import ConfigError
from distjax.config.settings import Config
from distjax.config.values import replace
from distjax.runtime.allocator import keep_freed_memory
from distjax.runtime.engine import changes
from distjax.runtime.memory import check_memory, memory_budget, state_bytes
from distjax.runtime.placement import place, wants_vmap
from distjax.training.drivers import open_driver
from distjax.training.drivers.base import Driver
from distjax.training.drivers.host import HostDriver
from distjax.training.evaluation.compiled import STEPS_PER_CALL
from distjax.training.evaluation.evaluator import WIDTH, Evaluator
from distjax.training.evaluation.examiner import Abandoned, overlaps_training
from distjax.training.learner import Learner
from distjax.training.plan import resolve
from distjax.training.steps.base import LoopState, LoopStep

WARMUP_STEPS = 1000
PAPER_FRAMES = 200_000_000
# An untrained agent's games say nothing of a trained one's, so the estimate takes this length.
ASSUMED_EPISODE_STEPS = 2500


class Spread(NamedTuple):
    """A median, with the 10th and 90th percentiles."""

    median: float
    low: float
    high: float


def spread(samples: Any) -> Spread:
    """Of any measurements."""
    return Spread(*np.percentile(samples, [50, 10, 90]).tolist())


def time_calls(call: Callable[[], Any], seconds: float) -> np.ndarray:
    """The seconds of each call, its device work included: at least three, after one not timed."""
    jax.block_until_ready(call())
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return np.array(times)


@contextlib.contextmanager
def warm_driver(config: Config) -> Iterator[tuple[Driver, float]]:
    """The training loop just past a short warm-up, and the seconds that it took to compile."""
    if config.devices.hosts > 1:
        raise ConfigError("bench times one host: leave out --devices.hosts")
    if config.data:
        raise ConfigError("bench times the loop with its environments: leave out --data")
    keep_freed_memory()
    config, spec, _ = resolve(replace(config, {"replay.warmup": WARMUP_STEPS}))
    seeds = range(config.seed, config.seed + (config.seeds if wants_vmap(config.devices) else 1))
    started = time.perf_counter()
    learner = Learner(config, spec, place(config.devices, len(seeds)))
    check_memory(memory_budget(learner, learner.compile_ahead().values()), config)
    learner.start(seeds)
    compile_seconds = time.perf_counter() - started
    with open_driver(learner, seeds) as driver:
        while not driver.updates:
            started, is_first = time.perf_counter(), driver.clock == 0
            _advance(driver)
            if is_first or driver.updates:
                compile_seconds += time.perf_counter() - started
        learner.run(LoopStep.sync_target)
        learner.wait()
        yield driver, compile_seconds


def _advance(driver: Driver) -> None:
    driver.advance()
    if driver.failure:
        raise driver.failure


def run_for(driver: Driver, seconds: float) -> tuple[float, float]:
    """Trains for about this long, and returns frames/s and updates/s over all its seeds."""
    frames, steps, updates, start = driver.frames, driver.steps, driver.updates, time.perf_counter()
    rollout = driver.learner.schedule.rollout
    while (
        time.perf_counter() - start < seconds
        or driver.updates == updates
        or (driver.steps - steps) % rollout
    ):
        _advance(driver)
    driver.learner.wait()
    rate = driver.learner.members / (time.perf_counter() - start)
    return (driver.frames - frames) * rate, (driver.updates - updates) * rate


def bench(config: Config, seconds: float = 10.0, trace: str | None = None) -> dict[str, Any]:
    """Times each stage alone, then the whole loop, for about `seconds` in all.

    Times are in milliseconds, for one update or for one step of all environments. `trace` is a
    folder for a profile of the loop, which TensorBoard and Perfetto open.
    """
    with warm_driver(config) as (driver, compile_seconds):
        learner, config = driver.learner, driver.learner.config
        windows = np.array([run_for(driver, seconds / 10) for _ in range(5)])
        if trace is not None:
            with jax.profiler.trace(trace, create_perfetto_trace=True):
                run_for(driver, 0.5)
        stages = _time_stages(driver, seconds / 2)
    opening, playing = _time_evaluation(learner, seconds / 10)
    episode_steps = min(ASSUMED_EPISODE_STEPS, config.environment.max_steps or math.inf)
    evaluations = PAPER_FRAMES // config.eval.period if config.eval.period else 0
    episodes = evaluations * config.eval.episodes + config.eval.final_episodes
    evaluating = (evaluations + 1) * opening + learner.members * episodes * episode_steps * playing
    frames_per_second, device = spread(windows[:, 0]), learner.placement.device
    peak_memory = _peak_memory()
    matmul = _matmul_rate(config.network.precision, device) * config.devices.count
    achieved = _update_flops(learner) * learner.members / (stages["learner_ms"].median / 1e3)
    training = PAPER_FRAMES * learner.members / frames_per_second.median
    # On a CPU an evaluation takes its cores from training, even where the two overlap.
    overlap = overlaps_training(learner) and device.platform != "cpu"
    total = max(training, evaluating) if overlap else training + evaluating
    return {
        "recipe": config.recipe,
        "env": config.env,
        "device": f"{config.devices.count} × {device.device_kind}",
        "backend": config.environment.backend,
        "jax": jax.__version__,
        "environments": config.environment.count,
        "batch": config.batch,
        "seeds": learner.members,
        "compile_seconds": compile_seconds,
        **{name: times._asdict() for name, times in stages.items()},
        "updates_per_second": float(np.median(windows[:, 1])),
        "frames_per_second": frames_per_second.median,
        "frames_per_second_spread": [frames_per_second.low, frames_per_second.high],
        "peak_memory_bytes": peak_memory,
        "peak_device_memory_bytes": (device.memory_stats() or {}).get("peak_bytes_in_use"),
        "full_replay_bytes": state_bytes(learner)[1],
        "matmul_gflops": matmul / 1e9,
        "matmul_share": achieved / matmul,
        "evaluation_steps_per_second": 1 / playing,
        "assumed_episode_steps": episode_steps,
        "evaluation_hours": evaluating / 3600,
        "hours_for_200m_frames": total / 3600,
    }


def _time_evaluation(learner: Learner, seconds: float) -> tuple[float, float]:
    """The seconds to open an evaluation's environments, and those for a step of one episode."""
    config, moments = learner.config, [time.perf_counter()]
    episodes = config.eval.episodes if config.eval.period else config.eval.final_episodes

    def note_step() -> None:
        moments.append(time.perf_counter())
        if len(moments) > 5 and moments[-1] - moments[2] > seconds:  # the first step compiles
            raise Abandoned

    device, seeds = learner.placement.device, range(learner.members)
    weights = [jax.device_put(learner.weights(member), device) for member in seeds]
    width = min(episodes, WIDTH)
    with contextlib.suppress(Abandoned):
        # Each environment owes many episodes, so that none is idle while it is timed.
        evaluator = Evaluator(learner.step.agent.model, config)
        evaluator(weights, seeds, 1000 * width, on_step=note_step, width=width)
    step = float(np.median(np.diff(moments[2:])))
    if learner.step.world is not None:  # one call takes many steps, of one run
        return 0.0, step / (STEPS_PER_CALL * width)
    return moments[1] - moments[0], step / (width * learner.members)


def _time_stages(driver: Driver, seconds: float) -> dict[str, Spread]:
    """In a JAX environment they are one program, and are compiled apart only to be timed."""
    learner, updates, rng = driver.learner, driver.learner.most_updates, np.random.default_rng(0)

    def learn() -> None:
        learner.learn(updates)
        learner.wait()

    def act() -> Any:
        return (
            learner.act(driver.arrival) if isinstance(driver, HostDriver) else learner.run(_choose)
        )

    def emulate() -> Any:
        if not isinstance(driver, HostDriver):
            return learner.run(_step_world)
        driver.stream.send(rng.integers(learner.spec.num_actions, size=driver.stream.count))
        return driver.stream.recv()

    return {
        "learner_ms": spread(time_calls(learn, seconds / 2) * 1e3 / updates),
        "replay_ms": spread(time_calls(lambda: learner.run(_draw), seconds / 6) * 1e3),
        "acting_ms": spread(time_calls(act, seconds / 6) * 1e3),
        "emulator_ms": spread(time_calls(emulate, seconds / 6) * 1e3),
    }


@changes()
def _choose(step: LoopStep, state: LoopState) -> tuple[LoopState, Any]:
    return step.choose(state)


@changes("world")
def _step_world(step: Any, state: LoopState) -> tuple[LoopState, Any]:
    world, arrived = step.world.step(state.world, jnp.zeros(step.envs, jnp.int32))
    return state._replace(world=world), arrived


@changes("priorities")
def _draw(step: LoopStep, state: LoopState) -> tuple[LoopState, Any]:
    """The replay's share of an update."""
    sample = step.replay.sample(state.replay, state.keys.learn, step.batch)
    priorities = step.replay.reprioritise(state.priorities, sample.slots, sample.probabilities)
    return state._replace(priorities=priorities), sample.batch


def _update_flops(learner: Learner) -> float:
    """As XLA counts them for one run, in the plain formulas: a CPU's kernels skip some."""
    state = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape[len(learner.placement.runs) :], x.dtype),
        learner.shapes,
    )
    traced = jax.jit(lambda state: learner.step.update(state, state.keys.learn).train).trace(state)
    on_cpu = learner.placement.device.platform == "cpu"
    lowered = traced.lower(lowering_platforms=("tpu",) if on_cpu else None)
    if whole := lowered.cost_analysis():
        return whole["flops"]
    on_each_device: Any = lowered.compile().cost_analysis()
    return on_each_device["flops"] * learner.config.devices.count


def _matmul_rate(dtype: str, device: Any) -> float:
    size = 1536 if device.platform == "cpu" else 8192
    matrix = jax.device_put(jax.random.normal(jax.random.PRNGKey(0), (size, size), dtype), device)
    product = jax.jit(lambda x: jnp.matmul(x, x, preferred_element_type=jnp.float32))
    return 2 * size**3 / time_calls(lambda: product(matrix), 0.4).min()


def _peak_memory() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
