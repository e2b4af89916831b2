"""Steps/s on CartPole beside sb3-contrib's QR-DQN at equal settings: `python -m benchmarks.sb3`."""

import argparse
import contextlib
import functools
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.atari import HEADER, Arena, Case, Turn, distjax_turns, row
from distjax import configure
from distjax.config.build import with_head_sizes
from distjax.config.values import to_json
from experiments.common import PLAIN

CASES = {
    "16 environments": {},
    "1 environment": {"environment.count": 1},
    "200 quantiles, batch 32": {"head.atoms": 200, "replay.batch": 32},
}


@contextlib.contextmanager
def sb3_turns(python: str, case: Case) -> Iterator[Turn]:
    settings = json.dumps(to_json(with_head_sizes(configure(*case))))
    command = [python, Path(__file__).with_name("sb3_peer.py"), settings]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def turn(seconds: float) -> tuple[float, float]:
            print(seconds, file=peer.stdin, flush=True)
            steps, updates = map(float, peer.stdout.readline().split())
            return steps, updates

        yield turn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="one that has sb3-contrib")
    peer, arena = functools.partial(sb3_turns, parser.parse_args().python), Arena()
    print(HEADER.replace("baseline", "     sb3"))
    for label, settings in CASES.items():
        case = "qr-dqn", PLAIN | settings | {"env": "CartPole-v1"}
        print(row(label, arena.compare([(peer, case), (distjax_turns, case)], 5, 1.0)), flush=True)


if __name__ == "__main__":
    main()
