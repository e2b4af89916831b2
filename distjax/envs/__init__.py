"""envpool, ale-py and Gymnasium behind one stream of steps. An emulator is imported when needed."""

from distjax.envs.bounds import return_bounds
from distjax.envs.catalogue import Description, describe, open_stream
from distjax.envs.seeds import env_seeds
from distjax.envs.stream import Step, Stream

__all__ = ["Description", "Step", "Stream", "describe", "env_seeds", "open_stream", "return_bounds"]
