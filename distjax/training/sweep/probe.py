"""Questions that need JAX, put to a child process so that the sweep itself opens no device."""

import json
import os
import subprocess
import sys
from typing import Any

from distjax.config.errors import ConfigError
from distjax.config.settings import Config
from distjax.config.values import from_json, to_json


def state_sizes(configs: list[Config]) -> list[tuple[int, int]]:
    """Traces each agent's step, which finds bad parts: the bytes of its learner and its replay."""
    return _ask([to_json(config) for config in configs], {"JAX_PLATFORMS": "cpu"})


def local_platform() -> str:
    """The platform that a run would use here."""
    return _ask(None, {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})


def _ask(question: Any, environment: dict[str, str]) -> Any:
    child = subprocess.run(
        [sys.executable, "-m", __name__],
        input=json.dumps(question),
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )
    if child.returncode:
        raise ConfigError(child.stderr.strip().rpartition("\n")[2])
    return json.loads(child.stdout.strip().rpartition("\n")[2])


def _answer(question: Any) -> Any:
    import jax

    from distjax.training.engine import Engine
    from distjax.training.memory import tree_bytes
    from distjax.training.placement import OneDevice
    from distjax.training.plan import resolve

    if question is None:
        return jax.default_backend()
    sizes = []
    for config in map(from_json, question):
        try:
            shapes = Engine(config, resolve(config).spec, OneDevice(jax.devices()[0])).shapes
        except ConfigError as error:
            sys.exit(f"{config.name} on {config.env}: {' '.join(str(error).split())}")
        sizes.append((tree_bytes(shapes.train), tree_bytes(shapes.replay)))
    return sizes


if __name__ == "__main__":
    print("\n" + json.dumps(_answer(json.load(sys.stdin))))
