import doctest
import re
from pathlib import Path

import pytest

import distjax
from distjax.config import build
from distjax.config.values import SETTINGS, flag
from distjax.sweeps.file import read_sweep

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def example(page):
    trains = any("distjax.train(" in block for block in blocks(page, "python"))
    return pytest.param(page, id=page.name, marks=[pytest.mark.slow] * trains)


@pytest.mark.parametrize("page", [example(page) for page in PAGES if blocks(page, "python")])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")  # which is on even offline
    exec("\n".join(blocks(page, "python")), {"__name__": "__main__"})


def test_the_sweep_file_is_what_its_page_says(tmp_path):
    (tmp_path / "study.toml").write_text("\n".join(blocks(ROOT / "docs/sweeps.md", "toml")))
    sweep = read_sweep(tmp_path / "study.toml", {})
    assert (len(sweep.variants), len(sweep.games), sweep.seeds) == (6, 5, [0, 1, 2])
    assert sweep.slurm["time"] == 720


def test_every_dotted_flag_exists_and_every_recipe_has_its_row():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert set(re.findall(r"--[a-z]+\.[a-z][a-z-]*", text)) <= set(map(flag, SETTINGS))
    agents = (ROOT / "docs/agents.md").read_text(encoding="utf-8")
    assert [name for name in distjax.RECIPES if f"`{name}`" not in agents] == []


def test_the_example_of_configure():
    assert doctest.testmod(build) == (0, 3)


@pytest.mark.slow
def test_the_documented_idea_is_swept_and_reported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs/extending.md"
    parts = [block for block in blocks(page, "python") if block.startswith("# mine.py")]
    assert [len(part.splitlines()) < 20 for part in parts] == [True, True]
    Path("mine.py").write_text("\n".join(parts))
    Path("idea.toml").write_text(*blocks(page, "toml"))
    short = {"frames": 400, "seeds": 1, "replay.warmup": 100, "eval.final_episodes": 2}
    distjax.sweep("idea.toml", "runs", short)
    agents = list(distjax.report(["runs"], out=None)["raw"]["final"])
    assert len(agents) == 3
    assert "qr-dqn objective.terms=mine:Spread(weight=0.3)" in agents
