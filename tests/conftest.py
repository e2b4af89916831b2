import os
from pathlib import Path

ROOT = Path(__file__).parents[1]
# `make test` sets this for a second pass over the numerical tests, where JAX has a GPU.
if os.environ.get("DISTJAX_TEST_ON_DEVICE"):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
else:
    os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
# Most tests spend their time compiling.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
os.environ["XDG_CACHE_HOME"] = str(ROOT / ".pytest_cache")
os.environ["PYTHONPATH"] = str(ROOT)

import hypothesis  # noqa: E402
import pytest  # noqa: E402

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=3, help="kills in the fault test")
    parser.addoption("--studies", action="store_true", help="train every study's every variant")


@pytest.fixture(scope="session", autouse=True)
def compile_each_program_once():
    from distjax.runtime.cache import use_compilation_cache

    use_compilation_cache()
