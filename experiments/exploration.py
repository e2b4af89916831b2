"""ε-greedy, noisy layers and DLTV, with and without crossing, on a lock (Zhou et al., figure 3).

Run as `python -m experiments.exploration [--out results]`.
"""

import numpy as np
from matplotlib.figure import Figure

import distjax
from experiments.common import describe, higher, plot_interval, study_parser, train_seeds

AGENTS = {
    "ε-greedy": ("qr-dqn", {"policy.epsilon": 0.01, "policy.epsilon_steps": 20_000}),
    "noisy layers": ("qr-dqn", {"network.noise": "factorised", "policy.epsilon": 0}),
    "DLTV": ("qr-dqn-dltv", {}),
    "DLTV, non-crossing": ("nc-qr-dqn-dltv", {}),
}
BINS = 20


def success_curve(run: distjax.Run, edges: np.ndarray) -> np.ndarray:
    """The share of training episodes that open the lock, in each stretch of the run."""
    frames, scores = np.array([(row["frames"], row["score"]) for row in run.episodes()]).T
    return np.histogram(frames, edges, weights=scores)[0] / np.histogram(frames, edges)[0]


def first_reward(run: distjax.Run) -> float:
    return next((row["frames"] for row in run.episodes() if row["score"]), np.inf)


def main() -> None:
    parser = study_parser(__doc__, seeds=8)
    parser.add_argument("--frames", type=int, default=24_000)
    args = parser.parse_args()
    edges = np.linspace(0, args.frames, BINS + 1)
    shared = {"env": "experiments.tasks:Lock-v0", "frames": args.frames}
    figure = Figure(figsize=(12, 4.5), layout="constrained")
    (found, solved), areas = figure.subplots(1, 2), {}
    print(f"{args.seeds} seeds of {args.frames:,} steps; means with 95% intervals.")
    for index, (name, (recipe, settings)) in enumerate(AGENTS.items()):
        folder = args.out / "exploration" / f"{index}-{recipe}"
        runs = train_seeds(recipe, shared | settings, args.seeds, folder)
        curves = np.array([success_curve(run, edges) for run in runs])
        firsts, areas[name] = np.array([first_reward(run) for run in runs]), curves.mean(axis=1)
        found.step(edges, (firsts[:, None] <= edges).mean(axis=0), where="post", label=name)
        plot_interval(solved, edges[1:], curves, name)
        greedy = sum(run.evaluations()[-1]["mean"] for run in runs)
        print(
            f"{name}: {np.isfinite(firsts).sum()} seeds found the reward and {greedy:.0f} end up "
            f"opening the lock; share of training episodes that did: {describe(areas[name])}."
        )
    for pair in (
        ("DLTV", "ε-greedy"),
        ("noisy layers", "ε-greedy"),
        ("DLTV, non-crossing", "DLTV"),
    ):
        print(f"That share: {higher(pair, *(areas[name] for name in pair))}.")
    found.set(title="Seeds that have seen the reward", xlabel="steps", ylim=(-0.03, 1.03))
    solved.set(
        title="Episodes that open the lock (95% interval)", xlabel="steps", ylim=(-0.03, 1.03)
    )
    found.legend()
    figure.savefig(args.out / "exploration.png", dpi=110)
    print(f"Figure: {args.out / 'exploration.png'}")


if __name__ == "__main__":
    main()
