"""Communication between the hosts of one run. With a single host there is none."""

import json
import os
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from distjax.config.errors import ConfigError
from distjax.config.settings import DevicesSettings


def connect(settings: DevicesSettings) -> None:
    """Joins the other hosts. The cluster is asked for an address only if the user says `auto`."""
    if settings.hosts == 1 or jax.distributed.is_initialized():
        return
    # The loop handles SIGTERM itself, and JAX would otherwise take the signal over.
    jax.config.update("jax_enable_preemption_service", False)
    if settings.coordinator == "auto":
        jax.distributed.initialize(local_device_ids=_own_devices(settings))
    else:
        # By default JAX listens on every interface, which hosts on one machine do not need.
        loopback = str(settings.coordinator).startswith(("127.", "localhost:", "[::1]"))
        jax.distributed.initialize(
            settings.coordinator,
            settings.hosts,
            settings.rank,
            cluster_detection_method="deactivate",
            coordinator_bind_address=settings.coordinator if loopback else None,
        )
    if jax.process_count() != settings.hosts:
        raise ConfigError(f"--devices.hosts is {settings.hosts}, but {jax.process_count()} joined")


def _own_devices(settings: DevicesSettings) -> list[int] | None:
    """This task's share of its node's GPUs. By default JAX gives each task only one."""
    rank = os.environ.get("SLURM_LOCALID", os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK"))
    if rank is None or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    each = settings.count // settings.hosts
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    sees_only_its_own = visible is not None and len(visible.split(",")) <= each
    first = 0 if sees_only_its_own else int(rank) * each
    return list(range(first, first + each))


def is_lead() -> bool:
    """Whether this process writes the run folder."""
    return jax.process_index() == 0


def gather(value: Any) -> list[Any]:
    """Waits for all hosts, and returns each one's `value`, which must be JSON-serialisable."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    # Each new length needs a compilation, so lengths are rounded up to a power of two.
    padded = np.frombuffer(text.ljust(1 << max(6, longest.bit_length())), np.uint8)
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


def barrier() -> None:
    """Waits until every host is here."""
    gather(None)
