"""Encodes a recording as an MP4 or a GIF."""

import contextlib
import math
import subprocess
from collections.abc import Iterator
from pathlib import Path
from subprocess import PIPE

import imageio_ffmpeg
import numpy as np
from PIL import Image

from distjax.config.errors import RunError
from distjax.video.drawing import SIZE, Painter
from distjax.video.histograms import histograms
from distjax.video.recording import Recording

MAX_ACTIONS_SHOWN = 24
# Browsers slow down a GIF that has more frames a second than this.
MAX_GIF_RATE = 50


def write_film(recording: Recording, title: str, path: Path, suffix: str) -> None:
    """`suffix` is `.mp4` or `.gif`."""
    rate = recording.steps_per_second
    stride = math.ceil(rate / MAX_GIF_RATE) if suffix == ".gif" else 1
    images = _images(recording, title, stride)
    (_write_gif if suffix == ".gif" else _write_mp4)(images, path, rate / stride)


def _images(recording: Recording, title: str, stride: int) -> Iterator[Image.Image]:
    locations, weights = recording.locations, recording.weights
    if not (np.isfinite(locations).all() and np.isfinite(weights).all()):
        raise RunError("the weights predict returns that are not finite")
    uses = np.bincount(recording.actions, minlength=len(recording.action_names))
    rows = sorted(np.argsort(-uses, kind="stable")[:MAX_ACTIONS_SHOWN].tolist())
    grid, masses = histograms(locations, weights)
    painter = Painter(title, [recording.action_names[action] for action in rows], grid)
    for step in range(0, len(recording.actions), stride):
        action, means = recording.actions[step], (locations[step] * weights[step]).sum(axis=-1)
        chosen = rows.index(action) if action in rows else None
        status = f"score {recording.scores[step]:g}"
        yield painter.paint(recording.view(step), masses[step, rows], means[rows], chosen, status)


def _write_mp4(images: Iterator[Image.Image], path: Path, rate: float) -> None:
    # imageio's own writer forks, which is unsafe beside JAX's threads, and ignores failures.
    source = f"-f rawvideo -pix_fmt rgb24 -s {SIZE[0]}x{SIZE[1]} -r {rate} -i -"
    target = "-c:v libx264 -pix_fmt yuv420p -preset veryfast -crf 20 -movflags +faststart -f mp4"
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *f"{source} {target}".split()]
    with subprocess.Popen([*command, f"file:{path}"], stdin=PIPE, stderr=PIPE) as encoder:
        assert encoder.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            encoder.stdin.writelines(image.tobytes() for image in images)
        _, errors = encoder.communicate()
    if encoder.returncode:
        raise RunError(f"cannot write the video: {errors.decode(errors='replace')[:200]}")


def _write_gif(images: Iterator[Image.Image], path: Path, rate: float) -> None:
    frames = (image.quantize(method=Image.Quantize.FASTOCTREE) for image in images)
    delay = 10 * round(100 / rate)  # a GIF counts milliseconds in tens
    next(frames).save(path, "GIF", save_all=True, append_images=frames, duration=delay, loop=0)
