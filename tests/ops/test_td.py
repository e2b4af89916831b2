import jax
import numpy as np
import pytest
import rlax
from numpy.testing import assert_allclose

from distjax.ops.td import Step, categorical_td_loss, q_learning_loss, quantile_td_loss, take_action

pytestmark = pytest.mark.usefixtures("quick_compilation")

BATCH, ACTIONS, N, M = 6, 3, 5, 7
rng = np.random.default_rng(0)
STEP = Step(
    rng.integers(ACTIONS, size=BATCH), rng.normal(size=BATCH), np.resize([0.9, 0.5, 0], BATCH)
)
SUPPORT, TAUS = np.linspace(-2, 2, N), (np.arange(N) + 0.5) / N


def rlax_q(online, step, target, selector):
    selector = target if selector is None else selector
    return rlax.huber_loss(rlax.double_q_learning(online, *step, target, selector))


def rlax_categorical(online, step, target, selector):
    if selector is None:
        return rlax.categorical_q_learning(SUPPORT, online, *step, SUPPORT, target)
    return rlax.categorical_double_q_learning(SUPPORT, online, *step, SUPPORT, target, selector)


def rlax_quantile(online, step, target, selector):
    selector = target.T if selector is None else selector[None]
    return rlax.quantile_q_learning(online.T, TAUS, *step, selector, target.T, 1.0)


def our_categorical(online, step, target, selector):
    return categorical_td_loss(online, step, target, SUPPORT, selector=selector)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize(
    ("ours", "theirs", "online_atoms", "target_atoms"),
    [
        (q_learning_loss, rlax_q, (), ()),
        (our_categorical, rlax_categorical, (N,), (N,)),
        (quantile_td_loss, rlax_quantile, (N,), (M,)),
    ],
)
def test_losses_agree_with_rlax_and_spare_the_target(
    ours, theirs, online_atoms, target_atoms, double
):
    rng = np.random.default_rng(1)
    online, target = (rng.normal(size=(BATCH, ACTIONS, *x)) for x in (online_atoms, target_atoms))
    selector = rng.normal(size=(BATCH, ACTIONS)) if double else None

    def total(online, target, reward, discount):
        losses = ours(online, Step(STEP.action, reward, discount), target, selector=selector)
        return losses.sum(), losses

    gradients, losses = jax.jit(jax.grad(total, range(4), has_aux=True))(online, target, *STEP[1:])
    expected = jax.jit(jax.vmap(jax.value_and_grad(theirs)))(online, STEP, target, selector)
    assert_allclose(losses, expected[0], rtol=1e-5)
    assert_allclose(gradients[0], expected[1], atol=1e-6)
    assert not any(np.any(gradient) for gradient in gradients[1:])


def test_one_greedy_action_serves_every_quantile():
    loss = jax.jit(lambda x: quantile_td_loss(x, Step(0, 1, 0.5), [[0, 10], [4, 4]], kappa=0))
    # Half the mean distance to the target [1, 6]; a maximum by quantile would make it [3, 6].
    assert loss(np.zeros((2, 1))) == 1.75


def test_an_action_that_does_not_exist():
    assert np.isnan(take_action(np.ones((2, 3, 1)), [-1, 3])).all()
    with pytest.raises(ValueError, match="actions must"):
        take_action(np.ones((3, 1)), 1.0)
