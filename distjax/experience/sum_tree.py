"""Sampling in proportion to mass, in a time that does not grow with the number of slots."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

BRANCHES = 32

# Leaves first. Each level is `[nodes, BRANCHES]`, and the last has one node.
SumTree = tuple[Float[Array, "_ branches"], ...]


def from_masses(masses: Float[Array, " slots"]) -> SumTree:
    """The tree with these leaves."""
    level = jnp.pad(masses, (0, -len(masses) % BRANCHES)).reshape(-1, BRANCHES)
    return (level,) if len(level) == 1 else (level, *from_masses(level.sum(axis=-1)))


def leaves(tree: SumTree) -> Float[Array, " slots"]:
    """The mass of each slot, and zeros after the last."""
    return tree[0].reshape(-1)


def total(tree: SumTree) -> Float[Array, ""]:
    """The mass of all slots."""
    return tree[-1].sum()


def assign(tree: SumTree, slots: Int[Array, " n"], masses: Float[Array, " n"]) -> SumTree:
    """Sets masses. The sums above them are taken anew, so they cannot drift."""
    place = slots // BRANCHES, slots % BRANCHES
    # A repeated slot takes its largest mass, whatever order the device writes in. Clearing the
    # slots first would do too, but XLA would do that early, on a copy of all the leaves.
    levels = [tree[0].at[place].set(masses).at[place].max(masses)]
    for level in tree[1:]:
        sums = levels[-1][place[0]].sum(axis=-1)
        place = place[0] // BRANCHES, place[0] % BRANCHES
        levels.append(level.at[place].set(sums))
    return tuple(levels)


def find(
    tree: SumTree, fractions: Float[Array, " n"]
) -> tuple[Int[Array, " n"], Float[Array, " n"]]:
    """The slots at these fractions of the total mass, and their masses."""
    remaining = fractions * total(tree)
    slots = jnp.zeros(fractions.shape, jnp.int32)
    branches = jnp.arange(BRANCHES)[None]
    for level in reversed(tree):
        masses = level[slots]
        starts = _mass_before(masses)
        # The last branch that has mass and starts in time: rounding cannot reach an empty one.
        branch = jnp.where((masses > 0) & (starts <= remaining[:, None]), branches, 0).max(axis=-1)
        remaining -= jnp.take_along_axis(starts, branch[:, None], axis=-1)[:, 0]
        slots = slots * BRANCHES + branch
    return slots, leaves(tree)[slots]


def _mass_before(masses: Float[Array, "n branches"]) -> Float[Array, "n branches"]:
    """That of the earlier branches. A CPU takes several times as long over a running sum."""
    earlier = np.triu(np.ones((BRANCHES, BRANCHES), np.float32), 1)
    return jax.lax.platform_dependent(
        masses,
        cpu=lambda x: x @ earlier,
        default=lambda x: jnp.cumsum(jnp.pad(x[:, :-1], ((0, 0), (1, 0))), axis=-1),
    )
