"""What a preview tells of a text, such as a person's name, in the rows that would stay."""

from typing import Annotated

from pydantic import AfterValidator

from unlearnd.contracts.base import Contract, Name, Reply


def _has_a_word(text: str) -> str:
    if not any(character.isalnum() for character in text):
        raise ValueError("has no letter or digit; give a text such as the person's name")
    return text


class MentionsQuery(Contract):
    """The field that a preview takes beside those of the request that it previews."""

    mentions: Annotated[Name, AfterValidator(_has_a_word)] | None = None
    """A text, such as the person's name, to count in the training rows that would stay. It matches
    whole words, whatever their letter case. It is never stored or logged."""


class Mentions(Reply):
    """How many of a dataset's training rows would stay although they hold the text."""

    dataset: str
    name: str
    rows: int
    people: int
    """How many subjects those rows belong to."""
    note: str | None
    """What that means for the person, if there are such rows."""
