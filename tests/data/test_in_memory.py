"""Data in memory reaches the service as the same rows that a file would."""

import subprocess
import sys
import time

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset

from tests.support.files import picture, stored
from unlearnd.client import Client, UnlearndError, memory
from unlearnd.contracts.errors import InvalidInput

X, Y, WHO = np.arange(12, dtype="f4").reshape(4, 3), np.array([0, 1, 1, 0]), [*"ppqr"]
FRAME = pd.DataFrame({"age": [30, None, 50, 41], "city": ["Bern", None, "Lyon", "Bern"]})


@pytest.fixture
def add(read, tmp_path):
    def run(data, **options):
        path, implied = memory.save(data, "train", options, tmp_path)
        return read(path.read_bytes(), **options | implied)

    return run


class Rows(Dataset):
    def __init__(self, row):
        self.row = row

    def __len__(self):
        return 4

    def __getitem__(self, n):
        return self.row(n)


@pytest.mark.parametrize(
    "data",
    [
        (X, Y),
        [torch.tensor(X, requires_grad=True), torch.tensor(Y)],
        (scipy.sparse.csr_matrix(X), pd.Series(Y)),
        (X.tolist(), Y.tolist()),
        list(zip(X, Y, strict=True)),
        Subset(TensorDataset(torch.tensor(X[::-1].copy()), torch.tensor(Y)), [3, 2, 1, 0]),
        Rows(lambda n: (torch.tensor(X[n]), int(Y[n]))),
        Rows(lambda n: {"features": X[n], "labels": Y[n]}),
    ],
    ids=["arrays", "tensors", "sparse", "lists", "rows", "subset", "dataset", "dicts"],
)
def test_arrays_in_every_form(add, data):
    dataset = add(data, subject=WHO, id=np.arange(4) + 7)
    assert (dataset.inputs.tolist(), dataset.targets.tolist()) == (X.tolist(), Y.tolist())
    assert (stored(dataset)["subject"], stored(dataset)["id"]) == (WHO, ["7", "8", "9", "10"])


def test_splits_several_inputs_and_named_arrays(add):
    tensors = TensorDataset(*map(torch.tensor, (Y + 5, X, Y)))
    dataset = add(
        {"train": tensors, "validation": (Y, X, Y)}, subject={"train": WHO, "validation": Y}
    )
    assert dataset.inputs[0].tolist() == [5, 0, 1, 2]
    assert dict(dataset.summary.rows) == {"train": 4, "val": 4, "test": 0}
    named = add(
        {"x_train": torch.tensor(X), "y_train": Y, "subject_train": pd.Series([None, *"pqr"])}
    )
    assert stored(named)["subject"] == [None, *"pqr"]


def test_pictures_of_a_torchvision_dataset(add):
    rows = Rows(lambda n: (Image.new("RGB", (2, 3), (n, 0, 9)), Y[n]))
    rows.classes = ["dog", "cat"]
    dataset = add(Subset(rows, [1, 3]))
    assert (dataset.summary.kind, dataset.summary.classes) == ("pictures", ["dog", "cat"])
    assert dataset.inputs[:, 0, 0].tolist() == [[1, 0, 9], [3, 0, 9]]


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (FRAME.assign(y=Y, who=WHO), {"label": "y", "subject": "who"}),
        (FRAME.assign(y=Y).set_axis(pd.Index(WHO, name="who")), {"label": "y", "subject": "who"}),
        ((FRAME.set_axis([9, 2, 5, 1]), Y), {"subject": pd.Series(WHO)}),
        ((FRAME.astype({"age": "Int64", "city": "category"}), pd.Series(Y)), {"subject": WHO}),
        ((pa.table(FRAME), Y), {"subject": WHO}),
        (datasets.Dataset.from_pandas(FRAME.assign(y=Y)), {"label": "y", "subject": WHO}),
    ],
    ids=["frame", "index", "pair", "pandas' types", "arrow", "hugging face"],
)
def test_tables_in_every_form(add, read, data, options):
    file = FRAME.assign(y=Y, who=WHO).to_csv(index=False)
    dataset = add(data, id=np.arange(4), **options)
    assert dataset.sha256() == read(file, label="y", subject="who").sha256()


def test_a_frame_of_odd_columns(add, monkeypatch):
    frame = pd.DataFrame({0: [1, "a", None, 2.5], "band": pd.cut([1, 2, 3, 4], [0, 2, 4])})
    frame.index.name = "row"
    dataset = add((frame, pd.DataFrame({"p": Y, "q": 1 - Y})), task="multilabel")
    assert [c.name for c in dataset.summary.features] == ["0", "band"]
    assert stored(dataset)["0"] == ["1", "a", None, "2.5"]
    assert (stored(dataset)["band"][0], dataset.summary.classes) == ("(0, 2]", ["p", "q"])
    monkeypatch.setattr(memory.tables, "find_spec", lambda name: None)
    as_csv = add((frame, pd.DataFrame({"p": Y, "q": 1 - Y})), task="multilabel")
    assert (as_csv.summary.read_as["format"], as_csv.sha256()) == ("csv", dataset.sha256())


def test_a_hugging_face_dataset_brings_its_pictures_classes_and_splits(add, tmp_path):
    paths = [tmp_path / f"{n}.png" for n in range(4)]
    for shade, path in enumerate(paths):
        path.write_bytes(picture(shade))
    features = {"image": datasets.Image(), "kind": datasets.ClassLabel(names=["dog", "cat"])}
    columns = {"image": list(map(str, paths)), "kind": Y}
    rows = datasets.Dataset.from_dict(columns, features=datasets.Features(features))
    dataset = add(datasets.DatasetDict(train=rows.select([3, 1, 2]), test=rows.select([0])))
    assert dataset.inputs[:, 0, 0, 0].tolist() == [3, 1, 2, 0]
    assert (dataset.summary.classes, dataset.summary.rows.test) == (["dog", "cat"], 1)
    datasets.DatasetDict(train=rows).save_to_disk(tmp_path / "saved")
    [saved] = tmp_path.glob("saved/train/*.arrow")
    assert add(pa.ipc.open_stream(saved).read_all(), label="kind").summary.classes == ["dog", "cat"]


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (X, {}, "alone is no dataset.*npz"),
        (DataLoader(Rows(None)), {}, "Give its `dataset`"),
        (Rows(lambda n: (torch.rand(3), 0)), {}, "random transform"),
        (Rows(lambda n: (torch.ones(n + 1), 0)), {}, r"Row 1 has x0 of float32 \(2,\)"),
        ((["good", "bad"], [1, 0]), {}, "DataFrame, with `text`"),
        ((X, Y), {"subject": "who"}, "value for each row"),
        ({"train": (X, Y), "test": (X, Y)}, {"subject": WHO}, "no values for the test rows"),
        ({"train": (X, Y), "tset": (X, Y)}, {}, "'tset' is no split"),
        ((FRAME, pd.Series(Y)[::-1]), {}, "index in another order"),
        ((FRAME, Y[:3]), {}, "4 rows, and 'label' 3"),
    ],
    ids=range(10),
)
def test_what_would_be_misread_is_refused(add, data, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        add(data, **options)


def test_the_client_uploads_frames(client):
    labels, subjects = np.array(["no", "yes"]), {"train": WHO, "test": WHO}
    dataset = client.add_dataset(
        (FRAME, labels[Y]), test_file=(FRAME, labels[Y]), subject=subjects, classes=labels[::-1]
    )
    assert (dataset.classes, dataset.rows.test) == (["yes", "no"], 4)
    assert [column.role for column in dataset.columns][2:] == ["subject", "label"]


@pytest.mark.slow
def test_a_local_service_stops_with_its_client_and_keeps_its_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("UNLEARND_DATABASE_URL", "nonsense")
    (tmp_path / "note.txt").write_text("kept by the service")
    with Client.local(tmp_path / "kept", device="cpu") as client:
        client.upload(tmp_path / "note.txt")
    assert client.service.process.returncode == 0
    files = (path for path in (tmp_path / "kept").rglob("*") if path.is_file())
    assert b"kept by the service" in [path.read_bytes() for path in files]


@pytest.mark.slow
@pytest.mark.thorough
def test_a_local_service_ends_with_a_killed_notebook_and_leaves_nothing(tmp_path, monkeypatch):
    with Client.local(tmp_path / "kept") as client, pytest.raises(UnlearndError, match="Another"):
        Client.local(tmp_path / "kept")
    with Client.local(tmp_path / "kept") as client:
        assert client.add_dataset((X, Y)).rows.train == 4
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script = (
        "import os; from unlearnd.client import Client; client = Client.local(); "
        "print(os.listdir(os.environ['TMPDIR']), flush=True); os._exit(0)"
    )
    assert b"unlearnd-" in subprocess.check_output([sys.executable, "-c", script])
    deadline = time.monotonic() + 60
    while list(tmp_path.glob("unlearnd-*")) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not list(tmp_path.glob("unlearnd-*"))
