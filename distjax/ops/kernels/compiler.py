"""The options with which XLA compiles the training step."""

import functools

import jax


def compiler_options(device_platform: str) -> dict[str, str | int]:
    """The CPU's options were chosen by timing, and the GPU's by counting kernel launches."""
    if device_platform == "gpu":
        # Joins small kernels that do not depend on each other, such as Adam's for each layer.
        return _if_known("xla_gpu_experimental_enable_horizontal_fusion", True)
    if device_platform != "cpu":
        return {}
    # Adam's divisions and roots are faster in wide vectors. A CPU without them uses its widest.
    options: dict[str, str | int] = {"xla_cpu_prefer_vector_width": 512}
    if jax.__version_info__ >= (0, 11):
        # Halves the temporaries, so that more of them stay in the cache.
        return options | {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
    # Leaves convolutions to Eigen, since YNNPACK's are slower in these versions.
    fusions = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE"
    return options | {"xla_cpu_experimental_ynn_fusion_type": fusions}


@functools.cache
def _if_known(name: str, value: str | int) -> dict[str, str | int]:
    """The option, or nothing if this release of XLA lacks it: an unknown option is an error."""
    try:
        jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return {name: value}
