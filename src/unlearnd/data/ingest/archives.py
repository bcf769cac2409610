"""Reads archives without extracting them, and guards against those that unpack to too much."""

import contextlib
import lzma
import os
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.names import capital, tidy

_CHUNK_BYTES = 2**20
_DESKTOP_FILES = {"__macosx", "thumbs.db", "desktop.ini"}
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    KeyError,
    ValueError,
    RuntimeError,
    OSError,
)


@contextlib.contextmanager
def damage_errors(title: str) -> Iterator[None]:
    """Turn the errors of reading a damaged archive into an `InvalidInput` that names the file."""
    try:
        yield
    except _DAMAGE as error:
        raise InvalidInput(
            f"{capital(title)} is truncated, damaged or encrypted ({error}). "
            "Pack it again, without a password."
        ) from error


@dataclass(frozen=True)
class DiskBudget:
    """A scratch folder, and the size limit for each thing that is unpacked or written."""

    scratch: Path
    most_bytes: int | None

    def check(self, size: int, title: str, advice: str = "Upload less") -> None:
        """Raise `InvalidInput` if `size` bytes exceed the limit."""
        if self.most_bytes is not None and size > self.most_bytes:
            raise InvalidInput(
                f"{capital(title)} unpacks to {size} bytes or more, over the limit of "
                f"{self.most_bytes}. {advice}, or raise UNLEARND_MAX_UNPACKED_BYTES."
            )

    def new_file(self) -> Path:
        """Create an empty file in the scratch folder."""
        handle, name = tempfile.mkstemp(dir=self.scratch)
        os.close(handle)
        return Path(name)

    def unpack(self, chunks: Iterator[bytes], title: str) -> Path:
        """Write chunks to a new scratch file, and stop with an error at the limit."""
        path = self.new_file()
        with path.open("wb") as file:
            for chunk in chunks:
                self.check(file.tell() + len(chunk), title)
                file.write(chunk)
        return path


def check_unpacked_size(path: Path, most_bytes: int) -> None:
    """Raise `InvalidInput` if a zip file would unpack to more than `most_bytes`.

    Zip readers stop at a member's declared size, so the declared sizes can be trusted.
    """
    size = 0
    # A damaged archive passes here: its reader refuses it, with a better message.
    damage = (zipfile.BadZipFile, ValueError, OSError, NotImplementedError)
    with contextlib.suppress(*damage), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    DiskBudget(path.parent, most_bytes).check(size, "the file")


_OpenMember = Callable[[], contextlib.AbstractContextManager[IO[bytes]]]


def chunks_of(opener: _OpenMember, title: str) -> Iterator[bytes]:
    """Yield the bytes of an archive member or a compressed file, in chunks."""
    with damage_errors(title), opener() as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            yield chunk


@dataclass(frozen=True, slots=True)
class Member:
    """One file in an archive, not yet read."""

    archive: str
    """The archive's name in messages."""
    path: PurePosixPath
    """The path within the archive. Nothing is ever written to it."""
    open: _OpenMember


@contextlib.contextmanager
def open_members(path: Path, is_zip: bool, title: str, disk: DiskBudget) -> Iterator[list[Member]]:
    """Open a zip or tar archive and list its files, without hidden and desktop system files.

    Refuses symbolic links, paths that leave the archive, and a total size over the limit.
    """
    with contextlib.ExitStack() as stack:
        members, total = {}, 0
        with damage_errors(title):
            for name, size, plain, opener in (_in_zip if is_zip else _in_tar)(path, stack):
                total += size
                disk.check(total, title)
                inside = PurePosixPath(tidy(name).replace("\\", "/"))
                if inside.is_absolute() or ".." in inside.parts:
                    raise InvalidInput(
                        f"{name!r} in {title} points outside the archive. "
                        "Pack the folder again, with paths relative to it."
                    )
                if any(part[0] == "." or part.lower() in _DESKTOP_FILES for part in inside.parts):
                    continue
                if not plain:
                    raise InvalidInput(
                        f"{name!r} in {title} is a link or a device. Pack the files themselves, "
                        "as `tar --dereference` and `zip` do."
                    )
                members[inside] = Member(title, inside, opener)  # a later copy wins
        yield [members[inside] for inside in sorted(members)]


_Entries = Iterator[tuple[str, int, bool, _OpenMember]]


def _in_zip(path: Path, stack: contextlib.ExitStack) -> _Entries:
    archive = stack.enter_context(zipfile.ZipFile(path))
    for member in archive.infolist():
        name = member.filename
        if not member.flag_bits & 0x800:  # macOS and Info-ZIP write UTF-8 without saying so
            with contextlib.suppress(UnicodeError):
                name = name.encode("cp437").decode()
        if not name.endswith(("/", "\\")):
            plain = not stat.S_ISLNK(member.external_attr >> 16)
            yield name, member.file_size, plain, partial(archive.open, member)


def _in_tar(path: Path, stack: contextlib.ExitStack) -> _Entries:
    archive = stack.enter_context(
        tarfile.open(path, "r:", encoding="utf-8", errors="backslashreplace")  # noqa: SIM115
    )

    def opened(member: tarfile.TarInfo) -> IO[bytes]:
        stream = archive.extractfile(member)
        if stream is None:
            raise tarfile.TarError(f"{member.name!r} is not a file")
        return stream

    sizes: dict[str, int] = {}
    for member in archive:
        if not member.isdir():
            # tar stores the second name of a file as a hard link to the first.
            size = sizes[member.name] = sizes[member.linkname] if member.islnk() else member.size
            yield member.name, size, member.isfile() or member.islnk(), partial(opened, member)
    with path.open("rb") as file:  # tarfile takes a missing or broken header for the end
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.TarError("it ends early")
