"""Refuses names that would show as nothing."""

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.names import tidy


def refuse_blank(**names: str | None) -> None:
    """Raises `InvalidInput` for a field whose name would show as nothing."""
    for field, name in names.items():
        if name is not None and not tidy(name).strip():
            raise InvalidInput(f"`{field}` is blank. Write one.", code="blank_name", fields=[field])
