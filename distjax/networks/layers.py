"""Dense, noisy and convolutional layers. They compute in the precision of their input."""

import math
from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from distjax.ops.kernels.convolution import convolve
from distjax.ops.kernels.linear import linear
from distjax.ops.kernels.norm import spectral_norm
from distjax.ops.noise import Noise, NoisyWeights, add_bias, noisy_linear

Init = Literal["uniform", "he", "lecun"]


def uniform(limit: float) -> Callable[[Array, tuple[int, ...]], Array]:
    """Initialises uniformly in ±`limit`."""

    def init(key: Array, shape: tuple[int, ...]) -> Array:
        # A flat draw has the same values, and compiles seconds sooner than one of four axes.
        flat = jax.random.uniform(key, (math.prod(shape),), jnp.float32, -limit, limit)
        return flat.reshape(shape)

    return init


def initialisers(kind: Init, inputs: int) -> tuple[Any, Any]:
    """Those of a layer's weights and of its bias. `he` and `lecun` are truncated normals."""
    if kind == "uniform":
        return uniform(inputs**-0.5), uniform(inputs**-0.5)
    # Truncating at two standard deviations leaves a normal 0.88 of its own.
    deviation = math.sqrt((2 if kind == "he" else 1) / inputs) / 0.87962566

    def normal(key: Array, shape: tuple[int, ...]) -> Array:
        flat = jax.random.truncated_normal(key, -2, 2, (math.prod(shape),), jnp.float32)
        return deviation * flat.reshape(shape)

    # With biases of exactly 0, an observation of zeros would leave every ReLU without a gradient.
    return normal, uniform(0.01)


class Dense(nn.Module):
    """`w x + b`, with `w` stored as `[outputs, inputs]`."""

    features: int
    biases: int | None = None
    first_weights: Init = "uniform"

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        init, bias_init = initialisers(self.first_weights, x.shape[-1])
        weight = self.param("weight", init, (self.features, x.shape[-1]))
        bias = self.param("bias", bias_init, (self.biases or self.features,))
        return add_bias(linear(x, weight), bias)


class NoisyDense(nn.Module):
    """A dense layer with learnt noise. See `noisy_linear` for the noise argument.

    Attributes:
        features: Outputs.
        kind: Which of the paper's two initialisations to use.
        sigma: σ₀ of the factorised one.
        biases: The number of biases, if fewer than the outputs. They are then tiled.
    """

    features: int
    kind: Literal["factorised", "independent"] = "factorised"
    sigma: float = 0.5
    biases: int | None = None

    @nn.compact
    def __call__(
        self, x: Float[Array, "*batch inputs"], noise: Noise | None = None
    ) -> Float[Array, "*batch outputs"]:
        inputs = x.shape[-1]
        limit, sigma = {
            "factorised": (inputs**-0.5, self.sigma * inputs**-0.5),
            "independent": ((3 / inputs) ** 0.5, 0.017),
        }[self.kind]
        spread = nn.initializers.constant(sigma, jnp.float32)
        matrix, vector = (self.features, inputs), (self.biases or self.features,)
        weights = NoisyWeights(
            self.param("weight", uniform(limit), matrix),
            self.param("bias", uniform(limit), vector),
            self.param("weight_sigma", spread, matrix),
            self.param("bias_sigma", spread, vector),
        )
        return noisy_linear(x, weights, noise)


class Conv(nn.Module):
    """A square convolution. `normalised` divides its kernel by its spectral norm."""

    features: int
    size: int
    stride: int = 1
    padding: int = 0
    normalised: bool = False
    first_weights: Init = "uniform"

    @nn.compact
    def __call__(self, x: Float[Array, "batch h w c"]) -> Float[Array, "batch _ _ features"]:
        if self.padding:
            x = jnp.pad(x, ((0, 0), (self.padding,) * 2, (self.padding,) * 2, (0, 0)))
        window = (min(self.size, x.shape[1]), min(self.size, x.shape[2]), x.shape[3])
        init, bias_init = initialisers(self.first_weights, math.prod(window))
        kernel = self.param("kernel", init, (*window, self.features))
        bias = self.param("bias", bias_init, (self.features,))
        if self.normalised:
            kernel /= spectral_norm(kernel.reshape(-1, self.features))
        return add_bias(convolve(x, kernel.astype(x.dtype), self.stride), bias)
