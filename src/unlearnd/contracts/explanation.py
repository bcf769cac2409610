"""A verdict in plain words, as the report's page and the dashboard give it."""

from typing import Literal

from unlearnd.contracts.base import Reply


class Answer(Reply):
    """One check, as a question. A model that passes answers it with yes."""

    check: str
    question: str
    outcome: Literal["passed", "failed", "not_measured"]
    """`not_measured` also stands for a check that no value could have failed."""
    note: str | None = None
    """How much the answer says."""


class Explanation(Reply):
    """What the report of a deletion or an audit means. It is not signed, and may be reworded."""

    meaning: str
    faults: list[str]
    """A sentence for each kind of fault that made the verdict `failed`."""
    answers: list[Answer]
    removed_classes: list[str]
    """The names of the report's `removed_classes`, until a purge or the model's deletion."""
