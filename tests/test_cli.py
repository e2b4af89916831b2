import contextlib
import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest

import distjax
from distjax.cli import main
from distjax.cli.bench import milliseconds
from distjax.config.values import flag
from tests.helpers import TINY

FLAGS = [f"{flag(path)}={value}" for path, value in TINY.items()]


def call(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code, *capsys.readouterr()


@pytest.mark.slow
def test_train_then_eval_on_pong(tmp_path, capsys):
    code, out, _ = call(
        capsys, "train", "rainbow", "--env", "ALE/Pong-v5", "--frames", "400", "--out", tmp_path,
        "--replay.capacity", "1k", "--replay.warmup", "64", "--network.hidden", "16",
        "--environment.max_steps", "20", "--eval.final-episodes", "2", "--target.double",
    )  # fmt: skip
    assert code == 0
    assert "device 1 × cpu, back end envpool, protocol sticky, memory 8 MB" in out
    assert "frames/s  0:00:00 left" in out
    assert f"CPU cores {len(os.sched_getaffinity(0))}" in out
    assert "\x1b" not in out
    assert "score 0.0, the mean of 2 episodes" in out
    assert out.endswith(f"distjax watch {tmp_path} --out play.mp4\n")
    code, out, _ = call(capsys, "eval", tmp_path, "--episodes", "3", "--json")
    result = json.loads(out)
    assert (code, result["scores"], result["mean"], result["capped"]) == (0, [0, 0, 0], 0, 3)
    policy = distjax.load(tmp_path)
    stacks = np.random.default_rng(0).integers(256, size=(2, 4, 84, 84), dtype=np.uint8)
    assert (policy.q_values(stacks) == policy.q_values(stacks.transpose(0, 2, 3, 1))).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train rainbwo", "did you mean rainbow"),
        ("train dqn --replay.capacty 5", "did you mean replay.capacity"),
        ("train dqn --frames -5", "2M) from 1"),
        ("train c51 --head.v-min -1e3 --head.v-max -2e3", "must be below"),
        ("train dqn Pong", "does not take Pong"),
        ("train", "RECIPE"),
        ("eval nowhere", "nowhere is not a run folder"),
        ("eval nowhere --episodes 0", "2M) from 1"),
        ("sweep nothing.toml --out nowhere", "nothing.toml"),
        ("bench dqn --seconds 0", "--seconds"),
        ("train rainbow --target.munchausen 0.9", "--target.double"),
        ("train dqn --target.temperature 1", "without --target.munchausen"),
        ("train dqn --network.sigma 0.1", "--network.sigma has no effect"),
        ("train dqn --replay.beta 0.9", "--replay.beta has no effect"),
        ("train dqn --checkpoint.snapshots 1M --frames 2k", "--checkpoint.snapshots has no effect"),
        ("train rainbow --policy.hold 8", "--policy.hold has no effect"),
        ("train qr-dqn-dltv --head.atoms 2", "bonus is always 0"),
        ("train c51 --head.v-min 1 --head.v-max 1.0000001", "too close"),
        ("train quick --replay.shift 60", "out of sight"),
        ("train dqn --env CartPole-v1 --network.torso patches", "needs images"),
        ("watch nowhere", "nowhere is not a run folder"),
        ("watch nowhere --out play.avi", ".mp4 or .gif"),
        ("watch nowhere --out play.gif --seconds 121", "at most 120"),
        ("report nowhere", "no file or folder nowhere"),
        ("report nowhere --frames soon", "--frames takes"),
    ],
)
def test_bad_input_is_one_line(capsys, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)  # away from any `runs` folder
    code, out, err = call(capsys, *arguments.split())
    assert code != 0
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


@pytest.mark.parametrize(
    ("setting", "line"),
    [
        ("--head.loss=tests.toys:faulty_loss", "return prediction.logits"),
        ("--env=tests.toys:Fragile-v0", 'raise RuntimeError("the toy broke")'),
    ],
)
def test_an_error_in_the_users_code_shows_where_it_is(tmp_path, capsys, monkeypatch, setting, line):
    monkeypatch.setenv("FRAGILE", "break")
    code, _, err = call(capsys, "train", "rainbow", *FLAGS, setting, "--out", tmp_path)
    assert code != 0
    assert line in err
    assert err.splitlines()[-1].startswith("distjax: ")


def test_a_small_score_keeps_its_digits(tmp_path, capsys):
    _, out, _ = call(
        capsys, "train", "rainbow", *FLAGS, "--env=tests.toys:Pennies-v0", "--out", tmp_path
    )
    assert "score 0.004, the mean" in out
    assert "mean 0.004," in call(capsys, "eval", tmp_path, "--allow-import")[1]


def test_recipes(capsys):
    assert len(call(capsys, "recipes")[1].splitlines()) == len(distjax.RECIPES)
    assert "6.25e-05" in call(capsys, "recipes", "rainbow")[1]


@pytest.mark.slow
def test_bench(tmp_path, capsys):
    arguments = "bench", "rainbow", *FLAGS, "--seconds", "0.2"
    code, out, _ = call(capsys, *arguments, "--json", "--trace", tmp_path)
    result = json.loads(out)
    assert code == 0
    assert result["frames_per_second"] == pytest.approx(4 * result["updates_per_second"])
    training = result["hours_for_200m_frames"] - result["evaluation_hours"]
    assert training * 3600 * result["frames_per_second"] == pytest.approx(2e8)
    evaluated = 2e8 / TINY["eval.period"] * TINY["eval.episodes"] * result["assumed_episode_steps"]
    assert result["evaluation_hours"] * 3600 > evaluated / result["evaluation_steps_per_second"]
    for stage in ("learner", "acting", "replay", "emulator"):
        times = result[f"{stage}_ms"]
        assert 0 < times["low"] <= times["median"] <= times["high"]
    assert list(tmp_path.rglob("*.xplane.pb"))
    assert "200M frames" in call(capsys, *arguments)[1]


def test_bench_prints_a_slow_step_without_an_exponent():
    assert list(map(milliseconds, (0.0903, 35.71, 7990.2))) == ["0.0903", "35.7", "7,990"]


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_the_name_as_text(tmp_path):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "distjax", "train", "rainbow", *FLAGS, "--name=[/b]"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "160"}
    process = subprocess.Popen([*command, f"--out={tmp_path}"], stdout=theirs, env=environment)
    os.close(theirs)
    output = b""
    with contextlib.suppress(OSError):  # how Linux says that the other end has closed
        while chunk := os.read(ours, 4096):
            output += chunk
    assert process.wait() == 0
    screen = output.decode()
    assert "━" in screen
    assert "0:00:00 left" in screen
    assert "[/b] tests.toys:Pictures-v0" in screen


def modules_after(code):
    code = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_help_imports_no_jax():
    code = "from distjax.cli import main\ntry: main(['train', '--help'])\nexcept SystemExit: pass"
    assert not {"jax", "numpy"} & modules_after(code)


def test_the_losses_import_no_emulator_plot_or_checkpoint_library():
    loaded = modules_after(
        "from distjax import quantile_huber_loss, NoisyDense, make_agent, Replay"
    )
    assert not {"envpool", "ale_py", "gymnasium", "matplotlib", "orbax", "tensorboardX"} & loaded


def test_every_public_name_exists():
    assert all(getattr(distjax, name) is not None for name in distjax.__all__)
    with pytest.raises(AttributeError):
        distjax.nothing  # noqa: B018
