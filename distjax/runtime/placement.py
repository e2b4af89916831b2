"""Where a step runs: one run on a device, several seeds on one, or one run on several."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, make_single_device_sharding

from distjax.config.errors import ConfigError
from distjax.config.settings import DevicesSettings
from distjax.experience.sharded import AXIS, SPLIT


@dataclass(frozen=True)
class OneDevice:
    """One run on one device. The other placements override what differs."""

    device: Any

    @property
    def runs(self) -> tuple[int, ...]:
        """The leading axes of every array in the state."""
        return ()

    @property
    def local_devices(self) -> list[Any]:
        return [self.device]

    @property
    def mesh(self) -> Mesh | None:
        return None

    def sharding(self, spec: PartitionSpec) -> Any:
        """Where an array with this partitioning is kept."""
        return make_single_device_sharding(self.device)

    def allocate(self, shape: Any, cleared: bool = False) -> jax.Array:
        """Room for an array. Unless it is `cleared`, it must be written before it is read."""
        # Clearing gigabytes takes a CPU seconds.
        untouched = self.mesh is None and self.device.platform == "cpu" and not cleared
        return _allocator(shape, untouched)()

    def lift(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Turns a function of one run into a function of all that are placed here."""
        return function

    def index(self, member: int) -> tuple[int, ...]:
        """Picks one run out of an array of the state."""
        return ()

    def upload(self, array: np.ndarray) -> Any:
        """This process's `[envs, ...]` array, as a lifted function takes it."""
        return array

    def download(self, actions: jax.Array) -> np.ndarray:
        """The actions of this process's environments."""
        return np.asarray(actions).reshape(-1)


@dataclass(frozen=True)
class ManySeeds(OneDevice):
    """Independent runs, vmapped on one device."""

    count: int

    @property
    def runs(self) -> tuple[int, ...]:
        return (self.count,)

    def lift(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.vmap(function)

    def index(self, member: int) -> tuple[int, ...]:
        return (member,)

    def upload(self, array: np.ndarray) -> Any:
        return array.reshape(self.count, -1, *array.shape[1:])


@dataclass(frozen=True)
class ManyDevices(OneDevice):
    """One run whose environments, replay and batch are split, on one host or several.

    The update stays one program over the whole batch, and the compiler averages the gradients.
    """

    devices: tuple[Any, ...]

    @property
    def local_devices(self) -> list[Any]:
        return list(self.mesh.local_devices)

    @property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (AXIS,), axis_types=(AxisType.Auto,))

    def sharding(self, spec: PartitionSpec) -> Any:
        return NamedSharding(self.mesh, spec)

    def upload(self, array: np.ndarray) -> Any:
        return jax.make_array_from_process_local_data(self.sharding(SPLIT), array)

    def download(self, actions: jax.Array) -> np.ndarray:
        shards = sorted(actions.addressable_shards, key=lambda shard: shard.index[0].start)
        return np.concatenate([np.asarray(shard.data) for shard in shards])


@functools.lru_cache
def _allocator(shape: jax.ShapeDtypeStruct, untouched: bool) -> Callable[[], jax.Array]:
    like = jax.ShapeDtypeStruct(shape.shape, shape.dtype)
    fill = buffer_callback(lambda *_: None, like) if untouched else lambda: jnp.zeros_like(like)
    return jax.jit(fill, out_shardings=shape.sharding)


def place(settings: DevicesSettings, seeds: int = 1, device: Any = None) -> OneDevice:
    """The placement of `seeds` runs. One that takes a single device gets `device`, or the first."""
    device = device or jax.local_devices()[0]
    if settings.count == 1:
        return OneDevice(device) if seeds == 1 else ManySeeds(device, seeds)
    each = settings.count // settings.hosts
    if each > jax.local_device_count():
        raise ConfigError(
            f"--devices.count asks for {each} devices here, and JAX sees {jax.local_device_count()}"
        )
    by_host = (jax.local_devices(host)[:each] for host in range(settings.hosts))
    return ManyDevices(device, tuple(x for devices in by_host for x in devices))


def wants_vmap(settings: DevicesSettings) -> bool:
    """Whether runs step as one. On a CPU, that is no faster than taking turns."""
    if settings.vmap is None:
        return jax.default_backend() != "cpu" and settings.count == 1
    return settings.vmap
