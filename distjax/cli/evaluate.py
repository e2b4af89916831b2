"""`distjax eval`."""

import argparse
import json
import statistics
from typing import Any

from distjax.cli.parsing import add_loading, given_settings
from distjax.config.values import parse

SUMMARY = "Play whole episodes with a run's weights."
OWN_CODE = {"env", "network.torso", "head.kind"}
TAIL_SHARES = (0.05, 0.1, 0.25)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "distjax eval RUN [--episodes N] [--starts FILE] [--json] [--group.setting X]"
    parser.add_argument("--episodes", metavar="N", help="default: 30, or one for each start")
    parser.add_argument("--starts", metavar="FILE", help="begin games at those of `distjax record`")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_loading(parser)


def run(parsed: argparse.Namespace) -> None:
    episodes = parsed.episodes and parse("eval.episodes", parsed.episodes)
    seed = parse("seed", parsed.episode_seed)
    from distjax.policy.policy import load
    from distjax.runtime.cache import use_compilation_cache

    use_compilation_cache()
    policy = load(
        parsed.run, given_settings(parsed), weights=parsed.weights, allow_import=parsed.allow_import
    )
    has_quantiles = policy.config.head.kind not in ("scalar", "actor-critic")
    result = policy.evaluate(episodes, seed, has_quantiles, parsed.starts)
    _print(parsed, policy, result)
    # With other settings, it is not the agent that a report would name.
    if parsed.starts and parsed.weights == "final" and not given_settings(parsed).keys() - OWN_CODE:
        from distjax.envs.starts import Starts
        from distjax.runs.logs import log_from_starts
        from distjax.runs.run import Run

        digest = Starts.read(parsed.starts).digest
        log_from_starts(Run(parsed.run), digest, policy.frames, result.scores)


def _print(parsed: argparse.Namespace, policy: Any, result: Any) -> None:
    from distjax.runtime.display import score

    config, starts = policy.config, f" from the starts in {parsed.starts}" * bool(parsed.starts)
    tail, calibration = {share: result.tail(share) for share in TAIL_SHARES}, result.calibration
    if parsed.json:
        about: dict[str, object] = {"env": config.env, "protocol": config.environment.protocol}
        about |= {"weights": parsed.weights, "frames": policy.frames, "mean": result.mean}
        about |= {"starts": parsed.starts}
        print(
            json.dumps(
                about
                | result._asdict()
                | {"tail": tail, "calibration": calibration and calibration._asdict()}
            )
        )
        return
    print(
        f"{config.name} on {config.env}, {parsed.weights} weights ({policy.frames:,} frames): "
        f"mean {score(result.mean)}, standard deviation {score(statistics.pstdev(result.scores))}, "
        f"from {min(result.scores):g} to {max(result.scores):g} over {len(result.scores)} episodes"
        f"{starts} ({result.capped} met the cap, {result.seconds:.0f} s)"
    )
    print("mean of the worst", ", ".join(f"{k:.0%}: {score(x)}" for k, x in tail.items()))
    if result.info:
        print("mean info:", ", ".join(f"{name} {x:.4g}" for name, x in result.info.items()))
    if calibration:
        pairs = zip(calibration.levels, calibration.below, strict=True)
        print(
            "share of discounted returns at or below the predicted quantile",
            ", ".join(f"{level:g}: {below:.2f}" for level, below in pairs),
        )
        print(
            f"mean discounted return over {calibration.steps:,} steps: "
            f"{score(calibration.return_mean)}, predicted {score(calibration.predicted_mean)}"
        )
