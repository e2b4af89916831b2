"""`--init`: another run's weights in place of fresh ones, wherever their names and shapes fit."""

from typing import Any

import jax

from distjax.agents.build import make_agent
from distjax.agents.statistics import STATISTICS
from distjax.config.errors import ConfigError
from distjax.config.settings import Config
from distjax.config.spec import Spec
from distjax.runs.run import Run
from distjax.runs.storage import by_name, fitting_arrays
from distjax.runs.weights import find_weights
from distjax.training.learner import Learner
from distjax.training.steps.base import LoopStep


def check_warm_start(config: Config, spec: Spec) -> tuple[dict[str, Any], list[str]]:
    """The arrays that fit, and the names of those that start fresh. Refuses if no layer fits."""
    source = Run(str(config.init))
    trained = source.spec
    if source.path.resolve() == Run(str(config.out)).path.resolve():
        raise ConfigError(f"--out {config.out} holds the --init weights: choose another folder")
    shapes = jax.eval_shape(make_agent(config, spec).init, jax.random.PRNGKey(0)).params
    found, fresh = fitting_arrays(find_weights(source, "final")[0], shapes)
    # A bias means nothing without its weights, nor a count of batches without their statistics.
    unfit = {_layer(name) for name in fresh}
    found = {name: x for name, x in found.items() if _layer(name) not in unfit}
    if all(_layer(name) == STATISTICS or "norm" in name for name in found):
        raise ConfigError(
            f"no layer of --init {source.path} fits this agent: that run has --network.hidden "
            f"{source.config.network.hidden} and {trained}, and this one {config.network.hidden} "
            f"and {spec}"
        )
    return found, sorted(unfit)


def warm_start(learner: Learner) -> str:
    """Gives the weights to each run of a started learner, and says which it took."""
    found, fresh = check_warm_start(learner.config, learner.spec)
    params = learner.state.train.params
    leaves = [
        jax.device_put(jax.numpy.broadcast_to(found[name], x.shape), x.sharding)
        if name in found
        else x
        for name, x in by_name(params).items()
    ]
    params = jax.tree.unflatten(jax.tree.structure(params), leaves)
    learner.state = learner.state._replace(train=learner.state.train._replace(params=params))
    learner.run(LoopStep.sync_target)
    return (
        f"these do not fit --init {learner.config.init}, and start fresh: {', '.join(fresh)}"
        if fresh
        else ""
    )


def _layer(name: str) -> str:
    return STATISTICS if name.startswith(STATISTICS) else name.rpartition(".")[0]
