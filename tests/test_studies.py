"""The sweep files of the papers' Atari studies."""

import re
from pathlib import Path

import pytest

import distjax
from distjax.sweeps.file import read_sweep
from distjax.sweeps.tasks import entries

EXPERIMENTS = Path(__file__).parents[1] / "experiments"
STUDIES = sorted(EXPERIMENTS.glob("studies/*.toml"))
ALWAYS_TRAINED = "qr-dqn-kappa"
TINY = {
    "env": "Pong",
    "seeds": 1,
    "frames": 160,
    "environment.count": 4,
    "environment.backend": "ale",
    "environment.max_steps": 8,
    "network.torso": "patches",
    "network.hidden": 8,
    "replay.capacity": 100,
    "replay.warmup": 20,
    "replay.batch": 4,
    "eval.final_episodes": 1,
}
each_study = pytest.mark.parametrize("study", STUDIES, ids=lambda path: path.stem)


@each_study
def test_its_settings_are_valid_and_its_cost_is_stated(study, tmp_path):
    sweep = read_sweep(study, {})
    assert len(entries(read_sweep(study, TINY), tmp_path)) == len(sweep.variants)
    sizes = len(sweep.variants), len(sweep.games), len(sweep.seeds)
    readme = (EXPERIMENTS / "README.md").read_text(encoding="utf-8")
    (row,) = re.findall(rf"^\| `{study.stem}`.*", readme, re.MULTILINE)
    frames = sizes[0] * sizes[1] * sizes[2] * 0.2
    assert "| {} × {} × {} | {:.0f}B |".format(*sizes, frames) in row


@each_study
@pytest.mark.slow
def test_it_goes_through_sweep_and_report(study, tmp_path, request):
    if study.stem != ALWAYS_TRAINED and not request.config.getoption("--studies"):
        pytest.skip("each variant compiles in a process of its own: pass --studies")
    runs = distjax.sweep(study, tmp_path / "runs", TINY)
    assert all(run.metrics()[-1]["loss"] is not None for run in runs)
    summary = distjax.report(tmp_path / "runs", tmp_path / "report")
    assert summary["final"].keys() == {variant.name for variant in read_sweep(study, {}).variants}
    assert (tmp_path / "report/index.html").exists()
