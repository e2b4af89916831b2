"""sb3-contrib's QR-DQN, taking turns for `benchmarks.sb3`. Needs no distjax.

The argument is distjax's settings as JSON. Each line of input is a turn's seconds, and each line
of output its steps/s and updates/s.
"""

import json
import sys
import time

from sb3_contrib import QRDQN
from stable_baselines3.common.env_util import make_vec_env


def main() -> None:
    config = json.loads(sys.argv[1])
    envs, replay = config["environment"]["count"], config["replay"]
    period = int(replay["steps_per_update"])
    model = QRDQN(
        "MlpPolicy",
        make_vec_env(config["env"], envs, seed=0),
        learning_rate=config["optimizer"]["learning_rate"],
        buffer_size=replay["capacity"],
        learning_starts=replay["warmup"],
        batch_size=replay["batch"],
        train_freq=max(1, period // envs),
        gradient_steps=max(1, envs // period),
        n_steps=config["target"]["n"],
        target_update_interval=config["target"]["period"],
        max_grad_norm=config["optimizer"]["max_norm"],
        policy_kwargs={
            "net_arch": [config["network"]["hidden"]] * 2,
            "n_quantiles": config["head"]["atoms"],
        },
        device="cpu",
    )
    model.learn(replay["warmup"] + 200)
    for line in sys.stdin:
        steps, updates, start = model.num_timesteps, model._n_updates, time.perf_counter()
        while time.perf_counter() - start < float(line):
            model.learn(800, reset_num_timesteps=False, log_interval=None)
        elapsed = time.perf_counter() - start
        done = model.num_timesteps - steps, model._n_updates - updates
        print(*(amount / elapsed for amount in done), flush=True)


if __name__ == "__main__":
    main()
