"""What the API process and a helper send each other: a head, then a body in pieces."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

from unlearnd.store.db.tables import Lane

_PIECE_BYTES = 2**18  # copying one piece holds the interpreter lock for microseconds


@dataclass
class Answer:
    """The head of a helper's response."""

    status: int = 500
    headers: list[tuple[bytes, bytes]] = field(default_factory=list)
    route: str | None = None
    """The pattern of the route that answered, for the log and the metrics."""
    lanes: set[Lane] = field(default_factory=set)
    """The lanes whose workers the API process has to notify."""


def send(connection: Connection, head: object, body: Iterable[bytes]) -> None:
    """Sends a head and its body."""
    connection.send(head)
    for part in body:
        for at in range(0, len(part), _PIECE_BYTES):
            connection.send_bytes(part[at : at + _PIECE_BYTES])
    connection.send_bytes(b"")


def receive_body(connection: Connection) -> list[bytes]:
    """Receives the pieces of the body that follows a head."""
    return list(iter(connection.recv_bytes, b""))
