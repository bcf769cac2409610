"""The client and the command line, against a real service."""

import subprocess
import sys

import pytest

from tests.support import samples
from tests.support.files import delimited, picture
from unlearnd.client import Rejected


@pytest.fixture
def unlearnd(project, tmp_path):
    def run(*arguments, stdin=None):
        done = subprocess.run(
            [sys.executable, "-m", "unlearnd", *arguments],
            env=project.environment(),
            cwd=tmp_path,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.mark.slow
def test_a_table_is_added_and_its_people_are_named_from_a_file(unlearnd, client, tmp_path):
    rows = [[f"{n // 2:03}", f"{n},5", "ab"[n % 2], "JN"[n % 2]] for n in range(40)]
    (tmp_path / "visits.txt").write_text(delimited(rows, ";"))
    options = ["--columns", "Patient Nr, dose,[b]ward,back", "--label", "back"]
    options += ["--subject", "patient_nr", "--label-map", '{"J": "yes", "N": "no"}']
    shown = unlearnd("dataset", "add", "visits.txt", *options).split()
    assert " ".join(shown).endswith("no 20 0 0 yes 20 0 0")
    assert "dose feature number 0 [b]ward feature category 0" in " ".join(shown)

    dataset = client.dataset(shown[0])
    assert (dataset.kind, dataset.read_as["separator"]) == ("table", ";")
    model = client.add_model(None, dataset, architecture=samples.MLP, training={"epochs": 1}).id
    (tmp_path / "people.csv").write_text("name;Patient Nr\nA;007\nB;012\n", encoding="utf-8-sig")
    preview = unlearnd("forget", model, "--subjects-file", "people.csv", "--preview")
    assert "Would forget 4 training rows" in preview
    preview = unlearnd("forget", model, "--id", "0", "--ids-file", "-", "--preview", stdin="1\n2")
    assert "Would forget 3 training rows" in preview
    assert client.preview(model, {"where": "dose < 5 and `[b]ward` == 'a'"}).by_class == {"yes": 3}


def test_a_folder_is_packed_by_the_client(client, tmp_path):
    for name in ("store/ann/1.png", "store/ann/2.png", "store/bo/1.png", "faces/.git/3.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(picture())
    (tmp_path / "faces/train").symlink_to(tmp_path / "store")
    (tmp_path / "store/bo/round").symlink_to(tmp_path / "faces")
    dataset = client.add_dataset(tmp_path / "faces", picture_size=8, channels=3)
    assert (dataset.name, dataset.kind, dataset.input_shape) == ("faces.zip", "pictures", [3, 8, 8])
    assert {name: rows.train for name, rows in dataset.class_rows.items()} == {"ann": 2, "bo": 1}


def test_an_option_that_would_do_nothing_is_refused(client, tmp_path):
    with pytest.raises(Rejected, match="Leave out `subject`"):
        client.add_dataset(samples.save(tmp_path, samples.blobs()), subject="patient")
