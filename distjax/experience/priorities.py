"""How likely each transition is to be drawn (Schaul et al. 2016): alike, by loss, or by rank."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, UInt16

from distjax.experience import sum_tree

# A transition whose loss is exactly 0 must still be drawn some day.
SMALLEST_PRIORITY = 1e-8
# The upper half of a positive float32's bits. The last bin is for what was never drawn.
BINS = 1 << 15


class Ranks(NamedTuple):
    """The bin of each slot's loss, and the mass that the last ranking gave to each bin."""

    bins: UInt16[Array, " slots"]
    masses: Float[Array, " bins"]


class Priorities(NamedTuple):
    """The mass of each slot, 0 where no complete transition starts, and the largest ever given."""

    tree: sum_tree.SumTree
    largest: Float[Array, ""]
    ranks: Any = None


@dataclass(frozen=True)
class Proportional:
    """P ∝ loss^exponent, which is uniform at exponent 0. A new transition gets the largest mass."""

    exponent: float

    def init(self, complete: Bool[Array, " slots"]) -> Priorities:
        """Equal masses for these slots."""
        return Priorities(sum_tree.from_masses(complete.astype(jnp.float32)), jnp.float32(1))

    def add(self, old: Priorities, slots: Array, complete: Bool[Array, " n"]) -> Priorities:
        """Marks slots as holding a new transition, or as holding none."""
        masses = jnp.where(complete, old.largest, 0)
        return old._replace(tree=sum_tree.assign(old.tree, slots, masses))

    def update(self, old: Priorities, slots: Int[Array, " n"], losses: Array) -> Priorities:
        """Gives drawn slots new masses. A loss that is not finite changes nothing."""
        if not self.exponent:
            return old
        before = sum_tree.leaves(old.tree)[slots]
        masses = jnp.maximum(losses, SMALLEST_PRIORITY) ** self.exponent
        masses = jnp.where((before > 0) & jnp.isfinite(masses), masses, before)
        tree = sum_tree.assign(old.tree, slots, masses)
        return Priorities(tree, jnp.maximum(old.largest, masses.max()))

    def rerank(self, old: Priorities) -> Priorities:
        """These masses never go stale."""
        return old


@dataclass(frozen=True)
class ByRank(Proportional):
    """P ∝ rank^-exponent, where the largest loss has rank 1 and new transitions come first.

    Sorting a million losses is slow, so they are counted into bins of 8 significant bits, and
    ties share their mean rank. Until the next `rerank`, a loss gets its bin's last known mass.
    """

    def init(self, complete: Bool[Array, " slots"]) -> Priorities:
        equal = super().init(complete)
        bins = jnp.full(sum_tree.leaves(equal.tree).shape, BINS - 1, jnp.uint16)
        return self.rerank(equal._replace(ranks=Ranks(bins, jnp.ones(BINS))))

    def add(self, old: Priorities, slots: Array, complete: Bool[Array, " n"]) -> Priorities:
        return self._assign(old, slots, jnp.full(len(slots), BINS - 1, jnp.uint16), complete)

    def update(self, old: Priorities, slots: Int[Array, " n"], losses: Array) -> Priorities:
        positive = jnp.maximum(losses, SMALLEST_PRIORITY).astype(jnp.float32)
        bins = (jax.lax.bitcast_convert_type(positive, jnp.uint32) >> 16).astype(jnp.uint16)
        bins = jnp.where(jnp.isfinite(losses), bins, old.ranks.bins[slots])
        return self._assign(old, slots, bins, sum_tree.leaves(old.tree)[slots] > 0)

    def rerank(self, old: Priorities) -> Priorities:
        """Ranks all the transitions anew."""
        bins, complete = old.ranks.bins, sum_tree.leaves(old.tree) > 0
        counts = jnp.zeros(BINS, jnp.int32).at[bins].add(complete.astype(jnp.int32))
        above = counts.sum() - jnp.cumsum(counts)
        masses = (above + (jnp.maximum(counts, 1) + 1) / 2).astype(jnp.float32) ** -self.exponent
        tree = sum_tree.from_masses(jnp.where(complete, masses[bins], 0))
        return old._replace(tree=tree, ranks=Ranks(bins, masses))

    def _assign(self, old: Priorities, slots: Array, bins: Array, complete: Array) -> Priorities:
        # A slot that was drawn twice takes its larger loss, as in `sum_tree.assign`.
        ranks = old.ranks._replace(bins=old.ranks.bins.at[slots].set(bins).at[slots].max(bins))
        tree = sum_tree.assign(old.tree, slots, jnp.where(complete, ranks.masses[bins], 0))
        return old._replace(tree=tree, ranks=ranks)


def importance_weights(
    probabilities: Float[Array, " batch"], beta: ArrayLike
) -> Float[Array, " batch"]:
    """(N P(i))^-β, divided by the batch's largest; 0 for what could not have been drawn."""
    drawn = probabilities > 0
    smallest = jnp.where(drawn, probabilities, 1).min()
    return jnp.where(drawn, (smallest / probabilities) ** beta, 0)
