"""Errors of the artifact store that last until someone acts, unlike an outage."""

from unlearnd.contracts.errors import UnlearndError

MISSING, CHANGED = "is missing", "is not what was stored"
UNMATCHED = "did not match its dataset's digest when the service last started"


class Damaged(UnlearndError):
    """A stored file is missing, or does not have the digest that is on record."""

    def __init__(self, key: str, fault: str) -> None:
        super().__init__(key, fault, code="damaged")
        self.key, self.fault = key, fault

    def __str__(self) -> str:
        return (
            f"The store's {self.key} {self.fault}. Restore it from a backup, and try again. "
            "`unlearnd check-store` finds all damage, and says what to do without a backup."
        )


class StoreRefused(UnlearndError):
    """The store works, but refuses to read, write or delete one file."""

    def __init__(self, message: str) -> None:
        super().__init__(message, code="store_refused")
