"""Questions that need JAX, put to a child process so that the sweep itself opens no device."""

import json
import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any, NamedTuple

from distjax.config.errors import ConfigError, UserCodeError
from distjax.config.settings import Config
from distjax.config.values import from_json, to_json


class Traced(NamedTuple):
    """The bytes of an agent's learner and of its replay, and the fingerprints of its own parts."""

    learner_bytes: int
    replay_bytes: int
    fingerprints: dict[str, str]


def trace_agents(configs: list[Config]) -> list[Traced]:
    """Traces each agent's step, which also finds bad parts."""
    question = [to_json(config) for config in configs]
    return [Traced(*answer) for answer in _ask(question, {"JAX_PLATFORMS": "cpu"})]


def local_platform() -> str:
    """The platform that a run would use here."""
    return _ask(None, {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})


def _ask(question: Any, environment: dict[str, str]) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "reply.json")
        child = subprocess.run(
            [sys.executable, "-m", __name__, file],
            input=json.dumps(question),
            capture_output=True,
            text=True,
            env=os.environ | environment,
        )
        if child.returncode:
            raise ConfigError(f"the check of the agents crashed: {child.stderr[-2000:]}")
        reply = json.loads(file.read_bytes())
    if "refusal" in reply:
        print(reply["traceback"], end="", file=sys.stderr)
        raise ConfigError(reply["refusal"])
    return reply["answer"]


def _reply(question: Any) -> dict[str, Any]:
    import jax

    from distjax.agents.fingerprint import part_fingerprints
    from distjax.runtime.memory import state_bytes
    from distjax.runtime.placement import OneDevice
    from distjax.training.learner import Learner
    from distjax.training.plan import resolve

    if question is None:
        return {"answer": jax.default_backend()}
    answers = []
    for config in map(from_json, question):
        try:
            config, spec, _ = resolve(config)
            sizes = state_bytes(Learner(config, spec, OneDevice(jax.devices()[0])))
            answers.append((*sizes, part_fingerprints(config, spec)))
        except ConfigError as error:
            is_users = isinstance(error, UserCodeError)
            lines = traceback.format_exception(error.__cause__) if is_users else []
            return {
                "refusal": f"{config.name} on {config.env}: {error}",
                "traceback": "".join(lines),
            }
    return {"answer": answers}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(_reply(json.load(sys.stdin))))
