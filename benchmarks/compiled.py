"""Steps/s of the agents without replay, and of JAX environments: `python -m benchmarks.compiled`.

Each row sets distjax beside another way to do the same work, in turns, as `benchmarks.atari` does.
"""

import argparse
import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.atari import HEADER, Arena, Case, Turn, Warmup, distjax_turns, row
from benchmarks.plain_pqn import OnAtari, OnGymnax
from distjax import configure
from distjax.machine import usable_cores
from distjax.training.plan import resolve
from experiments.common import PLAIN

CARTPOLE = {"env": "gymnax::CartPole-v1"}
MINATAR = ("Breakout", "Asterix", "Freeway", "SpaceInvaders")
# So that the games on Atari have drifted apart, as they have for nearly all of a run.
WARMUP_VECTOR_STEPS = 200


@contextlib.contextmanager
def plain_turns(case: Case) -> Iterator[Turn]:
    config = resolve(configure(*case)).config
    if config.environment.backend == "jax":
        yield OnGymnax(config).run_for
    else:
        count = config.environment.count
        warmup = Warmup(config.env, config.environment, count, WARMUP_VECTOR_STEPS, None)
        yield OnAtari(config, warmup).run_for


def host_turns(case: Case) -> contextlib.AbstractContextManager[Turn]:
    return distjax_turns((case[0], case[1] | {"env": "CartPole-v1"}))


@contextlib.contextmanager
def threaded_turns(case: Case) -> Iterator[Turn]:
    """As `distjax train` takes several seeds on a CPU: a share for each core."""
    cores = usable_cores()
    share = case[0], case[1] | {"seeds": -(-case[1]["seeds"] // cores)}
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(cores) as pool:
        turns = [stack.enter_context(distjax_turns(share)) for _ in range(cores)]
        yield lambda seconds: np.sum(list(pool.map(lambda turn: turn(seconds), turns)), axis=0)


def warm_turns(case: Case) -> contextlib.AbstractContextManager[Turn]:
    return distjax_turns(case, WARMUP_VECTOR_STEPS * configure(*case).environment.count)


ROWS = {
    **{game: (plain_turns, "pqn", {"env": f"gymnax::{game}-MinAtar"}) for game in MINATAR},
    "Breakout-8-seeds": (plain_turns, "pqn", {"env": "gymnax::Breakout-MinAtar", "seeds": 8}),
    "CartPole": (plain_turns, "pqn", CARTPOLE),
    "CartPole-8-seeds": (plain_turns, "pqn", CARTPOLE | {"seeds": 8}),
    "CartPole-host": (host_turns, "dqn", CARTPOLE),
    "CartPole-host-small": (host_turns, "dqn", CARTPOLE | PLAIN),
    "Pong": (plain_turns, "pqn", {"env": "Pong"}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--rounds", type=int, default=5)
    args, arena = parser.parse_args(), Arena()
    print(HEADER)
    for label in args.rows:
        other, recipe, settings = ROWS[label]
        ours, case = threaded_turns if "seeds" in settings else distjax_turns, (recipe, settings)
        ours = warm_turns if label == "Pong" else ours
        rates = arena.compare([(other, case), (ours, case)], args.rounds, 1.0)
        print(row(f"{recipe} {label}", rates), flush=True)


if __name__ == "__main__":
    main()
