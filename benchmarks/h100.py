"""Compiles each recipe's step for an H100, on a machine without one: `make h100`.

It prints counts, which are not speeds: without a card XLA cannot tune its kernels or time them.
It fails if a step copies the ring, asks the host, or moves frames between devices.
"""

import argparse
import itertools
import math
import sys
from typing import Any

import jax
from jax.experimental import topologies

import distjax
from benchmarks.hlo import Array, Launch, launches
from distjax.runtime.placement import ManyDevices, ManySeeds, OneDevice
from distjax.training.learner import Learner
from distjax.training.plan import resolve

# An H100 SXM5, as XLA describes a device.
H100 = {
    "threads_per_block_limit": 1024,
    "threads_per_warp": 32,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 227 << 10,
    "shared_memory_per_core": 228 << 10,
    "threads_per_core_limit": 2048,
    "core_count": 132,
    "fpus_per_core": 128,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 65535,
    "block_dim_limit_z": 65535,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 << 20,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_929_347_584,
    "registers_per_core_limit": 65536,
    "registers_per_block_limit": 65536,
    "cuda_compute_capability": "{ major: 9 }",
}
ENVS = ("Pong", "gymnax::Breakout-MinAtar")
# A ring larger than this would show among the temporaries, if it were copied.
LARGEST_TEMPORARIES = 1e9
LAYOUTS = {"1 seed": (1, 1), "5 seeds": (5, 1), "4 devices": (1, 4)}
HEADER = (
    f"{'':36}{'launches':>18}{'MB moved':>18}{'MB of memory':>22}\n"
    f"{'':36}{'act':>9}{'update':>9}{'act':>9}{'update':>9}{'state':>9}{'temporaries':>13}"
)


def cards(count: int) -> list[Any]:
    """Devices that can be compiled for, and not run on."""
    device = " ".join(f"{name}: {value}" for name, value in H100.items())
    target = (
        f'gpu_device_info {{ {device} }} platform_name: "CUDA" device_description_str: "H100" '
        "dnn_version_info { major: 9 minor: 8 } runtime_version { major: 12 minor: 8 }"
    )
    shape = f"1x1x{count}"
    return topologies.get_topology_desc(
        "h100", "cuda", topology=shape, target_config=target
    ).devices


def learner_for(recipe: str, env: str, seeds: int, devices: int) -> Learner:
    envs = max(distjax.configure(recipe, env=env).environment.count, devices)
    settings = {"devices.count": devices}
    settings |= {"environment.count": envs, "environment.backend": "ale"} if env == "Pong" else {}
    config, spec, _ = resolve(distjax.configure(recipe, settings, env=env))
    if devices > 1:
        return Learner(config, spec, ManyDevices(cards(devices)[0], tuple(cards(devices))))
    (card,) = cards(1)
    return Learner(config, spec, ManySeeds(card, seeds) if seeds > 1 else OneDevice(card))


def faults(found: list[Launch], temporary_bytes: int, ring: Array) -> list[str]:
    """What no step may do. On Atari, frames are the only bytes in it."""

    def has_frames(launch: Launch) -> bool:
        return any(kind == "u8" for kind, _ in launch.outputs)

    copies = any(x.operation.startswith("copy") and ring in x.outputs for x in found)
    checks = {
        "copies the ring": copies or temporary_bytes >= ring.bytes > LARGEST_TEMPORARIES,
        "asks the host": any(launch.asks_the_host for launch in found),
        "moves frames between devices": any(x.is_collective and has_frames(x) for x in found),
    }
    return [name for name, applies in checks.items() if applies]


def bytes_moved(found: list[Launch], indexed: set[int]) -> int:
    """All that each launch reads and writes. Arrays of the `indexed` sizes count only if copied."""
    return sum(
        launch.times * array.bytes
        for launch in found
        for array in (*launch.inputs, *launch.outputs)
        if array.size not in indexed or launch.operation == "copy" or "copy" in launch.line[:40]
    )


def row(recipe: str, env: str, layout: str) -> tuple[str, bool]:
    """A line of the table, and whether its step is sound."""
    seeds, devices = LAYOUTS[layout]
    learner = learner_for(recipe, env, seeds, devices)
    frames = learner.shapes.frames
    ring = Array("u8" if frames.dtype == "uint8" else "f32", math.prod(frames.shape) // devices)
    programs = learner.compile_ahead()
    memory = {name: program.memory_analysis() for name, program in programs.items()}
    found = {name: launches(program.as_text()) for name, program in programs.items()}
    broken = [
        f"{name} {fault}"
        for name in programs
        for fault in faults(found[name], memory[name].temp_size_in_bytes, ring)
    ]
    # A step reads and writes only a few elements of the replay's arrays.
    indexed = {x.size // devices for x in jax.tree.leaves(learner.shapes.replay)}
    steps = {
        "act": 1,
        "learn": learner.most_updates,
        "play": learner.most_strides * learner.config.stride,
    }
    counts = [sum(launch.times for launch in found[name]) / steps[name] for name in programs]
    counts += [bytes_moved(found[name], indexed) / steps[name] / 1e6 for name in programs]
    state = max(x.argument_size_in_bytes for x in memory.values()) / 1e6
    temporaries = max(x.temp_size_in_bytes for x in memory.values()) / 1e6
    line = f"{f'{recipe}, {layout}':36}" + "".join(f"{x:{36 // len(counts)},.0f}" for x in counts)
    line += f"{state:9,.0f}{temporaries:13,.0f}"
    return line + "".join(f"  FAILS: {fault}" for fault in broken), not broken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=list(distjax.RECIPES))
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    parser.add_argument("--envs", nargs="+", default=ENVS)
    arguments, all_sound = parser.parse_args(), True
    print(f"Compiled for an H100 by JAX {jax.__version__}; per device")
    for env in arguments.envs:
        whole = (
            "" if env == "Pong" else ": each pair is one count, for a vector step with its updates"
        )
        print(f"\nOn {env}{whole}\n{HEADER}")
        for recipe, layout in itertools.product(arguments.recipes, arguments.layouts):
            line, sound = row(recipe, env, layout)
            print(line, flush=True)
            all_sound &= sound
    sys.exit(not all_sound)


if __name__ == "__main__":
    main()
