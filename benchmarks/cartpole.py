"""Each recipe on CartPole-v1 from its defaults: `python -m benchmarks.cartpole [RECIPE...]`.

A run stops once 10 episodes, and then 30 more, have a mean of 475.
"""

import argparse
import tempfile

import distjax

SOLVED = 475
SETTINGS = {"env": "CartPole-v1", "stop.score": SOLVED, "eval.period": "5k"}


def final_evaluation(recipe: str, seed: int) -> dict:
    with tempfile.TemporaryDirectory() as out:
        config = distjax.configure(recipe, SETTINGS, seed=seed, out=out)
        return distjax.train(config, quiet=True).evaluations()[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=list(distjax.RECIPES))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    args = parser.parse_args()
    print(f"{'':26}{'solved':>6}  thousands of steps for each seed, or its final mean")
    for recipe in args.recipes:
        finals = [final_evaluation(recipe, seed) for seed in args.seeds]
        solved = f"{sum(row['mean'] >= SOLVED for row in finals)}/{len(finals)}"
        each = [
            f"{row['frames'] // 1000}" if row["mean"] >= SOLVED else f"({row['mean']:.0f})"
            for row in finals
        ]
        print(f"{recipe:26}{solved:>6}  {', '.join(each)}", flush=True)


if __name__ == "__main__":
    main()
