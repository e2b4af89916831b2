"""Stable-Baselines3's monitor files."""

import json

import pytest

import distjax


def monitor(rows, env="CartPole-v1", start=1000.0):
    """As Stable-Baselines3 writes it: the first line ends in LF, and the others in CRLF."""
    lines = ["r,l,t", *(",".join(map(str, row)) for row in rows)]
    return f"#{json.dumps({'t_start': start, 'env_id': env})}\n" + "\r\n".join([*lines, ""])


CLEAN = monitor([(10.0, 10, 0.5), (30.0, 30, 1.5), (20.0, 20, 2.5)])


@pytest.fixture
def write(tmp_path):
    def write(name, content=CLEAN):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def final(*paths, **options):
    return distjax.report(paths, **options)["raw"]["final"]


def notes(*paths):
    return " ".join(distjax.report(paths)["notes"])


def test_the_score_is_the_mean_of_the_last_100_episodes(write):
    path = write("dqn/monitor.csv", monitor([(i, 1, i) for i in range(2500)]))
    assert final(path) == {"dqn (SB3)": {"CartPole-v1": 2449.5}}
    assert "not evaluations" in notes(path)


def test_a_vector_environments_files_are_one_run_in_order_of_time(write, tmp_path):
    first = write("dqn/0.monitor.csv", monitor([(1, 10, 2), (7, 10, 9)]))
    second = write("dqn/1.monitor.csv", monitor([(1, 10, 1)], start=1010))
    write("dqn/2.monitor.csv", monitor([]))
    write("dqn/._0.monitor.csv", b"\0\5\xff")
    assert final(tmp_path) == final(first, second, tmp_path) == {"dqn (SB3)": {"CartPole-v1": 3}}
    assert final(first, second, frames=20) == {"dqn (SB3)": {"CartPole-v1": 4}}
    assert "parallel" not in notes(tmp_path)
    write("dqn/eval.monitor.csv")
    assert "eval.monitor.csv in" in notes(tmp_path)


def test_a_resumed_run_goes_on_where_its_clock_starts_again(write):
    path = write("dqn/monitor.csv", monitor([(1, 10, 5), (3, 10, 6), (50, 10, 1)]))
    assert final(path, frames=20) == {"dqn (SB3)": {"CartPole-v1": 2}}


@pytest.mark.parametrize(
    ("folder", "env_id", "env"),
    [
        ("c51/CartPole-v1_{}", "CartPole-v1", "CartPole-v1"),
        ("c51/CartPole-v1_1_{}" + "a" * 35, "CartPole-v1", "CartPole-v1"),
        ("c51/Maze-v0_{}", "None", "Maze-v0"),
        ("c51/Maze-v0/seed{}", None, "Maze-v0"),
        ("c51/ALE-Pong-v5_{}", "ALE/Pong-v5", "Pong"),
        ("c51/{}", "Maze-v0", "Maze-v0"),
        ("c51-seed-{}", "Maze-v0", "Maze-v0"),
        ("c51_{}", None, "unnamed environment"),
    ],
)
def test_folders_name_the_agent_and_the_seed(folder, env_id, env, write, tmp_path):
    for seed in (1, 2):
        write(f"logs/{folder.format(seed)}/0.monitor.csv", monitor([(seed, 5, 1)], env_id))
    assert distjax.report(tmp_path)["raw_seeds"] == {"c51 (SB3)": {env: 2}}
    assert ("name no environment" in notes(tmp_path)) == env.startswith("unnamed")


@pytest.mark.parametrize(("env", "frames"), [("PongNoFrameskip-v4", 5), ("ALE/Pong-v5", 20)])
def test_atari_steps_are_counted_in_frames(env, frames, write):
    path = write("dqn/monitor.csv", monitor([(0, 5, 1)], env))
    assert distjax.report(path)["final"]["dqn (SB3)"]["frames"] == [frames, frames]


def test_an_unfinished_episode_does_not_shorten_the_budget(write, write_run, tmp_path):
    write_run("0", [1, 2], env="CartPole-v1")
    for seed, last in enumerate([100, 300, 400]):
        rows = [(7, 500, 1), (7, 500, 2), (7, 500, 3), (7, last, 4)]
        write(f"dqn/CartPole-v1_{seed}/0.monitor.csv", monitor(rows))
    summary = distjax.report(tmp_path)
    assert summary["raw"]["final"]["dqn"] == {"CartPole-v1": 2}
    assert summary["raw_seeds"]["dqn (SB3)"] == {"CartPole-v1": 3}
    assert distjax.report(tmp_path / "dqn")["raw_seeds"] == {"dqn (SB3)": {"CartPole-v1": 3}}


def test_two_experiments_with_the_same_seeds_stay_apart(write, tmp_path):
    for experiment in "ab":
        write(f"{experiment}/dqn/CartPole-v1_1/0.monitor.csv")
    assert list(final(tmp_path)) == [f"dqn (SB3) ({tmp_path / x / 'dqn'})" for x in "ab"]


FORMS = {
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("}\n", "}\r\n"),
    "blank lines from Windows": CLEAN.replace("\r\n", "\r\r\n"),
    "half a last row": CLEAN + "500.0,5",
    "no last newline": CLEAN.strip(),
    "info columns": CLEAN.replace("t\r", "t,is_success,x\r").replace("5\r", '5,True,"[1,\n2]"\r'),
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_score_even_when_renamed(text, write):
    assert final(write("dqn/renamed.csv", text)) == {"dqn (SB3)": {"CartPole-v1": 20}}


DAMAGED = {
    "the file is empty": "",
    "no episode has ended": monitor([]),
    "line 1 must be": CLEAN.partition("\n")[2],
    "line 2 must name": CLEAN.replace("r,l,t", "r;l;t"),
    "line 4 is not a finite return": CLEAN.replace("30.0", "nan"),
    "line 5 is not a finite return": CLEAN.replace("20.0", "20,1"),
    "not UTF-8": CLEAN.encode("utf-16"),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_a_damaged_run_is_left_out_with_its_cause(cause, write, tmp_path):
    with pytest.raises(distjax.ConfigError, match=cause):
        distjax.report(write("bad/monitor.csv", DAMAGED[cause]))
    write("good/monitor.csv")
    assert list(final(tmp_path)) == ["good (SB3)"]
    assert cause in notes(tmp_path)


def test_a_folder_with_two_environments_is_refused(write, tmp_path):
    write("0.monitor.csv")
    write("1.monitor.csv", monitor([], "Maze-v0"))
    with pytest.raises(distjax.ConfigError, match=r"mixes CartPole-v1, Maze-v0"):
        distjax.report(tmp_path)
