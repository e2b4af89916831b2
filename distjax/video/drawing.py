"""Draws a video's frames, with Pillow: it takes a few milliseconds, and Matplotlib fifty."""

import functools
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageDraw, ImageFont

from distjax.config.spec import Spec
from distjax.envs import atari

VIEW = (480, 420)
PANEL_WIDTH, NAME_WIDTH, MEAN_WIDTH, BAR_HEIGHT, MARGIN = 480, 136, 64, 30, 8
SIZE = VIEW[0] + PANEL_WIDTH, VIEW[1] + 2 * BAR_HEIGHT
MAX_VALUES = 64
BACKGROUND, PANEL, AXIS = (16, 20, 28), (36, 44, 60), (70, 80, 98)
TEXT, PLAIN, CHOSEN = (228, 232, 240), (96, 150, 220), (255, 184, 64)


def view(picture: np.ndarray | None, frame: np.ndarray, spec: Spec) -> Image.Image:
    """The left half of a frame: the environment's own picture, or else the observation."""
    if picture is None and spec.kind != "image":
        return _observation_as_numbers(frame)
    if picture is None:
        picture = np.moveaxis(frame, 0, -1) if spec.channels_first else frame
        if picture.ndim == 3 and picture.shape[-1] != 3:
            picture = picture.mean(axis=-1)
        picture = 255 * (picture - float(picture.min())) / (float(np.ptp(picture)) or 1)
    image = Image.fromarray(np.asarray(picture, np.uint8)).convert("RGB")
    if picture.shape == atari.SCREEN:  # its pixels are wider than they are tall
        return image.resize(VIEW, Image.Resampling.NEAREST)
    scale = min(VIEW[0] / image.width, VIEW[1] / image.height)
    size = max(1, round(scale * image.width)), max(1, round(scale * image.height))
    image = image.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BOX)
    canvas = Image.new("RGB", VIEW, BACKGROUND)
    canvas.paste(image, ((VIEW[0] - size[0]) // 2, (VIEW[1] - size[1]) // 2))
    return canvas


class Painter:
    """Draws the game on the left, and on the right each action's histogram, all on one scale."""

    def __init__(self, title: str, names: Sequence[str], grid: np.ndarray) -> None:
        self._names = names
        self._row_height = VIEW[1] / len(names)
        self._left, right = VIEW[0] + NAME_WIDTH, VIEW[0] + PANEL_WIDTH - MEAN_WIDTH
        self._bar_width = (right - self._left) / len(grid)
        self._grid = grid
        self._blank = Image.new("RGB", SIZE, BACKGROUND)
        draw, foot = ImageDraw.Draw(self._blank), BAR_HEIGHT + VIEW[1]
        _write(self._blank, (MARGIN, BAR_HEIGHT / 2), title[:52])
        _write(self._blank, ((self._left + right) / 2, BAR_HEIGHT / 2), "discounted return", 0.5)
        _write(self._blank, (self._blank.width - MARGIN, BAR_HEIGHT / 2), "mean", 1)
        for tick in MaxNLocator(5).tick_values(grid[0], grid[-1]):
            if grid[0] <= tick <= grid[-1]:
                draw.line([(self._x(tick), BAR_HEIGHT), (self._x(tick), foot + 3)], PANEL)
                _write(self._blank, (self._x(tick), foot + BAR_HEIGHT / 2), f"{tick:.5g}", 0.5)

    def paint(
        self,
        game: Image.Image,
        masses: np.ndarray,
        means: np.ndarray,
        chosen: int | None,
        status: str,
    ) -> Image.Image:
        """`masses` is `[actions, bars]`, and `chosen` the row of the action taken."""
        image = self._blank.copy()
        image.paste(game, (0, BAR_HEIGHT))
        _write(image, (MARGIN, image.height - BAR_HEIGHT / 2), status)
        draw, heights = ImageDraw.Draw(image), masses / masses.max() * 0.85 * self._row_height
        width = self._bar_width - (2 if self._bar_width > 6 else 1)  # leaves a gap between bars
        for row, name in enumerate(self._names):
            base = BAR_HEIGHT + (row + 1) * self._row_height - 1
            colour, ink = (CHOSEN, CHOSEN) if row == chosen else (PLAIN, TEXT)
            draw.line([(self._left, base), (image.width - MEAN_WIDTH, base)], AXIS)
            for bar in np.flatnonzero(heights[row] >= 0.5):
                x = self._left + bar * self._bar_width
                draw.rectangle((x, base - heights[row, bar], x + width, base), colour)
            x = self._x(means[row])
            draw.line([(x, base - min(10, self._row_height / 2)), (x, base)], TEXT, 2)
            y = base - min(9, self._row_height / 2)
            _write(image, (VIEW[0] + MARGIN, y), name, 0, ink)
            _write(image, (image.width - MARGIN, y), _rounded(means[row]), 1, ink)
        return image

    def _x(self, value: float) -> float:
        place = np.interp(value, self._grid, np.arange(len(self._grid)))
        return float(self._left + (place + 0.5) * self._bar_width)


def _rounded(value: float) -> str:
    return f"{value:.2f}" if abs(value) < 100 else f"{value:.4g}"


def _observation_as_numbers(frame: np.ndarray) -> Image.Image:
    image, values = Image.new("RGB", VIEW, PANEL), np.ravel(frame)
    shown = f", the first {MAX_VALUES} of {len(values)}" if len(values) > MAX_VALUES else ""
    _write(image, (MARGIN, 20), f"observation{shown}")
    for place, value in enumerate(values[:MAX_VALUES]):
        _write(image, (110 * (place % 4 + 1), 50 + 22 * (place // 4)), f"{value:.4g}", 1)
    return image


def _write(image: Image.Image, at: tuple, text: str, align: float = 0, ink: tuple = TEXT) -> None:
    """`align` is 0 for text that starts at `at`, and 1 for text that ends there."""
    mask = _text_mask(text)
    image.paste(ink, (round(at[0] - align * mask.width), round(at[1] - mask.height / 2)), mask)


@functools.lru_cache(4096)
def _text_mask(text: str) -> Image.Image:
    mask = Image.new("L", (int(_font().getlength(text)) + 2, 18))
    ImageDraw.Draw(mask).text((0, 9), text, 255, _font(), anchor="lm")
    return mask


@functools.cache
def _font() -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 14)
