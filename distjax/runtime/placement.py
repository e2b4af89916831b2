"""Where the loop's step runs: one run on a device, several seeds on one, or one run on several."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.sharding import AxisType, Mesh, NamedSharding, make_single_device_sharding

from distjax.config.settings import Config
from distjax.config.spec import Spec
from distjax.experience import sharded
from distjax.experience.replay import Replay


class OneDevice:
    """One run on one device. The others change only what they must."""

    runs: tuple[int, ...] = ()

    def __init__(self, device: Any) -> None:
        self.devices = [device]
        self.whole: Any = make_single_device_sharding(device)
        self.by_env: Any = self.whole
        self.upload_layout: Any = None  # a NumPy array goes wherever the step runs
        self.replay_layout: Any = self.whole
        self.frames_layout: Any = self.whole

    def replay(self, config: Config, spec: Spec) -> Replay:
        """The replay of one run."""
        return Replay(*_replay_settings(config, spec))

    def allocate(self, frames: Any) -> jax.Array:
        """Room for the replay's frames, given their shape in one run."""
        shape = jax.ShapeDtypeStruct((*self.runs, *frames.shape), frames.dtype)
        # Clearing gigabytes takes a CPU seconds, and no frame is read before it is written.
        untouched = self.frames_layout.num_devices == 1 and self.devices[0].platform == "cpu"
        fill = (
            buffer_callback(lambda *_: None, shape) if untouched else lambda: jnp.zeros_like(shape)
        )
        return jax.jit(fill, out_shardings=self.frames_layout)()

    def lift(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function of one run as a function of all that are placed here."""
        return function

    def index(self, member: int) -> tuple[int, ...]:
        """Picks one run out of an array of the state."""
        return ()

    def upload(self, array: np.ndarray) -> Any:
        """This process's `[envs, ...]` array as the lifted step takes it."""
        return array

    def download(self, actions: jax.Array) -> np.ndarray:
        """The actions of this process's environments."""
        return np.asarray(actions)


class ManySeeds(OneDevice):
    """Independent runs, vmapped on one device."""

    def __init__(self, device: Any, count: int) -> None:
        super().__init__(device)
        self.runs = (count,)

    def lift(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.vmap(function)

    def index(self, member: int) -> tuple[int, ...]:
        return (member,)

    def upload(self, array: np.ndarray) -> Any:
        return array.reshape(*self.runs, -1, *array.shape[1:])

    def download(self, actions: jax.Array) -> np.ndarray:
        return np.asarray(actions).reshape(-1)


class ManyDevices(OneDevice):
    """One run whose environments, replay and batch are split, on one host or several.

    The update stays one program over the whole batch, and the compiler averages the gradients.
    """

    def __init__(self, devices: Sequence[Any]) -> None:
        self.mesh = Mesh(np.array(devices), (sharded.AXIS,), axis_types=(AxisType.Auto,))
        self.devices = list(self.mesh.local_devices)
        self.whole = NamedSharding(self.mesh, sharded.WHOLE)
        self.by_env = self.upload_layout = NamedSharding(self.mesh, sharded.SPLIT)
        self.frames_layout = NamedSharding(self.mesh, sharded.BY_ENV)
        self.replay_layout = jax.tree.map(lambda x: NamedSharding(self.mesh, x), sharded.STATE)

    def replay(self, config: Config, spec: Spec) -> Replay:
        return sharded.ShardedReplay(*_replay_settings(config, spec), mesh=self.mesh)

    def upload(self, array: np.ndarray) -> Any:
        return jax.make_array_from_process_local_data(self.by_env, array)

    def download(self, actions: jax.Array) -> np.ndarray:
        shards = sorted(actions.addressable_shards, key=lambda shard: shard.index[0].start)
        return np.concatenate([np.asarray(shard.data) for shard in shards])


def _replay_settings(config: Config, spec: Spec) -> tuple[Spec, int, int, int, float, float]:
    replay, target = config.replay, config.target
    return spec, replay.capacity, config.environment.count, target.n, target.gamma, replay.priority
