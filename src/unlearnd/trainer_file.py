"""Reads the file in which the operator names the trainers' commands."""

import tomllib
from pathlib import Path
from typing import Annotated

from pydantic import Field, StringConstraints, TypeAdapter, ValidationError

from unlearnd.contracts.base import Contract, Name
from unlearnd.contracts.errors import InvalidInput
from unlearnd.proof import canonical

_Word = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]
_Variable = Annotated[str, StringConstraints(pattern=r"^[^=\x00]+$")]


class TrainerEntry(Contract):
    """One table of the file."""

    command: list[_Word] = Field(min_length=1, repr=False)
    projects: list[Name] = ["default"]
    environment: dict[_Variable, _Word] = Field(default={}, repr=False)

    @property
    def command_sha256(self) -> str:
        """The digest by which certificates name the command."""
        return canonical.digest(self.command)


_FILE = TypeAdapter(dict[Name, TrainerEntry])


def read_trainers(path: Path) -> dict[str, TrainerEntry]:
    """Returns a file's trainers by name. Raises `InvalidInput` with the cause if it is faulty."""
    try:
        return _FILE.validate_python(tomllib.loads(path.read_text("utf-8-sig")))
    except ValidationError as error:  # its own text would quote the values, which may be secret
        cause = "; ".join(f"{'.'.join(map(str, f['loc']))}: {f['msg']}" for f in error.errors())
    except (OSError, ValueError) as error:
        cause = str(error)
    raise InvalidInput(
        f"UNLEARND_TRAINERS names {path}, which cannot be used: {cause}. Give each trainer a "
        'table, such as [ranker] with command = ["python", "/srv/train.py"].'
    )
