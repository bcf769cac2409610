"""The programs in `examples/` run, on made-up data in the format of the real data."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from tests.support import saved_models
from tests.support.server import clean_environment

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


def pretrain(folder):
    """Saves a tiny BERT without a head, which has learnt the words from other texts."""
    net, tokenizer = saved_models.text_folder(folder, hidden_size=64)
    labels, texts = zip(*saved_models.messages(100, seed=1), strict=True)
    batch = tokenizer(list(texts), padding=True, return_tensors="pt")
    optimizer = torch.optim.Adam(net.parameters(), 0.003)
    for _ in range(30):
        optimizer.zero_grad()
        net(**batch, labels=torch.tensor([int(x == "good") for x in labels])).loss.backward()
        optimizer.step()
    net.bert.save_pretrained(folder)


def test_the_fine_tuning_example(tmp_path):
    """It starts a service of its own, with every setting at its default."""
    pretrain(tmp_path / "base")
    (tmp_path / "banking77").mkdir()
    for split, count in [("train", 400), ("test", 100)]:
        rows = pd.DataFrame(saved_models.messages(count, count), columns=["category", "text"])
        rows.to_csv(tmp_path / f"banking77/{split}.csv", index=False)
    done = subprocess.run(
        [sys.executable, EXAMPLES / "fine_tuning.py", ".", "--output", "out"],
        cwd=tmp_path,
        env=clean_environment() | {"BASE_MODEL": "base"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "status='passed'" in done.stdout
    assert "passed, by " in done.stdout
    assert "20 training rows removed" in done.stdout
