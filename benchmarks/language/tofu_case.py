"""Opens the models of `tofu_models` as a job does."""

import json
import shutil
import tempfile
from pathlib import Path

from benchmarks.language.tofu_models import FORGET, RECIPE
from unlearnd.contracts.architectures import HuggingFace, Preprocessing
from unlearnd.contracts.datasets import ReadOptions
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.requests import ForgetRule
from unlearnd.data.ingest.prepare import prepare_dataset
from unlearnd.data.selection.partition import partition_rows
from unlearnd.data.selection.rules import select
from unlearnd.engine.models.defaults import with_input_defaults
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.engine.training.device import open_on_device
from unlearnd.engine.training.inputs import UnlearningInputs

COLUMNS = {"prompt": "question", "completion": "answer", "subject": "author"}


class TofuCase:
    """The dataset, the original, and the request to forget a tenth of its authors."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._scratch = folder, tempfile.TemporaryDirectory()
        options = ReadOptions(task="generation", id="id", split="split", **COLUMNS)
        stored = prepare_dataset(folder / "rows.jsonl", Path(self._scratch.name, "rows"), options)
        self.seconds = json.loads((folder / "original.json").read_text())["seconds"]
        upload = self._zipped("original")
        spec = ModelSpec(
            stored.folder,
            HuggingFace(),
            Preprocessing(),
            Recipe(**RECIPE, init="file_base", seconds=self.seconds),
            pretrained=self._zipped("base"),
            versions=[],
            max_parameters=10**9,
            max_unpacked_bytes=10**10,
            may_mix_precision=True,
            saved_folder=upload,
        )
        spec = with_input_defaults(spec, True, stored.train)
        self.dataset, self.factory = open_on_device(spec, "cpu")
        self.original = self.factory.load(upload)[0]
        rule = ForgetRule(subjects=[f"author-{author}" for author in FORGET])
        self.partition = partition_rows(self.dataset, select(stored, rule).rows)
        self.inputs = UnlearningInputs.of(self.factory, self.dataset, self.partition)

    def model(self, name: str):
        """Loads another of the folder's models."""
        return self.factory.load(self._zipped(name))[0]

    def _zipped(self, name: str) -> Path:
        return Path(shutil.make_archive(f"{self._scratch.name}/{name}", "zip", self._folder, name))
