"""Frames/s of distjax beside the plain baseline: `python -m benchmarks.atari [RECIPE...]`.

Each contender has a process of its own, so that neither's settings reach the other. They take
turns, after their warm-ups, and each turn ends with the device idle.

distjax is faster the more alike the frames of a batch are, and a game's first frames are nearly
the same. So the warm-up is long. Each process plays it once for a game, and every recipe starts
from that play, in the replay and in the emulators.
"""

import argparse
import atexit
import contextlib
import functools
import importlib
import inspect
import itertools
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

# distjax is imported inside the functions, so that a process can still choose another checkout's.

RECIPES = ("rainbow", "qr-dqn", "nc-qr-dqn", "dqn", "c51", "iqn")
GAMES = ("Pong", "Seaquest")
ATARI_5 = ("BattleZone", "DoubleDunk", "NameThisGame", "Phoenix", "Qbert")
WARMUP_STEPS, SHORT_WARMUP_STEPS = 20_000, 200
HEADER = f"{'':34}{'baseline':>10}{'distjax':>10}  ratio (lowest to highest)  updates/1k frames"
Case = tuple[str, dict[str, Any]]
Turn = Callable[[float], tuple[float, float]]


class Warmup:
    """Plays some steps, at random or with a trained run, and then serves as a stream from there.

    Attributes:
        played: The actions of each vector step, and the step that they led to.
    """

    def __init__(self, env: str, settings: Any, count: int, steps: int, run: str | None) -> None:
        from distjax.envs import open_stream

        self.stream, self.count = open_stream(env, settings, range(count)), count
        self.spec = self.stream.spec
        self.send, self.recv, self.final_infos = self.stream.send, self.stream.recv, {}
        choose = _at_random(self.stream) if run is None else _as_trained(run)
        self.played = [(np.zeros(count, np.int32), self.stream.reset())]
        while len(self.played) < steps:
            actions = choose(self.played[-1][1])
            self.send(actions)
            self.played.append((actions, self.recv()))

    def reset(self) -> Any:
        """Marks the next step as an episode's first, since other recipes have played since."""
        self.send(np.zeros(self.count, np.int32))
        return self.recv()._replace(first=np.ones(self.count, bool))


warm_up = functools.lru_cache(maxsize=1)(Warmup)


def _at_random(stream: Any) -> Callable[[Any], np.ndarray]:
    rng = np.random.default_rng(0)
    return lambda _: rng.integers(stream.spec.num_actions, size=stream.count, dtype=np.int32)


def _as_trained(run: str) -> Callable[[Any], np.ndarray]:
    import jax

    import distjax

    policy, key, stacks = distjax.load(run), jax.random.PRNGKey(0), None

    def choose(step: Any) -> np.ndarray:
        nonlocal key, stacks
        fresh = np.repeat(step.frame[:, None], policy.spec.stack, axis=1)
        stacks = fresh if stacks is None else np.concatenate([stacks[:, 1:], fresh[:, :1]], axis=1)
        stacks[step.first] = fresh[step.first]
        key, act_key = jax.random.split(key)
        return np.asarray(policy.act(stacks, act_key), np.int32)

    return choose


@contextlib.contextmanager
def distjax_turns(case: Case, steps: int = 0, run: str | None = None) -> Iterator[Turn]:
    """After the short warm-up of `distjax bench`, and `steps` more."""
    from distjax import configure
    from distjax.timing.bench import run_for, warm_driver

    with warm_driver(configure(*case)) as (driver, _):
        yield functools.partial(run_for, _after_more(driver, steps, run) if steps else driver)


def _after_more(driver: Any, steps: int, run: str | None) -> Any:
    """The loop, with that many steps written to its replay and no updates owed for them."""
    import jax

    from distjax.training.drivers.host import HostDriver, as_arrival
    from distjax.training.steps.base import LoopStep

    learner, config = driver.learner, driver.learner.config
    steps //= config.environment.count
    warmup = warm_up(config.env, config.environment, driver.stream.count, steps, run)
    for actions, step in warmup.played:
        arrival = as_arrival(step, actions, clip_rewards=True)
        learner.run(LoopStep.write, jax.tree.map(learner.placement.upload, arrival))
    return HostDriver(learner, warmup, driver.clock + len(warmup.played))


@contextlib.contextmanager
def baseline_turns(case: Case, steps: int = SHORT_WARMUP_STEPS) -> Iterator[Turn]:
    """Its warm-up is always random, since its speed does not depend on what the frames show."""
    from benchmarks.baseline import Baseline
    from distjax import configure
    from distjax.training.plan import resolve

    config, _, _ = resolve(configure(*case))
    warmup = warm_up(config.env, config.environment, 1, steps, None)
    yield Baseline(config, warmup.stream, warmup.played).run_for


def _other_checkout_turns(case: Case, **warmup: Any) -> Any:
    """The `distjax_turns` of the checkout that this process serves."""
    turns = importlib.import_module("benchmarks.atari").distjax_turns
    # Version 0.2.0 has no long warm-up, and its speed does not depend on what the frames show.
    return turns(case, **warmup) if "steps" in inspect.signature(turns).parameters else turns(case)


def _serve(pipe: Any, checkout: Path | None) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    # Games with as many actions share their programs, and so does the next run of this script.
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    jax.config.update("jax_compilation_cache_dir", str(caches / "distjax-benchmarks"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if checkout is not None:
        sys.path.insert(0, str(checkout.resolve()))
        sys.modules.pop("benchmarks", None)
    with contextlib.suppress(EOFError):
        while True:
            contender, case = pipe.recv()
            with contender(case) as turn:
                turn(0.3)
                pipe.send("ready")
                while seconds := pipe.recv():
                    pipe.send(turn(seconds))
            del turn


class Arena:
    """A process for each contender, kept from one comparison to the next.

    `checkouts` says which distjax each one imports. None stands for this checkout.
    """

    def __init__(self, checkouts: Sequence[Path | None] = (None, None)) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipes = []
        for checkout in checkouts:
            ours, theirs = context.Pipe()
            context.Process(target=_serve, args=(theirs, checkout)).start()
            # It ends when its pipe closes. A daemon could not have workers of its own.
            atexit.register(ours.close)
            theirs.close()
            self.pipes.append(ours)

    def compare(self, entrants: list[tuple[Any, Case]], rounds: int, seconds: float) -> np.ndarray:
        """Times the entrants in turns. Returns frames/s and updates/s, `[rounds, entrants, 2]`."""
        pipes = self.pipes[: len(entrants)]
        for pipe, entrant in zip(pipes, entrants, strict=True):
            pipe.send(entrant)
        for pipe in pipes:
            pipe.recv()
        rates = np.zeros((rounds, len(pipes), 2))
        for turn, index in np.ndindex(rounds, len(pipes)):
            pipes[index].send(seconds)
            rates[turn, index] = pipes[index].recv()
        for pipe in pipes:
            pipe.send(None)
        return rates

    def against_baseline(self, label: str, case: Case, rounds: int, seconds: float) -> str:
        """A row of the table for an accelerator, whose speed needs no long warm-up."""
        rates = self.compare([(baseline_turns, case), (distjax_turns, case)], rounds, seconds)
        return row(label, rates)


def row(label: str, rates: np.ndarray) -> str:
    """A line of the table: the median rates, and the median of the rounds' ratios."""
    theirs, ours = np.median(rates[..., 0], axis=0)
    ratios = _ratios(rates)
    counted = 1000 * rates[..., 1].sum(axis=0) / rates[..., 0].sum(axis=0)
    return (
        f"{label:34}{theirs:10,.0f}{ours:10,.0f}  {np.median(ratios):.2f}× "
        f"({ratios.min():.2f} to {ratios.max():.2f})       {counted[0]:.1f} and {counted[1]:.1f}"
    )


def _ratios(rates: np.ndarray) -> np.ndarray:
    return rates[:, 1, 0] / rates[:, 0, 0]


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=RECIPES)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--games", nargs="+", default=("Pong", *ATARI_5))
    where.add_argument(
        "--played-by", metavar="RUN", help="fill the replay with this run's play, on its own game"
    )
    parser.add_argument(
        "--beside", type=Path, metavar="CHECKOUT", help="time another checkout of distjax too"
    )
    parser.add_argument("--warmup", type=int, default=WARMUP_STEPS, help="in steps")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0, help="of each turn")
    parser.add_argument(
        "--cases", nargs="+", default=[""], metavar="A=X,B=Y", help="settings; a row for each"
    )
    args = parser.parse_args()
    if args.beside and not (args.beside / "benchmarks" / "atari.py").is_file():
        parser.error(f"{args.beside} is not a checkout of distjax")
    if args.warmup < SHORT_WARMUP_STEPS:
        parser.error(f"--warmup must be at least {SHORT_WARMUP_STEPS}")
    if args.played_by:
        from distjax import Run

        args.games = [Run(args.played_by).config.env]
    return args


def main() -> None:
    args = _parse_arguments()
    warmup = {"steps": args.warmup, "run": args.played_by}
    contenders = [
        functools.partial(baseline_turns, steps=args.warmup),
        functools.partial(distjax_turns, **warmup),
    ]
    checkouts = [None, None]
    if args.beside:
        contenders.append(functools.partial(_other_checkout_turns, **warmup))
        checkouts.append(args.beside)
    arena, ratios = Arena(checkouts), {}
    print(HEADER)
    for game, text, recipe in itertools.product(args.games, args.cases, args.recipes):
        case = recipe, dict(pair.split("=") for pair in text.split(",") if pair) | {"env": game}
        rates = arena.compare([(one, case) for one in contenders], args.rounds, args.seconds)
        pairs = {f"{recipe} {game} {text}": rates[:, :2]}
        if args.beside:
            pairs["  against the other checkout"] = rates[:, [2, 1]]
        for label, pair in pairs.items():
            print(row(label, pair), flush=True)
        medians = [np.median(_ratios(pair)) for pair in pairs.values()]
        ratios.setdefault(f"{recipe} {text}", {})[game] = medians
    if set(ATARI_5) <= set(args.games):
        print(f"\nGeometric mean of the ratios on {', '.join(ATARI_5)}")
        for label, by_game in ratios.items():
            baseline, *other = np.exp(np.log([by_game[game] for game in ATARI_5]).mean(axis=0))
            beside = "".join(f", {ratio:.2f}× the other checkout" for ratio in other)
            print(f"{label:34}{baseline:.2f}× the baseline{beside}")


if __name__ == "__main__":
    main()
