import gzip
import io
import tarfile

import numpy as np
import openpyxl
import pyarrow as pa
import pytest

from tests.support.files import parquet, picture, tarred, zipped
from unlearnd.contracts.errors import InvalidInput

LIMIT = 100_000
PICTURES = {"a/1.png": picture(1), "b/1.png": picture(2)}
TABLE = b"x,y\n" + b"1,0\n2,1\n" * LIMIT


def far_corners():
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"], book.active["ZZ999"] = "y", 1
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (gzip.compress(TABLE), {"label": "y"}),
        (zipped({"t.csv": TABLE}), {"label": "y"}),
        (parquet(pa.table({"x": np.zeros(LIMIT), "y": np.arange(LIMIT) % 2})), {"label": "y"}),
        (far_corners(), {"label": "y"}),
        (tarred(PICTURES | {"notes": bytes(LIMIT)}, "gz"), {}),
        (tarred(PICTURES | {"notes": bytes(LIMIT)}), {}),
        (zipped(PICTURES | {"metadata.csv": gzip.compress(TABLE)}), {}),
        (zipped(PICTURES | {"b/2.png": picture(size=(400, 400))}), {}),
        (zipped(PICTURES), {"picture_size": 400}),
    ],
    ids=["gzip", "zip", "Parquet", "xlsx", "tar.gz", "tar", "metadata", "picture", "resized"],
)
def test_nothing_unpacks_beyond_the_limit(read, content, options):
    with pytest.raises(InvalidInput, match=f"limit of {LIMIT}.*UNLEARND_MAX_UNPACKED_BYTES"):
        read(content, limit=LIMIT, **options)


def test_wrappings_end(read):
    content = b"x,y\n1,0\n2,1\n"
    for _ in range(5):
        content = gzip.compress(content)
    with pytest.raises(InvalidInput, match="archive within archives"):
        read(content, label="y")


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("name", ["../{}", "a/../../{}", "..\\{}", "{folder}/{}"])
def test_no_member_lands_outside(read, tmp_path, pack, name):
    with pytest.raises(InvalidInput, match="points outside the archive"):
        read(pack(PICTURES | {name.format("escaped.png", folder=tmp_path): picture()}))
    assert not list(tmp_path.parent.rglob("escaped.png"))


@pytest.mark.parametrize(
    ("type", "cause"), [(tarfile.SYMTYPE, "is a link"), (tarfile.LNKTYPE, "damaged")]
)
def test_no_link_reads_a_file_of_the_server(read, tmp_path, type, cause):
    (tmp_path / "private.png").write_bytes(picture())
    with pytest.raises(InvalidInput, match=cause):
        read(tarred(PICTURES | {"a/2.png": (type, str(tmp_path / "private.png"))}))


def test_a_tar_that_ends_between_members_is_not_taken_for_whole(read):
    with pytest.raises(InvalidInput, match="truncated"):
        read(tarred(PICTURES | {"b/2.png": picture()})[:2048])
