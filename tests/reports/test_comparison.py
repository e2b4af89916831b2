"""What a report sets side by side, and what it says it left out."""

import dataclasses
import shutil

import optax
import pytest

import distjax
from distjax.config.games import ATARI_57
from distjax.reports.comparing.comparison import compare
from distjax.reports.comparing.human import RANDOM_AND_HUMAN
from distjax.reports.comparing.summary import times_to_baseline
from distjax.reports.notes import Notes
from distjax.reports.reading.folders import read_runs
from distjax.reports.reading.spreadsheet import read_csv


def said(summary, *words):
    return any(all(word in note for word in words) for note in summary["notes"])


def pong(summary, which="final"):
    return {agent: games["Pong"] for agent, games in summary["raw"][which].items()}


def test_every_game_has_a_human_score_above_random():
    assert tuple(RANDOM_AND_HUMAN) == ATARI_57
    assert all(random < human for random, human in RANDOM_AND_HUMAN.values())


def test_final_and_best_are_each_seeds_own(write_csv):
    # On Freeway random play scores 0 and the human 29.6.
    runs = {("a", 0): [59.2, 29.6], ("a", 1): [0, 59.2], ("dqn", 0): [0, 7.4], ("dqn", 1): [0, 7.4]}
    rows = [
        (a, "freeway", seed, t, x) for (a, seed), xs in runs.items() for t, x in enumerate(xs, 1)
    ]
    summary = distjax.report(write_csv(rows))
    final, best = summary["final"]["a"], summary["best"]["a"]
    assert (final["mean"], best["mean"]) == pytest.approx((1.5, 2))
    assert final["intervals"]["mean"] == pytest.approx([1, 2])
    assert (final["above_human"], final["above_baseline"], summary["baseline"]) == (1, 1, "dqn")
    assert summary["final"]["dqn"]["human_gap"] == pytest.approx(0.75)


def test_aggregates_cover_only_shared_games(write_csv):
    rows = [("a", "freeway", 0, 9, 29.6), ("a", "pong", 0, 9, 21), ("b", "freeway", 0, 9, 0)]
    path = write_csv([*rows, ("b", "Breakot", 0, 9, 3)])
    summary = distjax.report(path)
    assert (summary["games"], summary["final"]["a"]["mean"]) == (["Freeway"], 1)
    assert summary["raw"]["final"]["b"] == {"Breakot": 3, "Freeway": 0}
    assert said(summary, "b has no result there: Pong")
    assert said(summary, "Breakot has no human score", "Is it Breakout?")
    assert distjax.report(path, agents="A")["games"] == ["Freeway", "Pong"]
    assert distjax.report(path, games="Pong-v5, atari-5")["final"].keys() == {"a"}
    for choice in ({"agents": "c"}, {"games": "Pongg"}, {"baseline": "c"}, {"games": "Alien"}):
        with pytest.raises(distjax.ConfigError, match=r"unknown|no results for Alien"):
            distjax.report(path, **choice)


def test_budgets_are_made_equal_unless_asked(write_run, tmp_path):
    write_run("short", [1, 2], "c51")
    write_run("long", [3, 4, 9, 5])
    runs = tmp_path / "runs"
    assert pong(summary := distjax.report(runs), "best") == {"c51": 2, "dqn": 4}
    assert said(summary, "budgets on Atari differ", "dqn", "2k frames")
    assert pong(summary := distjax.report(runs, frames="own")) == {"c51": 2, "dqn": 5}
    assert said(summary, "different budgets, from 2k to 4k")
    assert pong(summary := distjax.report(runs, frames="3k")) == {"dqn": 9}
    assert said(summary, "short of 3k frames: c51 on Pong seed 0 (2k)")
    assert pong(distjax.report(runs, frames=1000)) == {"c51": 1, "dqn": 3}


def test_an_unfinished_sweep(write_run, tmp_path):
    write_run("0", [1, 2, 3])
    write_run("1", [10], seed=1, frames=3000)
    write_run("2", [], seed=2, frames=3000)
    (write_run("3", [1], seed=3) / "evaluations.jsonl").write_text("{\n")
    assert pong(summary := distjax.report(tmp_path / "runs")) == {"dqn": 3}
    assert said(summary, "short of 3k frames: dqn on Pong seed 1")
    assert said(summary, "with no evaluation", "seed 2")
    assert said(summary, "runs/3/evaluations.jsonl is damaged")


def test_namesakes_with_other_settings_or_protocols_stay_apart(write_run, write_csv, tmp_path):
    write_run("0", [1])
    write_run("1", [3], seed=1, settings={"checkpoint.seconds": 5, "environment.backend": "ale"})
    write_run("2", [5], seed=2, settings={"target.n": 3})
    write_run("3", [7], seed=3, env="ALE/Pong-v5")
    summary = distjax.report([tmp_path / "runs", write_csv([("dqn", "pong", 4, 1000, 9)])])
    assert pong(summary) == {
        "dqn (distjax, classic, target.n=1)": 2,
        "dqn (distjax, classic, target.n=3)": 5,
        "dqn (distjax, sticky, target.n=1)": 7,
        "dqn (CSV, no stated protocol)": 9,
    }
    assert said(summary, "protocols differ")
    assert distjax.report(tmp_path / "runs", agents="dqn (sticky, target.n=1)")["games"] == ["Pong"]


def test_an_agent_keeps_its_name_outside_atari(write_run, tmp_path):
    write_run("0", [1])
    write_run("1", [100, 500], env="CartPole-v1")
    summary = distjax.report(tmp_path / "runs")
    assert summary["raw"]["final"] == {"dqn": {"Pong": 1, "CartPole-v1": 500}}


def test_a_seed_counts_once(write_run, tmp_path):
    run = write_run("0", [1])
    write_run("1", [4], seed=1)
    shutil.copytree(run, tmp_path / "runs/copy")
    assert pong(summary := distjax.report([tmp_path / "runs", run])) == {"dqn": 2.5}
    assert said(summary, "another folder holds", "copy")


def test_files_are_one_agent_unless_they_hold_the_same_seed(write_csv):
    one, two, clash = (write_csv([("aAa"[i], "pong", i % 2, 9, i)], f"{i}.csv") for i in range(3))
    assert pong(summary := distjax.report([one, two])) == {"a": 0.5}
    assert said(summary, "taken to be one agent")
    assert pong(distjax.report([one, clash])) == {f"a ({one})": 0, f"a ({clash})": 2}


def test_a_budget_takes_the_evaluation_nearest_to_it(write_csv):
    rows = [("long", "pong", 0, frames * 1000 + 4, frames) for frames in range(198, 206)]
    path = write_csv([*rows, ("dqn", "pong", 0, 200_000, 0), ("new", "pong", 0, 0, -21)])
    assert pong(distjax.report(path)) == {"dqn": 0, "long": 200}
    assert pong(distjax.report(path, frames="205k")) == {"long": 205}


def test_sparse_evaluations_outside_atari_are_pointed_out(write_csv):
    rows = [("a", "Maze", 0, 30, 1), ("a", "Maze", 0, 150, 5), ("b", "Maze", 0, 100, 3)]
    assert said(distjax.report(write_csv(rows)), "on Maze lie at different budgets, from 30 to 100")


def test_a_tie_is_not_above_and_the_baseline_reaches_its_own_score(write_csv):
    rows = [("a", "pong", i, 2000 + i, x) for i, x in enumerate((19, 20, 21))]
    rows += [("dqn", "pong", i, 2000 + i, x) for i, x in enumerate((21, 20, 19))]
    path = write_csv([*rows, *(("dqn", "pong", i, 1000, 0) for i in range(3))])
    assert distjax.report(path)["final"]["a"]["above_baseline"] == 0
    comparison = compare(read_csv(path, Notes(), {}), Notes())
    assert times_to_baseline(comparison, "frames")["dqn"]["Pong"] == pytest.approx(2001)


def test_caps_and_objects_are_pointed_out_and_dqn_stays_the_baseline(write_run, tmp_path):
    write_run("btr", [1], "btr", {"environment.max_steps": 500})
    for seed, rule in enumerate([optax.sgd(0.1), optax.adam(0.1)]):
        settings = {"optimizer.kind": rule, "environment.max_steps": 27_000}
        write_run(f"{seed}", [1], settings=settings, seed=seed)
    summary = distjax.report(tmp_path / "runs")
    assert summary["baseline"].startswith("dqn (classic, optimizer.kind=<optax")
    assert said(summary, "cut at different steps", "btr (sticky) 500")
    assert said(summary, "did not record the code of optimizer.kind")


def test_a_hash_labels_only_parts_with_the_same_text(write_run, tmp_path):
    parts = [("mine:A", "aaa"), ("mine:A", "bbb"), ("mine:B", "ccc"), ("mine:B", "ccc")]
    for seed, (text, code) in enumerate(parts):
        settings = {"head.loss": text, "name": "x", "seed": seed}
        write_run(f"{seed}", [seed], settings=settings, code={"head.loss": code})
    assert pong(distjax.report(tmp_path / "runs")) == {
        "x (head.loss=mine:A, head.loss code=aaa)": 0,
        "x (head.loss=mine:A, head.loss code=bbb)": 1,
        "x (head.loss=mine:B)": 2.5,
    }


def test_own_parts_label_a_run_that_has_no_name_of_its_own(write_run, tmp_path):
    write_run("0", [1], "qr-dqn", {"head.loss": "mine:Spread"})
    write_run("1", [2], "qr-dqn", {"head.loss": "mine:Spread"}, name="named")
    label, runs = "qr-dqn (head.loss=mine:Spread)", tmp_path / "runs"
    assert pong(summary := distjax.report(runs, baseline="qr-dqn")) == {label: 1, "named": 2}
    assert summary["baseline"] == label
    assert pong(distjax.report(runs, agents="qr-dqn")) == {label: 1}


def test_a_label_keeps_a_parts_arguments_and_joins_several_parts(write_run):
    (curve,) = read_runs([write_run("0", [1])], Notes())
    parts = {"head.loss": ("mine:A(weight=0.3, n=2)", "mine:B")}
    curves = [dataclasses.replace(curve, settings=curve.settings | parts)]
    label = "dqn (head.loss=mine:A(weight=0.3, n=2) + mine:B)"
    assert compare(curves, Notes(), agents=[label]).agents == [label]


def test_outside_atari_scores_have_intervals_over_seeds(write_csv):
    rows = [("a", game, s, 9, 10 * s) for game in ("Maze", "Pong") for s in range(2)]
    path, lines = write_csv([*rows, ("a", "Maze", 0, 5, 4), ("b", "Maze", 0, 9, 1)]), []
    summary = distjax.report(path, frames=20, say=lines.append)
    assert summary["raw_intervals"] == {
        "final": {"a": {"Maze": [0, 10]}, "b": {}},
        "best": {"a": {"Maze": [4, 10]}, "b": {}},
    }
    assert summary["raw_seeds"] == {"a": {"Maze": 2, "Pong": 2}, "b": {"Maze": 1}}
    assert "5 (0, 10.0)" in lines[1]
    assert said(summary, "No run on Maze reaches 20 steps")


def test_an_environment_is_the_same_with_or_without_its_module(write_run, write_csv, tmp_path):
    for seed, env in enumerate(["mine:Maze-v0", "Maze-v0", "my.other:Maze-v0", "mine:make"]):
        write_run(f"{seed}", [seed], env=env, seed=seed)
    paths = [tmp_path / "runs", write_csv([("a", "mine:Maze-v0", 0, 1000, 7)])]
    summary = distjax.report(paths)
    assert summary["raw"]["final"] == {"a": {"Maze-v0": 7}, "dqn": {"Maze-v0": 1, "mine:make": 3}}
    assert said(summary, "Maze-v0 is taken to be the same", "mine, my.other")
    assert said(summary, "did not record the code of env")
    assert distjax.report(paths, games="mine:Maze-v0")["raw_seeds"]["dqn"] == {"Maze-v0": 3}
