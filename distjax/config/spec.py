"""What an agent needs to know of an environment."""

from dataclasses import dataclass, replace
from typing import Any, Literal


@dataclass(frozen=True)
class Spec:
    """The observations and actions of an environment.

    Attributes:
        shape: Of one frame, as the environment gives it; `()` for a discrete observation.
        num_actions: How many actions there are.
        kind: A vector of any shape, an image (`[H, W]`, `[H, W, C]` or `[C, H, W]`), or an index.
        dtype: Of a frame, as the replay stores it.
        stack: Frames in one observation.
        scale: Multiplies a vector or an image on its way into the network.
        channels_first: Whether an image is `[C, H, W]`.
        categories: How many values a discrete observation has.
        first_category: The smallest of those values.
        first_action: What the environment calls action 0.
        reward_range: Bounds on one step's reward, where the environment declares them.
    """

    shape: tuple[int, ...]
    num_actions: int
    kind: Literal["vector", "image", "discrete"] = "vector"
    dtype: str = "float32"
    stack: int = 1
    scale: float = 1.0
    channels_first: bool = False
    categories: int = 0
    first_category: int = 0
    first_action: int = 0
    reward_range: tuple[float, float] | None = None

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

    def fits(self, other: "Spec") -> bool:
        """Whether both have the same observations and actions."""
        return replace(self, reward_range=None) == replace(other, reward_range=None)

    def planes(self, images: Any) -> Any:
        """A batch of observations that are images, as `[batch, channels, height, width]`."""
        if not self.channels_last:
            return images.reshape(len(images), -1, *self.shape[-2:])
        return images.transpose(0, 3, 1, 2)
