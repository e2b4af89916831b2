import errno
import io
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import distjax
from distjax import cli
from distjax.runs.lock import lock
from distjax.sweeps import probe
from distjax.sweeps.file import read_sweep
from distjax.sweeps.local import device_slots, run_here
from distjax.sweeps.tasks import Task, entries, tasks
from tests.helpers import TINY, contents

CLEAN = """recipes = ["c51", "qr-dqn"]
games = ["Pong", "Breakout"]
seeds = 2
[settings]
frames = "1M"
head.atoms = [11, 21]
"""
TINY_SETTINGS = "\n".join(f"{k} = {json.dumps(v)}" for k, v in TINY.items() if k != "env")
ONE_RUN = 'recipe = "dqn"\ngame = "CartPole-v1"\n'
ONE_TINY_RUN = ONE_RUN + TINY_SETTINGS


@pytest.fixture
def known_platform(monkeypatch):
    """Spares the process that would ask JAX."""
    monkeypatch.setattr(probe, "local_platform", lambda: "cpu")


@pytest.fixture
def no_tracing(monkeypatch):
    """Spares the process that would trace the agents."""
    monkeypatch.setattr(probe, "trace_agents", lambda all: [probe.Traced(1, 1, {})] * len(all))


def write(folder, text):
    path = folder / "sweep.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def configs(folder, text):
    return [e.job.config for e in entries(read_sweep(write(folder, text), {}), folder / "out")]


def test_a_sweep_is_the_product_of_its_lists(tmp_path):
    runs = configs(tmp_path, CLEAN)
    assert len({(c.recipe, c.env, c.seed, c.head.atoms) for c in runs}) == len(runs) == 16
    assert (runs[-1].name, runs[-1].frames) == ("qr-dqn head.atoms=21", 1_000_000)
    assert runs[-1].out == str(tmp_path / "out/qr-dqn_head.atoms=21/Breakout/seed-1")


@pytest.mark.parametrize(
    "typed",
    [
        b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace('["c51", "qr-dqn"]', '"C51, QR-DQN"').replace("recipes", "Recipe"),
        CLEAN.replace('games = ["Pong", "Breakout"]', 'envs = ["pong", "Breakout-v5", "Pong"]'),
        CLEAN.replace("seeds = 2", "seeds = [1, 0, 1]").replace('"1M"', "1e6"),
        CLEAN.replace("[settings]\n", "").replace("head.atoms", "[head]\natoms"),
        CLEAN.replace("head.atoms", '"head.atoms"'),
    ],
)
def test_it_is_read_as_people_type_it(tmp_path, typed):
    assert configs(tmp_path, typed) == configs(tmp_path, CLEAN)


@pytest.mark.parametrize(("name", "size"), [("atari-57", 57), ("Atari5", 5), ("atari_100k", 26)])
def test_game_sets(tmp_path, name, size):
    assert len(read_sweep(write(tmp_path, f'recipe = "dqn"\ngames = "{name}"'), {}).games) == size


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('games = ["Pong", "Breakout"]', "", "no games"),
        ("seeds = 2", "seeds = []", "no seeds"),
        ("recipes", "recipies", "did you mean recipes"),
        ("head.atoms", "head.atom", "did you mean head.atoms"),
        ('"1M"', "1M", "line 5.*quotes"),
        ("seeds = 2", "seeds =\xa02", r"seeds =\\xa02.*plain spaces"),
        ('"Breakout"', '"Brekout"', "did you mean Breakout"),
        ('"Breakout"', '"atari-58"', "did you mean .*atari-57"),
        ('"qr-dqn"', '"dqn"', "dqn head.atoms=11 on Pong: --head.atoms has no meaning"),
        ("[11, 21]", "[11, 0]", "--head.atoms takes a whole number"),
        ("[11, 21]", "[]", "empty list"),
        ("[11, 21]", "11\nSeeds = 3", "top of the file"),
        ("[11, 21]", "11\n[[variants]]\nrecipe = 'c51'\nenv = 'Pong'", "top of the file"),
        ("[11, 21]", "11\n[slurm]\npartiton = 'a'", "did you mean partition"),
        ("[11, 21]", "11\n[slurm]\ntime = '2:30'", "time takes"),
        ("[11, 21]", "11\n[[variants]]\nrecipe = 'c51'\ntarget.n = 2", "give each a name"),
        ("seeds = 2", "seeds = 4000\ntarget.n = [1, 2, 3, 4]", "at most 100,000 runs"),
        ('"Breakout"', '"Pendulum-v1"', "head.atoms=11 on Pendulum-v1: .*continuous"),
    ],
)
def test_any_bad_run_stops_the_sweep_before_it_starts(tmp_path, old, new, message):
    with pytest.raises(distjax.ConfigError, match=message):
        distjax.sweep(write(tmp_path, CLEAN.replace(old, new)), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_name_stays_inside_the_sweeps_folder(tmp_path):
    (config,) = configs(tmp_path, 'games = "Pong"\n[[variants]]\nrecipe = "dqn"\nname = "../$(x)"')
    assert (config.name, config.out) == ("../$(x)", str(tmp_path / "out/_x_/Pong/seed-0"))


def folders(folder, *names):
    text = "".join(f'[[variants]]\nrecipe = "dqn"\nname = "{name}"\n' for name in names)
    return [Path(c.out).parts[-3] for c in configs(folder, 'game = "CartPole-v1"\n' + text)]


def test_names_that_clash_or_are_too_long_get_folders_of_their_own(tmp_path):
    plain, *hashed = folders(tmp_path, "c d", "a b", "a,b", "A b", "κ" * 200, "κ" * 201)
    assert plain == "c_d"
    assert len({name.lower() for name in hashed}) == 5
    for name in hashed:
        assert re.fullmatch(r"(a_b|A_b|κ+)-[0-9a-f]{8}", name)
        (tmp_path / "out" / name).mkdir(parents=True)
    assert folders(tmp_path, "a,b") == [hashed[1]]


def test_a_swept_part_keeps_its_arguments_in_its_name_and_its_flag(tmp_path):
    calls = ["mine:Spread(weight=0.1, at=[1, 2])", "mine:Spread(weight=0.1, at=(1, 2))"]
    sweep = read_sweep(write(tmp_path, f"{ONE_RUN}head.loss = {[*calls, 'mine:Old']}"), {})
    *new, old = found = tasks(entries(sweep, tmp_path), sweep)
    for call, task in zip(calls, new, strict=True):
        assert {f"--head.loss={call}", f"--name=dqn head.loss={call}"} <= set(task.command())
    assert old.entries[0].label == "dqn_head.loss=mine_old/CartPole-v1/seed-0"
    assert len({task.entries[0].label for task in found}) == 3


def test_neighbouring_seeds_are_packed(tmp_path):
    sweep = read_sweep(write(tmp_path, 'recipe="dqn"\ngame="Pong"\nseeds=[0,1,2,5,6]\npack=2'), {})
    packs = [task.command()[-3:-1] for task in tasks(entries(sweep, tmp_path), sweep)]
    assert packs == [
        ["--seed=0", "--seeds=2"],
        ["--seed=2", "--seeds=1"],
        ["--seed=5", "--seeds=2"],
    ]


def test_each_gpu_gets_a_process(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3,6,7")
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in device_slots("gpu", 1)] == list("2367")
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in device_slots("gpu", 2)] == ["2,3", "6,7"]


def test_a_gpu_that_is_in_use_gets_none(tmp_path, monkeypatch):
    script = "#!/bin/sh\necho 'GPU-a, 70000, 80000'; echo 'GPU-b, 400, 80000'"
    (tmp_path / "nvidia-smi").write_text(script)
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert device_slots("gpu", 1) == [{"CUDA_VISIBLE_DEVICES": "GPU-b"}]


@pytest.mark.parametrize("line", ["seed = 7", "Seed = 7", 'seed = "7"', "seeds = [7]"])
def test_one_seed_is_not_a_count(tmp_path, line):
    file = write(tmp_path, CLEAN.replace("seeds = 2", line))
    assert read_sweep(file, {}).seeds == [7]
    assert read_sweep(file, {"seeds": "3"}).seeds == [0, 1, 2]


def run_program(folder, monkeypatch, *command):
    """The log and the cause of failure of a run whose process is this program."""
    monkeypatch.setattr(Task, "command", lambda task: command)
    sweep = read_sweep(write(folder, ONE_RUN), {})
    (entry,) = entries(sweep, folder)
    run_here(tasks([entry], sweep), None, print)
    return entry.file("log").read_text(), entry.file("failed").read_text()


def test_a_stalled_run_is_tried_again_twice(tmp_path, monkeypatch, known_platform):
    log, cause = run_program(tmp_path, monkeypatch, "sh", "-c", "echo try; exit 3")
    assert log == "try\n" * 3
    assert "stopped making progress" in cause


def test_a_failure_has_its_own_cause_whatever_is_printed_last(
    tmp_path, monkeypatch, known_platform
):
    script = f"{shlex.quote(sys.executable)} -m distjax train dqnn; echo goodbye; exit 2"
    log, cause = run_program(tmp_path, monkeypatch, "sh", "-c", script)
    assert log.endswith("goodbye\n")
    assert cause.startswith("unknown recipe 'dqnn'")
    _, cause = run_program(tmp_path, monkeypatch, "sh", "-c", "exit 9")
    assert cause.startswith("it exited with status 9")


@pytest.mark.slow
def test_it_goes_past_a_failure_and_later_does_only_what_is_left(tmp_path, monkeypatch, request):
    games = 'games = ["tests.toys:Fragile-v0", "tests.toys:Pictures-v0"]'
    options = f'recipe = "rainbow"\n{games}\nseeds = 2\npack = 2\ndrop_replay = true\n'
    file, out, lines = write(tmp_path, options + TINY_SETTINGS), tmp_path / "out", []
    monkeypatch.setenv("FRAGILE", "break")
    with pytest.raises(distjax.RunError, match=r"2 of 4 runs did not finish: \S+Fragile-v0/seed-0"):
        distjax.sweep(file, out, say=lines.append)
    assert "the toy broke" in lines[-1]
    finished = contents(out / "rainbow/tests.toys_Pictures-v0")
    finished = {path: data for path, (data, _) in finished.items()}
    monkeypatch.delenv("FRAGILE")
    for fixture in ("known_platform", "no_tracing"):  # the first launch has tested both
        request.getfixturevalue(fixture)
    runs = distjax.sweep(file, out, say=lines.append)
    assert lines[-1].endswith("4 finished")
    assert all(path.read_bytes() == data for path, data in finished.items())
    assert not list(out.rglob("replay"))
    assert distjax.load(runs[0]).frames == 400


@pytest.fixture
def swept(tmp_path, monkeypatch, known_platform):
    """A finished sweep of one run, whose loss is in a module of the user's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    (tmp_path / "mine.py").write_text("def loss(p, t): return (p.raw[:, 0] - t.mean()) ** 2")
    text = ONE_TINY_RUN + '\nhead.loss = "mine:loss"'
    file, out = write(tmp_path, text), tmp_path / "out"
    (run,) = distjax.sweep(file, out)
    return file, out, run


def status(file, out):
    lines = []
    distjax.sweep(file, out, status=True, say=lines.append)
    return lines[-1]


@pytest.mark.slow
def test_a_sweep_keeps_its_results_until_it_is_told_to_restart(swept, tmp_path):
    file, out, run = swept
    assert run.config.checkpoint.stall_seconds == 1800
    before = contents(run.path)
    (tmp_path / "mine.py").write_text("def loss(p, t): return abs(p.raw[:, 0] - t.mean())")
    with pytest.raises(distjax.ConfigError, match=r"--head\.loss mine:loss have changed"):
        distjax.sweep(file, out)
    assert contents(run.path) == before
    distjax.sweep(file, out, allow_code_change=True)
    assert distjax.Run(run).record["fingerprints"] != run.record["fingerprints"]

    shutil.rmtree(run.path / "checkpoints")
    before, scores = contents(run.path), run.evaluations()
    with pytest.raises(distjax.ConfigError, match="checkpoints is gone"):
        distjax.sweep(file, out)
    assert contents(run.path) == before
    distjax.sweep(file, out, restart=True)
    assert distjax.Run(run.path / "set-aside/1").evaluations() == scores
    assert run.progress().finished


@pytest.fixture(scope="module")
def finished_folder(tmp_path_factory):
    """A sweep's folder, whose one task has been run in this process."""
    folder = tmp_path_factory.mktemp("finished")
    sweep = read_sweep(write(folder, ONE_TINY_RUN), {})
    (task,) = tasks(entries(sweep, folder / "out"), sweep)
    with pytest.raises(SystemExit, match="0"):
        cli.main(task.command()[3:])
    return folder / "out"


def test_a_variant_that_has_begun_keeps_its_folder_when_a_name_clashes(finished_folder, tmp_path):
    shutil.copytree(finished_folder, tmp_path / "out")
    old, new = folders(tmp_path, "dqn", "DQN")
    assert old == "dqn" and new.startswith("DQN-")


def test_the_status_is_shown_whatever_state_the_folder_is_in(
    finished_folder, tmp_path, monkeypatch
):
    file, out = write(tmp_path, ONE_TINY_RUN), shutil.copytree(finished_folder, tmp_path / "out")
    run = distjax.Run(out / "dqn/CartPole-v1/seed-0")
    (out / "sweep.json").write_text("")
    assert status(file, out).endswith("1 finished")
    with (run.path / "evaluations.jsonl").open("a") as log:
        log.write("{oops\n")
    assert re.search(r"finished .* line 3 of \S+ is damaged", status(file, out))
    (run.path / "evaluations.jsonl").write_text("")
    opened = io.open

    def read_only(path, mode="r", *arguments, **options):
        if set(mode) & set("wax+"):
            raise OSError(errno.EROFS, "Read-only file system")
        return opened(path, mode, *arguments, **options)

    monkeypatch.setattr(io, "open", read_only)
    assert re.search("refused .* cut short", status(file, out))


def test_a_second_sweep_in_one_folder_is_refused(tmp_path, no_tracing):
    file = write(tmp_path, ONE_TINY_RUN)
    with lock(out := tmp_path / "out"), pytest.raises(distjax.ConfigError, match="another sweep"):
        distjax.sweep(file, out)
    assert not (out / "dqn").exists()


@pytest.mark.slow
def test_a_dry_run_writes_nothing_and_the_parent_imports_no_jax(tmp_path):
    code = (
        f"import sys, distjax; distjax.sweep({str(write(tmp_path, CLEAN))!r}, "
        f"{str(tmp_path / 'out')!r}, {{'env': 'CartPole-v1'}}, dry_run=True); "
        "assert 'jax' not in sys.modules"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "8 waiting" in output
    assert "for replays" in output
    assert not (tmp_path / "out").exists()


def test_slurm_gets_the_files_options(tmp_path, monkeypatch, no_tracing):
    """The real scheduler is in tests/slurm; here `sbatch` keeps the script that it is given."""
    for name, script in {
        "sbatch": f'cp "$1" {tmp_path}/script; echo Submitted batch job 7',
        "srun": "",
        "squeue": 'case "$*" in *--array*) echo 7_0;; *) echo "7_[0]";; esac',
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    text = 'recipe = "dqn"\ngame = "CartPole-v1"\nseeds = 2\n[slurm]\npartition = "gpu"\n'
    text += "cpus = 6\n"
    text += 'account = "lab"\ngpus = 1\ntime = "1-02:00:00"\njobs = 1\nsetup = ["module load cuda"]'
    lines = []
    distjax.sweep(write(tmp_path, text), tmp_path / "out", say=lines.append)
    script = (tmp_path / "script").read_text()
    for option in (
        "partition=gpu",
        "account=lab",
        "gres=gpu:1",
        "time=1560",
        "array=0-1%1",
        "requeue",
    ):
        assert f"#SBATCH --{option}\n" in script
    assert "\nmodule load cuda\n" in script
    assert re.search("^srun .*--cpus-per-task=6 ", script, re.MULTILINE)
    distjax.sweep(tmp_path / "sweep.toml", tmp_path / "out", status=True, say=lines.append)
    assert lines[-1].endswith("1 queued, 1 waiting")
