"""Turns any head's distributions into histograms that share one axis for a whole video."""

import numpy as np

from distjax.ops.categorical import categorical_projection

BARS = 61
TAIL = 0.002
STEPS_AT_ONCE = 256


def histograms(locations: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Projects distributions `[T, A, atoms]` on an even grid `[bars]`, as masses `[T, A, bars]`.

    The mass of the farthest tails goes to the grid's ends. A categorical head's own atoms are the
    grid, if there are few enough.
    """
    stride = max(1, len(locations) // STEPS_AT_ONCE) if locations.shape[-1] > 1 else 1
    low, high = np.quantile(
        locations[::stride], [TAIL, 1 - TAIL], weights=weights[::stride], method="inverted_cdf"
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
