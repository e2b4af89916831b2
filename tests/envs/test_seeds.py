import pytest

from distjax.envs import env_seeds


def test_runs_purposes_and_launches_share_no_seed():
    lists = [
        env_seeds(seed, purpose, index, 64)
        for seed in (0, 1, 2**31 - 1)
        for purpose in ("train", "eval")
        for index in (0, 1)
    ]
    assert len(set().union(*lists)) == 12 * 64


def test_seeds_stay_distinct_where_random_draws_would_collide():
    seeds = env_seeds(0, "train", 0, 100_000) + env_seeds(0, "eval", 0, 100_000)
    assert len(set(seeds)) == 200_000
    assert min(seeds) >= 1 and max(seeds) < 2**31 - 1


def test_a_longer_list_starts_with_the_shorter():
    assert env_seeds(3, "eval", 2, 30)[:10] == env_seeds(3, "eval", 2, 10)


def test_an_unknown_purpose():
    with pytest.raises(ValueError, match="purpose"):
        env_seeds(0, "test", 0, 1)
