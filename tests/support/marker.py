"""Plants a marker in one person's data, has them forgotten, and looks for what is left."""

import csv
import io
import re
import secrets
import struct
import zipfile
import zlib
from contextlib import suppress

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.support import samples
from unlearnd.client import Rejected

_COLUMNS = {"label": "outcome", "id": "visit", "subject": "patient"}
_RECIPE = samples.RECIPE | {"epochs": 5}


def _inflated_members(content):
    """Unpacks what a part of a zip file holds, by its members' own headers."""
    for header in re.finditer(rb"(?s)PK\x03\x04.{4}\x08\x00.{16}(.{4})", content):
        start = header.end() + sum(struct.unpack("<HH", header[1]))
        with suppress(zlib.error):
            yield zlib.decompressobj(-15).decompress(content[start:])


class Marker:
    """A word in the person's subject, ids, category, class and file names, and a number."""

    def __init__(self):
        self.word, self.number = f"zq{secrets.token_hex(6)}", 1 + secrets.randbits(22) / 2**22
        texts = [self.word, repr(self.number)]
        self._needles = [t.encode(e) for t in texts for e in ("utf-8", "utf-16-le", "utf-32-le")]
        self._needles.append(np.float64(self.number).tobytes())

    def is_in(self, content):
        if any(needle in content for needle in self._needles):
            return True
        if content.startswith(b"PAR1"):
            return self.is_in(repr(pq.read_table(io.BytesIO(content)).to_pydict()).encode())
        if content.startswith(b"PK\x03\x04"):
            try:
                with zipfile.ZipFile(io.BytesIO(content)) as archive:
                    return any(self.is_in(archive.read(name)) for name in archive.namelist())
            except (zipfile.BadZipFile, ValueError):  # the store keeps its tensors apart
                return any(map(self.is_in, _inflated_members(content)))
        return False

    def files_under(self, folder):
        def holds(path):
            try:
                return self.word in path.name or (path.is_file() and self.is_in(path.read_bytes()))
            except FileNotFoundError:  # a scratch file, or a copy that was just dropped
                return False

        return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if holds(path))

    def table(self, folder, name, rows):
        random, word = np.random.default_rng(0), self.word
        with (folder / name).open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["visit", "patient", "ward", "dose", "part", "outcome"])
            for n in range(rows):
                part, dose = ("train", "test")[n // 4 % 2], 4 * (n % 2) + random.normal()
                table.writerow([f"v{n}", f"p{n // 4}", "abc"[n % 3], dose, part, "ny"[n % 2]])
            for n, outcome in enumerate(("n", "y", f"{word}-syndrome")):
                table.writerow([f"{word}-{n}", word, f"{word}-ward", self.number, "train", outcome])
        return folder / name

    def forget(self, client, folder):
        """Leaves the marker in as many places as the service lets it. Gives the model to purge."""
        word, options = self.word, _COLUMNS | {"split": "part"}
        with pytest.raises(Rejected, match=word):  # its error quotes the class that is not listed
            client.add_dataset(self.table(folder, "draft.csv", 160), classes=["n", "y"], **options)
        client.upload(self.table(folder, f"copy of {word}.csv", 160))
        classes = ["n", "y", f"{word}-syndrome"]
        first = client.add_dataset(
            self.table(folder, f"{word}.csv", 160), classes=classes, **options
        )
        client.add_dataset(self.table(folder, "next.csv", 200), follows=first, **options)
        columns = [{"name": "ward", "categories": [*"abc", f"{word}-ward"]}, "dose"]
        design = {"architecture": samples.MLP, "input": {"columns": columns}, "training": _RECIPE}
        trained = client.add_model(None, first, **design)
        checkpoint = client.download(trained, folder / f"with {word}.pt")
        client.delete_model(trained)
        model = client.add_model(checkpoint, first, **design)

        rule, by_ward = {"subjects": [word]}, {"where": f'ward == "{word}-ward"'}
        client.preview(model, rule)
        jobs = [
            client.add_baselines(model, None, count=2),
            client.compare(model, by_ward, "finetune", repeats=1, baselines=1),
            client.audit(model, {"ids": [f"{word}-1"]}, checkpoint),
            client.unlearn(model, rule, algorithm="retrain", reference="DSR-1"),
        ]
        assert [client.wait(job).error for job in jobs] == [None] * 4
        assert len(client.lookup(subject=word)) == 1
        return model

    def check_purged(self, client, purge):
        assert (purge.status, purge.error) == ("succeeded", None)
        assert client.purge_report(purge).kept == []
        assert client.lookup(subject=self.word)[0].purged_by == purge.id
        assert client.verify_audit_log(client.certificate(purge)).intact
