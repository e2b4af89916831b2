"""Any head's distributions, as bars on one axis that holds for a whole video."""

import numpy as np

from distjax.ops.categorical import categorical_projection

BARS = 61
TAIL = 0.002
STEPS_AT_ONCE = 256


def histograms(locations: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`[T, A, atoms]` to an even grid `[bars]` and masses `[T, A, bars]`.

    The grid leaves out the farthest tails, whose mass goes to its ends. A fixed support keeps its
    own atoms where they are few enough.
    """
    every = max(1, len(locations) // STEPS_AT_ONCE) if locations.shape[-1] > 1 else 1
    low, high = np.quantile(
        locations[::every], [TAIL, 1 - TAIL], weights=weights[::every], method="inverted_cdf"
    )
    margin = 0.05 * (high - low) or 1.0
    grid = np.linspace(low - margin, high + margin, BARS)
    support = locations[0, 0]
    gaps = np.diff(support)
    is_even = len(gaps) > 0 and gaps[0] > 0 and np.allclose(gaps, gaps[0], rtol=1e-3)
    if is_even and (locations == support).all():
        inside = support[(low - 1.5 * gaps[0] < support) & (support < high + 1.5 * gaps[0])]
        grid = inside if len(inside) <= 2 * BARS else grid
    parts = (slice(start, start + STEPS_AT_ONCE) for start in range(0, len(weights), STEPS_AT_ONCE))
    masses = [categorical_projection(locations[part], weights[part], grid) for part in parts]
    return grid, np.concatenate(masses)
