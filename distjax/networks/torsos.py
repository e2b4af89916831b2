"""The torsos, which map observations to features."""

from dataclasses import field, replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from distjax.config.errors import ConfigError
from distjax.config.parts import is_own, load_part
from distjax.config.settings import NetworkSettings
from distjax.config.spec import SMALLEST_LARGE_IMAGE, Spec
from distjax.networks.impala import ImpalaTorso
from distjax.networks.inputs import encode
from distjax.networks.layers import Conv, Dense, Init
from distjax.networks.patches import PatchTorso
from distjax.ops.kernels.distinct import convolve_distinct
from distjax.ops.kernels.grid import convolve_grid
from distjax.ops.kernels.windows import search_pays

NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
SMALL = ((16, 3, 1),)


class ConvTorso(nn.Module):
    """Convolutions, each given as (filters, size, stride) and followed by a ReLU.

    With `layer_norm`, each position's channels are normalised before it.
    """

    layers: tuple[tuple[int, int, int], ...]
    layer_norm: bool = field(default=False, kw_only=True)
    first_weights: Init = field(default="uniform", kw_only=True)

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for index, layer in enumerate(self.layers):
            x = Conv(*layer, first_weights=self.first_weights, name=f"conv_{index}")(x)
            x = nn.relu(
                nn.LayerNorm(dtype=x.dtype, name=f"norm_{index}")(x) if self.layer_norm else x
            )
        return x

    @nn.nowrap
    def _plain(self, params: Any, images: Array) -> Any:
        torso = ConvTorso(self.layers, layer_norm=self.layer_norm, parent=None)
        return torso.apply({"params": params}, images)


def _norm(params: Any, index: int) -> Any:
    norm = params.get(f"norm_{index}")
    return norm and (norm["scale"], norm["bias"])


class GridTorso(ConvTorso):
    """MinAtar's one convolution (Young and Tian 2019)."""

    def __call__(self, x: Array) -> Array:
        if self.is_initializing() or x.dtype != jnp.float32:
            return super().__call__(x)
        params = self.variables["params"]
        return jax.lax.platform_dependent(params, x, cpu=self._on_cpu, default=self._plain)

    @nn.nowrap
    def _on_cpu(self, params: Any, x: Array) -> Array:
        return convolve_grid(
            x, params["conv_0"]["kernel"], params["conv_0"]["bias"], _norm(params, 0)
        )


class NatureTorso(ConvTorso):
    """DQN's convolutions. It takes observations as they are stored, to compare their bytes.

    With `repeats`, a CPU computes each distinct window of a batch once, always in float32.
    """

    spec: Spec  # type: ignore[misc]  # Flax lets it follow keyword-only fields
    dtype: str  # type: ignore[misc]
    repeats: bool = True

    def __call__(self, observations: Array) -> Array:
        if self.is_initializing() or not self._can_share_windows(observations):
            return super().__call__(encode(observations, self.spec, self.dtype))
        return jax.lax.platform_dependent(
            self.variables["params"], observations, cpu=self._distinct, default=self._dense
        )

    @nn.nowrap
    def _can_share_windows(self, observations: Array) -> bool:
        return (
            self.repeats
            and observations.dtype == jnp.uint8
            and search_pays(len(observations))
            and min(self.spec.image_size) >= SMALLEST_LARGE_IMAGE
        )

    @nn.nowrap
    def _dense(self, params: Any, observations: Array) -> Any:
        return self._plain(params, encode(observations, self.spec, self.dtype))

    @nn.nowrap
    def _distinct(self, params: Any, observations: Array) -> Array:
        convs = [params[f"conv_{index}"] for index in range(len(self.layers))]
        layers = [(conv["kernel"], conv["bias"]) for conv in convs]
        layers[0] = self.spec.scale * layers[0][0], layers[0][1]
        strides = [stride for _, _, stride in self.layers]
        norms = [_norm(params, index) for index in range(len(self.layers))]
        planes = self.spec.planes(observations)
        return convolve_distinct(planes, layers, strides, norms).astype(self.dtype)


class MLPTorso(nn.Module):
    """One dense layer, with a layer norm since observations may be in any units."""

    width: int
    first_weights: Init = "uniform"

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = Dense(self.width, None, self.first_weights, name="dense")(x.reshape(len(x), -1))
        return nn.relu(nn.LayerNorm(name="norm")(x))


def default_torso(spec: Spec) -> str:
    """The torso that `auto` stands for."""
    if spec.kind != "image":
        return "mlp"
    return "nature" if min(spec.image_size) >= SMALLEST_LARGE_IMAGE else "small-conv"


def make_torsos(settings: NetworkSettings, spec: Spec, repeats: bool) -> list[nn.Module]:
    """One for each of `spec.inputs`. `--network.torso` names that of the images, if any."""
    beside_images = replace(settings, torso="mlp")
    return [
        make_torso(beside_images if place and part.kind != "image" else settings, part, repeats)
        for place, part in enumerate(spec.inputs)
    ]


def make_torso(settings: NetworkSettings, spec: Spec, repeats: bool) -> nn.Module:
    """The module that `--network.torso` names. `repeats` says that a batch's images are alike."""
    torso = settings.torso
    if is_own(torso):
        module = load_part(torso)
        if not isinstance(module, nn.Module):
            raise ConfigError(f"--network.torso must be a flax.linen.Module, not {module!r}")
        return module
    name = default_torso(spec) if torso == "auto" else torso
    if name == "mlp":
        return MLPTorso(settings.widths[0], settings.init)
    if spec.kind != "image":
        raise ConfigError(f"--network.torso {name} needs images, not a {spec.kind} observation")
    if name == "patches" and spec.dtype != "uint8":
        raise ConfigError(f"--network.torso patches needs images of bytes, not of {spec.dtype}")
    plain: dict[str, Any] = {"layer_norm": settings.torso_norm, "first_weights": settings.init}
    nature = NatureTorso(NATURE, spec=spec, dtype=settings.precision, repeats=repeats, **plain)
    return {
        "nature": ConvTorso(NATURE, **plain) if settings.normalise_observations else nature,
        "small-conv": GridTorso(SMALL, **plain),
        "patches": PatchTorso(spec, settings.precision, repeats),
        "impala": ImpalaTorso(),
        "impala-btr": ImpalaTorso(width=2, spectral_norm=True, pooled=6),
    }[name]
