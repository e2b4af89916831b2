"""The one learner step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from distjax.agents.augmentation import random_shift
from distjax.agents.batch import Batch
from distjax.agents.heads.base import Loss, Prediction
from distjax.agents.model import Model
from distjax.agents.optimizer import Optimizer
from distjax.agents.schedule import Schedule
from distjax.agents.target import GreedyTarget, MunchausenTarget
from distjax.networks.network import Params
from distjax.ops.distribution import Distribution
from distjax.ops.td import take_action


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


@dataclass(frozen=True)
class Agent:
    """Independent parts, and pure functions over a `TrainState`. `make_agent` builds one."""

    model: Model
    target: GreedyTarget | MunchausenTarget
    loss: Callable[[Prediction, Distribution], Loss]
    optimizer: Optimizer
    schedule: Schedule

    def init(self, key: Array) -> TrainState:
        """Fresh weights, and a target network equal to them."""
        params = self.model.init(key)
        return self.sync_target(TrainState(params, None, self.optimizer.rule.init(params)))

    def act(
        self,
        params: Params,
        observations: Array,
        key: Array,
        steps: ArrayLike,
        dice: Float[Array, "2 batch"] | None = None,
    ) -> Int[Array, " batch"]:
        """Actions that explore as they should after `steps` steps. See `Model.act` for `dice`."""
        epsilon, bonus = self.schedule.epsilon(steps), self.schedule.bonus(steps)
        return self.model.act(params, observations, key, epsilon=epsilon, bonus=bonus, dice=dice)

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
        bonus = self.schedule.bonus(steps) if self.schedule.config.policy.dltv_in_target else None
        target_key, _, _ = jax.random.split(key, 3)
        return self.target(self.model, state.params, state.target_params, batch, target_key, bonus)

    def update_towards(
        self,
        target: Distribution,
        state: TrainState,
        batch: Batch,
        key: Array,
        steps: ArrayLike = 0,
    ) -> tuple[TrainState, UpdateInfo]:
        """The second half of `update`, which takes the same key as the first."""
        model, bonus = self.model, self.schedule.bonus(steps)
        _, tau_key, noise_key = jax.random.split(key, 3)
        observation = batch.observation
        if pixels := self.schedule.config.replay.shift:
            shift_key, noise_key = jax.random.split(noise_key)
            observation = random_shift(observation, shift_key, model.network.spec, pixels)

        def objective(params: Params) -> tuple[Array, tuple[Prediction, Loss]]:
            features = model.features(params, observation)
            raw, taus = model.outputs(params, features, "prediction", tau_key, noise_key=noise_key)
            raw = take_action(raw, batch.action)
            prediction = Prediction(raw, model.head.distribution(raw), taus)
            loss = self.loss(prediction, target)
            weighted = loss.values if batch.weight is None else batch.weight * loss.values
            return weighted.mean(), (prediction, loss)

        (value, (prediction, loss)), grads = jax.value_and_grad(objective, has_aux=True)(
            state.params
        )
        norm = optax.tree.norm(grads)
        finite = jnp.isfinite(value) & jnp.isfinite(norm)
        params, optimizer_state = self.optimizer.step_if(
            finite, grads, norm, state.params, state.optimizer_state
        )

        metrics = {"loss": value, "gradient_norm": norm, "q": prediction.distribution.mean()}
        if bonus is not None:
            metrics["dltv_bonus"] = bonus * model.upper_deviation(prediction.raw)
        metrics = jax.tree.map(
            lambda x: jnp.mean(x, dtype=jnp.float32), {**loss.metrics, **metrics}
        )
        priorities = jnp.abs(loss.values) if loss.priorities is None else loss.priorities
        state = TrainState(params, state.target_params, optimizer_state)
        return state, UpdateInfo(metrics, priorities, finite)

    def sync_target(self, state: TrainState) -> TrainState:
        """Copies the online weights to the target network."""
        return state._replace(target_params=jax.tree.map(jnp.copy, state.params))
