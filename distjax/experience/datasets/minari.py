"""A Minari data set on this machine. Its episodes follow each other in one column."""

import functools
import hashlib
import json
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from distjax.config.errors import ConfigError, one_line, require_extra
from distjax.config.folders import MINARI_METADATA
from distjax.config.settings import EnvironmentSettings
from distjax.experience.datasets.base import Dataset, FrameWriter, StoredSteps

BYTES_PER_WRITE = 64 << 20


class MinariData(Dataset):
    """Its observations, actions and rewards are checked as an environment's are."""

    envs = 1

    def __init__(self, path: Path) -> None:
        require_extra("minari", "minari")
        import minari

        from distjax.envs.gym.spaces import read_spec, space_to_json, without_text

        self._name = f"--data {path}"
        try:
            metadata = json.loads((path / MINARI_METADATA).read_bytes())
            # Without the two spaces, Minari would run the code of the environment that it names.
            metadata["observation_space"], metadata["action_space"]
            self._episodes = minari.MinariDataset(path)
        except Exception as error:
            raise ConfigError(f"{self._name} does not open in Minari: {one_line(error)}") from None
        self._space = without_text(self._episodes.observation_space)
        masked = any(_masks(episode) is not None for episode in islice(self._episodes, 1))
        settings = EnvironmentSettings(masks="on" if masked else "off", flatten=False)
        self.spec = read_spec(self._name, self._episodes, settings)
        self.observation_space = space_to_json(self._space)
        self.rows = int(self._episodes.total_steps + self._episodes.total_episodes)
        files = sorted(x for x in path.rglob("*") if x.is_file() and x.name != MINARI_METADATA)
        digests = b"".join(_digest(file, file.stat().st_mtime_ns) for file in files)
        self.fingerprint = hashlib.sha256(digests).hexdigest()[:16]

    def read(self, write_frames: FrameWriter) -> StoredSteps:
        from distjax.envs.gym.observations import Encoder

        encoder = Encoder(self._space, self.spec)
        steps, waiting, written, waiting_bytes = [], [], 0, 0
        try:
            for episode in self._episodes.iterate_episodes():
                waiting.append(encoder.batch(episode.observations, self._legal_actions(episode)))
                steps.append(self._steps(episode, len(waiting[-1])))
                waiting_bytes += waiting[-1].nbytes
                if waiting_bytes >= BYTES_PER_WRITE or len(steps) == len(self._episodes):
                    frames = np.concatenate(waiting)
                    write_frames(written, frames.reshape(len(frames), 1, -1))
                    waiting, written, waiting_bytes = [], written + len(frames), 0
        except (ValueError, OSError, KeyError) as error:
            raise ConfigError(f"{self._name}: episode {len(steps)} has {error}") from None
        if written != self.rows:
            raise ConfigError(f"{self._name} does not have as many steps as its metadata count")
        return StoredSteps(*(np.concatenate(x)[:, None] for x in zip(*steps, strict=True)))

    def _legal_actions(self, episode: Any) -> np.ndarray | None:
        from distjax.envs.gym.masks import legal_actions

        if not self.spec.masked:
            return None
        legal = np.array([legal_actions(mask, self.spec) for mask in _masks(episode)])
        return legal | ~legal.any(axis=-1, keepdims=True)  # the last may allow nothing

    def _steps(self, episode: Any, observations: int) -> StoredSteps:
        ranges = self.spec.action_ranges or ((self.spec.first_action, self.spec.num_actions),)
        firsts, sizes = np.transpose(ranges)
        chosen = np.reshape(episode.actions, (-1, len(sizes))) - firsts
        if not ((chosen >= 0) & (chosen < sizes) & (chosen % 1 == 0)).all():
            raise ValueError(f"an action that is not in {self._episodes.action_space}")
        actions = np.ravel_multi_index(tuple(chosen.astype(int).T), sizes)
        rewards, terminals = np.ravel(episode.rewards), np.ravel(episode.terminations)
        if not len(actions) == len(rewards) == len(terminals) == observations - 1:
            raise ValueError(f"{observations} observations for {len(actions)} actions")
        if not (np.abs(rewards) <= np.finfo(np.float32).max).all():
            raise ValueError("a reward that is not a finite number")
        columns = actions.astype(np.int32), rewards.astype(np.float32), terminals.astype(bool)
        ages = np.arange(observations, dtype=np.int32)
        return StoredSteps(ages, *(np.insert(column, 0, 0) for column in columns))


def _masks(episode: Any) -> Any:
    from distjax.envs.gym.masks import mask_in

    return next(
        (x for x in map(mask_in, (episode.observations, episode.infos)) if x is not None), None
    )


@functools.cache  # a sweep asks about the same files for each of its runs
def _digest(file: Path, modified: int) -> bytes:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()
