"""Drivers advance a run with environments on the host or on the device, or from a data set."""

import contextlib
from collections.abc import Iterator, Sequence

from distjax.training.drivers.base import Driver
from distjax.training.drivers.device import DeviceDriver
from distjax.training.drivers.host import HostDriver, open_training_stream
from distjax.training.drivers.offline import OfflineDriver
from distjax.training.learner import Learner


@contextlib.contextmanager
def open_driver(learner: Learner, seeds: Sequence[int], clock: int = 0) -> Iterator[Driver]:
    """The one that suits a started learner."""
    if learner.config.data:
        yield OfflineDriver(learner, clock)
    elif learner.step.world is not None:
        yield DeviceDriver(learner, clock)
    else:
        with open_training_stream(learner.config, seeds, clock) as stream:
            yield HostDriver(learner, stream, clock)
