"""What an agent needs to know of an environment."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

# The side from which DQN's convolutions fit. A smaller image is a grid.
SMALLEST_LARGE_IMAGE = 36


@dataclass(frozen=True)
class Spec:
    """The observations and actions of an environment.

    Attributes:
        shape: Of one frame, as the environment gives it; `()` for a discrete observation.
        num_actions: How many actions there are.
        kind: A vector of any shape, an image (`[H, W]`, `[H, W, C]` or `[C, H, W]`), an index, or
            `packed`: the bytes of each of the `parts`, and then those of the mask.
        dtype: Of a frame, as the replay stores it.
        stack: Frames in one observation.
        scale: Multiplies a vector or an image on its way into the network.
        channels_first: Whether an image is `[C, H, W]`.
        categories: How many values a discrete observation has.
        first_category: The smallest of those values.
        first_action: What the environment calls action 0.
        action_ranges: The first value and the size of each dimension of a `MultiDiscrete` action.
            The agent numbers their combinations, with the last dimension changing fastest.
        parts: Those of a packed frame. Each has a torso of its own.
        name: Of a part.
        masked: A packed frame ends with a byte for each action, which is 1 if it is legal.
    """

    shape: tuple[int, ...]
    num_actions: int
    kind: Literal["vector", "image", "discrete", "packed"] = "vector"
    dtype: str = "float32"
    stack: int = 1
    scale: float = 1.0
    channels_first: bool = False
    categories: int = 0
    first_category: int = 0
    first_action: int = 0
    action_ranges: tuple[tuple[int, int], ...] = ()
    parts: tuple["Spec", ...] = ()
    name: str = ""
    masked: bool = False

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Spec":
        """The inverse of `dataclasses.asdict`."""
        known = {name: x for name, x in fields.items() if name in cls.__dataclass_fields__}
        tuples: dict[str, Any] = {
            "shape": tuple(known["shape"]),
            "action_ranges": tuple(map(tuple, known.get("action_ranges", ()))),
            "parts": tuple(map(cls.from_json, known.get("parts", ()))),
        }
        return cls(**known | tuples)

    def __str__(self) -> str:
        seen = " and ".join(f"{x.kind} {x.dtype}{list(x.observation_shape)}" for x in self.inputs)
        return f"{self.num_actions} {'masked ' * self.masked}actions, and sees {seen}"

    @property
    def inputs(self) -> tuple["Spec", ...]:
        """What the torsos take: the parts of a packed frame, or else the frame itself."""
        return self.parts or (self,)

    @property
    def bytes(self) -> int:
        """Of one frame."""
        return math.prod(self.shape) * (1 if self.dtype == "uint8" else 4)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """Of one observation: stacked frames have a leading axis, oldest first."""
        return self.shape if self.stack == 1 else (self.stack, *self.shape)

    @property
    def channels_last(self) -> bool:
        """Whether an image is `[H, W, C]`."""
        return len(self.shape) == 3 and not self.channels_first

    @property
    def image_size(self) -> tuple[int, ...]:
        """An image's height and width."""
        return self.shape[:2] if self.channels_last else self.shape[-2:]

    def packed(self, parts: tuple["Spec", ...], masked: bool) -> "Spec":
        """The same actions, with frames that hold these parts."""
        size = sum(part.bytes for part in parts) + masked * self.num_actions
        return replace(
            self, shape=(size,), kind="packed", dtype="uint8", parts=parts, masked=masked
        )

    def planes(self, images: Any) -> Any:
        """A batch of observations that are images, as `[batch, channels, height, width]`."""
        if self.channels_last:
            images = images.swapaxes(-1, -2).swapaxes(-2, -3)
        return images.reshape(len(images), -1, *self.image_size)

    def env_action(self, actions: Any, stack: Any) -> Any:
        """The agent's actions as the environment takes them. `stack` is NumPy's or JAX's."""
        if not self.action_ranges:
            return actions + self.first_action
        values = []
        for first, size in reversed(self.action_ranges):
            values.append(first + actions % size)
            actions = actions // size
        return stack(values[::-1], axis=-1)
