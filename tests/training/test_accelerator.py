"""What only an accelerator would run, run here on the CPU."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import distjax
from benchmarks import h100, hlo
from distjax.ops.kernels.compiler import _if_known, compiler_options
from distjax.runtime import memory, placement
from distjax.training.learner import Learner
from distjax.training.plan import resolve
from distjax.training.steps.base import LoopStep
from tests.helpers import assert_trees_close, assert_trees_equal, driven, random_batch, small, tiny


@pytest.fixture
def as_accelerator(monkeypatch):
    """Calling this makes every choice between platforms go the accelerator's way."""
    taken = set()

    def default_branch(*arguments, default, cpu):
        taken.add(default)
        return default(*arguments)

    def switch():
        monkeypatch.setattr(jax.lax, "platform_dependent", default_branch)
        jax.clear_caches()
        return taken

    yield switch
    jax.clear_caches()


@pytest.mark.parametrize("recipe", ["rainbow", "nc-qr-dqn", "iqn", "quick"])
@pytest.mark.slow
def test_an_accelerators_branches_learn_what_the_cpus_do(recipe, as_accelerator):
    settings = {"environment.count": 8, "network.hidden": 64, "replay.capacity": 400}
    settings |= {"replay.warmup": 64, "replay.batch": 8, "optimizer.kind": optax.sgd(1e-3)}

    def change_of_weights():
        with driven(distjax.configure(recipe, settings, env="Pong")) as driver:
            before = driver.learner.weights(0)
            while driver.updates < 2:
                driver.advance()
        return optax.tree.sub(driver.learner.weights(0), before)

    expected, taken = change_of_weights(), as_accelerator()
    error = optax.tree.norm(optax.tree.sub(change_of_weights(), expected))
    assert len(taken) >= 3
    assert error < 1e-2 * optax.tree.norm(expected)


def test_an_accelerator_drops_an_update_that_is_not_finite(as_accelerator):
    as_accelerator()
    config, spec, _ = resolve(small(None))
    agent, key = distjax.make_agent(config, spec), jax.random.PRNGKey(0)
    batch, update = random_batch(spec, 4), jax.jit(agent.update)
    state, info = update(jax.jit(agent.init)(key), batch, key)
    assert info.finite
    assert optax.tree.get(state.optimizer_state, "mu")["action_output"]["bias"].any()
    kept, info = update(state, batch._replace(reward=jnp.full(4, jnp.nan)), key)
    assert not info.finite
    assert_trees_equal(kept, state)


class Card:
    """A CPU device that says that it is a GPU with this much memory."""

    platform, device_kind = "gpu", "card"

    def __init__(self, free):
        self.free = free

    def memory_stats(self):
        return {"bytes_limit": self.free + 1000, "bytes_in_use": 1000}


@pytest.mark.slow
def test_a_card_vmaps_as_many_seeds_as_its_memory_holds(tmp_path, monkeypatch, capsys):
    learner, first_device = Learner(*resolve(small(None))[:2]), jax.local_devices()[:1]
    card = Card(2.5 * memory.memory_budget(learner, learner.compile_ahead().values()).needed)
    alone = distjax.train(small(tmp_path / "alone"))
    monkeypatch.setattr(placement.OneDevice, "local_devices", [card])
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", lambda: first_device)
    runs = distjax.train(small(tmp_path / "five", seeds=5))
    assert re.search("[234] of 5 seeds at a time", capsys.readouterr().out)
    assert_trees_close(distjax.load(runs[0]).params, distjax.load(alone).params, atol=1e-4)


def test_only_options_that_the_compiler_knows_are_passed():
    assert _if_known("xla_gpu_no_such_option", True) == {}
    assert _if_known("xla_gpu_deterministic_ops", True) == {"xla_gpu_deterministic_ops": True}
    assert jax.jit(lambda x: x + 1, compiler_options=compiler_options("gpu"))(1) == 2


def test_the_updates_are_queued_before_the_actions_are_awaited(monkeypatch):
    with driven(tiny(settings={"replay.warmup": 0, "target.period": 4}), 1) as driver:
        calls, run, download = [], Learner.run, placement.OneDevice.download
        monkeypatch.setattr(Learner, "run", lambda *x, **k: calls.append(x[1]) or run(*x, **k))
        monkeypatch.setattr(
            placement.OneDevice, "download", lambda *x: calls.append(download) or download(*x)
        )
        driver.advance()
    assert calls == [LoopStep.act, LoopStep.learn, LoopStep.sync_target, download]


PROGRAM = """
%body (p: (s32[], u8[8,128])) -> (s32[], u8[8,128]) {
  %p = (s32[], u8[8,128]{1,0}) parameter(0)
  %ring = u8[8,128]{1,0} get-tuple-element(%p), index=1
  %sum = f32[4]{0} fusion(%ring), kind=kLoop, calls=%fused
  STEP
}

ENTRY %main (a: (s32[], u8[8,128])) -> (s32[], u8[8,128]) {
  %a = (s32[], u8[8,128]{1,0}) parameter(0)
  ROOT %loop = (s32[], u8[8,128]{1,0}) while(%a), body=%body, backend_config=TRIPS
}
"""
FOUR = '{"known_trip_count":{"n":"4"}}'


@pytest.mark.parametrize(
    ("step", "trips", "faults"),
    [
        ("%x = f32[4]{0} all-reduce-start(%sum), to_apply=%add", FOUR, []),
        ("%x = u8[8,128]{1,0} copy(%ring)", FOUR, ["copies the ring"]),
        ("%x = u8[2,128]{1,0} all-gather-start(%ring)", FOUR, ["moves frames between devices"]),
        ("%x = f32[4]{0} conditional(%sum)", FOUR, ["asks the host"]),
        ("", "{}", ["asks the host"]),
    ],
)
def test_the_check_of_a_gpus_program_finds_each_fault(step, trips, faults):
    found = hlo.launches(PROGRAM.replace("STEP", step).replace("TRIPS", trips))
    assert h100.faults(found, temporary_bytes=16, ring=hlo.Array("u8", 1024)) == faults
    if not faults:
        assert sum(launch.times for launch in found) == 8
        assert h100.bytes_moved(found, indexed={1024}) == 4 * 3 * np.float32(range(4)).nbytes
