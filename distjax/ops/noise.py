"""Noisy linear layers (Fortunato et al. 2018). The noise is an argument, never hidden state."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from distjax.ops.kernels.linear import linear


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
    """Stands in for independent noise when each draw is used on one input only, as in acting.

    Each output is then normal with a known variance, so drawing once per output gives the same
    distribution as drawing once per weight.
    """

    outputs: Float[Array, "*batch outputs"]


Noise = FactorisedNoise | IndependentNoise | OutputNoise


def draw_factors(key: Array, shape: tuple[int, ...]) -> Array:
    """f(ε) = sign(ε) √|ε| of standard normals."""

    def signed_root(x: Array) -> Array:
        return jnp.sign(x) * jnp.sqrt(jnp.abs(x))

    # The loop makes XLA store the factors. Otherwise a CPU would recompute them for every weight.
    halves = jax.lax.platform_dependent(
        jax.random.normal(key, (2, (math.prod(shape) + 1) // 2)),
        cpu=lambda normals: jax.lax.map(signed_root, normals),
        default=signed_root,
    )
    return halves.reshape(-1)[: math.prod(shape)].reshape(shape)


def factorised_noise(
    key: Array, inputs: int, outputs: int, batch: tuple[int, ...] = ()
) -> FactorisedNoise:
    """One draw for a layer, or one for each example of `batch`."""
    factors = draw_factors(key, (*batch, inputs + outputs))
    return FactorisedNoise(factors[..., :inputs], factors[..., inputs:])


def independent_noise(
    key: Array, inputs: int, outputs: int, batch: tuple[int, ...] = ()
) -> IndependentNoise:
    """One draw for a layer, or one for each example of `batch`."""
    normals = jax.random.normal(key, (*batch, outputs, inputs + 1))
    return IndependentNoise(normals[..., :-1], normals[..., -1])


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
    if noise is None:
        return add_bias(linear(x, weights.weight), weights.bias)
    _check_noise(x, weights, noise)
    outputs, bias_sigma = _per_example(noise[-1], x), _per_example(weights.bias_sigma, x)
    if isinstance(noise, OutputNoise):
        variance = add_bias(linear(x**2, weights.weight_sigma**2), bias_sigma**2)
        return noisy_linear(x, weights) + outputs * jnp.sqrt(variance)
    bias = _per_example(weights.bias, x) + bias_sigma * outputs[..., : bias_sigma.shape[-1]]
    return add_bias(_noisy_product(x, weights, noise), bias)


def _noisy_product(x: Array, weights: NoisyWeights, noise: Noise) -> Array:
    """`(μ_w + σ_w ⊙ ε_w) x`."""
    mu, sigma = weights.weight, weights.weight_sigma
    factorised = isinstance(noise, FactorisedNoise)
    if noise[-1].ndim == 1:
        return linear(x, mu + sigma * (jnp.outer(noise[-1], noise[0]) if factorised else noise[0]))
    if factorised:
        # ε_out ⊙ σ (ε_in ⊙ x) gives the same without building a matrix for each example.
        inputs, outputs = (_per_example(factor, x) for factor in noise)
        return linear(x, mu) + outputs * linear(x * inputs, sigma)
    return jax.vmap(_noisy_product, (0, None, 0))(x, weights, noise)


def _check_noise(x: Array, weights: NoisyWeights, noise: Noise) -> None:
    outputs, inputs = weights.weight.shape
    batch = x.shape[:-1][: noise[-1].ndim - 1]
    first: dict[type, tuple[int, ...]] = {
        FactorisedNoise: (inputs,),
        IndependentNoise: (outputs, inputs),
    }
    wanted = (*batch, *first.get(type(noise), (outputs,))), (*batch, outputs)
    if (noise[0].shape, noise[-1].shape) != wanted:
        raise ValueError(
            f"noise {[part.shape for part in noise]} does not fit x {x.shape} "
            f"and weights.weight {weights.weight.shape}"
        )


def _per_example(vector: Array, x: Array) -> Array:
    """Makes `vector` broadcast against `x`, by adding axes after its batch axes, in x's dtype."""
    return jnp.expand_dims(vector, range(vector.ndim - 1, x.ndim - 1)).astype(x.dtype)
