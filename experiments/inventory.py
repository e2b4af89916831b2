"""A problem in raw units, with masks and a bad tail: `--env experiments.inventory:Inventory`.

`python -m experiments.inventory` solves it by backward induction under the per-step CVaR rule. That
shows what the rule itself does, without any error of learning.
"""

from typing import Any

import gymnasium as gym
import numpy as np

WEEKS, SHELF, CRATE, ORDERS = 12, 600, 100, 7
PRICE, COST, KEPT_SHARE = 30.0, 15.0, 0.3
SLUMP_CHANCE, RATES = 0.2, (0.01, 0.09)
RANGES = {"stock": (0, SHELF), "cash": (-2e5, 4e5), "rate": (0, 0.1), "week": (0, WEEKS)}


def trade(stock: Any, crates: Any, rate: Any, rng: np.random.Generator) -> tuple[Any, Any]:
    """A week's profit in dollars, and the stock that keeps. Takes numbers or arrays."""
    stock = stock + CRATE * crates
    demand = np.maximum(rng.normal(100 + 6000 * rate, 40), 0) // 1
    sold = np.minimum(demand, stock) * (rng.random(np.shape(rate)) >= SLUMP_CHANCE)
    return PRICE * sold - COST * CRATE * crates, KEPT_SHARE * (stock - sold) // 1


class Inventory(gym.Env):
    """Perishable stock. The rate foretells the demand, but in a slump nothing is sold."""

    observation_space = gym.spaces.Dict({k: gym.spaces.Box(*x, (1,)) for k, x in RANGES.items()})
    action_space = gym.spaces.Discrete(ORDERS)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.state = {"stock": 0.0, "cash": 1e5, "week": 0.0}
        return self._next_week(), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        assert self.action_masks()[action], "the order does not fit on the shelf"
        state = self.state
        profit, state["stock"] = trade(state["stock"], action, state["rate"], self.np_random)
        state["cash"] += profit
        state["week"] += 1
        return self._next_week(), float(profit), state["week"] == WEEKS, False, {}

    def action_masks(self) -> np.ndarray:
        return self.state["stock"] + CRATE * np.arange(ORDERS) <= SHELF

    def _next_week(self) -> dict[str, np.ndarray]:
        self.state["rate"] = self.np_random.uniform(*RATES)
        return {key: np.float32([x]) for key, x in self.state.items()}


def per_step_rule(eta: float, samples: int = 2000) -> np.ndarray:
    """Sorted draws of an episode's profit, if each order maximises the CVaR of what follows."""
    rng, rates = np.random.default_rng(0), np.linspace(*RATES, 33)[1::2, None, None]
    stocks, crates = np.arange(0, KEPT_SHARE * SHELF + 1, 10), np.arange(ORDERS)[:, None]
    following = np.zeros((len(stocks), len(rates) * samples))
    for _ in range(WEEKS):
        rows = []
        for stock in stocks:
            profit, left = trade(stock, crates, rates + np.zeros((ORDERS, samples)), rng)
            draws = rng.integers(following.shape[1], size=left.shape)
            nearest = np.rint(left.clip(max=stocks[-1]) / 10).astype(int)
            returns = np.sort(profit + following[nearest, draws])
            cvars = returns[..., : round(eta * samples)].mean(axis=-1)
            best = np.where(stock + CRATE * crates.T <= SHELF, cvars, -np.inf).argmax(axis=-1)
            rows.append(returns[np.arange(len(rates)), best].ravel())
        following = np.array(rows)
    return np.sort(following[0])


def main() -> None:
    print(f"{'η':>5}{'mean':>9}{'worst quarter':>15}")
    for eta in (1.0, 0.5, 0.25):
        profits = per_step_rule(eta)
        print(f"{eta:5}{profits.mean():9,.0f}{profits[: len(profits) // 4].mean():15,.0f}")


if __name__ == "__main__":
    main()
