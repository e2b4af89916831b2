"""One interface to envpool, ale-py, Gymnasium and JAX environments, each imported on first use."""

from distjax.envs.catalogue import Description, canonical_name, describe, open_stream
from distjax.envs.seeds import env_seeds
from distjax.envs.stream import CannotOpen, Stream, VectorStep

__all__ = [
    "CannotOpen",
    "Description",
    "Stream",
    "VectorStep",
    "canonical_name",
    "describe",
    "env_seeds",
    "open_stream",
]
