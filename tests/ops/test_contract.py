"""What every pure function promises: batches, transformations, annotations and refusals."""

import doctest
import importlib
import inspect
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from beartype import beartype
from jax.flatten_util import ravel_pytree
from jaxtyping import jaxtyped
from numpy.testing import assert_allclose

from distjax.ops import (
    categorical,
    distances,
    huber,
    munchausen,
    quantile,
    returns,
    tabular,
    td,
)
from distjax.ops.distribution import Distribution
from distjax.ops.risk import Risk

pytestmark = pytest.mark.usefixtures("quick_compilation")

BATCH, A, N, M, S = (2, 6), 3, 4, 5, 7
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=BATCH + shape)


def simplex(*shape):
    return rng.dirichlet(np.full(shape[-1], 3), BATCH + shape[:-1])


def index(n, *shape):
    return rng.integers(n, size=BATCH + shape)


class Case:
    """A call: `batched` has the batch axes, `shared` lacks them, `fixed` is static."""

    def __init__(self, function, batched, shared=None, moving=None, **fixed):
        self.function, self.batched, self.shared = function, batched, shared or {}
        self.moving, self.fixed = moving or {*self.batched, *self.shared}, fixed

    def __call__(self, batched, shared):
        return self.function(**batched, **shared, **self.fixed)


def stopping(function, online, target, **shared):
    """A TD loss, whose derivatives by anything but the online outputs are meant to be zero."""
    step = td.Step(index(A), normal(), normal() ** 2)
    return Case(function, {**online, "step": step, **target}, shared, moving=set(online))


SUPPORT = np.array([-1.5, -1, 0.3, 1.6])
PAIR = {"x": normal(N), "y": normal(M), "x_weights": simplex(N), "y_weights": simplex(M)}
VISIT = tabular.TabularStep(index(S), normal(), normal() ** 2, index(S))
MDP = tabular.TabularMDP(simplex(S, A, 2), normal(S, A, 2), normal(S, A, 2), index(S, S, A, 2))
CASES = {
    "projection": Case(
        categorical.categorical_projection,
        {"atoms": normal(M), "probs": simplex(M)},
        {"support": SUPPORT},
    ),
    "kl": Case(categorical.categorical_kl, {"logits": normal(N), "target_probs": simplex(N)}),
    "quantile loss": Case(
        huber.quantile_huber_loss,
        {"quantiles": normal(N), "taus": simplex(N), "targets": normal(M)},
        {"kappa": np.array(0.8)},
    ),
    "weighted quantile loss": Case(
        huber.quantile_huber_loss,
        {"quantiles": normal(N), "targets": normal(M), "target_weights": 3 * simplex(M)},
        taus=[0.1, 0.3, 0.6, 0.8],
    ),
    "non-crossing": Case(
        quantile.non_crossing_quantiles,
        {"logits": normal(N), "scale": normal(), "offset": normal()},
    ),
    "variance": Case(
        quantile.left_truncated_variance, {"quantiles": normal(M), "weights": simplex(M)}
    ),
    "schedule": Case(quantile.dltv_schedule, {"c": normal(), "t": 3 + normal() ** 2}),
    "n-step": Case(
        returns.n_step_return,
        {"rewards": normal(N), "terminated": index(5, N) == 0, "truncated": index(5, N) == 0},
        {"gamma": np.array(0.9)},
    ),
    "λ-return": Case(
        returns.lambda_return,
        {
            "rewards": normal(N),
            "discounts": simplex(N),
            "next_values": normal(N),
            "truncated": index(5, N) == 0,
        },
        {"lam": np.array(0.7)},
    ),
    "wasserstein": Case(distances.wasserstein, PAIR, p=2.0),
    "cramer": Case(distances.cramer, PAIR),
    "quantile projection": Case(
        distances.quantile_projection, {"x": normal(M), "weights": simplex(M)}, n=N
    ),
    "risk": Case(Risk("cpw", 0.71).value, {"distribution": Distribution(normal(N), simplex(N))}),
    "operator": Case(
        tabular.bellman_operator,
        {
            "returns": Distribution(normal(S, A, N), simplex(S, A, N)),
            "mdp": MDP,
            "policy": simplex(S, A),
        },
    ),
    "categorical update": Case(
        tabular.categorical_td_update,
        {"table": simplex(S, N), "step": VISIT},
        {"support": SUPPORT, "step_size": np.array(0.1)},
    ),
    "quantile update": Case(
        tabular.quantile_td_update,
        {"table": normal(S, N), "step": VISIT},
        {"step_size": np.array(0.1)},
    ),
    "q-learning": stopping(
        td.q_learning_loss, {"q_values": normal(A)}, {"next_q_values": normal(A)}
    ),
    "categorical td": stopping(
        td.categorical_td_loss,
        {"logits": normal(A, N)},
        {"next_logits": normal(A, N)},
        support=SUPPORT,
    ),
    "quantile td": stopping(
        td.quantile_td_loss, {"quantiles": normal(A, N)}, {"next_quantiles": normal(A, M)}
    ),
}
# Their derivatives are tested as parts of the cases above, or they have none.
PARTS = {
    "cross-entropy": Case(categorical.categorical_loss, CASES["kl"].batched),
    "huber": Case(huber.huber_loss, {"error": normal()}, {"kappa": np.array(0.8)}),
    "take": Case(td.take_action, {"values": normal(A, N), "actions": index(A)}),
    "target": Case(
        td.bellman_target,
        {"reward": normal(), "next_distribution": Distribution(normal(N), simplex(N))},
        discount=0.9,
    ),
    "munchausen": Case(
        munchausen.munchausen_target,
        {
            "q_values": normal(A),
            "step": td.Step(index(A), normal(), normal()),
            "next_distribution": Distribution(normal(A, N), simplex(A, N)),
        },
    ),
    "crossing": Case(quantile.crossing_rate, {"quantiles": normal(N)}),
    "distort": Case(Risk("norm", 3).distort, {"taus": simplex(N)}),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@pytest.fixture(autouse=True)
def strict_rank_promotion():
    with jax.numpy_rank_promotion("raise"):
        yield


@each_case
def test_vmap_and_two_derivatives_match_the_batched_call(case):
    moving = case.moving

    def along_a_line(t, call=case):
        def fresh(x):  # JAX remembers the precision that it gave a NumPy array
            return jnp.asarray(x.copy())

        def move(x):
            return fresh(x) + t * rng.normal(size=x.shape) if x.dtype.kind == "f" else fresh(x)

        rng = np.random.default_rng(2)
        batched, shared = (
            {k: jax.tree.map(move if k in moving else fresh, v) for k, v in arguments.items()}
            for arguments in (case.batched, case.shared)
        )
        outputs = ravel_pytree(call(batched, shared))[0]
        return jnp.sum(outputs * rng.normal(size=outputs.shape))

    def everything(t):
        derivatives = jax.jvp(jax.value_and_grad(along_a_line), (t,), (jnp.ones(()),))
        return derivatives, along_a_line(t, jax.vmap(jax.vmap(case, (0, None)), (0, None)))

    h = 1e-6
    with jax.enable_x64():
        results = jax.jit(jax.vmap(everything))(np.array([-h, 0, h]))
    ((value, reverse), (forward, second)), mapped = jax.tree.map(np.asarray, results)
    assert_allclose(mapped, value, rtol=1e-10)
    assert_allclose([reverse[1], forward[1]], (value[2] - value[0]) / (2 * h), rtol=1e-5)
    assert_allclose(second[1], (reverse[2] - reverse[0]) / (2 * h), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("case", (CASES | PARTS).values(), ids=CASES | PARTS)
def test_annotations_hold_and_accelerators_lower(case):
    checked = partial(jaxtyped(typechecker=beartype)(case.function), **case.fixed)
    exported = jax.export.export(jax.jit(checked), platforms=["cuda", "tpu"])
    assert "complex" not in exported(**case.batched, **case.shared).mlir_module()  # CPU kernel


@each_case
def test_lists_are_taken_and_a_stray_axis_is_refused_by_name(case):
    def shapes(batched):
        return jax.eval_shape(lambda: case(batched, case.shared))

    assert shapes(jax.tree.map(np.ndarray.tolist, case.batched)) == shapes(case.batched)
    for name, value in case.batched.items():
        if isinstance(value, tuple):
            field = value._fields[1]
            wrong = {name: value._replace(**{field: value[1][None]})}
        else:
            field, wrong = name, {name: value[None]}
        with pytest.raises(ValueError, match=rf"got .*\b{field} \[1, "):
            shapes({**case.batched, **wrong})


def test_half_precision_is_widened_and_float32_stays_under_x64():
    def dtype_of(dtype):
        x = jax.ShapeDtypeStruct((N,), dtype)
        return jax.eval_shape(huber.quantile_huber_loss, x, x, x).dtype

    assert dtype_of(jnp.bfloat16) == dtype_of(jnp.int32) == jnp.float32
    with jax.enable_x64():
        assert (dtype_of(jnp.float32), dtype_of(jnp.float64)) == (jnp.float32, jnp.float64)


@pytest.mark.parametrize(
    "name",
    [
        "categorical",
        "distances",
        "distribution",
        "huber",
        "munchausen",
        "quantile",
        "returns",
        "risk",
        "kernels.norm",
        "tabular",
        "td",
    ],
)
def test_each_public_function_has_an_example_that_runs(name):
    module = importlib.import_module(f"distjax.ops.{name}")
    for function in vars(module).values():
        if inspect.isfunction(function) and function.__module__ == module.__name__:
            assert function.__name__.startswith("_") or ">>>" in function.__doc__, function
    assert doctest.testmod(module).failed == 0
