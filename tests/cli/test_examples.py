"""The programs in `examples/` run, on made-up data in the format of the real data."""

import subprocess
import sys
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[2] / "examples"


def census_lines(count, seed, end):
    """Invents rows in the format of UCI's Adult data, whose test file ends each label in a dot."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        age, weight, hours = random.integers([17, 10_000, 10], [70, 99_999, 70])
        country = random.choice(["United-States", "Cuba", "Peru", "?"], p=[0.9, 0.03, 0.03, 0.04])
        rich = random.random() < 0.5
        work = "Masters, 14, Married, Sales" if rich else "HS-grad, 9, Divorced, Craft-repair"
        yield (
            f"{age}, Private, {weight}, {work}, Unmarried, Other, Female, 0, 0, {hours}, "
            f"{country}, {'>50K' if rich else '<=50K'}{end}\n"
        )


def test_the_census_example(project, tmp_path):
    (tmp_path / "adult.data").write_text("".join(census_lines(500, 0, "")))
    (tmp_path / "adult.test").write_text("".join(["|1x3 title\n", *census_lines(200, 1, ".")]))
    done = subprocess.run(
        [sys.executable, EXAMPLES / "census.py", ".", "--output", "out"],
        cwd=tmp_path,
        env=project.environment(),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "train=500 val=0 test=200" in done.stdout
    assert (tmp_path / "out/income.safetensors").exists()
