"""The options with which XLA compiles the training step."""

import jax


def compiler_options(device_platform: str) -> dict[str, str | int]:
    """What measurements favour on a CPU."""
    if device_platform != "cpu":
        return {}
    # Adam's divisions and roots are faster in wide vectors. A CPU without them uses its widest.
    options: dict[str, str | int] = {"xla_cpu_prefer_vector_width": 512}
    if jax.__version_info__ >= (0, 11):
        # Halves the temporaries, so that more of them stay in the cache.
        return options | {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
    # Keeps convolutions from YNNPACK, which in these versions is slower than Eigen.
    fusions = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE"
    return options | {"xla_cpu_experimental_ynn_fusion_type": fusions}
