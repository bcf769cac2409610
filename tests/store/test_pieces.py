"""Checkpoints in pieces: each tensor is stored once, and every file comes back byte for byte."""

import hashlib
import io
import json
import random
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
import torch

from tests.store.test_artifacts import KEEP_SECONDS, manifest, open_s3, open_store  # noqa: F401
from unlearnd.contracts.errors import InvalidInput, Unavailable
from unlearnd.data.content import Content, Extent
from unlearnd.engine.models.checkpoints.stored import write_weights
from unlearnd.store.artifacts import hollow, pieces
from unlearnd.store.artifacts.base import checkpoints_in, split
from unlearnd.store.artifacts.errors import Damaged, StoreRefused
from unlearnd.store.artifacts.folder import FolderArtifacts
from unlearnd.store.artifacts.manifest import Manifest
from unlearnd.store.artifacts.pieces import LEAST_BYTES
from unlearnd.store.db.tables import StoredFile

# ruff: noqa: F811 (the fixtures are imported)

MODEL = "model_1"


def tensor(seed, size=LEAST_BYTES):
    return np.random.default_rng(seed).random(size // 4, np.float32)


def zipped(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, compression)
    return buffer.getvalue()


def formats(tensors):
    plain = safetensors.numpy.save(tensors)
    torch.save({key: torch.from_numpy(t) for key, t in tensors.items()}, pt := io.BytesIO())
    folder = zipped({"config.json": "{}", "model.safetensors": plain})
    return {"model.safetensors": plain, "model.pt": pt.getvalue(), "model.zip": folder}


def version(head):
    """Its body is that of every version, and its head and bias depend on `head`."""
    return formats({"body": tensor(0), "head": tensor(head), "bias": tensor(100 + head, 40)})


def put(artifacts, key, files, model_id=MODEL):
    with artifacts.scratch() as folder:
        for name, content in files.items():
            (folder / name).write_bytes(content)
        artifacts.put(key, folder, model_id=model_id)
    return files


def read(artifacts, key):
    found = {}
    for name in artifacts.expected_names(key):
        content, sha256 = artifacts.content(key, name)
        found[name] = b"".join(content.chunks())
        assert (hashlib.sha256(found[name]).hexdigest(), len(found[name])) == (sha256, content.size)
    return found


def stored(artifacts):
    """The content of each piece in the store."""
    return {file: artifacts.file(*split(file)).read_bytes() for file in artifacts.listing("pieces")}


def holding(artifacts, values):
    return [file for file, content in stored(artifacts).items() if values.tobytes() in content]


def overwrite(artifacts, file, content):
    key, name = split(file)
    with artifacts.scratch() as folder:
        (folder / name).write_bytes(content)
        artifacts._put(key, folder, [name])


def test_each_tensor_is_stored_once_and_goes_with_the_last_version_that_has_it(open_store):
    writer, reader = open_store(), open_store()
    first = put(writer, "jobs/a/1", version(1) | {"outputs.npz": b"logits"})
    second = put(writer, "jobs/b/1", version(2))

    assert (read(reader, "jobs/a/1"), read(reader, "jobs/b/1")) == (first, second)
    assert 0 < sum(map(len, stored(reader).values())) - 3 * LEAST_BYTES < 10_000
    with reader.joining():
        path = reader.file("jobs/a/1", "model.pt")
        assert path.read_bytes() == first["model.pt"]
        assert reader.cache("jobs/a/1", "outputs.npz").read_bytes() == b"logits"
    assert not path.exists()

    writer.destroy("jobs/a")
    assert holding(reader, tensor(1)) == holding(reader, tensor(101, 40)) == []
    assert (read(reader, "jobs/a/1"), read(reader, "jobs/b/1")) == ({}, second)
    writer.destroy("jobs/b/1")
    assert (stored(reader), reader.manifest.of("pieces"), reader.copied()) == ({}, {}, [])


def write_formats(folder, tensors, opened):
    weights = {key: torch.from_numpy(values) for key, values in tensors.items()}
    with opened(folder / "model.safetensors") as file:
        write_weights(weights, file)
    with opened(folder / "model.pt") as file:
        torch.save(weights, file)
    with (
        opened(folder / "model.zip") as file,
        zipfile.ZipFile(file, "w") as archive,
        archive.open(zipfile.ZipInfo("model.safetensors"), "w") as member,
    ):
        write_weights(weights, member)


@pytest.mark.parametrize(("size", "model_id"), [(LEAST_BYTES, MODEL), (400, MODEL), (400, None)])
def test_hollow_formats_are_stored_whole_and_no_tensor_is_written_twice(
    open_store, tmp_path, size, model_id
):
    artifacts, earlier, almost = open_store(), None, tensor(1, size)
    almost[-1] += 1
    first = {"body": tensor(0, size), "head": tensor(1, size), "bias": tensor(2, 80)}
    for key, tensors, new in (("a", first, list(first)), ("b", first | {"head": almost}, ["head"])):
        (whole := tmp_path / f"whole-{key}").mkdir()
        write_formats(whole, tensors, lambda path: path.open("wb"))
        with artifacts.scratch() as folder:
            write_formats(folder, tensors, hollow.Formats(earlier).writing)
            on_disk = b"".join(path.read_bytes() for path in folder.iterdir())
            digests = checkpoints_in(folder)
            artifacts.put(key, folder, model_id=model_id)
        earlier = artifacts.content(key, "model.safetensors")[0]

        assert all(on_disk.count(t.tobytes()) == (name in new) for name, t in tensors.items())
        assert digests == checkpoints_in(whole)

    artifacts.destroy("a")
    assert read(artifacts, "b") == {path.name: path.read_bytes() for path in whole.iterdir()}
    assert holding(artifacts, first["head"]) == []


def test_a_folder_is_fetched_for_its_settings_without_its_weights(open_store):
    artifacts = open_store()
    put(artifacts, "a", version(1))
    with artifacts.joining(), zipfile.ZipFile(artifacts.folder_settings("a")) as folder:
        assert {name: folder.read(name) for name in folder.namelist()} == {"config.json": b"{}"}


def test_models_share_nothing(open_store):
    artifacts = open_store()
    put(artifacts, "a", version(1))
    put(artifacts, "b", version(1), model_id="model_10")
    assert len(holding(artifacts, tensor(0))) == 2


def test_a_damaged_piece_is_neither_read_nor_shared_and_a_download_repairs_it(open_store, tmp_path):
    artifacts = open_store()
    first = put(artifacts, "a", version(1))
    (body,) = holding(artifacts, tensor(0))  # with S3, that leaves a good copy here
    overwrite(artifacts, body, tensor(9).tobytes())

    second = put(artifacts, "b", version(2))

    artifacts.drop_copy(body)
    assert read(artifacts, "b") == second
    for name in first:
        with pytest.raises(Damaged, match=f"{body} is not what was stored"), artifacts.joining():
            artifacts.file("a", name)

    everything = {"/".join(each) for name in first for each in artifacts.stored_as("a", name)}
    for file in everything:
        artifacts._destroy(file)
    restored = []
    for content in reversed(first.values()):
        (download := tmp_path / "download").write_bytes(content)
        restored += artifacts.restore_from(download)
    assert (sorted(restored), read(artifacts, "a")) == (sorted(everything), first)
    download.write_bytes(b"another file")
    with pytest.raises(InvalidInput, match="none of the stored checkpoints"):
        artifacts.restore_from(download)


@pytest.mark.parametrize("failing", [1, 2])
def test_a_put_is_repeated_after_an_outage(open_store, monkeypatch, failing):
    artifacts, calls = open_store(), []
    real = artifacts._put

    def unsteady(*arguments):
        calls.append(arguments)
        if len(calls) == failing:
            raise Unavailable("down")
        real(*arguments)

    monkeypatch.setattr(artifacts, "_put", unsteady)
    with artifacts.scratch() as folder:
        for name, content in (files := version(1)).items():
            (folder / name).write_bytes(content)
        with pytest.raises(Unavailable):
            artifacts.put("a", folder, model_id=MODEL)
        artifacts.put("a", folder, model_id=MODEL)

    assert (read(artifacts, "a"), len(holding(artifacts, tensor(0)))) == (files, 1)


def test_a_piece_that_the_store_holds_back_keeps_its_version_from_being_destroyed(open_s3):
    artifacts = open_s3()
    put(artifacts, "a", version(1))
    (head,) = holding(artifacts, tensor(1))
    open_s3.server.hold(open_s3.url, head)
    for _ in range(2):
        with pytest.raises(StoreRefused, match=head):
            artifacts.destroy("a")
    assert list(artifacts.listing("pieces")) == [head]

    again = put(artifacts, "b", version(1))
    open_s3.server.hold(open_s3.url, head, "OFF")
    artifacts.destroy("a")

    assert (head in artifacts.listing("pieces"), read(artifacts, "b")) == (False, again)


def test_a_piece_that_is_destroyed_after_it_was_found_is_stored_anew(open_store, monkeypatch):
    artifacts, other = open_store(), open_store()
    put(artifacts, "a", version(1))
    record = artifacts.manifest.record_cut

    def late(*arguments):
        other.destroy("a")
        return record(*arguments)

    monkeypatch.setattr(artifacts.manifest, "record_cut", late)
    assert put(artifacts, "b", version(2)) == read(other, "b")


def test_a_piece_that_goes_while_it_is_checked_is_stored_again(database, tmp_path, monkeypatch):
    artifacts = FolderArtifacts(tmp_path / "store", KEEP_SECONDS, Manifest(database))
    put(artifacts, "first", version(1))
    fetch = artifacts._fetch

    def fetch_and_lose(key, name):
        (path := fetch(key, name)).unlink()
        return path

    with monkeypatch.context() as patch:
        patch.setattr(artifacts, "_fetch", fetch_and_lose)
        files = put(artifacts, "second", version(1))
    assert read(artifacts, "second") == files


def test_processes_that_store_and_destroy_at_once_lose_nothing_and_leave_nothing(
    database, tmp_path
):
    versions = [version(1), version(2)]

    def churn(name):
        artifacts = FolderArtifacts(tmp_path / "store", KEEP_SECONDS, Manifest(database))
        for turn in range(4):
            files = put(artifacts, f"{name}/{turn}", versions[turn % 2])
            assert read(artifacts, f"{name}/{turn}") == files
            artifacts.destroy(name)
        return artifacts

    with ThreadPoolExecutor(3) as pool:
        artifacts, *_ = pool.map(churn, "abc")
    assert artifacts.listing("pieces") == {}


def odd_files(draw):
    """Checkpoints with repeated, empty and nearly equal tensors, and files that only look alike."""
    values = [draw.randbytes(draw.choice([0, 4, 40, 400])) for _ in range(4)]
    values += [bytes(100) + draw.randbytes(4) + bytes(500) for _ in range(2)]
    tensors = {f"t{n}": np.frombuffer(draw.choice(values), np.uint8).copy() for n in range(9)}
    files = formats(tensors)
    ends = [-5, 0, 3, 90, 10**9, 1e999, "x", None]
    header = json.dumps({str(n): {"data_offsets": draw.choices(ends, k=2)} for n in range(2)})
    files["lying"] = len(header).to_bytes(8, "little") + header.encode() + draw.randbytes(99)
    files["compressed"] = zipped(files, zipfile.ZIP_DEFLATED)
    for name, content in list(files.items()):
        harmed = bytearray(content[: draw.choice([None, draw.randrange(1, len(content))])])
        for _ in range(8):
            harmed[draw.randrange(len(harmed))] = draw.randrange(256)
        files[f"harmed {name}"] = bytes(harmed)
    return files


def test_any_files_are_joined_to_their_own_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "LEAST_BYTES", 300)
    for seed in range(20):
        files = odd_files(random.Random(seed))
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)

        with ThreadPoolExecutor(1) as threads:
            cut = pieces.cut({name: Content.of(tmp_path / name) for name in files}, threads)

        held = {sha256: b"".join(piece.chunks()) for sha256, piece in cut.pieces.items()}
        for name, places in cut.places.items():
            assert (
                b"".join(held[piece][at : at + size] for piece, at, size in places) == files[name]
            )


def test_any_part_of_a_content_is_that_part_of_its_bytes(tmp_path):
    (path := tmp_path / "file").write_bytes(b"0123456789")
    content, whole = (
        Content([Extent(path, 7, 3), Extent(path, 0, 1), Extent(path, 2, 4)]),
        b"78902345",
    )
    for start in range(9):
        for stop in range(start, 10):
            assert b"".join(content.part(start, stop).chunks()) == whole[start:stop]
            with content.open() as file:
                file.seek(start - len(whole), io.SEEK_END)
                assert file.read(stop - start) == whole[start:stop]


def test_the_stored_form_keeps_its_meaning(tmp_path, manifest):
    """Certificates name these bytes for ever."""
    artifacts = FolderArtifacts(tmp_path, KEEP_SECONDS, manifest)
    put(artifacts, "pieces/model_1/f", {"x": b"<>", "y": b"weights"})
    places = {
        "pieces": ["pieces/model_1/f/x", "pieces/model_1/f/y"],
        "places": [[0, 0, 1], [1, 1, 5], [0, 1, 1]],
    }
    with manifest._database.write() as session:
        sha256 = hashlib.sha256(b"<eight>").hexdigest()
        session.add(StoredFile(key="a/model.pt", sha256=sha256, places=places))

    assert read(artifacts, "a") == {"model.pt": b"<eight>"}
