"""QRTD and TD(0) against Monte Carlo in the windy gridworld (Dabney et al., QR-DQN, figure 3).

Run as `python -m experiments.windy_gridworld [--out results]`. Both learners evaluate the optimal
policy from the same episodes. As in the paper, the truth is 1000 Monte Carlo rollouts; since the
model is known, the exact distribution and the fixed point that QRTD aims at are computed too.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from distjax.ops.distances import quantile_projection, wasserstein
from distjax.ops.distribution import Distribution
from distjax.ops.tabular import TabularMDP, TabularStep, bellman_operator, quantile_td_update
from experiments.common import describe, interval, study_parser

COLUMNS, ROWS = 11, 14
WALL_COLUMN, DOOR_ROW = 5, 10
WIND = (0, 1, 2, 2, 2, 0, 0, 0, 0, 0, 0)
MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))
START, GOAL = 0, 10  # a state is row · COLUMNS + column, from the bottom left
SLIP, GAMMA = 0.1, 0.99
QUANTILES, ROLLOUTS = 32, 1000
STEP_SIZE, STAGES = 0.1, 5  # the step size halves after each stage
CHECKPOINTS = 100
HORIZON = 500  # steps after which what is left of the distribution is negligible

Carry = TypeVar("Carry")
Tables = tuple[Array, Array]  # QRTD's quantiles and TD(0)'s values


class Results(NamedTuple):
    """What was learnt about the start state, and what to hold it against."""

    episodes: np.ndarray  # [checkpoints]
    quantiles: np.ndarray  # [seeds, checkpoints, QUANTILES]
    values: np.ndarray  # [seeds, checkpoints]
    rollouts: np.ndarray  # [seeds, ROLLOUTS]
    exact: Distribution
    fixed_point: Array  # [QUANTILES]


def destination(state: int, move: tuple[int, int]) -> int:
    """The move, unless the wall blocks it, plus the wind of the column that it starts in."""
    row, column = divmod(state, COLUMNS)
    new_column = min(max(column + move[0], 0), COLUMNS - 1)
    new_row = row + move[1]
    if new_column == WALL_COLUMN and new_row != DOOR_ROW:
        new_column, new_row = column, row
    if new_column != WALL_COLUMN:  # nothing blows in the doorway
        new_row += WIND[column]
    return min(max(new_row, 0), ROWS - 1) * COLUMNS + new_column


def optimal_chain() -> TabularMDP:
    """The gridworld under its optimal policy: one action for each state, with four outcomes."""
    states = range(COLUMNS * ROWS)
    next_states = np.array([[destination(state, move) for move in MOVES] for state in states])
    rewards = (next_states == GOAL).astype(float)
    discounts = GAMMA * (1 - rewards)
    outcome_probs = (1 - SLIP) * np.eye(len(MOVES)) + SLIP / len(MOVES)
    q_values = np.zeros(next_states.shape)
    for _ in range(HORIZON):
        q_values = (
            rewards + discounts * np.take(q_values.max(axis=1), next_states)
        ) @ outcome_probs
    probs = outcome_probs[q_values.round(10).argmax(axis=1)]  # ties must not go by rounding
    return TabularMDP(*(jnp.asarray(x[:, None]) for x in (probs, rewards, discounts, next_states)))


def exact_returns(chain: TabularMDP) -> Distribution:
    """The return is γᵗ for an arrival at step t, so follow the probability of each state."""
    probs, next_states = np.asarray(chain.probs[:, 0], float), np.asarray(chain.next_states[:, 0])
    occupancy, arrivals = np.eye(len(probs))[START], []
    for _ in range(HORIZON):
        flow = occupancy[:, None] * probs
        occupancy = np.bincount(next_states.ravel(), flow.ravel(), len(probs))
        arrivals.append(occupancy[GOAL])
        occupancy[GOAL] = 0
    return Distribution(GAMMA ** jnp.arange(HORIZON), jnp.asarray(arrivals))


def projected_fixed_point(chain: TabularMDP) -> Array:
    """The start state's quantiles under repeated Bellman backups and W₁ projections."""
    policy = jnp.ones(chain.probs.shape[:2])

    def back_up(_: int, quantiles: Array) -> Array:
        locations, weights = bellman_operator(Distribution.uniform(quantiles), chain, policy)
        return quantile_projection(locations, QUANTILES, weights)

    return jax.lax.fori_loop(0, HORIZON, back_up, jnp.zeros((*policy.shape, QUANTILES)))[START, 0]


def play(
    chain: TabularMDP, key: Array, carry: Carry, learn: Callable[[Carry, TabularStep], Carry]
) -> Carry:
    """Fold `learn` over the steps of one episode."""

    def advance(loop: tuple[Array, Array, Carry]) -> tuple[Array, Array, Carry]:
        state, key, carry = loop
        key, draw = jax.random.split(key)
        outcome = state, 0, jax.random.choice(draw, len(MOVES), p=chain.probs[state, 0])
        step = TabularStep(
            state, chain.rewards[outcome], chain.discounts[outcome], chain.next_states[outcome]
        )
        return step.next_state, key, learn(carry, step)

    return jax.lax.while_loop(lambda x: x[0] != GOAL, advance, (jnp.int32(START), key, carry))[2]


def monte_carlo(chain: TabularMDP, key: Array) -> Array:
    def accumulate(sums: tuple[Array, Array], step: TabularStep) -> tuple[Array, Array]:
        total, discount = sums
        return total + discount * step.reward, discount * step.discount

    start = jnp.zeros(()), jnp.ones(())
    keys = jax.random.split(key, ROLLOUTS)
    return jax.lax.map(lambda key: play(chain, key, start, accumulate)[0], keys)


def train(chain: TabularMDP, key: Array, episodes: int) -> tuple[Array, Array]:
    """QRTD's quantiles and TD(0)'s value of the start state after each episode."""

    def episode(tables: Tables, inputs: tuple[Array, Array]) -> tuple[Tables, Tables]:
        key, step_size = inputs

        def learn(tables: Tables, step: TabularStep) -> Tables:
            quantiles, values = tables
            error = step.reward + step.discount * values[step.next_state] - values[step.state]
            values = values.at[step.state].add(step_size * error)
            return quantile_td_update(quantiles, step, step_size), values

        quantiles, values = play(chain, key, tables, learn)
        return (quantiles, values), (quantiles[START], values[START])

    step_sizes = STEP_SIZE * 0.5 ** (jnp.arange(episodes) * STAGES // episodes)
    tables = jnp.zeros((COLUMNS * ROWS, QUANTILES)), jnp.zeros(COLUMNS * ROWS)
    return jax.lax.scan(episode, tables, (jax.random.split(key, episodes), step_sizes))[1]


def run(seeds: int, episodes: int) -> Results:
    chain = optimal_chain()
    checkpoints = np.unique(np.linspace(1, episodes, CHECKPOINTS + 1).astype(int))

    @jax.jit
    def one_seed(seed: int) -> tuple[Array, Array, Array]:
        train_key, rollout_key = jax.random.split(jax.random.key(seed))
        quantiles, values = train(chain, train_key, episodes)
        return quantiles[checkpoints - 1], values[checkpoints - 1], monte_carlo(chain, rollout_key)

    quantiles, values, rollouts = map(np.stack, zip(*map(one_seed, range(seeds)), strict=True))
    exact, fixed_point = exact_returns(chain), projected_fixed_point(chain)
    return Results(checkpoints, quantiles, values, rollouts, exact, fixed_point)


def errors(results: Results) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Squared error of the mean and W₁, against Monte Carlo; each `[seeds, checkpoints]`."""
    learnt = {"TD(0)": results.values[..., None], "QRTD": results.quantiles}
    truth = np.broadcast_to(results.rollouts[:, None], (*results.values.shape, ROLLOUTS))
    squared = {name: (atoms.mean(-1) - truth.mean(-1)) ** 2 for name, atoms in learnt.items()}
    return squared, {name: np.asarray(wasserstein(atoms, truth)) for name, atoms in learnt.items()}


def findings(results: Results) -> list[str]:
    locations, weights = results.exact
    final = results.quantiles[:, -1]
    lines = [
        f"After {results.episodes[-1]} episodes; means of {len(final)} seeds with 95% intervals.",
        f"Value of the start: exact {results.exact.mean():.4f}, "
        f"Monte Carlo {describe(results.rollouts.mean(-1))}, "
        f"TD(0) {describe(results.values[:, -1])}, QRTD {describe(final.mean(-1))}.",
    ]
    for measure, curves in zip(("Squared error of the mean", "W₁"), errors(results), strict=True):
        td, qrtd = curves["TD(0)"][:, -1], curves["QRTD"][:, -1]
        leads, margins = interval(curves["TD(0)"] - curves["QRTD"])
        lead, margin, td_ahead = leads[-1], margins[-1], leads < -margins
        winner = (
            "neither is clearly" if abs(lead) <= margin else "QRTD is" if lead > 0 else "TD(0) is"
        )
        lines.append(
            f"{measure} against Monte Carlo: TD(0) {describe(td)}, QRTD {describe(qrtd)}; "
            f"{winner} better (paired difference {describe(td - qrtd)}). "
            f"TD(0) was clearly better at {td_ahead.sum()} of {len(td_ahead)} checkpoints"
            + (
                f", the last at episode {results.episodes[td_ahead][-1]}."
                if td_ahead.any()
                else "."
            )
        )

    def from_exact(atoms: Array | np.ndarray) -> Array:
        return wasserstein(atoms, locations, y_weights=weights)

    learnt = np.asarray(jax.vmap(from_exact)(final))
    lines.append(
        f"W₁ against the exact distribution: QRTD {describe(learnt)}, "
        f"its fixed point {from_exact(results.fixed_point):.3g}, the best {QUANTILES} quantiles "
        f"{from_exact(quantile_projection(locations, QUANTILES, weights)):.3g}."
    )
    return lines


def draw_gridworld(axes: Axes) -> None:
    chain, path = optimal_chain(), [START]
    while path[-1] != GOAL:
        path.append(int(chain.next_states[path[-1], 0, chain.probs[path[-1], 0].argmax()]))
    cells = np.tile(np.array(WIND, float), (ROWS, 1))
    cells[np.arange(ROWS) != DOOR_ROW, WALL_COLUMN] = 10
    axes.imshow(cells, cmap="Greys", origin="lower")
    rows, columns = np.divmod(path, COLUMNS)
    axes.plot(columns, rows, ".-")
    axes.set(title="The optimal path without slips", xlabel="upward wind", yticks=[])
    axes.set_xticks(range(COLUMNS), map(str, WIND))


def draw(results: Results) -> Figure:
    figure = Figure(figsize=(16, 4), layout="constrained")
    world, cdf, *curves = figure.subplots(1, 4, width_ratios=(2, 3, 3, 3))
    draw_gridworld(world)
    cdf.ecdf(results.rollouts.ravel(), color="black", label="Monte Carlo")
    cdf.ecdf(np.asarray(results.fixed_point), color="C2", ls="--", label="QRTD's fixed point")
    for seed, quantiles in enumerate(results.quantiles[:, -1]):
        cdf.ecdf(quantiles, color="C1", alpha=0.4, label=None if seed else "QRTD, each seed")
    cdf.axvline(results.values[:, -1].mean(), color="C0", label="TD(0)")
    cdf.set(title="Return from the start", xlabel="return", ylabel="cumulative probability")
    cdf.legend()
    titles = "Squared error of the mean", "W₁ distance"
    for axes, title, by_method in zip(curves, titles, errors(results), strict=True):
        for name, samples in by_method.items():
            mean, margin = interval(samples)
            axes.plot(results.episodes, mean, label=name)
            low = np.maximum(mean - margin, mean.min() / 3)  # a log axis has no zero
            axes.fill_between(results.episodes, low, mean + margin, alpha=0.25)
        axes.set(title=f"{title} (95% interval)", xlabel="episodes", yscale="log")
        axes.legend()
    return figure


def main() -> None:
    parser = study_parser(__doc__, seeds=10)
    parser.add_argument("--episodes", type=int, default=10_000)
    arguments = parser.parse_args()
    if arguments.episodes < 1:
        parser.error("--episodes must be at least 1")
    arguments.out.mkdir(parents=True, exist_ok=True)
    results = run(arguments.seeds, arguments.episodes)
    print("\n".join(findings(results)))
    path = arguments.out / "windy_gridworld.png"
    draw(results).savefig(path, dpi=120)
    print(f"Figure: {path}")


if __name__ == "__main__":
    main()
