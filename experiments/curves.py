"""Keeps the scores of Atari runs as two small files, and draws the README's figure from them."""

import argparse
import csv
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import distjax

FOLDER = Path(__file__).parent / "scores"
COLUMNS = ("agent", "game", "seed", "frames", "score", "seconds")
POINTS, LEAST_GAMES = 40, 16
GAMES = ("Pong", "Boxing", "Freeway", "Breakout")


def export(runs: list[distjax.Run], folder: Path) -> None:
    """Replaces the rows of these runs' agents, and keeps those of the others.

    Training scores are means over equally many consecutive games.
    """
    training, evaluations = [], []
    for run in runs:
        who, metrics = (run.config.name, run.config.env, run.config.seed), run.metrics()
        clock = [[row[key] for row in metrics] for key in ("frames", "seconds")]
        games = np.array([(game["frames"], game["score"]) for game in run.episodes()])
        for part in np.array_split(games, np.clip(len(games) // LEAST_GAMES, 1, POINTS)):
            frames, score = part.mean(axis=0)
            training.append(
                (*who, round(frames), round(score, 2), round(np.interp(frames, *clock)))
            )
        evaluations += [
            (*who, row["frames"], round(row["mean"], 2), round(row["run_seconds"] + row["seconds"]))
            for row in run.evaluations()
        ]
    agents = {run.config.name for run in runs}
    for name, rows in (("training", training), ("evaluations", evaluations)):
        path = folder / f"{name}.csv"
        lines = path.read_text("utf-8").splitlines()[1:] if path.exists() else []
        kept = [row for row in csv.reader(lines) if row[0] not in agents]
        with path.open("w", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows([COLUMNS, *rows, *kept])


def draw(folder: Path) -> None:
    figure = Figure((10, 2.7), layout="constrained")
    training, evaluations = (
        np.genfromtxt(folder / f"{name}.csv", None, delimiter=",", names=True, encoding="utf-8")
        for name in ("training", "evaluations")
    )
    for axes, game in zip(figure.subplots(1, len(GAMES)), GAMES, strict=True):
        for rows, style in ((training, "-"), (evaluations, "o")):
            rows = rows[(rows["agent"] == "quick") & (rows["game"] == game)]
            for seed in np.unique(rows["seed"]):
                own = rows[rows["seed"] == seed]
                axes.plot(own["seconds"] / 60, own["score"], style, color=f"C{seed}")
        axes.set(title=game, xlabel="minutes", xlim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e8e8e8")
    figure.axes[0].set_ylabel("score")
    figure.savefig(folder / "quick.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", help="run folders; without any, only draws")
    parser.add_argument("--out", type=Path, default=FOLDER)
    parsed = parser.parse_args()
    parsed.out.mkdir(parents=True, exist_ok=True)
    if parsed.runs:
        export([distjax.Run(path) for path in parsed.runs], parsed.out)
    draw(parsed.out)


if __name__ == "__main__":
    main()
