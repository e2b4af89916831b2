"""A user's term and explorer get runs, resuming and reports, and numbers share a compilation."""

import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import distjax
from distjax.agents.numbers import split_numbers
from distjax.runs.storage import load_tree
from tests.helpers import agents_in, driven, small, tiny
from tests.toys import InTurn, Spread

OWN = {
    "head.kind": "quantile",
    "objective.terms": "tests.toys:Spread(weight=0.3) + tests.toys:RewardModel",
    "policy.explorer": "tests.toys:InTurn(length=7)",
}


def stored(run, part, like):
    return load_tree(run.checkpoints()[-1].path / part, like, "")


@pytest.mark.slow
def test_own_terms_and_an_explorer_are_logged_saved_resumed_and_labelled(tmp_path):
    distjax.train(small(tmp_path, settings=OWN))
    run = distjax.train(small(tmp_path, settings=OWN, frames=200))
    assert run.record["objective"]["terms"] == OWN["objective.terms"].split(" + ")
    assert {"spread", "loss/td", "loss/spread", "loss/reward_model"} <= run.metrics()[-1].keys()
    state = stored(run, "explorer", {"otherwise": {"clock": np.int32(0), "episodes": np.zeros(2)}})
    assert state["otherwise"]["clock"] == 100
    assert state["otherwise"]["episodes"].tolist() == [10, 10]  # a resume begins an episode too
    actions = stored(run, "replay/steps", {"actions": np.zeros((500, 2))})["actions"]
    assert actions[61:100, 0].tolist() == (np.arange(60, 99) // 7 % 2).tolist()
    assert stored(run, "weights", {"terms.reward_model": np.zeros((192, 2))})

    # Acting needs neither the terms nor the explorer, so nothing is imported for them.
    assert distjax.load(run).q_values(np.zeros((1, 6, 5, 3), np.uint8)).shape == (1, 2)
    (label,) = agents_in(tmp_path)
    assert "Spread(weight=0.3)" in label
    assert "InTurn(length=7)" in label

    as_objects = OWN | {"objective.terms": [Spread(0.3), "tests.toys:RewardModel"]}
    distjax.train(small(tmp_path, settings=as_objects | {"policy.explorer": InTurn(7)}, frames=200))
    for other, message in [
        ({"policy.explorer": "tests.toys:InTurn(length=8)"}, r"was .*7\), now .*8\)"),
        ({"policy.explorer": InTurn(8)}, "code or arguments of --policy.explorer"),
        ({"objective.terms": [Spread(0.4), "tests.toys:RewardModel"]}, "of --objective.terms"),
        ({"objective.terms": ()}, "--objective.terms was .* now none"),
    ]:
        with pytest.raises(distjax.ConfigError, match=message):
            distjax.train(small(tmp_path, settings=OWN | other, frames=200))


@pytest.mark.parametrize(
    ("choose", "message"),
    [
        (lambda inputs, state: inputs.values.argmax(-1), r"must return \(actions, state\)"),
        (lambda inputs, state: (inputs.values, state), "an integer for each"),
        (lambda inputs, state: (inputs.values.argmax(-1), jnp.ones(2)), "keep the form"),
    ],
)
def test_a_bad_explorer_is_refused_before_anything_is_written(choose, message, tmp_path):
    explorer = type("Mine", (distjax.Explorer,), {"choose": staticmethod(choose)})
    with pytest.raises(distjax.ConfigError, match=message):
        distjax.train(small(tmp_path, settings={"policy.explorer": explorer}))
    assert not list(tmp_path.iterdir())


NUMBERS = {
    "optimizer.learning_rate": (1e-3, 1e-2),
    "target.gamma": (0.9, 0.5),
    "policy.epsilon": (0.1, 0),
    "head.kappa": (1, 0),
    "objective.terms": ("cql", "cql(weight=4)"),
}


def test_runs_that_differ_in_numbers_compile_once_and_still_differ(tmp_path, caplog):
    def train(**changed):
        settings = {path: changed.get(path, first) for path, (first, _) in NUMBERS.items()}
        run = distjax.train(tiny(tmp_path / "-".join(["run", *changed]), "cql", settings))
        return run.metrics()[-1]["loss"]

    losses = [train()]
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        losses += [train(**{path: other}) for path, (_, other) in NUMBERS.items()]
    assert [x.getMessage()[:60] for x in caplog.records if "ompil" in x.getMessage()] == []
    assert len(set(losses)) == len(losses)


@pytest.mark.parametrize(
    ("recipe", "path", "values"),
    [
        ("c51", "target.gamma", (0.9, 0.5)),  # it moves the support too
        ("qr-dqn", "objective.terms", ("tests.toys:Spread", "tests.toys:Spread(weight=0.3)")),
        ("dqn", "policy.explorer", ("boltzmann", "boltzmann(temperature=2)")),
    ],
)
@pytest.mark.slow
def test_other_processes_find_the_same_programs_in_the_cache(recipe, path, values):
    def programs(value):
        with driven(tiny(None, recipe, {path: value})) as driver:
            learner = driver.learner
        numbers, skeleton = split_numbers(learner.step)
        learn = jax.jit(lambda numbers, state: skeleton.fill(numbers).learn(state, 1))
        return learn.lower(numbers, learner.state).as_text(), numbers.tolist()

    (first, numbers), (second, other_numbers) = map(programs, values)
    assert first == second
    assert numbers != other_numbers
