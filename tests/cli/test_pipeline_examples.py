"""The examples of a recommender and of MLflow's registry run, on made-up data."""

import subprocess
import sys
from pathlib import Path

from tests.support import recommenders

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, project, folder):
    done = subprocess.run(
        [sys.executable, EXAMPLES / name, ".", "--output", "out"],
        cwd=folder,
        env=project.environment(),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_movielens_example(project, tmp_path):
    (tmp_path / "movielens").mkdir()
    ratings = recommenders.ratings(each=30, name=lambda n: n + 1).assign(timestamp=964982703)
    columns = ["userId", "movieId", "rating", "timestamp"]
    ratings[columns].to_csv(tmp_path / "movielens/ratings.csv.gz", index=False)
    printed = run("movielens.py", project, tmp_path)
    assert printed.startswith("done, exact, purged")
    assert printed.count("10 of 60 users' places are empty") == 2


def test_the_mlflow_example(project, tmp_path):
    printed = run("mlflow_registry.py", project, tmp_path)
    assert "1002: done, and version 3 is the champion" in printed
    assert "The champion has the certified weights (exact)." in printed
    assert printed.count("still holds someone") == 2
