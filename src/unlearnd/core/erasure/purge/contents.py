"""Reads what the plan of a purge needs from stored files. It reads each only once."""

import re
from functools import cache

import numpy as np

from unlearnd.core.identity.digests import Digester, Digests
from unlearnd.data.arrays import Index
from unlearnd.data.people import person_id
from unlearnd.store import catalog
from unlearnd.store.artifacts.base import Artifacts
from unlearnd.store.artifacts.errors import Damaged
from unlearnd.store.db.tables import Dataset, File

_MOST_TEXT_BYTES = 50_000_000
_CELL = re.compile(r'[^,;|\t\r\n"]+')
_WORD = re.compile(r"""[^\s,;|:"'{}\[\]]+""")


class Contents:
    """The classes of a dataset's rows, and the names in an upload."""

    def __init__(self, artifacts: Artifacts) -> None:
        self._artifacts = artifacts
        self._targets = cache(self._read_targets)
        self._names: dict[str, Digests] = {}

    def targets_of(self, dataset: Dataset) -> Index:
        """Returns each row's class. Without classes, all rows are alike."""
        return self._targets(str(dataset.job.artifact))

    def names_in(self, file: File, digester: Digester) -> Digests:
        """Returns the digest of each cell and word of a text file, as if it were a subject."""
        if file.id not in self._names:
            text = self._text_of(file) if file.size <= _MOST_TEXT_BYTES else ""
            names = map(person_id, {*_CELL.findall(text), *_WORD.findall(text)})
            self._names[file.id] = digester.digests("subject", names)
        return self._names[file.id]

    def _text_of(self, file: File) -> str:
        try:
            content = catalog.upload_path(self._artifacts, file).read_bytes()
        except Damaged:  # the report lists it, and that must not stop the purge
            return ""
        return "" if b"\0" in content else content.decode("utf-8-sig", errors="replace")

    def _read_targets(self, key: str) -> Index:
        rows = catalog.RowTable(self._artifacts, key)
        has_classes = rows.summary.task == "classification"
        return rows.targets if has_classes else np.zeros(len(rows), dtype=np.int64)
