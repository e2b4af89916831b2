"""The discrete distribution that every value head yields."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from distjax.ops.arguments import Plain, as_floats, check_shapes


class Distribution(NamedTuple):
    """Atoms at `locations`, in any order, with relative `weights`; both `[..., atoms]`.

    An atom's probability is its weight over the sum of the weights, which need not be 1.

    >>> float(Distribution([0, 4], [3, 1]).mean())
    1.0
    """

    locations: Float[Array, "*batch atoms"]
    weights: Float[Array, "*batch atoms"]

    @classmethod
    def uniform(cls, locations: Shaped[Array, "*batch atoms"] | Plain) -> "Distribution":
        """Equal weight on each location, as quantiles have."""
        (locations,) = as_floats(locations)
        check_shapes(locations=(locations, "... N"))
        return cls(locations, jnp.full_like(locations, 1 / locations.shape[-1]))

    def checked(self) -> "Distribution":
        """The same distribution as floating arrays; a ValueError if the two shapes differ."""
        locations, weights = as_floats(*self)
        check_shapes(locations=(locations, "... N"), weights=(weights, "... N"))
        return Distribution(locations, weights)

    def normalised(self) -> "Distribution":
        """The same distribution with weights that sum to 1."""
        locations, weights = self.checked()
        return Distribution(locations, weights / jnp.sum(weights, axis=-1, keepdims=True))

    def mean(self) -> Float[Array, "*batch"]:
        """The expected value: `[..., atoms] -> [...]`."""
        locations, weights = self.checked()
        return jnp.sum(locations * weights, axis=-1) / jnp.sum(weights, axis=-1)

    def sorted(self) -> "Distribution":
        """The same distribution with its locations in increasing order."""
        locations, weights = self.checked()
        order = jnp.argsort(locations, axis=-1)
        return Distribution(*(jnp.take_along_axis(x, order, axis=-1) for x in (locations, weights)))


def cumulative_levels(weights: Float[Array, "*batch atoms"]) -> Float[Array, "*batch atoms"]:
    """The share of the mass up to and including each atom.

    Dividing by the mass on both sides, rather than by one total, gives exactly 1 wherever no mass
    is left. Rounding would otherwise give atoms of weight zero some mass.

    >>> cumulative_levels(jnp.array([1.0, 3.0, 0.0])).tolist()
    [0.25, 1.0, 1.0]
    """
    below = jnp.cumsum(weights, axis=-1)
    later = jnp.concatenate([weights[..., 1:], jnp.zeros_like(weights[..., :1])], axis=-1)
    above = jnp.cumsum(later[..., ::-1], axis=-1)[..., ::-1]
    return jnp.where(above == 0, 1, below / (below + above))
