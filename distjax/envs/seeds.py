"""A seed for each environment of a run."""

import numpy as np

PURPOSES = ("train", "eval")


def env_seeds(seed: int, purpose: str, index: int, count: int) -> list[int]:
    """`count` distinct seeds in 1..2³¹-2. A longer list starts with the shorter one.

    Args:
        seed: The run's seed.
        purpose: "train" or "eval". To keep them apart, training's seeds are odd, the others even.
        index: The number of the launch, or of the evaluation.
        count: How many environments there are.
    """
    if purpose not in PURPOSES:
        raise ValueError(f"purpose must be one of {PURPOSES}, not {purpose!r}")
    parity = PURPOSES.index(purpose)
    bits = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(parity, index)))
    distinct: dict[int, None] = {}
    while len(distinct) < count:
        distinct[1 + parity + 2 * (int(bits.random_raw()) % (2**30 - 1))] = None
    return list(distinct)
