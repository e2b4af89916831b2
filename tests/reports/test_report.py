"""The files of a report."""

import csv
import importlib.util
import json
import re
import subprocess
import sys

import pytest
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

import distjax

NAME = r"=1+1<script>$\frac & 100%_κ"


def read_table(out, name):
    with (out / f"tables/{name}.csv").open(encoding="utf-8") as file:
        return list(csv.reader(file))


def test_runs_give_every_table_and_figure_and_names_stay_text(write_run, tmp_path):
    metrics = {"crossing_rate": 0.1, "sigma/action_output": 0.02}
    for seed in (0, 1):
        write_run(f"a{seed}", [5, 10, 20], env="Freeway", seed=seed)
        write_run(f"b{seed}", [20, 25, 30], env="Freeway", seed=seed, name=NAME, metrics=metrics)
        write_run(f"c{seed}", [-21, -21, -21], seed=seed)
        write_run(f"d{seed}", [-22, -22, -22], seed=seed, name=NAME)
    (write_run("offline", [1], "c51", env="Freeway") / "evaluations.jsonl").unlink()
    distjax.report(tmp_path / "runs", out := tmp_path / "out")

    figures = ["aggregates", "games-above", "profiles", "improvement", "time-to-baseline"]
    figures += ["crossing-rate", "sigma-action_output"]
    for kind in ("aggregate", "games", "training"):
        figures += [f"{kind}-by-frames", f"{kind}-by-wall-clock"]
    for kind, start in (("png", b"\x89PNG"), ("pdf", b"%PDF")):
        found = {path.stem: path.read_bytes()[:4] for path in out.glob(f"figures/*.{kind}")}
        assert found == dict.fromkeys(figures, start)
    page = (out / "index.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert r"=1+1&lt;script&gt;$\frac &amp; 100%_" in page
    assert re.findall(r'(?:src|href)="(?!#)(.{10})', page) == ["data:image"] * len(figures)
    assert "with no evaluation: c51 on Freeway seed 0" in page
    assert "no better than random: Pong" in page

    assert read_table(out, "improvement") == [["Game", "'" + NAME], ["Freeway", "0.5"]]
    assert read_table(out, "frames-to-baseline")[1:] == [
        ["Freeway", "3000", "1000"],
        ["Pong", "1000", "never"],
    ]
    assert read_table(out, "hours-to-baseline")[1] == ["Freeway", "0.3", "0.1"]
    assert read_table(out, "final")[0][2:5] == ["Mean", "Mean low", "Mean high"]
    assert read_table(out, "final-raw")[2] == ["Pong", "-20.7", "14.6", "-22", "-21"]
    escaped = (
        r"=1+1\textless{}script\textgreater{}\$\textbackslash{}frac \& 100\%\_$\kappa$ & 3k & "
    )
    assert escaped in (out / "tables/best.tex").read_text(encoding="utf-8")


def test_outside_atari_figures_have_bands_and_labelled_axes(write_csv, tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    rows = [("a", g, s, t, t + 10 * s) for g in ("Maze", "Pong") for s in (0, 1) for t in (1, 2)]
    distjax.report(write_csv(rows), out := tmp_path / "out")
    maze, pong = figures[-1].axes
    assert (maze.get_xlabel(), maze.get_ylabel(), pong.get_xlabel()) == ("steps", "score", "frames")
    (band,) = maze.findobj(PolyCollection)
    assert set(map(tuple, band.get_paths()[0].vertices)) == {(1, 1), (1, 11), (2, 2), (2, 12)}
    assert not pong.findobj(PolyCollection)
    assert read_table(out, "final-raw")[:2] == [
        ["Game", "Random", "Human", "a", "a low", "a high"],
        ["Maze", "", "", "7", "2", "12"],
    ]


def test_a_report_replaces_an_earlier_one_and_nothing_else(write_run, write_csv, tmp_path):
    scores, out = write_csv([("a", "Maze", 0, 9, 1)]), tmp_path / "paper"
    (out / "figures").mkdir(parents=True)
    (out / "figures/mine.png").write_text("mine")
    offline = write_run("0", [1], env="CartPole-v1")
    (offline / "evaluations.jsonl").write_text("")
    assert distjax.report(offline, out)["raw"]["final"] == {}
    assert (out / "figures/training-by-frames.png").exists()
    distjax.report(scores, out)
    kept = {path.name for path in out.glob("figures/*.png")}
    assert kept == {"mine.png", "games-by-frames.png"}
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(distjax.ConfigError, match="not from an earlier report"):
        distjax.report(scores, tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"


def test_the_command_prints_only_json_and_needs_no_jax_or_extra(write_csv):
    code = "import sys; sys.modules.update(jax=None, jinja2=None, matplotlib=None, scipy=None)"
    code += "; from distjax.cli import main; main()"
    command = [sys.executable, "-c", code, "report", write_csv([("a", "freeway", 0, 9, 14.8)])]
    done = subprocess.run([*command, "--json"], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["best"]["a"]["iqm"] == 0.5
    assert "No protocol is stated" in done.stderr


def test_a_missing_extra_is_named(write_csv, tmp_path, monkeypatch):
    report, watch = distjax.report, distjax.watch
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    for command in (report, watch):
        with pytest.raises(distjax.ConfigError, match=r"distjax\[report\]"):
            command(write_csv([]), tmp_path / "out.gif")
