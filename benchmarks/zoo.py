"""RL Zoo's tuned agents beside `quick`'s defaults: `python -m benchmarks.zoo --python PYTHON`.

The Zoo trains the better of its DQN and QR-DQN for its own budget, without evaluations. `quick`
trains until it has the score that the Zoo publishes for that agent, or else to its end. Times are
of whole commands, and both are scored on 200 further episodes.
"""

import argparse
import subprocess
import sys
import tempfile

from benchmarks.control import timed, train

# From benchmark.md in DLR-RM/rl-baselines3-zoo, rounded.
PUBLISHED = {
    "Acrobot-v1": ("qrdqn", -69),
    "MountainCar-v0": ("dqn", -101),
    "LunarLander-v3": ("dqn", 154),
    "CartPole-v1": ("dqn", 500),
}
SCORE = """
import glob, sys, gymnasium
from rl_zoo3 import ALGOS
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

algorithm, env, out = sys.argv[1:]
model = ALGOS[algorithm].load(glob.glob(f"{out}/*/*/{env}.zip")[0])
print(evaluate_policy(model, make_vec_env(env, 20, seed=0), 200)[0])
"""


def train_zoo(python: str, algorithm: str, env: str, seed: int) -> tuple[float, float]:
    """The seconds of a run, and its mean score."""
    with tempfile.TemporaryDirectory() as out:
        command = [python, "-m", "rl_zoo3.train", "--algo", algorithm, "--env", env, "-f", out]
        seconds = timed([*command, "--seed", seed, "--eval-freq", -1, "--verbose", 0])
        score = subprocess.check_output([python, "-c", SCORE, algorithm, env, out])
    return seconds, float(score.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(PUBLISHED))
    parser.add_argument("--python", default=sys.executable, help="one that has rl_zoo3 and box2d")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    args = parser.parse_args()
    print(f"{'':16}{'seed':>5}{'published':>10}{'RL Zoo':>18}{'quick':>18}{'share of time':>15}")
    for env in args.envs:
        algorithm, target = PUBLISHED[env]
        for seed in args.seeds:
            theirs = train_zoo(args.python, algorithm, env, seed)
            ours = train("quick", env, seed, [f"--stop.score={target}"])
            both = "".join(f"{x[1]:9.1f} in {x[0]:3.0f} s" for x in (theirs, ours))
            print(f"{env:16}{seed:5}{target:10}{both}{ours[0] / theirs[0]:15.2f}", flush=True)


if __name__ == "__main__":
    main()
