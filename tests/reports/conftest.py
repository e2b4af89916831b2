import json

import pytest

import distjax
from distjax.runs.record import Job, write_record
from distjax.runs.run import Run


@pytest.fixture
def write_csv(tmp_path):
    def write(rows, name="scores.csv"):
        lines = ["agent,game,seed,frames,score", *(",".join(map(str, row)) for row in rows)]
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def write_run(tmp_path):
    """A folder with the logs of a run that scored `scores`, one for each 1,000 frames.

    `code` has the hashes of the user's own parts, by setting.
    """

    def write(folder, scores, recipe="dqn", settings=None, metrics=None, code=None, **more):
        more = {"frames": 1000 * len(scores), "horizon": 9000, "eval": {"period": 1000}} | more
        config, run = distjax.configure(recipe, settings, **more), Run(tmp_path / "runs" / folder)
        run.path.mkdir(parents=True)
        job = Job(config, distjax.Spec((84, 84), 6), run, fingerprints=code or {})
        write_record(job, saved=False)
        logs = {"evaluations": [], "metrics": []}
        for place, score in enumerate(scores, 1):
            moment = {"frames": 1000 * place + 24, "run_seconds": 360 * place}
            logs["evaluations"].append(moment | {"mean": score, "scores": [score]})
            logs["metrics"].append(
                moment | {"seconds": 360 * place, "score": score} | (metrics or {})
            )
        for log, rows in logs.items():
            (run.path / f"{log}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return run.path

    return write
