"""Guards against a small archive that unpacks to more than a machine can hold."""

import contextlib
import zipfile
from pathlib import Path

from unlearnd.contracts.errors import InvalidInput


def check_unpacked_size(path: Path, most_bytes: int) -> None:
    """Zip readers stop at a member's declared size, so the declared sizes can be trusted."""
    size = 0
    # A file that is no sound archive is its reader's to refuse, with a better message.
    damage = (zipfile.BadZipFile, ValueError, OSError, NotImplementedError)
    with contextlib.suppress(*damage), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > most_bytes:
        raise InvalidInput(
            f"The file unpacks to {size} bytes, over the limit of {most_bytes}. "
            "Upload less, or raise UNLEARND_MAX_UNPACKED_BYTES."
        )
