"""From observations to features."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from distjax.config.errors import ConfigError
from distjax.config.parts import is_own, load_part
from distjax.config.spec import Spec
from distjax.networks.layers import Conv, Dense

NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
SMALL = ((16, 3, 1),)
SMALLEST_NATURE_IMAGE = 36


def encode(observations: Array, spec: Spec, dtype: Any) -> Array:
    """A batch as a torso gets it: one-hot or flat `[B, F]`, or scaled images `[B, H, W, C]`."""
    if spec.kind == "discrete":
        return jax.nn.one_hot(observations - spec.first_category, spec.categories, dtype=dtype)
    x = observations.astype(dtype) * spec.scale
    if spec.kind == "vector":
        return x.reshape(len(x), -1)
    if spec.channels_first or len(spec.shape) == 2:
        return jnp.moveaxis(x.reshape(len(x), -1, *spec.shape[-2:]), 1, -1)
    return x


class ConvTorso(nn.Module):
    """Convolutions, each given as (filters, size, stride) and followed by a ReLU."""

    layers: tuple[tuple[int, int, int], ...]

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for index, layer in enumerate(self.layers):
            x = nn.relu(Conv(*layer, name=f"conv_{index}")(x))
        return x


class MLPTorso(nn.Module):
    """One dense layer, normalised since observations come in any units. The streams add another."""

    width: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = Dense(self.width, name="dense")(x.reshape(len(x), -1))
        return nn.relu(nn.LayerNorm(name="norm")(x))


def default_torso(spec: Spec) -> str:
    """The torso that `auto` stands for."""
    if spec.kind != "image":
        return "mlp"
    sides = spec.shape[1:] if spec.channels_first else spec.shape[:2]
    return "nature" if min(sides) >= SMALLEST_NATURE_IMAGE else "small-conv"


def make_torso(torso: Any, spec: Spec, width: int) -> nn.Module:
    """The module that `--network.torso` names."""
    if is_own(torso):
        module = load_part(torso)
        if not isinstance(module, nn.Module):
            raise ConfigError(f"--network.torso must be a flax.linen.Module, not {module!r}")
        return module
    name = default_torso(spec) if torso == "auto" else torso
    if name == "mlp":
        return MLPTorso(width)
    if spec.kind != "image":
        raise ConfigError(f"--network.torso {name} needs images, not a {spec.kind} observation")
    return ConvTorso({"nature": NATURE, "small-conv": SMALL}[name])
