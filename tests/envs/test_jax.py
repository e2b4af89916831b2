"""JAX environments: the suites' adapters, users' own, and what is refused."""

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import distjax
from distjax.envs import open_stream
from distjax.envs.gym.observations import Encoder
from distjax.envs.jax.observations import frame_of
from distjax.envs.jax.registry import open_world
from distjax.training.plan import resolve
from tests.jax_toys import Doors, Walk, make_walk

pytestmark = pytest.mark.filterwarnings("ignore:scatter inputs")  # gymnax's own


def resolved(env, **environment):
    return resolve(distjax.configure("dqn", env=env, environment=environment))


def played(env, actions, **environment):
    config = resolved(env, **environment).config
    with open_stream(config.env, config.environment, [1]) as stream:
        steps = [stream.reset()]
        for action in actions:
            stream.send([action])
            steps.append(stream.recv())
    return jax.tree.map(lambda *x: np.concatenate(x), *steps)


def test_an_ending_a_time_limit_and_the_first_steps_between_them():
    steps = played(Walk(0), [2, 2, 0] + [1] * 5 + [0, 2])
    assert steps.first.nonzero()[0].tolist() == [0, 3, 10]
    assert (steps.terminated.nonzero()[0], steps.truncated.nonzero()[0]) == ([2], [9])
    assert steps.frame[:, 0].tolist() == steps.reward.tolist() == [0, 1, 2, 0, 0, 0, 0, 0, 0, -1, 0]


def test_gymnaxs_time_limit_is_a_truncation_unless_the_pole_falls_then():
    env = "gymnax::CartPole-v1"
    falls = int(played(env, [1] * 15).terminated.argmax())
    for limit, ending in (falls - 1, "truncated"), (falls, "terminated"):
        steps = played(env, [1] * limit, max_steps=limit)
        assert getattr(steps, ending)[-1] and not (steps.terminated & steps.truncated).any()
        assert steps.frame[-1, 1] > 1  # the last observation, and not the next episode's first


def test_gymnaxs_parameters_and_arguments_both_come_from_kwargs():
    assert resolved("GYMNAX::cartpole-v1").config.env == "gymnax::CartPole-v1"
    steps = played("gymnax::CartPole-v1", [1] * 4, kwargs="force_mag=0.0, max_steps_in_episode=4")
    assert steps.truncated[-1] and abs(steps.frame[-1, 1]) < 0.1
    spec = resolved("gymnax::Breakout-MinAtar", kwargs="use_minimal_action_set=False").spec
    assert (spec.kind, spec.shape, spec.num_actions) == ("image", (10, 10, 4), 6)
    assert resolved(gymnax.make("CartPole-v1")[0]).config.environment.max_steps == 500


@pytest.mark.slow
def test_jumanji_has_masks_and_its_time_limit_is_a_truncation():
    env, kwargs = "jumanji::Snake-v1", "time_limit=4, num_rows=5, num_cols=5"
    config, spec, _ = resolved(env, kwargs=kwargs)
    assert spec.masked and [part.kind for part in spec.parts] == ["image", "vector"]
    with open_stream(env, config.environment, range(16)) as stream:
        step = stream.reset()
        assert not step.frame[:, -4:].all()
        for _ in range(4):
            stream.send(step.frame[:, -4:].argmax(axis=-1))
            step = stream.recv()
    assert step.truncated.all()
    assert played(env, [0] * 6, kwargs=kwargs.replace("=4", "=9")).terminated.any()


def test_a_frame_is_the_one_that_a_policy_makes_of_the_same_observation():
    config = resolved(Doors).config
    world = open_world(config.env, config.environment)
    _, observation = jax.device_get(Doors().reset(jax.random.PRNGKey(0)))
    on_host = Encoder(world.space, world.spec).batch([observation], [observation["action_mask"]])
    np.testing.assert_array_equal(frame_of(observation, world.space, world.spec), on_host[0])


def test_the_fingerprint_follows_what_it_computes_however_it_is_given():
    def fingerprint(env, **environment):
        return resolved(env, **environment).description.fingerprint

    same = fingerprint(Walk), fingerprint(Walk()), fingerprint("tests.jax_toys:Walk")
    assert {*same, fingerprint(make_walk, backend="jax")} == {same[0]}
    assert fingerprint(Walk, kwargs="noise=0.5") == fingerprint(Walk(0.5)) != same[0]


def walk_with(**members):
    return type("Odd", (Walk,), members)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("gymnax::CartPol-v1", "did you mean CartPole-v1"),
        ("gymnax::Pendulum-v1", "continuous actions"),
        ("gymnx::CartPole-v1", "did you mean gymnax"),
        (make_walk, "add --environment.backend jax"),
        (walk_with(reset=lambda *_: jnp.zeros(2)), r"must return \(state, observation\)"),
        (walk_with(step=lambda _, state, *x: (state, jnp.zeros(2), 0)), "reward, terminated"),
        (walk_with(step=lambda _, state, *x: (state, 0, jnp.zeros(2), False)), "one reward"),
        (walk_with(step=lambda *_: ({}, jnp.zeros(2), 0, False)), "keep the form of the state"),
        (walk_with(step=lambda _, state, *x: (state, 0.0, 0, False)), "keep the form of the obs"),
        (walk_with(step=lambda _, state, action, key: int(action)), "fails as a JAX environment"),
        (walk_with(observation_space=Doors.observation_space), "shapes of its observations"),
    ],
)
def test_refusals(env, message):
    with pytest.raises(distjax.ConfigError, match=message):
        resolved(env)
