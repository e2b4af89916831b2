"""The residual torso of IMPALA (Espeholt et al. 2018), and Beyond The Rainbow's form of it."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from distjax.networks.layers import Conv

FILTERS = (16, 32, 32)
BLOCKS = 2


class ImpalaTorso(nn.Module):
    """Three stages, each a convolution, a max-pool that halves the image, and residual blocks.

    Attributes:
        width: Multiplies the filters.
        spectral_norm: Of the residual blocks' convolutions.
        pooled: The side to which a last max-pool brings the features, if any.
    """

    width: int = 1
    spectral_norm: bool = False
    pooled: int | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "batch h w c"]) -> Float[Array, "batch _ _ _"]:
        for stage, filters in enumerate(FILTERS):
            x = Conv(self.width * filters, 3, padding=1, name=f"conv_{stage}")(x)
            x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
            for block in range(BLOCKS):
                x += self._residual(f"residual_{stage}_{block}", x)
        x = nn.relu(x)
        return x if self.pooled is None else adaptive_max_pool(x, self.pooled)

    @nn.nowrap
    def _residual(self, name: str, x: Array) -> Array:
        for layer in "ab":
            conv = Conv(x.shape[-1], 3, 1, 1, self.spectral_norm, name=name + layer)
            x = conv(nn.relu(x))
        return x


def adaptive_max_pool(x: Float[Array, "batch h w c"], side: int) -> Float[Array, "batch _ _ c"]:
    """Maxima of `side`² windows. Of n pixels, window i spans ⌊i n/side⌋ to ⌈(i+1) n/side⌉."""
    for _ in range(2):
        n = x.shape[1]
        windows = (x[:, i * n // side : math.ceil((i + 1) * n / side)] for i in range(side))
        x = jnp.stack([window.max(axis=1) for window in windows], axis=2)
    return x
