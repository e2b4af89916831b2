"""A network with its head: everything that can be asked of a set of weights."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from distjax.agents import episode_cvar
from distjax.agents.exploration.epsilon import with_random_actions
from distjax.agents.heads.base import Head, Role
from distjax.agents.numbers import pytree
from distjax.agents.objectives.base import TERMS, WeightedTerm, init_terms
from distjax.agents.statistics import STATISTICS, Statistics, return_range
from distjax.networks.inputs import unpack
from distjax.networks.network import Network, Params
from distjax.ops.distribution import Distribution
from distjax.ops.risk import Risk
from distjax.ops.td import take_action

# Normalised returns reach this far from 0.
LARGEST_OUTPUT = 4.0


class Choices(NamedTuple):
    """One pass for choosing actions.

    Attributes:
        values: What a greedy agent maximises; -∞ where an action is illegal.
        mask: The legal actions, or None if all are.
    """

    features: Float[Array, "batch features"]
    distributions: Distribution
    values: Float[Array, "batch actions"]
    mask: Bool[Array, "batch actions"] | None


@pytree("head")
@dataclass(frozen=True)
class Model:
    """Pure functions of weights. Without a key there is no noise, and IQN's τ are midpoints.

    `thresholds` are those of `episode_cvar`. Without any, the model does not heed that measure.

    Attributes:
        head: In the units of the network's outputs. `scaled_head` is in the environment's.
        risk: The measure that is taken anew at each step.
        episode_eta: The η of `episode-cvar`, if that is the measure.
        tracks_returns: Keep the returns' range among the statistics, whatever the network needs.
    """

    network: Network
    head: Head
    risk: Risk
    episode_eta: float | None = None
    tracks_returns: bool = False

    @property
    def statistics(self) -> Statistics:
        spec, settings = self.network.spec, self.network.settings
        returns = settings.normalise_returns or settings.threshold_input or self.tracks_returns
        return Statistics(spec, settings.normalise_observations, returns)

    def neutral(self) -> "Model":
        """The same, without a risk measure."""
        return dataclasses.replace(self, risk=Risk(), episode_eta=None)

    def init(self, key: Array, terms: Sequence[WeightedTerm] | None = None) -> Params:
        """Fresh weights, with the parameters of these terms: by default, of the head's own."""
        spec = self.network.spec
        observations = unpack(jnp.zeros((1, *spec.observation_shape), spec.dtype), spec)
        taus = self.head.taus(None, 1, "prediction", self.risk)
        extra = episode_cvar.KNOTS * self.network.settings.threshold_input
        params = self.network.init(key, observations, taus, extra_features=extra)["params"]
        statistics = self.statistics.init(observations)
        params |= {STATISTICS: statistics} if statistics else {}
        features = jnp.zeros_like(jax.eval_shape(self.features, params, observations))
        owned = init_terms(self.head.terms() if terms is None else terms, key, features, spec)
        return params | ({TERMS: owned} if owned else {})

    def return_scale(self, params: Params) -> Any:
        """The return, in the environment's units, that an output of 1 stands for."""
        if not self.network.settings.normalise_returns:
            return 1.0
        low, high = return_range(params[STATISTICS])
        return jnp.maximum(-low, high) / LARGEST_OUTPUT

    def scaled_head(self, params: Params) -> Head:
        """The head that gives returns in the environment's units."""
        if not self.network.settings.normalise_returns:
            return self.head
        return self.head.scaled(self.return_scale(params), *return_range(params[STATISTICS]))

    def features(
        self, params: Params, observations: Any, thresholds: Array | None = None
    ) -> Float[Array, "batch features"]:
        """The torso's output, ψ(s)."""
        return self._with_thresholds(params, self._torso(params, observations), thresholds)

    def streams(
        self,
        params: Params,
        features: Array,
        taus: Array | None,
        noise_key: Array | None = None,
        own_noise: bool = False,
    ) -> Float[Array, "batch actions outputs"]:
        """The layers after the torso. The batch shares one draw of noise, unless `own_noise`."""
        noise = None
        if noise_key is not None:
            noise = self.network.draw_noise(params, noise_key, features.shape[:own_noise])
        return self._apply(params, "streams", features, taus, noise)

    def outputs(
        self,
        params: Params,
        features: Array,
        role: Role,
        key: Array | None = None,
        *,
        noise_key: Array | None = None,
        own_noise: bool = False,
    ) -> tuple[Float[Array, "batch actions outputs"], Array | None]:
        """The head's raw outputs, and their τ, which `key` draws."""
        streams = functools.partial(
            self.streams, params, features, noise_key=noise_key, own_noise=own_noise
        )
        return self.head.forward(params, features, streams, key, role, self.risk)

    def rate(
        self,
        params: Params,
        features: Array,
        raw: Array,
        observations: Any,
        thresholds: Array | None = None,
    ) -> Choices:
        """Values each action by its raw outputs, under the risk measure and the mask."""
        head, mask = self.scaled_head(params), unpack(observations, self.network.spec).mask
        distributions = head.distribution(raw)
        if thresholds is None:
            values = head.value(raw, self.risk)
        else:
            values = episode_cvar.value(distributions, thresholds)
        values = values if mask is None else jnp.where(mask, values, -jnp.inf)
        return Choices(features, distributions, values, mask)

    def choices(
        self,
        params: Params,
        observations: Any,
        key: Array | None = None,
        thresholds: Array | None = None,
        noisy: bool = True,
        held_noise: Array | None = None,
    ) -> Choices:
        """Each example has noise of its own, or all the environments would explore alike.

        `held_noise` is instead the key of one draw for all, which an update can draw again.
        """
        tau_key, noise_key, _ = (None,) * 3 if key is None else jax.random.split(key, 3)
        features = self.features(params, observations, thresholds)
        own = held_noise is None
        noise_key = (noise_key if own else held_noise) if noisy else None
        raw, _ = self.outputs(
            params, features, "policy", tau_key, noise_key=noise_key, own_noise=own
        )
        return self.rate(params, features, raw, observations, thresholds)

    def bootstrap(self, params: Params, choices: Choices, key: Array) -> Distribution:
        """The return that follows each state of `choices`, if the greedy action is taken there."""
        distributions = choices.distributions
        if self.head.draws_taus:  # a risk measure has moved the τ that `choices` were made at
            tau_key, noise_key = jax.random.split(key)
            raw, _ = self.outputs(params, choices.features, "target", tau_key, noise_key=noise_key)
            distributions = self.scaled_head(params).distribution(raw)
        best = choices.values.argmax(axis=-1)
        return Distribution(*(take_action(x, best) for x in distributions))

    def act(
        self,
        params: Params,
        observations: Any,
        key: Array | None = None,
        thresholds: Array | None = None,
        *,
        epsilon: ArrayLike | None = None,
        noisy: bool = True,
    ) -> Int[Array, " batch"]:
        """Greedy actions, or with a key those of an evaluation: with noise, and ε-greedy."""
        _, _, values, mask = self.choices(params, observations, key, thresholds, noisy)
        if self.head.is_policy and noisy and key is not None:
            values += jax.random.gumbel(jax.random.fold_in(key, 3), values.shape)
        actions = values.argmax(axis=-1)
        if epsilon is None or key is None:
            return actions
        draws = jax.random.uniform(exploration_key(key), (2, len(values)))
        return with_random_actions(actions, values.shape[-1], epsilon, draws, mask)

    def first_thresholds(self, params: Params, observations: Any) -> Float[Array, " batch"]:
        """For episodes that start here, the b that maximises b - E[(b - Z)⁺] / η."""
        torso, count = self._torso(params, observations), episode_cvar.CANDIDATES
        fractions = jnp.tile(jnp.linspace(0, 1, count)[None], (len(torso), 1))
        if self.network.settings.threshold_input:
            candidates = episode_cvar.at_fractions(return_range(params[STATISTICS]), fractions)
        else:  # weights that were trained for another measure
            atoms = self.choices(params, observations).distributions.locations.reshape(
                len(torso), -1
            )
            low, high = atoms.min(axis=-1, keepdims=True), atoms.max(axis=-1, keepdims=True)
            candidates = low + (high - low) * fractions
        mask, thresholds = unpack(observations, self.network.spec).mask, candidates.reshape(-1)
        torso, mask = jax.tree.map(lambda x: jnp.repeat(x, count, axis=0), (torso, mask))
        features = self._with_thresholds(params, torso, thresholds)
        raw, _ = self.outputs(params, features, "policy")
        shortfalls = episode_cvar.shortfall(self.scaled_head(params).distribution(raw), thresholds)
        least = (shortfalls if mask is None else jnp.where(mask, shortfalls, jnp.inf)).min(axis=-1)
        cvars = (thresholds - least / cast(float, self.episode_eta)).reshape(-1, count)
        return (candidates * jax.nn.one_hot(cvars.argmax(axis=-1), count)).sum(axis=-1)

    def _torso(self, params: Params, observations: Any) -> Array:
        moments = params.get(STATISTICS, {}).get("observations")
        return self._apply(params, "features", observations, moments)

    def _with_thresholds(self, params: Params, features: Array, thresholds: Array | None) -> Array:
        if not self.network.settings.threshold_input:
            return features
        if thresholds is None:  # one that is never reached leaves only the mean to maximise
            embedded = jnp.ones((len(features), episode_cvar.KNOTS))
        else:
            embedded = episode_cvar.embed(return_range(params[STATISTICS]), thresholds)
        return jnp.concatenate([features, embedded.astype(features.dtype)], axis=-1)

    def _apply(self, params: Params, method: str, *args: Any) -> Array:
        return cast(Array, self.network.apply({"params": params}, *args, method=method))


def exploration_key(key: Array) -> Array:
    """The part of an acting key that `Model.choices` leaves unused."""
    return jax.random.split(key, 3)[2]
