"""The loop's step, compiled for a placement, and the state that it donates from call to call."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from distjax.agents.build import make_agent
from distjax.config.checks import blame_own_parts
from distjax.config.settings import Config
from distjax.config.spec import Spec
from distjax.experience.replay import Arrival
from distjax.networks.network import Params, weight_sigmas
from distjax.ops.kernels.compiler import compiler_options
from distjax.runtime.placement import OneDevice
from distjax.training.step import LoopState, LoopStep, Tally


class Engine:
    """Building one traces the whole step, so bad parts fail at once, and allocates nothing."""

    state: LoopState
    tally: Tally

    def __init__(self, config: Config, spec: Spec, placement: OneDevice) -> None:
        self.config, self.spec, self.placement = config, spec, placement
        self.step = step = LoopStep(make_agent(config, spec), placement.replay(config, spec))
        with blame_own_parts(config):
            self.shapes: LoopState = jax.eval_shape(step.init, np.uint32(0))
            train, memory, keys = self.shapes
            self._tally_shapes = tally = jax.eval_shape(step.update, train, memory, keys.learn)[2]
        whole, replay = placement.whole, placement.replay_layout
        priorities = getattr(replay, "priorities", replay)

        self._init = self._compile(
            lambda seed: step.init(seed).with_frames(None), LoopState(whole, replay, whole)
        )
        self._empty_tally = self._compile(lambda _: jax.tree.map(jnp.zeros_like, tally), whole)
        self._act = self._compile(step.act, (replay, placement.by_env), donate=True)
        # A GPU would ask the host about a loop of unknown length; there are two counts at most.
        self._learn = functools.cache(
            lambda count: self._compile(
                functools.partial(step.learn, count=count), (whole, priorities, whole), donate=True
            )
        )
        self._sync = self._compile(step.agent.sync_target, whole, donate=True)
        self._mean_sigmas = self._compile(_mean_sigmas, whole)

    @property
    def most_updates(self) -> int:
        """That one vector step makes due."""
        return math.ceil(self.config.environment.count / self.config.replay.steps_per_update)

    def compile_ahead(self) -> dict[str, Any]:
        """The programs of acting and of `most_updates` updates."""
        config, placement = self.config, self.placement

        def placed(layout: Any, shapes: Any) -> Any:
            return jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(
                    (*placement.runs, *x.shape), x.dtype, sharding=layout
                ),
                shapes,
            )

        train, keys, tally = placed(
            placement.whole, (self.shapes.train, self.shapes.keys, self._tally_shapes)
        )
        replay = jax.tree.map(placed, placement.replay_layout, self.shapes.replay)
        arrival = placed(placement.upload_layout, _arrival_shapes(config, self.spec))
        learner, rest = (train, replay.priorities, tally), replay._replace(priorities=None)
        with blame_own_parts(config):
            lowered = {
                "act": self._act.lower(replay, train.params, keys.act, arrival),
                "learn": self._learn(self.most_updates).lower(learner, rest, keys.learn),
            }
        return {name: program.compile() for name, program in lowered.items()}

    def start(self, seeds: Sequence[int]) -> None:
        """Allocates the state of a fresh run for each seed."""
        self.members = len(seeds)
        frames = self.placement.allocate(self.shapes.replay.ring.frames)
        self.state = self._init(
            np.array(seeds, np.uint32).reshape(self.placement.runs)
        ).with_frames(frames)
        self.tally = self._empty_tally(self.state.keys)

    def release(self) -> None:
        """Frees the state, for the next run's."""
        vars(self).pop("state", None)

    def act(self, arrival: Arrival) -> jax.Array:
        """Starts to write a step and pick the next actions, which `placement.download` awaits."""
        train, replay, keys = self.state
        arrival = Arrival(*map(self.placement.upload, arrival))  # type: ignore[arg-type]
        replay, actions = self._act(replay, train.params, keys.act, arrival)
        self.state = LoopState(train, replay, keys)
        actions.copy_to_host_async()
        return actions

    def learn(self, count: int) -> None:
        """Starts `count` updates, and does not wait for them."""
        train, replay, keys = self.state
        train, priorities, self.tally = self._learn(count)(
            (train, replay.priorities, self.tally),
            replay._replace(priorities=None),  # type: ignore[arg-type]
            keys.learn,
        )
        self.state = LoopState(train, replay._replace(priorities=priorities), keys)

    def sync_target(self) -> None:
        """Copies the online weights to the target network."""
        self.state = self.state._replace(train=self._sync(self.state.train))

    def wait(self) -> None:
        """Returns when the device has nothing left to do."""
        jax.block_until_ready(self.state)

    def take_metrics(self) -> list[dict[str, float | None]]:
        """Each run's means since the last call (None without updates), and its dropped updates."""
        tally, sigmas = jax.device_get((self.tally, self._mean_sigmas(self.state.train.params)))
        self.tally = self._empty_tally(self.state.keys)
        rows = []
        for index in map(self.placement.index, range(self.members)):
            kept = int(tally.kept[index])
            row = {name: float(x[index]) / kept if kept else None for name, x in tally.sums.items()}
            row |= {f"sigma/{layer}": float(x[index]) for layer, x in sigmas.items()}
            rows.append(row | {"dropped": int(tally.dropped[index])})
        return rows

    def weights(self, member: int) -> Params:
        """A copy on the host: a view would stop the next update from working in place."""
        index = self.placement.index(member)
        return jax.tree.map(lambda x: np.array(np.asarray(x)[index]), self.state.train.params)

    def _compile(self, function: Callable[..., Any], layout: Any, donate: bool = False) -> Any:
        return jax.jit(
            self.placement.lift(function),
            out_shardings=layout,
            donate_argnums=0 if donate else (),
            compiler_options=compiler_options(self.placement.devices[0].platform),
        )


def _arrival_shapes(config: Config, spec: Spec) -> Any:
    envs = config.environment.count
    others = (jax.ShapeDtypeStruct((envs,), kind) for kind in (np.int32, np.float32, bool, bool))
    return Arrival._make([jax.ShapeDtypeStruct((envs, *spec.shape), spec.dtype), *others])


def _mean_sigmas(params: Params) -> dict[str, jax.Array]:
    return {layer: jnp.abs(sigma).mean() for layer, sigma in weight_sigmas(params).items()}
