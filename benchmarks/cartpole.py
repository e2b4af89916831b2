"""Each recipe on CartPole-v1 from its defaults: `python -m benchmarks.cartpole [RECIPE...]`."""

import argparse
import tempfile
import time

import distjax

SOLVED = 475


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=list(distjax.RECIPES))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    args = parser.parse_args()
    print(f"{'':26}{'≥ ' + str(SOLVED):>6}{'longest':>9}  final mean of each seed")
    for recipe in args.recipes:
        means, seconds = [], []
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as out:
                started = time.perf_counter()
                config = distjax.configure(recipe, env="CartPole-v1", seed=seed, out=out)
                means.append(distjax.train(config, quiet=True).evaluations()[-1]["mean"])
                seconds.append(time.perf_counter() - started)
        solved = f"{sum(mean >= SOLVED for mean in means)}/{len(means)}"
        scores = " ".join(f"{mean:.0f}" for mean in means)
        print(f"{recipe:26}{solved:>6}{max(seconds):7.0f} s  {scores}", flush=True)


if __name__ == "__main__":
    main()
