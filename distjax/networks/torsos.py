"""From observations to features."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from distjax.config.errors import ConfigError
from distjax.config.parts import is_own, load_part
from distjax.config.settings import Network
from distjax.config.spec import Spec
from distjax.networks.impala import ImpalaTorso
from distjax.networks.layers import Conv, Dense
from distjax.networks.patches import PatchTorso

NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
SMALL = ((16, 3, 1),)
SMALLEST_NATURE_IMAGE = 36


def encode(observations: Array, spec: Spec, dtype: Any) -> Array:
    """A batch as a torso gets it: one-hot or flat `[B, F]`, or scaled images `[B, H, W, C]`."""
    if spec.kind == "discrete":
        return jax.nn.one_hot(observations - spec.first_category, spec.categories, dtype=dtype)
    x = observations.astype(dtype) * spec.scale
    return x.reshape(len(x), -1) if spec.kind == "vector" else jnp.moveaxis(spec.planes(x), 1, -1)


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


def make_torso(settings: Network, spec: Spec) -> nn.Module:
    """The module that `--network.torso` names."""
    torso = settings.torso
    if is_own(torso):
        module = load_part(torso)
        if not isinstance(module, nn.Module):
            raise ConfigError(f"--network.torso must be a flax.linen.Module, not {module!r}")
        return module
    name = default_torso(spec) if torso == "auto" else torso
    if name == "mlp":
        return MLPTorso(settings.hidden)
    if spec.kind != "image":
        raise ConfigError(f"--network.torso {name} needs images, not a {spec.kind} observation")
    if name == "patches" and spec.dtype != "uint8":
        raise ConfigError(f"--network.torso patches needs images of bytes, not of {spec.dtype}")
    return {
        "nature": ConvTorso(NATURE),
        "small-conv": ConvTorso(SMALL),
        "patches": PatchTorso(spec, settings.precision),
        "impala": ImpalaTorso(),
        "impala-btr": ImpalaTorso(width=2, spectral_norm=True, pooled=6),
    }[name]
