"""The head that docs/extending.md gives as an example learns the distribution of theory."""

import flax.linen as nn
import jax.numpy as jnp
import pytest

import distjax
from tests.agents.test_distributions import KNOWN, TOLERANCE, worst_distance
from tests.test_docs import ROOT, blocks


@pytest.mark.slow
def test_it_bootstraps_without_shrinking_the_distribution(tmp_path):
    (example,) = (x for x in blocks(ROOT / "docs/extending.md", "python") if "(distjax.Head)" in x)
    names = {"__name__": "__main__", "distjax": distjax, "jnp": jnp, "nn": nn}
    exec(example, names)
    head = {"head.kind": names["config"].head.kind}
    run = distjax.train(distjax.configure("dqn", KNOWN | head, out=tmp_path), quiet=True)
    assert worst_distance(distjax.load(run, head).distribution([0, 1, 2, 3])) < TOLERANCE
