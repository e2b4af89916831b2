import importlib
import re
import shutil
import sys
from pathlib import Path

import pytest

import distjax
from experiments import curves, exploration, tasks


@pytest.mark.parametrize(
    ("study", "budget", "finding"),
    [
        ("windy_gridworld", "--episodes=20", "Value of the start: exact 0.777"),
        ("crossing", "--frames=400", "nc-qr-dqn 0 ± 0: qr-dqn is higher"),
    ],
)
@pytest.mark.slow
def test_a_study_ends_in_findings_and_a_figure(
    study, budget, finding, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(sys, "argv", [study, budget, "--seeds=2", f"--out={tmp_path}"])
    importlib.import_module(f"experiments.{study}").main()
    assert finding in capsys.readouterr().out
    assert (tmp_path / f"{study}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_dltvs_bonus_finds_a_reward_that_the_same_agent_misses_without_it(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(tasks.Lock, "LENGTH", 7)
    monkeypatch.setitem(exploration.AGENTS, "no bonus", ("qr-dqn-dltv", {"policy.dltv": 1e-9}))
    monkeypatch.setattr(sys, "argv", ["", "--frames=2400", "--seeds=6", f"--out={tmp_path}"])
    exploration.main()
    found = dict(re.findall(r"^(.+): (\d) seeds found", capsys.readouterr().out, re.MULTILINE))
    assert found.keys() == exploration.AGENTS.keys()
    assert int(found["DLTV"]) >= int(found["no bonus"]) + 3
    assert (tmp_path / "exploration.png").read_bytes().startswith(b"\x89PNG")


def test_the_kept_scores_are_drawn_and_reported(tmp_path):
    shutil.copytree(
        curves.FOLDER, tmp_path, ignore=shutil.ignore_patterns("*.png"), dirs_exist_ok=True
    )
    curves.draw(tmp_path)
    assert (tmp_path / "quick.png").read_bytes().startswith(b"\x89PNG")
    summary = distjax.report(tmp_path / "evaluations.csv", frames="own")
    assert summary["raw"]["final"]["rainbow"] == {"Breakout": 27.93}


def test_new_scores_replace_their_agents_rows_and_keep_the_others(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "fixtures/format-1.zip", tmp_path / "run")
    run, path = distjax.Run(tmp_path / "run"), tmp_path / "evaluations.csv"
    header, other = ",".join(curves.COLUMNS), "other,Pong,0,5,1.5,2"
    path.write_text(f"{header}\n{run.config.name},Pong,0,5,1.5,2\n{other}\n")
    curves.export([run], tmp_path)
    first, *new, last = path.read_text().splitlines()
    assert (first, last) == (header, other)
    assert [row.split(",")[3] for row in new] == ["200", "400"]
