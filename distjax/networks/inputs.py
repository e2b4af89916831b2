"""From stored observations to what the torsos take."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from distjax.config.spec import Spec

MAX_STANDARD_SCORE = 10.0


class Unpacked(NamedTuple):
    """A batch of observations, with an array for each of `Spec.inputs`."""

    parts: tuple[Array, ...]
    mask: Bool[Array, "batch actions"] | None


class Moments(NamedTuple):
    """Of each feature of a vector, or each channel of an image."""

    mean: Float[Array, " features"]
    variance: Float[Array, " features"]

    def standardise(self, x: Array) -> Array:
        """A feature that has never varied gives 0, whatever its units."""
        # Rounding alone gives a large constant some variance.
        deviation = jnp.sqrt(self.variance) + 1e-6 * jnp.abs(self.mean)
        gain = jnp.where(self.variance > 0, 1 / jnp.maximum(deviation, 1e-30), 0)
        mean, gain = (jnp.broadcast_to(y, x.shape) for y in (self.mean, gain))
        return jnp.clip((x - mean) * gain, -MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)


def unpack(observations: Any, spec: Spec) -> Unpacked:
    """Takes packed frames apart. A stack's mask is its newest frame's."""
    if isinstance(observations, Unpacked):
        return observations
    if spec.kind != "packed":
        return Unpacked((observations,), None)
    parts, start = [], 0
    for part in spec.parts:
        values, start = observations[..., start : start + part.bytes], start + part.bytes
        if part.dtype != "uint8":
            values = jax.lax.bitcast_convert_type(values.reshape(len(values), -1, 4), part.dtype)
        parts.append(values.reshape(len(values), *part.observation_shape))
    newest = observations if spec.stack == 1 else observations[:, -1]
    return Unpacked(tuple(parts), newest[:, start:] > 0 if spec.masked else None)


def encode(observations: Array, spec: Spec, dtype: Any, moments: Moments | None = None) -> Array:
    """Prepares a batch for a torso: one-hot or flat `[B, F]`, or scaled images `[B, H, W, C]`."""
    if spec.kind == "discrete":
        x = jax.nn.one_hot(observations - spec.first_category, spec.categories, dtype=dtype)
        return x.reshape(len(x), -1)
    x = observations.astype(dtype if moments is None else jnp.float32) * spec.scale
    x = x.reshape(len(x), -1) if spec.kind == "vector" else jnp.moveaxis(spec.planes(x), 1, -1)
    return x if moments is None else moments.standardise(x).astype(dtype)
