"""Complete temporal-difference losses. Unlike the primitives, they stop the target's gradient."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from distjax.ops.arguments import Plain, as_floats, as_indices, check_shapes
from distjax.ops.categorical import categorical_loss, categorical_projection, check_support
from distjax.ops.distribution import Distribution
from distjax.ops.huber import huber_loss, quantile_huber_loss
from distjax.ops.quantile import quantile_midpoints


class Step(NamedTuple):
    """What happened between two observations, each `[...]`.

    `discount` combines γ and termination: γⁿ after n steps, 0 if the episode terminated. It may be
    one scalar for the whole batch.
    """

    action: Int[Array, "*batch"]
    reward: Float[Array, "*batch"]
    discount: Float[Array, "*#batch"]


def take_action(
    values: Shaped[Array, "*batch A K"] | Plain, actions: Shaped[Array, "*batch"] | Plain
) -> Float[Array, "*batch K"]:
    """Each example's row for its action: `[..., A, K]`, `[...]` -> `[..., K]`.

    An action outside 0..A-1 gives NaN, since a traced value cannot raise an error.

    >>> take_action([[0, 10], [4, 4]], 1).tolist()
    [4.0, 4.0]
    """
    (values,), actions = as_floats(values), as_indices("actions", actions)
    check_shapes(values=(values, "... A K"), actions=(actions, "..."))
    index = actions[..., None, None]
    return jnp.take_along_axis(values, index, -2, wrap_negative_indices=False)[..., 0, :]


def bellman_target(
    reward: Shaped[Array, "*#batch"] | Plain,
    discount: Shaped[Array, "*#batch"] | Plain,
    next_distribution: Distribution,
) -> Distribution:
    """The distribution of reward + discount · Z′, with weights that sum to 1 and no gradient.

    Shapes: `[...]` or a scalar, `[...]` or a scalar, `[..., K]` -> `[..., K]`.

    >>> bellman_target(1, 0.5, Distribution.uniform([0, 10])).locations.tolist()
    [1.0, 6.0]
    """
    reward, discount, locations, weights = as_floats(
        reward, discount, *Distribution(*next_distribution).normalised()
    )
    check_shapes(
        reward=(reward, "...?"), discount=(discount, "...?"), next_distribution=(locations, "... K")
    )
    reward, discount = (jnp.broadcast_to(x, weights.shape[:-1]) for x in (reward, discount))
    target = Distribution(reward[..., None] + discount[..., None] * locations, weights)
    return jax.lax.stop_gradient(target)


def q_learning_loss(
    q_values: Shaped[Array, "*batch A"] | Plain,
    step: Step,
    next_q_values: Shaped[Array, "*batch A"] | Plain,
    *,
    selector: Shaped[Array, "*batch A"] | Plain | None = None,
    kappa: Shaped[Array, ""] | Plain = 1.0,
) -> Float[Array, "*batch"]:
    """DQN's loss: huber(r + discount · Q′(a*) - Q(a), κ).

    a* maximises `selector`, by default Q′. For double Q-learning pass the online network's values
    of the next observation. Shapes: `[..., A]`, a step, `[..., A]` -> `[...]`.

    >>> float(q_learning_loss([0, 1], Step(action=1, reward=1, discount=0.5), [6, 2]))
    2.5
    """
    q_values, next_q_values = as_floats(q_values, next_q_values)
    _check_step(
        step, selector, q_values=(q_values, "... A"), next_q_values=(next_q_values, "... A")
    )
    target = _greedy_target(step, Distribution.uniform(next_q_values[..., None]), selector)
    error = target.locations - take_action(q_values[..., None], step.action)
    return huber_loss(error[..., 0], kappa)


def categorical_td_loss(
    logits: Shaped[Array, "*batch A N"] | Plain,
    step: Step,
    next_logits: Shaped[Array, "*batch A N"] | Plain,
    support: Shaped[Array, " N"] | Plain,
    *,
    selector: Shaped[Array, "*batch A"] | Plain | None = None,
) -> Float[Array, "*batch"]:
    """C51's loss: the cross-entropy of Z(a) against the projection of r + discount · Z′(a*).

    a* maximises `selector`, `[..., A]`, by default the mean of Z′.
    Shapes: `[..., A, N]`, a step, `[..., A, N]`, `[N]` -> `[...]`.

    >>> round(float(categorical_td_loss([[0, 0]], Step(0, 1, 0), [[0, 0]], [0, 1])), 4)
    0.6931
    """
    check_support(support)
    logits, next_logits, support = as_floats(logits, next_logits, support)
    _check_step(
        step,
        selector,
        logits=(logits, "... A N"),
        next_logits=(next_logits, "... A N"),
        support=(support, "N"),
    )
    following = Distribution(jnp.broadcast_to(support, logits.shape), jax.nn.softmax(next_logits))
    target = _greedy_target(step, following, selector)
    target_probs = categorical_projection(*target, jax.lax.stop_gradient(support))
    return categorical_loss(take_action(logits, step.action), target_probs)


def quantile_td_loss(
    quantiles: Shaped[Array, "*batch A N"] | Plain,
    step: Step,
    next_quantiles: Shaped[Array, "*batch A M"] | Plain,
    taus: Shaped[Array, "*#batch N"] | Plain | None = None,
    *,
    selector: Shaped[Array, "*batch A"] | Plain | None = None,
    kappa: Shaped[Array, ""] | Plain = 1.0,
) -> Float[Array, "*batch"]:
    """The loss of QR-DQN and IQN: the quantile-Huber loss of Z(a) against r + discount · Z′(a*).

    a* maximises `selector`, `[..., A]`, by default the mean of Z′. `taus` are the midpoints unless
    given. Shapes: `[..., A, N]`, a step, `[..., A, M]`, `[..., N]` or `[N]` -> `[...]`.

    >>> float(quantile_td_loss([[1], [0]], Step(0, 1, 0.5), [[0, 10], [4, 4]], kappa=0))
    1.25
    """
    quantiles, next_quantiles = as_floats(quantiles, next_quantiles)
    _check_step(
        step, selector, quantiles=(quantiles, "... A N"), next_quantiles=(next_quantiles, "... A M")
    )
    if taus is None:
        taus = quantile_midpoints(quantiles.shape[-1]).astype(quantiles.dtype)
    target = _greedy_target(step, Distribution.uniform(next_quantiles), selector)
    return quantile_huber_loss(take_action(quantiles, step.action), taus, target.locations, kappa)


def _greedy_target(
    step: Step, following: Distribution, selector: Array | Plain | None
) -> Distribution:
    """The Bellman target of the greedy next action, which is the same for all atoms."""
    (values,) = as_floats(following.mean() if selector is None else selector)
    best = jnp.argmax(values, axis=-1)
    chosen = Distribution(*(take_action(x, best) for x in following))
    return bellman_target(step.reward, step.discount, chosen)


def _check_step(step: Step, selector: Array | Plain | None, **outputs: tuple[Array, str]) -> None:
    if selector is not None:
        outputs["selector"] = as_floats(selector)[0], "... A"
    action, reward, discount = as_floats(step.action, step.reward, step.discount)
    check_shapes(
        **outputs, action=(action, "..."), reward=(reward, "...?"), discount=(discount, "...?")
    )
