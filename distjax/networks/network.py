"""The network of every agent: torso, optional τ embedding, and one or two streams."""

from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from distjax.config import settings
from distjax.config.spec import Spec
from distjax.networks.embedding import TauEmbedding
from distjax.networks.inputs import Moments, encode, unpack
from distjax.networks.layers import Dense, NoisyDense
from distjax.networks.patches import PatchTorso
from distjax.networks.torsos import NatureTorso
from distjax.ops.noise import FactorisedNoise, Noise, OutputNoise, draw_factors, independent_noise

Params = Any
LayerNoise = Mapping[str, Noise]

# With fewer τ in the whole batch, skipping IQN's zero features costs more than it saves.
FEWEST_TAUS_TO_SKIP = 512


class Network(nn.Module):
    """Raw outputs for each action, which a head turns into a distribution.

    Attributes:
        torso: Maps encoded observations to features of any shape.
        outputs: How many there are per action, or per action and τ if there is an embedding.
        embedding: Maps features `[B, F]` and τ `[B, N]` to `[B, N, F′]`.
        other_torsos: For the further parts of a packed frame.
    """

    spec: Spec
    settings: settings.NetworkSettings
    torso: nn.Module
    outputs: int
    embedding: nn.Module | None = None
    other_torsos: tuple[nn.Module, ...] = ()

    def __call__(
        self,
        observations: Any,
        taus: Array | None = None,
        noise: LayerNoise | None = None,
        extra_features: int = 0,
    ) -> Float[Array, "batch actions outputs"]:
        features = jnp.pad(self.features(observations), ((0, 0), (0, extra_features)))
        return self.streams(features, taus, noise)

    def features(
        self, observations: Any, moments: Sequence[Moments | None] | None = None
    ) -> Float[Array, "batch features"]:
        """The torsos' outputs ψ(s), flattened and joined. `moments` standardise their inputs."""
        parts, outputs = unpack(observations, self.spec).parts, []
        for place, torso in enumerate((self.torso, *self.other_torsos)):
            x, precision = parts[place], self.settings.precision
            if not isinstance(torso, NatureTorso | PatchTorso):
                x = encode(
                    x, self.spec.inputs[place], precision, moments[place] if moments else None
                )
            outputs.append(torso(x).reshape(len(x), -1).astype(precision))
        x = jnp.concatenate(outputs, axis=-1)
        if self.settings.torso_gradient == 1:
            return x
        frozen = jax.lax.stop_gradient(x)
        return frozen + self.settings.torso_gradient * (x - frozen)

    @nn.compact
    def streams(
        self, features: Array, taus: Array | None = None, noise: LayerNoise | None = None
    ) -> Float[Array, "batch actions outputs"]:
        """A(s, a), or V(s) + A(s, a) - mean A(s, ·) when dueling."""
        hidden = self._hidden_layers(features, taus, noise)
        raw = self._outputs("action", hidden[0], self.spec.num_actions, noise)
        if self.settings.dueling:
            value = self._outputs("value", hidden[1], 1, noise)
            raw = value + raw - raw.mean(axis=-2, keepdims=True)
        if self.embedding is not None:
            raw = raw.swapaxes(1, 2).reshape(len(raw), self.spec.num_actions, -1)
        return raw

    @nn.nowrap
    def _hidden_layers(self, features: Array, taus: Any, noise: LayerNoise | None) -> list[Array]:
        """The first layer of each stream, before its activation."""
        names = ["action_hidden", "value_hidden"] if self.settings.dueling else ["action_hidden"]
        embedding = self.embedding
        if type(embedding) is TauEmbedding and embedding.is_standard and self._can_skip(taus):
            layers = [self.variables["params"][name] for name in names]
            return embedding.through_layers(features, taus, layers)
        x = features if embedding is None else embedding(features, taus)
        return [self._dense(name, x, self.settings.widths[0], noise) for name in names]

    @nn.nowrap
    def _can_skip(self, taus: Array) -> bool:
        """Whether IQN may leave out the features that a ReLU has set to zero, and gains by it."""
        return (
            not self.is_initializing()
            and isinstance(self.torso, NatureTorso)
            and (self.settings.noise, self.settings.precision) == ("none", "float32")
            and taus.size >= FEWEST_TAUS_TO_SKIP
        )

    @nn.nowrap
    def _outputs(self, name: str, hidden: Array, actions: int, noise: LayerNoise | None) -> Array:
        hidden = self._activation(f"{name}_norm", hidden)
        for depth, width in enumerate(self.settings.widths[1:], 2):
            hidden = self._dense(f"{name}_hidden_{depth}", hidden, width, noise)
            hidden = self._activation(f"{name}_norm_{depth}", hidden)
        biases = self.outputs if self.settings.shared_bias else None
        raw = self._dense(f"{name}_output", hidden, actions * self.outputs, noise, biases)
        return raw.astype(jnp.float32).reshape(*hidden.shape[:-1], actions, self.outputs)

    @nn.nowrap
    def _activation(self, name: str, x: Array) -> Array:
        return nn.relu(nn.LayerNorm(dtype=x.dtype, name=name)(x) if self.settings.layer_norm else x)

    @nn.nowrap
    def _dense(
        self, name: str, x: Array, size: int, noise: LayerNoise | None, biases: int | None = None
    ) -> Array:
        if self.settings.noise == "none":
            init: Any = self.settings.init
            init = "lecun" if init == "he" and name.endswith("output") else init  # it has no ReLU
            return Dense(size, biases, init, name=name)(x)
        layer = NoisyDense(size, self.settings.noise, self.settings.sigma, biases, name=name)
        return layer(x, None if noise is None else noise[name])

    @nn.nowrap
    def draw_noise(self, params: Params, key: Array, batch: tuple[int, ...] = ()) -> LayerNoise:
        """Noise for every noisy layer: one draw, or one for each example of `batch`."""
        shapes = {name: sigma.shape for name, sigma in weight_sigmas(params).items()}
        if not shapes:
            return {}
        factorised = self.settings.noise == "factorised"
        outputs_independent = batch and self.embedding is None and not self.settings.shared_bias
        if not factorised and not outputs_independent:
            keys = dict(zip(shapes, jax.random.split(key, len(shapes)), strict=True))
            return {
                name: independent_noise(keys[name], inputs, outputs, batch)
                for name, (outputs, inputs) in shapes.items()
            }
        # All layers share one call of the generator, which is a large cost in a small network.
        sizes = [size for outputs, inputs in shapes.values() for size in (inputs, outputs)]
        draw = draw_factors if factorised else jax.random.normal
        pieces = jnp.split(draw(key, (*batch, sum(sizes))), np.cumsum(sizes), axis=-1)
        return {
            name: FactorisedNoise(inputs, outputs) if factorised else OutputNoise(outputs)
            for name, inputs, outputs in zip(shapes, pieces[::2], pieces[1::2], strict=False)
        }


def weight_sigmas(params: Params) -> dict[str, Array]:
    """σ of the weights of each noisy layer, by its name."""
    return {
        name: params[name]["weight_sigma"]
        for name in sorted(params)
        if "weight_sigma" in params[name] and "torso" not in name
    }
