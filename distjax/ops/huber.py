"""The Huber loss and the quantile-Huber loss, with a fast kernel for the CPU."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float, Shaped

from distjax.ops.arguments import Plain, as_floats, check_shapes, equal_unless_given, known_values
from distjax.ops.distribution import Distribution

TARGETS_PER_PASS = 4


def huber_loss(
    error: Shaped[Array, "*batch"] | Plain, kappa: Shaped[Array, ""] | Plain = 1.0
) -> Float[Array, "*batch"]:
    """The Huber loss over κ: e²/(2κ) if |e| ≤ κ, else |e| - κ/2. `[...]`, a scalar -> `[...]`.

    >>> huber_loss([0.5, -3], 1).tolist()
    [0.125, 2.5]
    """
    _check_kappa(kappa)
    error, kappa = as_floats(error, kappa)
    check_shapes(error=(error, "..."), kappa=(kappa, ""))
    slope = _huber_slope(error, kappa)
    return slope * (error - kappa / 2 * slope)


def quantile_huber_loss(
    quantiles: Shaped[Array, "*batch N"] | Plain,
    taus: Shaped[Array, "*#batch N"] | Plain,
    targets: Shaped[Array, "*batch M"] | Plain,
    kappa: Shaped[Array, ""] | Plain = 1.0,
    target_weights: Shaped[Array, "*#batch M"] | Plain | None = None,
) -> Float[Array, "*batch"]:
    """The loss of QR-DQN and IQN (Zhou et al., eq. 21 and 22); at κ = 0, the plain quantile loss.

    Σᵢ meanⱼ |τᵢ - [δᵢⱼ < 0]| huber(δᵢⱼ, κ), with δᵢⱼ = targetⱼ - quantileᵢ. The gradient reaches
    `targets` too. The mean over them is weighted by `target_weights`, if there are any. Shapes:
    `[..., N]`, `[..., N]` or `[N]`, `[..., M]`, a scalar, `[..., M]` or `[M]` -> `[...]`.

    >>> quantile_huber_loss([[0], [0]], [0.25], [[2], [-2]]).tolist()
    [0.375, 1.125]
    """
    _check_kappa(kappa)
    quantiles, taus, targets, kappa, weights = as_floats(
        quantiles, taus, targets, kappa, equal_unless_given(target_weights, targets)
    )
    check_shapes(
        quantiles=(quantiles, "... N"),
        taus=(taus, "...? N"),
        targets=(targets, "... M"),
        kappa=(kappa, ""),
    )
    check_shapes(targets=(targets, "... M"), target_weights=(weights, "...? M"))
    target = Distribution(targets, jnp.broadcast_to(weights, targets.shape)).normalised()
    return _loss(quantiles, jnp.broadcast_to(taus, quantiles.shape), *target, kappa)


def _check_kappa(kappa: Array | Plain) -> None:
    known = known_values(kappa)
    if known is not None and known.ndim == 0 and not 0 <= float(known) < float("inf"):
        raise ValueError(f"kappa must be finite and at least 0; got {kappa}")


def _huber_slope(error: Array, kappa: Array) -> Array:
    smooth = kappa > 0
    return jnp.where(smooth, jnp.clip(error / jnp.where(smooth, kappa, 1), -1, 1), jnp.sign(error))


def _pair_terms(error: Array, taus: Array, probs: Array, kappa: Array) -> tuple[Array, Array]:
    """What each pair of a quantile and a target adds to the loss, and its derivative by `error`."""
    slope = _huber_slope(error, kappa)
    grad = jnp.where(error < 0, 1 - taus, taus) * slope * probs
    return grad * (error - kappa / 2 * slope), grad


def _dense(
    quantiles: Array, taus: Array, targets: Array, probs: Array, kappa: Array
) -> tuple[Array, Array]:
    """The loss and its gradient by the quantiles, from all pairs at once."""
    errors = targets[..., :, None] - quantiles[..., None, :]
    losses, grads = _pair_terms(errors, taus[..., None, :], probs[..., :, None], kappa)
    return losses.sum(axis=-2).sum(axis=-1), -grads.sum(axis=-2)


def _looped(
    quantiles: Array, taus: Array, targets: Array, probs: Array, kappa: Array
) -> tuple[Array, Array]:
    """Like `_dense`, a few targets at a time, so that a CPU does not store all N·M pairs."""

    def add(sums: tuple[Array, Array], atom: list[Array]) -> tuple[tuple[Array, Array], None]:
        target, prob = atom
        loss, grad = _pair_terms(target[..., None] - quantiles, taus, prob[..., None], kappa)
        return (sums[0] + loss, sums[1] + grad), None

    zeros = jnp.zeros_like(quantiles)
    atoms = [jnp.moveaxis(x, -1, 0) for x in (targets, probs)]
    (losses, grads), _ = jax.lax.scan(add, (zeros, zeros), atoms, unroll=TARGETS_PER_PASS)
    return losses.sum(axis=-1), -grads


@jax.jit  # or a call outside `jit` would compile the loop anew each time
def _loss_and_gradient(*arguments: Array) -> tuple[Array, Array]:
    return jax.lax.platform_dependent(*arguments, cpu=_looped, default=_dense)


@jax.custom_jvp
def _loss(quantiles: Array, taus: Array, targets: Array, probs: Array, kappa: Array) -> Array:
    return _loss_and_gradient(quantiles, taus, targets, probs, kappa)[0]


def _loss_jvp(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """Reuses the gradient computed with the loss if, as in training, only `quantiles` vary."""
    if all(isinstance(tangent, SymbolicZero) for tangent in tangents[1:]):
        loss, gradient = _loss_and_gradient(*primals)
        return loss, jnp.sum(gradient * tangents[0], axis=-1)
    filled = tuple(
        jnp.zeros_like(primal) if isinstance(tangent, SymbolicZero) else tangent
        for primal, tangent in zip(primals, tangents, strict=True)
    )
    return jax.jvp(lambda *arguments: _dense(*arguments)[0], primals, filled)


_loss.defjvp(_loss_jvp, symbolic_zeros=True)
