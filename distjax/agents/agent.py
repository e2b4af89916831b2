"""The one learner step, and acting while it learns."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from distjax.agents import episode_cvar
from distjax.agents.batch import Batch
from distjax.agents.exploration.base import Explorer, ExplorerInputs, checked_choice
from distjax.agents.model import Choices, Model, exploration_key
from distjax.agents.numbers import pytree
from distjax.agents.objectives.base import TERMS, TermInputs, WeightedTerm, as_loss
from distjax.agents.optimizer import Optimizer
from distjax.agents.statistics import STATISTICS, return_range
from distjax.agents.target import GreedyTarget, MunchausenTarget
from distjax.networks.augmentation import random_shift
from distjax.networks.inputs import unpack
from distjax.networks.network import Params
from distjax.ops.distribution import Distribution


class TrainState(NamedTuple):
    """All that learning changes."""

    params: Params
    target_params: Params
    optimizer_state: Any


class UpdateInfo(NamedTuple):
    """Scalar metrics, each example's new priority, and whether the update was finite and kept."""

    metrics: dict[str, Array]
    priorities: Float[Array, " batch"]
    finite: Bool[Array, ""]


@pytree("model", "target", "terms", "optimizer", "explorer")
@dataclass(frozen=True)
class Agent:
    """Independent parts, and pure functions over a `TrainState`. `make_agent` builds one.

    Attributes:
        terms: The objective is their weighted sum. The first sets the priorities.
        shift: The most pixels by which an update moves the images that it learns on.
        neutral_share: Of the environments, which explore without the risk measure. A pessimist
            would stop visiting what it has not learnt yet.
    """

    model: Model
    target: GreedyTarget | MunchausenTarget
    terms: tuple[WeightedTerm, ...]
    optimizer: Optimizer
    explorer: Explorer
    shift: int = 0
    neutral_share: float = 0.0

    def init(self, key: Array) -> TrainState:
        """Fresh weights, and a target network equal to them."""
        params = self.model.init(key, self.terms)
        return self.sync_target(TrainState(params, None, self.rule(params).init(_learnt(params))))

    def explore(
        self,
        params: Params,
        state: Any,
        observations: Array,
        first: Bool[Array, " envs"],
        key: Array,
        steps: ArrayLike,
        thresholds: Array | None = None,
        choices: Choices | None = None,
    ) -> tuple[Int[Array, " envs"], Any]:
        """The explorer's actions after `steps` steps, and its next state.

        `choices` are the model's for these observations, if the caller has them already.
        """
        choices = choices or self.model.choices(params, observations, key, thresholds)
        if self.neutral_share and (thresholds is not None or not self.model.risk.is_neutral):
            is_neutral = jnp.arange(len(first)) < int(self.neutral_share * len(first))
            neutral = self.model.neutral().choices(params, observations, key)
            choices = jax.tree.map(lambda *x: jax.vmap(jnp.where)(is_neutral, *x), neutral, choices)
        features, distributions, values, mask = choices
        key = exploration_key(key)
        inputs = ExplorerInputs(
            distributions, values, observations, features, first, steps, key, mask
        )
        return checked_choice(self.explorer, inputs, state)

    def draw_thresholds(self, params: Params, key: Array, count: int) -> Array | None:
        """Random thresholds of `episode-cvar`, if the network takes any."""
        if not self.model.network.settings.threshold_input:
            return None
        fractions = jax.random.uniform(jax.random.fold_in(key, 2**30), (count,))
        return episode_cvar.at_fractions(return_range(params[STATISTICS]), fractions)

    def act(
        self, params: Params, observations: Array, key: Array, steps: ArrayLike
    ) -> Int[Array, " envs"]:
        """`explore` with a fresh state, which suits any explorer that keeps none."""
        envs = len(observations)
        state = self.explorer.init(key, envs, self.model.network.spec)
        return self.explore(params, state, observations, jnp.ones(envs, bool), key, steps)[0]

    def update(
        self, state: TrainState, batch: Batch, key: Array, steps: ArrayLike = 0
    ) -> tuple[TrainState, UpdateInfo]:
        """One gradient step. If it is not finite the state stays as it was."""
        target = self.bellman_target(state, batch, key, steps)
        return self.update_towards(target, state, batch, key, steps)

    def bellman_target(
        self, state: TrainState, batch: Batch, key: Array, steps: ArrayLike = 0
    ) -> Distribution:
        """The first half of `update`: what each prediction should be."""
        target_key, batch = jax.random.split(key, 3)[0], self._with_thresholds(state, batch, key)
        return self.target(self.model, state.params, state.target_params, batch, target_key, steps)

    def update_towards(
        self,
        target: Distribution,
        state: TrainState,
        batch: Batch,
        key: Array,
        steps: ArrayLike = 0,
        held_noise: Array | None = None,
    ) -> tuple[TrainState, UpdateInfo]:
        """The second half of `update`, which takes the same key as the first.

        `held_noise` is the key that drew the noisy layers while the batch was played.
        """
        model, (_, tau_key, noise_key) = self.model, jax.random.split(key, 3)
        batch, spec = self._with_thresholds(state, batch, key), model.network.spec
        if self.shift:
            shift_key, noise_key = jax.random.split(noise_key)
            moved = random_shift(batch.observation, shift_key, spec, self.shift)
            batch = batch._replace(observation=moved)
        noise_key, fixed = noise_key if held_noise is None else held_noise, {}
        if old := state.params.get(STATISTICS):
            fixed[STATISTICS] = model.statistics.add(old, unpack(batch.observation, spec), target)
        # So that the optimiser's eps and its clipping mean the same in any units.
        scale, degree = model.return_scale(fixed), model.head.loss_degree

        def objective(learnt: Params) -> tuple[Array, tuple[dict[str, Array], Array]]:
            params = learnt | fixed
            features = model.features(params, batch.observation, batch.threshold)
            raw, taus = model.outputs(params, features, "prediction", tau_key, noise_key=noise_key)
            weights = model, params, state.target_params
            total, metrics, priorities = self._sum_of_terms(
                TermInputs(*weights, batch, features, raw, taus, target, noise_key, key, steps)
            )
            priorities /= scale ** min(degree, 1)
            return total / scale**degree, (metrics | {"loss": total}, priorities)

        learnt = _learnt(state.params)
        (value, (metrics, priorities)), grads = jax.value_and_grad(objective, has_aux=True)(learnt)
        norm = optax.tree.norm(grads)
        finite = jnp.isfinite(value) & jnp.isfinite(norm)
        for leaf in jax.tree.leaves(fixed):
            finite &= jnp.isfinite(leaf).all()
        params, optimizer_state = self.optimizer.step_if(
            finite, self.rule(learnt), grads, norm, learnt, state.optimizer_state
        )
        params |= {name: optax.tree.where(finite, x, old) for name, x in fixed.items()}
        metrics |= {"gradient_norm": norm}
        metrics = jax.tree.map(lambda x: jnp.mean(x, dtype=jnp.float32), metrics)
        state = TrainState(params, state.target_params, optimizer_state)
        return state, UpdateInfo(metrics, priorities, finite)

    def sync_target(self, state: TrainState) -> TrainState:
        """Copies the online weights to the target network."""
        return state._replace(target_params=jax.tree.map(jnp.copy, state.params))

    def rule(self, params: Params) -> optax.GradientTransformation:
        """The Optax optimiser of these weights."""
        owners = (x for x in self.terms if x.name in params.get(TERMS, ()))
        return self.optimizer.rule({x.name: x.term.optimizer for x in owners if x.term.optimizer})

    def _with_thresholds(self, state: TrainState, batch: Batch, key: Array) -> Batch:
        if batch.threshold is not None:
            return batch
        # Both halves of an update draw the same, since the target's statistics stand still.
        thresholds = self.draw_thresholds(state.target_params, key, len(batch.action))
        return batch._replace(threshold=thresholds)

    def _sum_of_terms(self, inputs: TermInputs) -> tuple[Array, dict[str, Array], Array]:
        """The objective, with its metrics and the examples' priorities."""
        importance = 1.0 if inputs.batch.weight is None else inputs.batch.weight
        total, metrics, losses = jnp.float32(0), dict[str, Array](), []
        for place, part in enumerate(self.terms):
            own = dataclasses.replace(
                inputs,
                key=jax.random.fold_in(inputs.key, 3 + place),  # the update has used 0 to 2
                own_params=inputs.params.get(TERMS, {}).get(part.name),
            )
            loss = as_loss(part.term.loss(own), len(inputs.raw), f"the term {part.name}", True)
            mean = (importance * loss.values).mean() if jnp.ndim(loss.values) else loss.values
            total += part.weight * mean
            metrics |= {**loss.metrics, **({f"loss/{part.name}": mean} if self.terms[1:] else {})}
            losses.append(loss)
        taken, td = inputs.prediction.distribution, losses[0]
        metrics |= self.explorer.metrics(taken, inputs.steps) | {"q": taken.mean()}
        return total, metrics, jnp.abs(td.values) if td.priorities is None else td.priorities


def _learnt(params: Params) -> Params:
    return {name: x for name, x in params.items() if name != STATISTICS}
