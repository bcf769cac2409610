"""Failures whose message is written for the user: it names the cause and the mend."""

from collections.abc import Iterable


class UnlearndError(Exception):
    """The message may be shown as it is."""


class InvalidInput(UnlearndError):
    """A file, rule or setting cannot be used. Trying again will not help."""


class NotFound(UnlearndError):
    """No such thing in the caller's project."""


class Gone(UnlearndError):
    """The thing was destroyed on purpose, by a purge or with its model."""


class Conflict(UnlearndError):
    """The thing exists, but its state does not allow this."""


class Forbidden(UnlearndError):
    """The key is valid, but may not do this."""


class QueueFull(UnlearndError):
    """The project has as many queued jobs as it may."""


class Unavailable(UnlearndError):
    """The database or the store cannot be used now. No request is to blame."""


class Diverged(UnlearndError):
    """Training produced numbers that are not finite."""


def some(values: Iterable[object], most: int = 10) -> str:
    """A list for a message: the first few values, and how many were left out."""
    listed = [repr(value) for value in values]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest
