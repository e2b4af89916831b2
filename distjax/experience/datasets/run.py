"""The replay in a run's newest checkpoint, as a data set."""

import hashlib
import json
import math
from pathlib import Path

import numpy as np

from distjax.config.errors import ConfigError
from distjax.experience.datasets.base import Dataset, FrameWriter, StoredSteps
from distjax.runs.run import Run


class RunData(Dataset):
    """It holds the run's last `--replay.capacity` steps, and is only ever read."""

    def __init__(self, path: Path) -> None:
        run = Run(path)
        config, checkpoints = run.config, run.checkpoints()
        if config.data:
            raise ConfigError(f"--data {path} learnt offline itself: its data are {config.data}")
        if config.rollout.steps:
            raise ConfigError(f"--data {path} has no replay: it learnt from rollouts")
        if not (checkpoints and checkpoints[-1].has("replay")):
            raise ConfigError(f"--data {path} has no replay: none is saved yet, or it was dropped")
        self._checkpoint = checkpoints[-1]
        self.spec, self.observation_space = run.spec, run.record["observation_space"]
        self.envs, self.clipped_rewards = config.environment.count, config.environment.clip_rewards
        clock = self._checkpoint.metadata["clock"]
        self._ring_rows = math.ceil(config.replay.capacity / self.envs)
        self.rows = min(clock, self._ring_rows)
        self._oldest = (clock - self.rows) % self._ring_rows
        files = sorted(x for x in self._checkpoint.checksums.items() if x[0].startswith("replay"))
        self.fingerprint = hashlib.sha256(json.dumps(files).encode()).hexdigest()[:16]

    def read(self, write_frames: FrameWriter) -> StoredSteps:
        from distjax.runs.storage import load_frames, load_tree

        if not self._checkpoint.is_intact("replay"):
            raise ConfigError(f"the replay in {self._checkpoint.path} is damaged")
        for start, frames in load_frames(self._checkpoint.path, self.envs, self.spec):
            newest, oldest = np.split(frames, [max(0, self._oldest - start)])
            if len(oldest):
                write_frames(max(0, start - self._oldest), oldest)
            if len(newest):
                write_frames(start + self._ring_rows - self._oldest, newest)
        names = "ring.ages", "actions", "rewards", "terminals"
        like = dict.fromkeys(names, np.empty((self._ring_rows, self.envs), bool))
        stored = load_tree(self._checkpoint.path / "replay/steps", like, ("priorities", "ring"))
        return StoredSteps(*(np.roll(stored[x], -self._oldest, axis=0)[: self.rows] for x in names))
