"""Distributions on a fixed support: the projection and the losses of C51 and Rainbow."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from distjax.ops.arguments import Plain, as_floats, check_shapes

KL_FLOOR = 1e-6


def categorical_projection(
    atoms: Shaped[Array, "*#batch M"] | Plain,
    probs: Shaped[Array, "*batch M"] | Plain,
    support: Shaped[Array, " N"] | Plain,
) -> Float[Array, "*batch N"]:
    """Move each atom's mass to its two neighbours in `support`, the nearer one getting more.

    On an even support this is Φᵢ = Σⱼ clip(1 - |clip(atomⱼ, z₁, z_N) - zᵢ| / Δz, 0, 1) probⱼ.
    The support may be uneven but must increase strictly. Mass is kept, and so is the mean if no
    atom lies outside. Shapes: `[..., M]` or `[M]`, `[..., M]`, `[N]` -> `[..., N]`.

    >>> categorical_projection([0.25, 5.0], [0.5, 0.5], [0, 1, 2]).tolist()
    [0.375, 0.125, 0.5]
    """
    atoms, probs, support = as_floats(atoms, probs, support)
    check_shapes(atoms=(atoms, "...? M"), probs=(probs, "... M"), support=(support, "N"))
    # Unlike `clip`, this gives an atom on an end the same one-sided gradient as on any grid point.
    atoms = jnp.where(atoms < support[0], support[0], atoms)
    atoms = jnp.where(atoms >= support[-1], support[-1], atoms)
    return _project_dense(jnp.broadcast_to(atoms, probs.shape), probs, support)


def _project_dense(atoms: Array, probs: Array, support: Array) -> Array:
    """Weigh every atom by the triangle that stands on every grid point."""
    pad = 1 + jnp.abs(support)  # any width will do beyond the ends: no atom lies there
    left = jnp.concatenate([support[:1] - pad[:1], support[:-1]])
    right = jnp.concatenate([support[1:], support[-1:] + pad[-1:]])
    left, peak, right = (jnp.expand_dims(x, range(atoms.ndim)) for x in (left, support, right))
    atoms = atoms[..., None]
    share = jnp.where(
        atoms < peak, (atoms - left) / (peak - left), (right - atoms) / (right - peak)
    )
    share = jnp.where((atoms < left) | (atoms >= right), 0, share)
    return jnp.sum(share * probs[..., None], axis=-2)


def categorical_loss(
    logits: Shaped[Array, "*batch N"] | Plain, target_probs: Shaped[Array, "*batch N"] | Plain
) -> Float[Array, "*batch"]:
    """The cross-entropy -Σ targetᵢ log softmax(logits)ᵢ: `[..., N]`, `[..., N]` -> `[...]`.

    >>> float(categorical_loss([0, -200], [0.5, 0.5]))
    100.0
    """
    logits, target_probs = as_floats(logits, target_probs)
    check_shapes(logits=(logits, "... N"), target_probs=(target_probs, "... N"))
    log_probs = jax.nn.log_softmax(logits)
    masked = jnp.isneginf(log_probs) & (target_probs == 0)  # 0 log 0 is 0
    return -jnp.sum(target_probs * jnp.where(masked, 0, log_probs), axis=-1)


def categorical_kl(
    logits: Shaped[Array, "*batch N"] | Plain, target_probs: Shaped[Array, "*batch N"] | Plain
) -> Float[Array, "*batch"]:
    """KL(target ‖ softmax(logits)), at least 1e-6: `[..., N]`, `[..., N]` -> `[...]`.

    This is Rainbow's priority. Without the floor, rounding takes the divergence of near-equal
    distributions below zero, where its root is NaN.

    >>> round(float(categorical_kl([0, 0], [1, 0])), 4)
    0.6931
    """
    logits, target_probs = as_floats(logits, target_probs)
    log_targets = jnp.log(jnp.where(target_probs > 0, target_probs, 1))
    cross_entropy = categorical_loss(logits, target_probs)
    return jnp.maximum(cross_entropy + jnp.sum(target_probs * log_targets, axis=-1), KL_FLOOR)
