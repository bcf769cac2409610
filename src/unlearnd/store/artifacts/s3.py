"""Stores artifacts in S3. Jobs memory-map their inputs, so what is read is copied to local disk."""

import errno
import hashlib
import math
import os
import secrets
import time
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import boto3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, FlexibleChecksumError
from filelock import FileLock

from unlearnd.contracts.errors import Unavailable
from unlearnd.store.artifacts.base import AT_ONCE, Artifacts, remove
from unlearnd.store.artifacts.errors import CHANGED, MISSING, Damaged, StoreRefused
from unlearnd.store.artifacts.manifest import Manifest

_RETRYING = Config(
    connect_timeout=5,
    retries={"mode": "standard", "total_max_attempts": 3},
    max_pool_connections=32,
)
_FAIL_FAST = Config(connect_timeout=2, read_timeout=2, retries={"total_max_attempts": 1})
_TRANSFER = TransferConfig(
    multipart_chunksize=128 * 2**20,  # parts are streamed, so large ones only save requests
    max_concurrency=4,
    max_io_queue=8,  # the default holds up to 25 MB for each download
    preferred_transfer_client="classic",
)
_FAILURES = (BotoCoreError, ClientError, Boto3Error)
_CHUNK_BYTES = 2**20
# Codes that come with a 4xx status, although another try may succeed.
_PASSING = ("NoSuchBucket", "RequestTimeout", "OperationAborted", "ExpiredToken", "NoSuchUpload")
_REMEDIES = {
    "list": "Check the permissions.",
    "read": "Check the permissions, and the object's storage class and encryption key.",
    "write": "Check the permissions. A store other than Amazon's may need "
    "AWS_REQUEST_CHECKSUM_CALCULATION=when_required.",
    "delete": "Lift its legal hold or retention, or allow s3:ListBucketVersions and "
    "s3:DeleteObjectVersion.",
}


class S3Artifacts(Artifacts):
    """Keeps artifacts in a bucket. Credentials, region and endpoint come from `AWS_*` variables."""

    def __init__(self, url: str, work_dir: Path, keep_seconds: float, manifest: Manifest) -> None:
        super().__init__(work_dir / "scratch", keep_seconds, manifest)
        location = urlsplit(url)
        self._bucket, self._prefix = location.netloc, location.path.strip("/")
        session = boto3.Session()
        self._s3 = session.client("s3", config=_RETRYING)
        self._probe = session.client("s3", config=_FAIL_FAST)
        self._copies = work_dir / "copies"
        self._copies.mkdir(exist_ok=True)
        self._sweeping = FileLock(work_dir / "copies.lock")
        self._last_used: dict[Path, float] = {}
        self.cache_name = secrets.token_hex(8)

    def _put(self, key: str, folder: Path, names: Collection[str]) -> None:
        def upload(name: str) -> None:
            with self._clear_errors("write", f"{key}/{name}"):
                target = self._under(key) + name
                self._s3.upload_file(str(folder / name), self._bucket, target, Config=_TRANSFER)

        # Not atomic, and need not be: no row names the key until this has returned.
        with ThreadPoolExecutor(AT_ONCE) as pool:
            list(pool.map(upload, names))

    def _fetch(self, key: str, name: str) -> Path:
        path = self._use(self._folder_of(key)) / name
        if not path.exists():
            with self.scratch() as folder, self._clear_errors("read", f"{key}/{name}"):
                source, partial = self._under(key) + name, folder / "partial"
                self._s3.download_file(self._bucket, source, str(partial), Config=_TRANSFER)
                with partial.open("rb") as written:
                    os.fsync(written.fileno())
                path.parent.mkdir(parents=True, exist_ok=True)
                partial.rename(path)
        return path

    def _stored_digest(self, key: str, name: str) -> str:
        digest = hashlib.sha256()
        with self._clear_errors("read", f"{key}/{name}"):
            found = self._s3.get_object(Bucket=self._bucket, Key=self._under(key) + name)
            with closing(found["Body"]) as body:
                for chunk in body.iter_chunks(_CHUNK_BYTES):
                    digest.update(chunk)
        return digest.hexdigest()

    def _destroy(self, key: str) -> None:
        """Deletes this machine's copy, and every version of the key's objects that it may.

        In a bucket with versioning, a plain deletion would only hide the objects.
        """
        self.drop_copy(key)
        path, refusals = self._under(key).removesuffix("/"), []
        with self._clear_errors("delete", key):
            versions = self._versions(path)
        for found in versions:
            if found["Key"] == path or found["Key"].startswith(f"{path}/"):
                try:
                    with self._clear_errors("delete", found["Key"].removeprefix(self._under(""))):
                        version = {n: found[n] for n in ("Key", "VersionId") if n in found}
                        self._s3.delete_object(Bucket=self._bucket, **version)
                except Damaged:  # another process was quicker
                    continue
                except StoreRefused as refusal:
                    refusals.append(refusal)
        if refusals:
            raise refusals[0]

    def _versions(self, prefix: str) -> list[dict[str, Any]]:
        try:
            return self._listed("list_object_versions", prefix, "Versions", "DeleteMarkers")
        except ClientError as error:
            if error.response["Error"].get("Code") != "NotImplemented":
                raise
            return self._listed("list_objects_v2", prefix, "Contents")

    def _listed(self, call: str, prefix: str, *lists: str) -> list[dict[str, Any]]:
        pages = self._s3.get_paginator(call).paginate(Bucket=self._bucket, Prefix=prefix)
        return [found for page in pages for name in lists for found in page.get(name, [])]

    def listing(self, folder: str) -> dict[str, float]:
        """Lists the objects, also those that a plain deletion has only hidden, if it may."""
        try:
            with self._clear_errors("list", folder):
                objects = self._versions(self._under(folder))
        except StoreRefused:
            with self._clear_errors("list", folder):
                objects = self._listed("list_objects_v2", self._under(folder), "Contents")
        return {
            found["Key"].removeprefix(self._under("")): found["LastModified"].timestamp()
            for found in objects
            if "Size" in found and not found["Key"].endswith("/")
        }

    def copied(self) -> list[str]:
        """Lists the key of each copied file, and of every folder above it."""
        keys = set()
        for copy in self._copies.iterdir():
            key = PurePosixPath(unquote(copy.name))
            for folder, _, names in os.walk(copy):
                for name in names:
                    path = key / Path(folder, name).relative_to(copy)
                    keys |= {path, *path.parents}
        return sorted(map(str, keys))

    def drop_copy(self, key: str) -> None:
        """Removes whatever this machine has copied at or under the key."""
        gone = PurePosixPath(key)
        for copy in self._copies.iterdir():
            held = PurePosixPath(unquote(copy.name))
            if held.is_relative_to(gone):
                remove(copy)
            elif gone.is_relative_to(held):
                remove(copy / gone.relative_to(held))

    def check(self) -> None:
        """Raises `Unavailable` unless the bucket can be listed within a short timeout."""
        try:
            self._probe.list_objects_v2(Bucket=self._bucket, Prefix=self._under(""), MaxKeys=1)
        except _FAILURES as error:
            raise _outage(error) from error

    def tidy(self) -> None:
        """Removes abandoned scratch folders, and copies that nobody has used for a while."""
        super().tidy()
        # A job keeps a scratch folder open, and may need whatever was fetched since it began.
        oldest_work = min(list(self._open_since.values()), default=math.inf)
        with self._sweeping:
            self._last_used = {f: used for f, used in self._last_used.items() if used > oldest_work}
            self._sweep(self._copies, in_use=list(self._last_used))

    def _use(self, folder: Path) -> Path:
        with self._sweeping:
            folder.mkdir(exist_ok=True)
            os.utime(folder)
            self._last_used[folder] = time.monotonic()
        return folder

    def _folder_of(self, key: str) -> Path:
        return self._copies / quote(key, safe="")

    def _under(self, key: str) -> str:
        return "".join(f"{part}/" for part in (self._prefix, key) if part)

    def names(self, key: str) -> list[str]:
        """Lists the artifact's objects, relative to its key."""
        under = self._under(key)
        with self._clear_errors("list", key):
            objects = self._listed("list_objects_v2", under, "Contents")
        return [found["Key"].removeprefix(under) for found in objects]

    @contextmanager
    def _clear_errors(self, verb: str, key: str) -> Iterator[None]:
        """Tells an outage from a lasting refusal: one that comes while the bucket can be listed."""
        try:
            yield
        except FlexibleChecksumError as error:
            raise Damaged(key, CHANGED) from error
        except _FAILURES as error:
            status, code = _answer_in(error)
            if status == 507:
                raise OSError(errno.ENOSPC, "The S3 store is full") from error
            if (
                code in _PASSING
                or status in (408, 429)
                or not (status // 100 == 4 or status == 501)
            ):
                raise _outage(error) from error
            self.check()
            if status == 404:
                raise Damaged(key, MISSING) from error
            raise StoreRefused(
                f"The S3 store refuses to {verb} {key} ({code}). {_REMEDIES[verb]}"
            ) from error


def _answer_in(error: Exception) -> tuple[int, str]:
    """Returns the status and code that the server answered, or 0 and the error's type."""
    for link in (error, error.__context__):
        if isinstance(link, ClientError):
            status = link.response["ResponseMetadata"]["HTTPStatusCode"]
            return status, link.response["Error"].get("Code", str(status))
    return 0, type(error).__name__


def _outage(error: Exception) -> Unavailable:
    return Unavailable(
        f"The S3 store cannot be used ({_answer_in(error)[1]}). Try again shortly; if it lasts, "
        "check UNLEARND_STORE_URL and the AWS_* variables."
    )
