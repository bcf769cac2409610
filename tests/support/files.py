"""Builds users' files in memory."""

import csv
import io
import tarfile
import zipfile

import numpy as np
import openpyxl
import pyarrow.parquet as pq
from PIL import Image


def delimited(rows, separator=",", end="\n", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end, **options).writerows(rows)
    return text.getvalue()


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def parquet(table, **options):
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return file.getvalue()


def picture(shade=0, size=(6, 4), format="PNG", **options):
    """`shade` is a grey, a colour, or all the pixels. `size` is height and width."""
    pixels = shade
    if not isinstance(shade, np.ndarray):
        pixels = np.full((*size, *np.shape(shade)), shade, dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, **options)
    return file.getvalue()


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def tarred(members, compression=""):
    """A pair of a member type and a target is a link."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=f"w:{compression}") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (member.type, member.linkname), content = content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def stored(dataset):
    """The row table, by the user's own column names."""
    columns = pq.read_table(dataset.folder / "rows.parquet").to_pydict()
    del columns["fingerprint"]
    return {name.removeprefix("column:"): values for name, values in columns.items()}
