"""`distjax.watch`: loads a run, plays one game and writes the video."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from distjax.config.errors import ConfigError, require_extra
from distjax.config.values import parse, replace
from distjax.runtime.display import count

# A GIF is built in memory, at half a megabyte a frame, so it must be shorter.
MAX_SECONDS = {".mp4": 1800, ".gif": 120}
SHOWN_TAUS = 200


class Video(NamedTuple):
    """The file written, its length, and the game's score when it ends."""

    path: Path
    seconds: float
    score: float


def watch(
    run: str | os.PathLike,
    out: str | os.PathLike,
    settings: Mapping[str, Any] | None = None,
    *,
    seconds: float = 60,
    seed: int = 0,
    weights: str | int = "final",
    allow_import: bool = False,
) -> Video:
    """Films one game, to its end or for `seconds`. The other arguments are those of `load`."""
    out, seed = Path(out).expanduser(), parse("seed", seed)
    suffix = out.suffix.lower()
    if suffix not in MAX_SECONDS or out.is_dir():
        raise ConfigError(f"--out must be a file that ends in .mp4 or .gif, not {out}")
    if not 0 < seconds <= (longest := MAX_SECONDS[suffix]):
        raise ConfigError(f"--seconds must be above 0 and at most {longest} for {suffix}")
    require_extra("report", "matplotlib", "imageio_ffmpeg")
    from distjax.policy.policy import Policy, load
    from distjax.video.film import write_film
    from distjax.video.recording import record

    policy = load(run, settings, weights=weights, allow_import=allow_import)
    # IQN acts on too few quantiles for a histogram, so a copy of the policy draws more.
    finer = replace(policy.config, {"head.policy_samples": SHOWN_TAUS})
    shown = Policy(finer, policy.spec, policy.params, policy.frames)
    title = f"{policy.config.name} on {policy.config.env} after {count(policy.frames)} frames"
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as drafts:
        recording = record(policy, shown, seconds, seed)
        write_film(recording, " ".join(title.split()), Path(drafts, "film"), suffix)
        Path(drafts, "film").replace(out)
    return Video(out, len(recording.actions) / recording.steps_per_second, recording.scores[-1])
