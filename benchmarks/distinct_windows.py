"""How much of each game's batches repeats: `python -m benchmarks.distinct_windows [GAME...]`.

It prints the share of distinct windows in each layer of the Nature torso, in batches of 32 from
random play, and the share of the torso's arithmetic that is left. `BUSY_GAMES` comes from this.
"""

import sys

import jax
import numpy as np

from distjax.config.games import ATARI_57
from distjax.config.settings import EnvironmentSettings
from distjax.envs import open_stream
from distjax.ops.kernels.blocks import cut_into_blocks
from distjax.ops.kernels.windows import find_windows

STEPS, BATCHES = 2000, 8
# Each layer's window size and stride (the first's in blocks), and its multiplications.
LAYERS = {(2, 1): 400 * 256 * 32, (4, 2): 81 * 512 * 64, (3, 1): 49 * 576 * 64}


@jax.jit
def distinct_shares(stacks: jax.Array) -> list[jax.Array]:
    found = find_windows(cut_into_blocks(stacks), list(LAYERS))
    return [windows.total / windows.rows.size for windows in found]


def main() -> None:
    rng, settings = (
        np.random.default_rng(0),
        EnvironmentSettings(backend="envpool", max_steps=27_000),
    )
    for game in sys.argv[1:] or ATARI_57:
        with open_stream(game, settings, [1]) as stream:
            frames = [stream.reset().frame[0]]
            for action in rng.integers(stream.spec.num_actions, size=(STEPS, 1)):
                stream.send(action)
                frames.append(stream.recv().frame[0])
        stacks = rng.integers(STEPS - 3, size=(BATCHES, 32, 1)) + np.arange(4)
        shares = np.mean([distinct_shares(batch) for batch in np.array(frames)[stacks]], axis=0)
        left = np.average(shares, weights=list(LAYERS.values()))
        print(f"{game:18}", *(f"{share:5.0%}" for share in shares), f" left {left:.0%}", flush=True)


if __name__ == "__main__":
    main()
