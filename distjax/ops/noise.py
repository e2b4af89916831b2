"""Noisy linear layers (Fortunato et al. 2018). The noise is an argument, never hidden state."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float


class NoisyWeights(NamedTuple):
    """μ and σ of `y = (μ_w + σ_w ⊙ ε_w) x + μ_b + σ_b ⊙ ε_b`. A short bias is repeated."""

    weight: Float[Array, "outputs inputs"]
    bias: Float[Array, " biases"]
    weight_sigma: Float[Array, "outputs inputs"]
    bias_sigma: Float[Array, " biases"]


class FactorisedNoise(NamedTuple):
    """ε_w = outputs ⊗ inputs and ε_b = outputs."""

    inputs: Float[Array, "*batch inputs"]
    outputs: Float[Array, "*batch outputs"]


class IndependentNoise(NamedTuple):
    """One standard normal for each weight and bias."""

    weight: Float[Array, "*batch outputs inputs"]
    bias: Float[Array, "*batch outputs"]


class OutputNoise(NamedTuple):
    """Independent noise for a draw that meets one input only, as when acting.

    Each output is then normal with a known variance, so one draw for each output has the same
    law as one for each weight.
    """

    outputs: Float[Array, "*batch outputs"]


Noise = FactorisedNoise | IndependentNoise | OutputNoise


def signed_root(x: Array) -> Array:
    """f(x) = sign(x) √|x|, which shapes each factor."""
    return jnp.sign(x) * jnp.sqrt(jnp.abs(x))


def factorised_noise(
    key: Array, inputs: int, outputs: int, batch: tuple[int, ...] = ()
) -> FactorisedNoise:
    """One draw for a layer, or one for each example of `batch`."""
    factors = signed_root(jax.random.normal(key, (*batch, inputs + outputs)))
    return FactorisedNoise(factors[..., :inputs], factors[..., inputs:])


def independent_noise(
    key: Array, inputs: int, outputs: int, batch: tuple[int, ...] = ()
) -> IndependentNoise:
    """One draw for a layer, or one for each example of `batch`."""
    normals = jax.random.normal(key, (*batch, outputs, inputs + 1))
    return IndependentNoise(normals[..., :-1], normals[..., -1])


def linear(
    x: Float[Array, "*batch inputs"], weight: Float[Array, "outputs inputs"]
) -> Float[Array, "*batch outputs"]:
    """`weight @ x` for each example, in the precision of `x`."""
    return jnp.inner(x, weight.astype(x.dtype))


def add_bias(y: Array, bias: Array) -> Array:
    """Adds `bias` along the last axis of `y`, repeated to fill it."""
    return y + _per_example(jnp.tile(bias, y.shape[-1] // bias.shape[-1]), y)


def noisy_linear(x: ArrayLike, weights: NoisyWeights, noise: Noise | None = None) -> Array:
    """`(μ_w + σ_w ⊙ ε_w) x + μ_b + σ_b ⊙ ε_b`, from `[..., inputs]` to `[..., outputs]`.

    The noise's batch axes are the first axes of `x`: with none, all examples share the draw.
    Without noise the layer is `μ_w x + μ_b`.

    >>> weights = NoisyWeights(jnp.ones((1, 2)), jnp.zeros(1), jnp.ones((1, 2)), jnp.ones(1))
    >>> noise = FactorisedNoise(inputs=jnp.array([1.0, -1.0]), outputs=jnp.array([2.0]))
    >>> noisy_linear(jnp.array([3.0, 1.0]), weights, noise).tolist()
    [10.0]
    """
    x = jnp.asarray(x)
    x = x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float)
    if x.shape[-1:] != weights.weight.shape[1:]:
        raise ValueError(f"x {x.shape} does not fit weights.weight {weights.weight.shape}")
    mean = add_bias(linear(x, weights.weight), weights.bias)
    return mean if noise is None else mean + _deviation(x, weights, noise)


def _deviation(x: Array, weights: NoisyWeights, noise: Noise) -> Array:
    """`(σ_w ⊙ ε_w) x + σ_b ⊙ ε_b`."""
    sigma, bias_sigma = weights.weight_sigma, _per_example(weights.bias_sigma, x)
    batch = noise[-1].shape[:-1]
    if noise[-1].shape[-1:] != sigma.shape[:1] or batch != x.shape[:-1][: len(batch)]:
        raise ValueError(f"noise {noise[-1].shape} does not fit x {x.shape} and σ {sigma.shape}")
    outputs = _per_example(noise[-1], x)
    if isinstance(noise, OutputNoise):
        return outputs * jnp.sqrt(add_bias(linear(x**2, sigma**2), bias_sigma**2))
    if noise[0].shape[-1] != x.shape[-1]:
        raise ValueError(f"noise {noise[0].shape} does not fit x {x.shape}")
    bias = bias_sigma * outputs[..., : bias_sigma.shape[-1]]
    if isinstance(noise, FactorisedNoise):
        return add_bias(outputs * linear(x * _per_example(noise.inputs, x), sigma), bias)
    product = linear
    for _ in batch:
        product = jax.vmap(product)
    return add_bias(product(x, jnp.broadcast_to(sigma, noise.weight.shape) * noise.weight), bias)


def _per_example(vector: Array, x: Array) -> Array:
    """`vector` with the rank and precision of `x`, its batch axes first."""
    return jnp.expand_dims(vector, range(vector.ndim - 1, x.ndim - 1)).astype(x.dtype)
