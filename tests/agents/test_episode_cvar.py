"""`episode-cvar` against a problem that is solved exactly, and what `eval` says of a tail."""

import functools
import itertools

import numpy as np
import pytest

import distjax
from distjax.training.evaluation.calibration import Trace, calibrate
from distjax.training.evaluation.evaluator import Evaluation
from tests.own_envs import Casino

ETA = 0.25
OUTCOMES = [[(Casino.SURE, 1.0)], [(Casino.WIN, Casino.CHANCE), (Casino.LOSS, 1 - Casino.CHANCE)]]


def cvar(outcomes):
    values, chances = np.transpose(outcomes)
    return float(distjax.Risk("cvar", ETA).value(distjax.Distribution(values, chances)))


def exact_returns(act, round_=0, earned=0.0, chance=1.0):
    """Of a policy that sees the round and what has been earned."""
    if round_ == Casino.ROUNDS:
        return [(earned, chance)]
    branches = OUTCOMES[act(round_, earned)]
    return [x for r, p in branches for x in exact_returns(act, round_ + 1, earned + r, chance * p)]


def best_cvar():
    @functools.cache
    def shortfall(round_, threshold):
        if round_ == Casino.ROUNDS:
            return max(threshold, 0)
        return min(sum(p * shortfall(round_ + 1, threshold - r) for r, p in x) for x in OUTCOMES)

    totals = {
        sum(x)
        for x in itertools.product([Casino.SURE, Casino.WIN, Casino.LOSS], repeat=Casino.ROUNDS)
    }
    return max(b - shortfall(0, b) / ETA for b in totals)


def per_step_rule():
    """Each round, the action whose return has the best CVaR, given the rounds after it."""
    plan = {}
    for round_ in reversed(range(Casino.ROUNDS)):
        after = functools.partial(exact_returns, round_=round_)
        plan[round_] = max((0, 1), key=lambda a: cvar(after(lambda r, _: plan.get(r, a))))
    return lambda round_, _: plan[round_]


def test_the_other_two_rules_are_far_from_the_optimum():
    assert cvar(exact_returns(lambda *_: 1)) < 0.8 * best_cvar()
    assert cvar(exact_returns(per_step_rule())) < 0.8 * best_cvar()


@pytest.mark.slow
def test_it_comes_within_a_twentieth_of_the_optimum_and_is_calibrated(tmp_path):
    settings = {"policy.risk": f"episode-cvar:{ETA}", "target.gamma": 1, "eval.period": 0}
    config = distjax.configure(
        "quick", settings, env=Casino, out=tmp_path, frames="96k", network={"hidden": 64}
    )
    policy = distjax.load(distjax.train(config, quiet=True), env=Casino)
    first = policy.first_threshold([0])

    def act(round_, earned):
        return policy.act([round_], threshold=policy.next_threshold(first, earned)).item()

    exact = cvar(exact_returns(functools.cache(act)))
    assert exact > 0.95 * best_cvar()
    played = policy.evaluate(4000, calibrate=True)
    assert played.tail(ETA) == pytest.approx(exact, abs=0.5)
    assert played.calibration.predicted_mean == pytest.approx(
        played.calibration.return_mean, rel=0.1
    )
    with pytest.raises(ValueError, match="pass threshold="):
        policy.act([0])
    assert distjax.load(tmp_path, {"policy.risk": "neutral"}).act(range(Casino.ROUNDS)).all()


def test_the_tail_counts_a_part_of_its_last_episode():
    result = Evaluation([9, 1, 4, 2], [1] * 4, 0, 0)
    assert [result.tail(share) for share in (0.1, 0.5, 0.625, 1)] == [1, 1.5, 2, 4]


def test_calibration_discounts_and_leaves_out_what_a_truncation_hides():
    row = np.float32([0, 1, 2, 3, 4, 2])
    ended = Trace([row] * 2, [1.0, 3.0], [False, True])  # returns 2.5 and 3
    cut = Trace([row] * 5, [1.0] * 5, [False] * 5)  # only its first return, 2, is nearly all seen
    found = calibrate([ended, cut], gamma=0.5)
    assert (found.steps, found.return_mean, found.predicted_mean) == (3, 2.5, 2)
    assert found.below == [0, 0, 1 / 3, 1, 1]
    assert calibrate([cut], gamma=0.99) is None
