import importlib
import sys

import pytest


@pytest.mark.parametrize(
    ("study", "budget", "finding"),
    [
        ("windy_gridworld", "--episodes=20", "Value of the start: exact 0.777"),
        ("crossing", "--frames=400", "nc-qr-dqn 0 ± 0: qr-dqn is higher"),
        ("exploration", "--frames=640", "DLTV, non-crossing: 0 seeds found"),
    ],
)
def test_a_study_ends_in_findings_and_a_figure(
    study, budget, finding, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(sys, "argv", [study, budget, "--seeds=2", f"--out={tmp_path}"])
    importlib.import_module(f"experiments.{study}").main()
    assert finding in capsys.readouterr().out
    assert (tmp_path / f"{study}.png").read_bytes().startswith(b"\x89PNG")
