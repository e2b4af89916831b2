"""The one learner step, and acting while it learns."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from distjax.agents.augmentation import random_shift
from distjax.agents.batch import Batch
from distjax.agents.exploration.base import Explorer, ExplorerInputs, checked_choice
from distjax.agents.model import Model
from distjax.agents.numbers import pytree
from distjax.agents.objectives.base import TERMS, TermInputs, WeightedTerm, as_loss
from distjax.agents.optimizer import Optimizer
from distjax.agents.target import GreedyTarget, MunchausenTarget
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
    """

    model: Model
    target: GreedyTarget | MunchausenTarget
    terms: tuple[WeightedTerm, ...]
    optimizer: Optimizer
    explorer: Explorer
    shift: int = 0

    def init(self, key: Array) -> TrainState:
        """Fresh weights, and a target network equal to them."""
        params = self.model.init(key, self.terms)
        return self.sync_target(TrainState(params, None, self.rule(params).init(params)))

    def explore(
        self,
        params: Params,
        state: Any,
        observations: Array,
        first: Bool[Array, " envs"],
        key: Array,
        steps: ArrayLike,
    ) -> tuple[Int[Array, " envs"], Any]:
        """The explorer's actions after `steps` steps, and its next state."""
        head = self.model.head
        features, raw, explore_key = self.model.acting_pass(params, observations, key)
        values = head.value(raw, self.model.risk)
        inputs = ExplorerInputs(
            head.distribution(raw), values, observations, features, first, steps, explore_key
        )
        return checked_choice(self.explorer, inputs, state)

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
        target_key = jax.random.split(key, 3)[0]
        return self.target(self.model, state.params, state.target_params, batch, target_key, steps)

    def update_towards(
        self,
        target: Distribution,
        state: TrainState,
        batch: Batch,
        key: Array,
        steps: ArrayLike = 0,
    ) -> tuple[TrainState, UpdateInfo]:
        """The second half of `update`, which takes the same key as the first."""
        model, (_, tau_key, noise_key) = self.model, jax.random.split(key, 3)
        if self.shift:
            shift_key, noise_key = jax.random.split(noise_key)
            moved = random_shift(batch.observation, shift_key, model.network.spec, self.shift)
            batch = batch._replace(observation=moved)

        def objective(params: Params) -> tuple[Array, tuple[dict[str, Array], Array]]:
            features = model.features(params, batch.observation)
            raw, taus = model.outputs(params, features, "prediction", tau_key, noise_key=noise_key)
            weights = model, params, state.target_params
            return self._sum_of_terms(
                TermInputs(*weights, batch, features, raw, taus, target, noise_key, key, steps)
            )

        gradient = jax.value_and_grad(objective, has_aux=True)
        (value, (metrics, priorities)), grads = gradient(state.params)
        norm = optax.tree.norm(grads)
        finite = jnp.isfinite(value) & jnp.isfinite(norm)
        params, optimizer_state = self.optimizer.step_if(
            finite, self.rule(state.params), grads, norm, state.params, state.optimizer_state
        )
        metrics |= {"loss": value, "gradient_norm": norm}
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

    def _sum_of_terms(self, inputs: TermInputs) -> tuple[Array, tuple[dict[str, Array], Array]]:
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
        return total, (metrics, jnp.abs(td.values) if td.priorities is None else td.priorities)
