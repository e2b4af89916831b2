import importlib
import os
import subprocess
import sys

import pytest

from distjax.config.settings import EnvironmentSettings
from distjax.envs import describe

SOURCE = """
import argparse, collections, dataclasses, functools, logging, pathlib
import gymnasium, numpy as np, scipy.stats

@dataclasses.dataclass(slots=True, frozen=True)
class Item:
    price: int

class Node: ...

ARGS = argparse.Namespace(price=10, seed=100)
CONFIG = {"tax": 11, "frames": 101}
DEMAND, QUEUE, STOCK = scipy.stats.poisson(12), collections.deque([13]), {Item(14), Item(0)}
COST, PAY = collections.defaultdict(lambda: 15), np.vectorize(lambda x: 16 * x)
DATA, NAMES = pathlib.Path(__file__).parent / "17.csv", {"a", "b", "c", "d"}
CHAIN = last = Node()
for _ in range(3):
    last.next = last = Node()

def build():
    class Inner(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(2)

        def __init__(self, item, log): ...

        def reset(self, **_):
            return 0, {}

        def step(self, action):
            from .rewards import pay
            _ = ARGS.price, CONFIG["tax"], DEMAND, QUEUE, STOCK, COST, PAY, DATA, NAMES, CHAIN
            return 0, pay() + 18, False, False, {}

    return Inner

gymnasium.register("Inner-v0", build(), kwargs={"item": Item(19), "log": logging.getLogger()})
gymnasium.register("Outer-v0", lambda: gymnasium.Wrapper(gymnasium.make("Inner-v0")))
"""


def write(folder, old="", new=""):
    (folder / "shed").mkdir(parents=True)
    (folder / "shed/__init__.py").write_text(SOURCE.replace(old, new))
    (folder / "shed/rewards.py").write_text("def pay(): return 20".replace(old, new))
    return folder


@pytest.fixture
def fingerprint(tmp_path, monkeypatch, register):
    """Of the source with one replacement, in a folder of its own."""

    def fingerprint(old="", new=""):
        monkeypatch.syspath_prepend(write(tmp_path / str(len(sys.path)), old, new))
        for module in ("shed", "shed.rewards"):
            sys.modules.pop(module, None)
        importlib.invalidate_caches()
        return describe("shed:Outer-v0", EnvironmentSettings()).fingerprint

    return fingerprint


pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")


@pytest.mark.parametrize("number", range(10, 21))
def test_each_value_that_the_environment_reaches_counts(fingerprint, number):
    assert fingerprint() != fingerprint(str(number), "99")


def test_the_end_of_a_chain_too_deep_for_recursion_counts(fingerprint):
    assert fingerprint("range(3)", "range(2000)") != fingerprint("range(3)", "range(2001)")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("seed=100", "seed=7"),
        ('"frames": 101', '"frames": 7'),
        ("def build():", "# A comment.\ndef build():"),
        ("action):\n", 'action):\n            """Sells."""\n'),
    ],
)
def test_what_it_does_not_reach_does_not(fingerprint, old, new):
    assert old in SOURCE
    assert fingerprint() == fingerprint(old, new)


def test_another_process_agrees(fingerprint, tmp_path):
    code = (
        "from distjax.envs import *; from distjax.config.settings import EnvironmentSettings as E\n"
    )
    code += "print(describe('shed:Outer-v0', E()).fingerprint)"
    folder, environment = write(tmp_path / "moved"), os.environ | {"PYTHONHASHSEED": "1"}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=environment)
    assert output.decode().strip() == fingerprint()
