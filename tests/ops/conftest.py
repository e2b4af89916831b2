import jax
import pytest


@pytest.fixture
def quick_compilation():
    """Skip XLA's optimiser, which takes far longer than small calls do. Not for kernel tests."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
