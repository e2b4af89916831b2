"""`distjax bench`."""

import argparse
import json
from typing import Any

from distjax.cli.parsing import add_settings, given_settings
from distjax.config import ConfigError, configure

SUMMARY = "Time a recipe's learner step, acting, replay, emulator and whole loop."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "distjax bench RECIPE [--env ENV] [--json] [--trace DIR] [--group.setting X]"
    parser.add_argument("recipe", metavar="RECIPE", help="one of those in `distjax recipes`")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--trace", metavar="DIR", help="write a profiler trace of the loop")
    parser.add_argument("--seconds", type=float, default=10, help="to measure for; default: 10")
    add_settings(parser)


def run(parsed: argparse.Namespace) -> None:
    config = configure(parsed.recipe, given_settings(parsed))
    if not 0 < parsed.seconds <= 3600:
        raise ConfigError(f"--seconds must be above 0 and at most 3600, not {parsed.seconds:g}")
    from distjax.timing.bench import bench

    result = bench(config, parsed.seconds, parsed.trace)
    print(json.dumps(result) if parsed.json else _table(result))


def milliseconds(value: float) -> str:
    """Three digits or more, and no exponent for a slow step."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(r: dict[str, Any]) -> str:
    def times(stage: str, unit: str) -> str:
        shown = {name: milliseconds(value) for name, value in r[f"{stage}_ms"].items()}
        return "{median} ms ({low} to {high}) ".format(**shown) + unit

    step = f"a step of {r['environments'] * r['seeds']} environments"
    low, high = r["frames_per_second_spread"]
    on_device = r["peak_device_memory_bytes"]
    rows = {
        "compile": f"{r['compile_seconds']:.1f} s",
        "learner": times("learner", f"an update of batch {r['batch']}, its replay included"),
        "replay": times("replay", "a batch"),
        "acting": times("acting", step),
        "emulator": times("emulator", step),
        "updates/s": f"{r['updates_per_second']:,.1f}",
        "frames/s": f"{r['frames_per_second']:,.0f} ({low:,.0f} to {high:,.0f}), end to end",
        "peak memory": f"{r['peak_memory_bytes'] / 1e9:.2f} GB"
        + (f", and {on_device / 1e9:.2f} GB on the device" if on_device else "")
        + f"; a full replay is {r['full_replay_bytes'] / 1e9:.2f} GB",
        "matrix rate": f"{r['matmul_share']:.0%} of the {r['matmul_gflops']:,.0f} GFLOP/s measured",
        "evaluation": f"{r['evaluation_steps_per_second']:,.0f} steps/s",
        "200M frames": f"{r['hours_for_200m_frames']:,.1f} hours, {r['evaluation_hours']:,.1f} "
        f"of them evaluating, if an episode lasts {r['assumed_episode_steps']:,} steps",
    }
    title = f"{r['recipe']} on {r['env']}: {r['device']}, {r['backend']}, JAX {r['jax']}"
    lines = (f"{name:13}{value}" for name, value in rows.items())
    return "\n".join([f"{title}; medians (10th to 90th percentile)", *lines])
