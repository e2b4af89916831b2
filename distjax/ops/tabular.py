"""Distributional dynamic programming and TD learning with one table row for each state."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from distjax.ops.arguments import Plain, as_floats, as_indices, check_shapes
from distjax.ops.categorical import categorical_projection, check_support
from distjax.ops.distribution import Distribution
from distjax.ops.quantile import quantile_midpoints


class TabularMDP(NamedTuple):
    """The O outcomes of each action in each state, every field `[..., S, A, O]`.

    A random reward is several outcomes with one next state; an episode ends with discount 0.
    """

    probs: Float[Array, "*batch S A O"]
    rewards: Float[Array, "*batch S A O"]
    discounts: Float[Array, "*batch S A O"]
    next_states: Int[Array, "*batch S A O"]


class TabularStep(NamedTuple):
    """One sampled move between two rows of a table, every field `[...]`.

    To learn action values, let a row stand for a pair: state · A + action.
    """

    state: Int[Array, "*batch"]
    reward: Float[Array, "*#batch"]
    discount: Float[Array, "*#batch"]
    next_state: Int[Array, "*batch"]


def bellman_operator(
    returns: Distribution, mdp: TabularMDP, policy: Shaped[Array, "*batch S A"] | Plain
) -> Distribution:
    """The exact distributional Bellman operator: Z(s, a) ← R + γ Z(S′, A′), with A′ ~ π(S′).

    Each call multiplies the number of atoms, so project the result before the next one.
    Shapes: `[..., S, A, K]`, `[..., S, A, O]`, `[..., S, A]` -> `[..., S, A, O·A·K]`.

    >>> coin = TabularMDP([[[0.5, 0.5]]], [[[0, 1]]], [[[0.5, 0.5]]], [[[0, 0]]])
    >>> bellman_operator(Distribution.uniform([[[4]]]), coin, [[1]]).locations.tolist()
    [[[2.0, 3.0]]]
    """
    locations, weights, probs, rewards, discounts, policy = as_floats(
        *Distribution(*returns).normalised(), mdp.probs, mdp.rewards, mdp.discounts, policy
    )
    next_states = as_indices("next_states", mdp.next_states)
    check_shapes(
        returns=(locations, "... S A K"),
        probs=(probs, "... S A O"),
        rewards=(rewards, "... S A O"),
        discounts=(discounts, "... S A O"),
        next_states=(next_states, "... S A O"),
        policy=(policy, "... S A"),
    )

    def following(table: Array) -> Array:
        """`[..., S, A, K]` -> `[..., S, A, O, A·K]`: all the atoms of each next state."""
        by_state = table.reshape(*policy.shape[:-1], -1)
        return _rows(by_state, next_states.reshape(*policy.shape[:-2], -1)).reshape(
            *probs.shape, -1
        )

    locations = rewards[..., None] + discounts[..., None] * following(locations)
    weights = probs[..., None] * following(policy[..., None] * weights)
    return Distribution(locations.reshape(*policy.shape, -1), weights.reshape(*policy.shape, -1))


def categorical_td_update(
    table: Shaped[Array, "*batch S N"] | Plain,
    step: TabularStep,
    support: Shaped[Array, " N"] | Plain,
    step_size: Shaped[Array, ""] | Plain,
) -> Float[Array, "*batch S N"]:
    """The table of probabilities after p(s) += α (Φ(r + γ Z(s′)) - p(s)).

    Shapes: `[..., S, N]`, a step for each table, `[N]`, a scalar -> `[..., S, N]`.

    >>> categorical_td_update([[1, 0]], TabularStep(0, 1, 0, 0), [0, 1], 0.25).tolist()
    [[0.75, 0.25]]
    """
    check_support(support)
    table, support, step_size = as_floats(table, support, step_size)
    check_shapes(table=(table, "... S N"), support=(support, "N"), step_size=(step_size, ""))
    state, reward, discount, next_state = _columns(step, table)
    probs, next_probs = _rows(table, state)[..., 0, :], _rows(table, next_state)[..., 0, :]
    atoms = reward + discount * jnp.broadcast_to(support, probs.shape)
    target = categorical_projection(atoms, next_probs, support)
    return _with_row(table, state, probs + step_size * (target - probs))


def quantile_td_update(
    table: Shaped[Array, "*batch S N"] | Plain,
    step: TabularStep,
    step_size: Shaped[Array, ""] | Plain,
) -> Float[Array, "*batch S N"]:
    """The table of quantiles after θᵢ(s) += α (τᵢ - meanⱼ [r + γ θⱼ(s′) < θᵢ(s)]), which is QRTD.

    Shapes: `[..., S, N]`, a step for each table, a scalar -> `[..., S, N]`.

    >>> quantile_td_update([[0, 2]], TabularStep(0, 1, 0, 0), 0.5).tolist()
    [[0.125, 1.875]]
    """
    table, step_size = as_floats(table, step_size)
    check_shapes(table=(table, "... S N"), step_size=(step_size, ""))
    state, reward, discount, next_state = _columns(step, table)
    quantiles = _rows(table, state)[..., 0, :]
    targets = reward + discount * _rows(table, next_state)[..., 0, :]
    # `heaviside`, unlike a comparison, passes a NaN target on.
    below = jnp.heaviside(quantiles[..., None, :] - targets[..., :, None], 0).mean(axis=-2)
    taus = jnp.broadcast_to(quantile_midpoints(table.shape[-1]).astype(table.dtype), below.shape)
    return _with_row(table, state, quantiles + step_size * (taus - below))


def _columns(step: TabularStep, table: Array) -> list[Array]:
    """The step's fields, checked against the table, each as `[..., 1]`."""
    state, next_state = as_indices("state", step.state), as_indices("next_state", step.next_state)
    reward, discount = (jnp.asarray(x, table.dtype) for x in (step.reward, step.discount))
    check_shapes(
        table=(table, "... S N"),
        state=(state, "..."),
        reward=(reward, "...?"),
        discount=(discount, "...?"),
        next_state=(next_state, "..."),
    )
    fields = state, reward, discount, next_state
    return [jnp.broadcast_to(field, state.shape)[..., None] for field in fields]


def _rows(table: Array, states: Array) -> Array:
    """`[..., S, N]`, `[..., R]` -> `[..., R, N]`; NaN for a state that the table lacks."""
    return jnp.take_along_axis(table, states[..., None], -2, wrap_negative_indices=False)


def _with_row(table: Array, state: Array, row: Array) -> Array:
    def write(table: Array, state: Array, row: Array) -> Array:
        return table.at[state].set(row, wrap_negative_indices=False)

    return jnp.vectorize(write, signature="(s,n),(),(n)->(s,n)")(table, state[..., 0], row)
