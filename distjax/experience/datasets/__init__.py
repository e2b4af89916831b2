"""Fixed data to learn from. Opening a data set reads only its description, and needs no JAX."""

from pathlib import Path

from distjax.config.folders import CONFIG
from distjax.experience.datasets.base import Dataset
from distjax.experience.datasets.minari import MinariData
from distjax.experience.datasets.run import RunData


def open_dataset(path: str) -> Dataset:
    """The data in a run folder, or in the `data` folder of a Minari data set."""
    return RunData(Path(path)) if Path(path, CONFIG).is_file() else MinariData(Path(path))
