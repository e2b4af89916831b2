"""QR-DQN against NC-QR-DQN on a chain with noisy rewards (Zhou et al., figure 1).

Run as `python -m experiments.crossing [--out results]`.
"""

import numpy as np
from matplotlib.figure import Figure

import distjax
from distjax.policy.history import History
from experiments.common import higher, plot_interval, study_parser, train_seeds
from experiments.tasks import NoisyChain

AGENTS = ("qr-dqn", "nc-qr-dqn")
QUANTILES = 100
SHARES = (0.08, 0.12, 0.2, 0.35, 0.6)  # of the run, at which snapshots are taken
SHOWN_MOMENTS, SHOWN_STATE = (0, 2, 4, 5), 6


def optimal_share(histories: list[History]) -> np.ndarray:
    return np.array([(history.actions == NoisyChain.OPTIMAL).mean(axis=1) for history in histories])


def crossing_rate(histories: list[History]) -> np.ndarray:
    return np.array([history.crossing_rate for history in histories])


def draw(results: dict[str, list[History]]) -> Figure:
    figure = Figure(figsize=(16, 6.5), layout="constrained")
    figure.suptitle(f"Quantile curves of state {SHOWN_STATE} (seed 0); 95% intervals over seeds")
    grid, taus = figure.subplots(2, len(SHOWN_MOMENTS) + 1), distjax.quantile_midpoints(QUANTILES)
    for row, (agent, histories) in zip(grid, results.items(), strict=True):
        first = histories[0]
        for axes, moment in zip(row, SHOWN_MOMENTS, strict=False):
            for action, curve in enumerate(first.locations[moment, SHOWN_STATE]):
                best = action == int(NoisyChain.OPTIMAL[SHOWN_STATE])
                axes.plot(
                    taus, curve, f"C{action + 2}", label=f"action {action}" + best * " (best)"
                )
            axes.set(title=f"{agent}, {first.frames[moment]:,} steps", xlabel="τ")
        plot_interval(grid[0, -1], first.frames, crossing_rate(histories), agent)
        plot_interval(grid[1, -1], first.frames, optimal_share(histories), agent)
    grid[0, -1].set(title="Crossing rate", xlabel="steps")
    grid[1, -1].set(title="Greedy action is optimal", xlabel="steps")
    grid[0, 0].legend()
    grid[0, -1].legend()
    return figure


def main() -> None:
    parser = study_parser(__doc__, seeds=8)
    parser.add_argument("--frames", type=int, default=16_000)
    args, results = parser.parse_args(), {}
    settings = {
        "env": "experiments.tasks:NoisyChain-v0",
        "frames": args.frames,
        "head.atoms": QUANTILES,
        "policy.epsilon": 0.01,
        "policy.epsilon_steps": args.frames // 2,
        "checkpoint.snapshots": [round(share * args.frames) for share in SHARES],
    }
    for agent in AGENTS:
        runs = train_seeds(agent, settings, args.seeds, args.out / "crossing" / agent)
        results[agent] = [distjax.follow(run, np.arange(NoisyChain.LENGTH)) for run in runs]
    print(f"Means of {args.seeds} seeds, with 95% intervals.")
    for name, measure in {"Crossing rate": crossing_rate, "Optimal actions": optimal_share}.items():
        curves = [measure(histories) for histories in results.values()]
        print(f"{name} over the snapshots: {higher(AGENTS, *(c.mean(axis=1) for c in curves))}.")
        print(f"{name} at the end: {higher(AGENTS, *(c[:, -1] for c in curves))}.")
    draw(results).savefig(args.out / "crossing.png", dpi=110)
    print(f"Figure: {args.out / 'crossing.png'}")


if __name__ == "__main__":
    main()
