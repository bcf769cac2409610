"""Logs of the API and the workers. They hold our own ids, and never a user's text or key."""

import logging
import sys
import traceback
from typing import Any, Literal

from pythonjsonlogger.json import JsonFormatter

from unlearnd.contracts.errors import Unavailable

LogFormat = Literal["json", "text"]

_TALKATIVE = ("alembic", "boto3", "botocore", "celery", "httpx", "kombu", "s3transfer", "urllib3")


def traceback_without_messages(error: BaseException | None) -> str:
    """Formats a traceback without its exceptions' messages, which may quote users' data."""
    parts: list[str] = []
    while error is not None and len(parts) < 5:
        parts.append("".join(traceback.format_tb(error.__traceback__)) + type(error).__name__)
        error = error.__cause__
    return "\ncaused by\n".join(parts)


def outage(error: Unavailable) -> str:
    """Describes an outage for the operator, with the first line of the driver's error.

    That line tells a wrong password from a host that is down.
    """
    cause = getattr(error.__cause__, "orig", error.__cause__)
    return f"{error} ({str(cause).partition(chr(10))[0][:300]})" if cause else str(error)


class _Text(logging.Formatter):
    def formatException(self, ei: Any) -> str:
        return traceback_without_messages(ei[1])


class _Json(JsonFormatter):
    def formatException(self, ei: Any) -> str:
        return traceback_without_messages(ei[1])


def configure(format: LogFormat) -> None:
    """Sends logs and warnings to standard error, as JSON or text, and quiets the libraries."""
    handler = logging.StreamHandler(sys.stderr)
    names = {"levelname": "level", "name": "logger", "exc_info": "traceback"}
    handler.setFormatter(
        _Json("%(levelname)s %(name)s %(message)s", rename_fields=names, timestamp="time")
        if format == "json"
        else _Text("%(asctime)s %(levelname)s %(message)s")
    )
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for library in _TALKATIVE:
        logging.getLogger(library).setLevel(logging.WARNING)
