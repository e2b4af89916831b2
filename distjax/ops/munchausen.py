"""The Munchausen target (Vieillard et al. 2020), for any head."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Shaped

from distjax.ops.arguments import Plain, as_floats, check_shapes
from distjax.ops.distribution import Distribution
from distjax.ops.td import Step, bellman_target, take_action

LOWEST_LOG_POLICY = -1.0


def munchausen_target(
    q_values: Shaped[Array, "*batch A"] | Plain,
    step: Step,
    next_distribution: Distribution,
    *,
    selector: Shaped[Array, "*batch A"] | Plain | None = None,
    alpha: float = 0.9,
    temperature: float = 0.03,
) -> Distribution:
    """The soft Bellman target, with the log-policy of the action taken added to the reward.

    r + α clip(τ ln π(a|s), -1, 0) + discount · Σ π(a′|s′) [Z(s′, a′) - τ ln π(a′|s′)], where
    π is softmax(Q / τ), of `q_values` at s and of `selector` at s′, by default the means of Z′.
    The sum goes atom by atom: it averages quantiles, and mixes the weights on a fixed support.
    Where both differ between actions, atom k gets the mixed weight of the actions' atoms k and
    lies at their centre of mass, which keeps the mean.
    No gradient flows. Shapes: `[..., A]`, a step, `[..., A, K]` -> `[..., K]`.

    >>> following = Distribution.uniform([[0, 10], [4, 4]])
    >>> munchausen_target([0, 9], Step(0, 1, 0.5), following, alpha=0.5).locations.tolist()
    [0.5, 5.5]
    """
    following = Distribution(*next_distribution).normalised()
    q_values, selector, reward, strength, tau = as_floats(
        q_values,
        following.mean() if selector is None else selector,
        step.reward,
        alpha,
        temperature,
    )
    check_shapes(
        q_values=(q_values, "... A"),
        next_distribution=(following.locations, "... A K"),
        selector=(selector, "... A"),
        reward=(reward, "...?"),
    )
    log_policy, next_log_policy = (jax.nn.log_softmax(q / tau) for q in (q_values, selector))
    taken = take_action(log_policy[..., None], step.action)[..., 0]
    bonus = strength * jnp.maximum(tau * taken, LOWEST_LOG_POLICY)
    policy = jnp.exp(next_log_policy)
    entropy = -jnp.sum(policy * next_log_policy, axis=-1, keepdims=True)
    locations, weights = _merge_actions(following, policy)
    soft = Distribution(locations + tau * entropy, weights)
    return bellman_target(reward + bonus, step.discount, soft)


def _merge_actions(following: Distribution, policy: Array) -> Distribution:
    """Join the actions' atoms of equal index at their centre of mass: `[..., A, K] -> [..., K]`."""
    masses = policy[..., None] * following.weights
    totals = masses.sum(axis=-2, keepdims=True)
    # An atom without mass has no centre, but its location must still be finite.
    shares = jnp.where(totals > 0, masses / jnp.where(totals > 0, totals, 1), policy[..., None])
    return Distribution(jnp.sum(shares * following.locations, axis=-2), totals[..., 0, :])
