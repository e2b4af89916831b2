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
from distjax.runtime.engine import Engine
from distjax.runtime.memory import check_memory, memory_budget, tree_bytes
from distjax.training.drivers.host import Pipeline, open_training_stream
from distjax.training.evaluation.evaluator import WIDTH, Evaluator
from distjax.training.evaluation.examiner import Abandoned, overlaps_training
from distjax.training.packs import place, wants_vmap
from distjax.training.plan import resolve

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
def warm_pipeline(config: Config) -> Iterator[tuple[Pipeline, float]]:
    """The training loop just past a short warm-up, and the seconds that it took to compile."""
    if config.devices.hosts > 1:
        raise ConfigError("bench times one host: leave out --devices.hosts")
    keep_freed_memory()
    config, spec, _ = resolve(replace(config, {"replay.warmup": WARMUP_STEPS}))
    seeds = range(config.seed, config.seed + (config.seeds if wants_vmap(config) else 1))
    started = time.perf_counter()
    engine = Engine(config, spec, place(config, len(seeds)))
    check_memory(memory_budget(engine), config)
    engine.start(seeds)
    compile_seconds = time.perf_counter() - started
    with open_training_stream(config, seeds, 0) as stream:
        pipeline = Pipeline(engine, stream)
        while not pipeline.updates:
            started = time.perf_counter()
            pipeline.advance()
            if pipeline.clock == 1 or pipeline.updates:
                compile_seconds += time.perf_counter() - started
        engine.sync_target()
        engine.wait()
        yield pipeline, compile_seconds


def run_for(pipeline: Pipeline, seconds: float) -> tuple[float, float]:
    """Trains for about this long, and returns frames/s and updates/s over all its seeds."""
    frames, updates, start = pipeline.frames, pipeline.updates, time.perf_counter()
    while time.perf_counter() - start < seconds or pipeline.updates == updates:
        pipeline.advance()
    pipeline.engine.wait()
    rate = pipeline.engine.members / (time.perf_counter() - start)
    return (pipeline.frames - frames) * rate, (pipeline.updates - updates) * rate


def bench(config: Config, seconds: float = 10.0, trace: str | None = None) -> dict[str, Any]:
    """Times each stage alone, then the whole loop, for about `seconds` in all.

    Times are in milliseconds, for one update or for one step of all environments. `trace` is a
    folder for a profile of the loop, which TensorBoard and Perfetto open.
    """
    with warm_pipeline(config) as (pipeline, compile_seconds):
        engine, config = pipeline.engine, pipeline.engine.config
        windows = np.array([run_for(pipeline, seconds / 10) for _ in range(5)])
        if trace is not None:
            with jax.profiler.trace(trace, create_perfetto_trace=True):
                run_for(pipeline, 0.5)
        stages = _time_stages(pipeline, seconds / 2)
    opening, playing = _time_evaluation(engine, seconds / 10)
    episode_steps = min(ASSUMED_EPISODE_STEPS, config.environment.max_steps or math.inf)
    evaluations = PAPER_FRAMES // config.eval.period if config.eval.period else 0
    episodes = evaluations * config.eval.episodes + config.eval.final_episodes
    evaluating = (evaluations + 1) * opening + engine.members * episodes * episode_steps * playing
    frames_per_second, device = spread(windows[:, 0]), engine.placement.devices[0]
    peak_memory = _peak_memory()
    matmul = _matmul_rate(config.network.precision, device) * config.devices.count
    achieved = _update_flops(engine) * engine.members / (stages["learner_ms"].median / 1e3)
    training = PAPER_FRAMES * engine.members / frames_per_second.median
    # On a CPU an evaluation takes its cores from training, even where the two overlap.
    overlap = overlaps_training(engine) and device.platform != "cpu"
    total = max(training, evaluating) if overlap else training + evaluating
    return {
        "recipe": config.recipe,
        "env": config.env,
        "device": f"{config.devices.count} × {device.device_kind}",
        "backend": config.environment.backend,
        "jax": jax.__version__,
        "environments": config.environment.count,
        "batch": config.replay.batch,
        "seeds": engine.members,
        "compile_seconds": compile_seconds,
        **{name: times._asdict() for name, times in stages.items()},
        "updates_per_second": float(np.median(windows[:, 1])),
        "frames_per_second": frames_per_second.median,
        "frames_per_second_spread": [frames_per_second.low, frames_per_second.high],
        "peak_memory_bytes": peak_memory,
        "peak_device_memory_bytes": (device.memory_stats() or {}).get("peak_bytes_in_use"),
        "full_replay_bytes": tree_bytes(engine.shapes.replay) * engine.members,
        "matmul_gflops": matmul / 1e9,
        "matmul_share": achieved / matmul,
        "evaluation_steps_per_second": 1 / playing,
        "assumed_episode_steps": episode_steps,
        "evaluation_hours": evaluating / 3600,
        "hours_for_200m_frames": total / 3600,
    }


def _time_evaluation(engine: Engine, seconds: float) -> tuple[float, float]:
    """The seconds to open an evaluation's environments, and those for a step of one episode."""
    config, moments = engine.config, [time.perf_counter()]
    episodes = config.eval.episodes if config.eval.period else config.eval.final_episodes

    def note_step() -> None:
        moments.append(time.perf_counter())
        if len(moments) > 5 and moments[-1] - moments[2] > seconds:  # the first step compiles
            raise Abandoned

    device, seeds = engine.placement.devices[0], range(engine.members)
    weights = [jax.device_put(engine.weights(member), device) for member in seeds]
    width = min(episodes, WIDTH)
    with contextlib.suppress(Abandoned):
        # Each environment owes many episodes, so that none is idle while it is timed.
        evaluator = Evaluator(engine.step.agent.model, config)
        evaluator(weights, seeds, 1000 * width, on_step=note_step, width=width)
    step = float(np.median(np.diff(moments[2:])))
    return moments[1] - moments[0], step / (width * engine.members)


def _time_stages(pipeline: Pipeline, seconds: float) -> dict[str, Spread]:
    engine, stream, config = pipeline.engine, pipeline.stream, pipeline.engine.config
    updates = engine.most_updates
    arrival, rng = pipeline.arrival(), np.random.default_rng(0)

    def learn() -> None:
        engine.learn(updates)
        engine.wait()

    def emulate() -> None:
        stream.send(rng.integers(engine.spec.num_actions, size=stream.count))
        stream.recv()

    def draw(priorities: Any, state: Any, key: jax.Array) -> Any:
        replay = engine.step.replay
        sample = replay.sample(state._replace(priorities=priorities), key, config.replay.batch)
        return replay.reprioritise(priorities, sample.slots, sample.probabilities), sample.batch

    compiled_draw = jax.jit(engine.placement.lift(draw), donate_argnums=0)
    priorities = jax.tree.map(jnp.copy, engine.state.replay.priorities)

    def replay() -> Any:
        nonlocal priorities
        state = engine.state.replay._replace(priorities=None)  # type: ignore[arg-type]
        priorities, batch = compiled_draw(priorities, state, engine.state.keys.learn)
        return batch

    return {
        "learner_ms": spread(time_calls(learn, seconds / 2) * 1e3 / updates),
        "replay_ms": spread(time_calls(replay, seconds / 6) * 1e3),
        "acting_ms": spread(time_calls(lambda: engine.act(arrival), seconds / 6) * 1e3),
        "emulator_ms": spread(time_calls(emulate, seconds / 6) * 1e3),
    }


def _update_flops(engine: Engine) -> float:
    """As XLA counts them for one run, in the plain formulas: a CPU's kernels skip some."""
    train, replay, keys = engine.shapes
    traced = jax.jit(engine.step.update).trace(train, replay, keys.learn)
    on_cpu = engine.placement.devices[0].platform == "cpu"
    lowered = traced.lower(lowering_platforms=("tpu",) if on_cpu else None)
    if whole := lowered.cost_analysis():
        return whole["flops"]
    on_each_device: Any = lowered.compile().cost_analysis()
    return on_each_device["flops"] * engine.config.devices.count


def _matmul_rate(dtype: str, device: Any) -> float:
    size = 1536 if device.platform == "cpu" else 8192
    matrix = jax.device_put(jax.random.normal(jax.random.PRNGKey(0), (size, size), dtype), device)
    product = jax.jit(lambda x: jnp.matmul(x, x, preferred_element_type=jnp.float32))
    return 2 * size**3 / time_calls(lambda: product(matrix), 0.4).min()


def _peak_memory() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
