"""People's requests to be forgotten, what became of each person, and who is excluded."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from unlearnd.contracts.base import Contract, Key, Name, Policy, Reply
from unlearnd.contracts.mentions import Mentions, MentionsQuery
from unlearnd.contracts.proof import FoundRequest, PersonOutcome
from unlearnd.contracts.requests import Keys
from unlearnd.contracts.resources import Page

RequestStatus = Literal["open", "done", "needs_attention", "withdrawn"]
Guarantee = Literal["exact", "empirical", "attested"]
"""`attested` means that the model's owner stated it, and the service measured nothing."""
AttentionCode = Literal[
    "nobody_matched",
    "near_match",
    "inconclusive",
    "verdict_failed",
    "job_failed",
    "job_cancelled",
    "no_recipe",
    "rows_purged",
    "inherited",
    "purge_blocked",
    "purge_failed",
]
NearMatchAnswer = Literal["include", "ignore"]
MOST_SUBJECTS = 100_000
"""The most subjects of one request. Other writers may have to wait while they are matched."""
TIME_ALLOWED = timedelta(days=30)


def _with_its_zone(moment: datetime) -> datetime:
    if not 1970 <= moment.year <= 2999:
        raise ValueError("is not a date of our time; write it like 2026-12-01")
    return moment.replace(tzinfo=moment.tzinfo or UTC)


# A `Moment` that keeps its zone, and so the day that was written.
LocalMoment = Annotated[datetime, AfterValidator(_with_its_zone)]


def _not_blank(subject: str) -> str:
    if not subject.strip():
        raise ValueError("is blank; remove it")
    return subject


class NewRequest(Contract):
    """A request to remove people from every model that was trained on them."""

    subjects: list[Annotated[Key, AfterValidator(_not_blank)]] = Field(
        min_length=1, max_length=MOST_SUBJECTS, fail_fast=True
    )
    """The people's ids. They are stored only as keyed digests."""
    reference: Name | None = None
    """Your ticket's number. It is stored and signed for good, so it must hold no personal data."""
    received_at: LocalMoment | None = None
    """A time or a day. By default, now. Without a zone, it is in UTC."""
    due_at: LocalMoment | None = None
    """By default, 30 days after `received_at`. A day without a time lasts until its end."""
    policy: Policy = "weights"
    population: Name | None = None
    """The population whose ids the subjects are. Needed where the project has several."""
    purge: bool = False
    """Once every model has removed them, destroy their rows in every dataset of the population, and
    the uploads and older weights that hold them."""
    accept_inconclusive: bool = False
    """End `done` even where a model's verdict is `inconclusive`."""

    @model_validator(mode="before")
    @classmethod
    def _due_at_the_end_of_a_day(cls, given: Any) -> Any:
        with suppress(AttributeError, TypeError, ValueError, OverflowError):  # not a bare day
            if (due := given.get("due_at")) is None:
                day = date.fromisoformat(given.get("received_at")) + TIME_ALLOWED
            else:
                day = date.fromisoformat(due)
            return given | {"due_at": datetime.combine(day, time(23, 59, 59))}
        return given

    @model_validator(mode="after")
    def _due_after_receipt(self) -> Self:
        if self.received_at and self.due_at and self.due_at < self.received_at:
            raise ValueError("due_at is before received_at; correct one of them")
        return self


class NewRequestPreview(MentionsQuery, NewRequest):
    """A people's request to preview."""


class RequestRetry(Contract):
    """Runs again what did not succeed, with these changes to the request."""

    policy: Policy | None = None
    accept_inconclusive: bool | None = None
    near_matches: NearMatchAnswer | None = None
    """The answer to the attention `near_match`: `include` takes those ids for the same people, and
    `ignore` for strangers. It is final, and a near match that arrives later needs its own."""
    accept_not_found: bool | None = None
    """The answer to the attention `nobody_matched`: the ids are right, and no dataset holds them.
    The request then ends `done`, with a certificate that says so. Its people stay excluded, and it
    opens again if a dataset with their rows arrives."""


class RequestCheck(Contract):
    """Asks what became of each of these names of a request."""

    subjects: Keys = Field(max_length=MOST_SUBJECTS)


class NameOutcome(Reply):
    """What became of one name."""

    subject: str
    outcome: Literal[PersonOutcome, "not_in_request"]
    """The `outcome` of a lookup in the request's population, if the request names the person."""


class CheckedNames(Reply):
    """What became of some names, in the order in which they were sent."""

    items: list[NameOutcome]
    near_matches: list[str] = []
    """Those of the names that have a near match, about which the request waits for an answer."""


class Attention(Reply):
    """Why a request cannot end by itself, and what to do."""

    code: AttentionCode
    """`nobody_matched`: check the ids, and if they are right, retry with `accept_not_found`.
    Unmatched names do not hold up a request in which someone matched.
    `inconclusive`: retry under `exact`, accept it, or replace the model. `no_recipe`: the
    policy is `exact`, so give the model its recipe or replace it. `rows_purged`: the model may hold
    people whose rows are gone, so give it its recipe or replace it. `inherited`: it descends from
    weights that hold them, and the ancestor that `model` names cannot be trained again.
    `near_match`: another spelling may be the same person, so retry with `near_matches`.
    `purge_blocked`: remove the blocker. For the others, fix the cause and retry."""
    reason: str
    next_step: str
    model: str | None = None
    job: str | None = None
    about: str | None = None
    """The id of what else it concerns: the model in use that has `inherited` the people, the first
    dataset with a `near_match`, or what blocks a purge."""
    detail: str | None = None
    """The part of `reason` that varies: a job's error, why a purge or a replay is blocked, or the
    number of near matches."""


class Attestation(Reply):
    """An owner's statement that a model was trained without everyone excluded by `as_of`."""

    key: str
    """The id of the API key that made it."""
    key_name: str
    as_of: datetime


class ModelOutcome(Reply):
    """What became of the people in one model."""

    model: str
    name: str | None = None
    """`null` once the model is deleted."""
    dataset: str
    outcome: Literal[PersonOutcome, "retired", "deleted"]
    """As the `outcome` of a lookup, unless the model is `retired` or `deleted`."""
    rows: int
    """Their training rows, purged ones included."""
    removed_rows: int
    removed_by: str | None = None
    """The job that last removed the rows, or made the model without them."""
    removed_at: datetime | None = None
    version: int | None = None
    """The version that this job made."""
    policy_met: Policy | None = None
    """The strictest policy that the model's head meets for the rows."""
    vouched_by: Attestation | None = None
    """Set if the only evidence is the owner's statement that the model does not hold them."""
    replaced_by: str | None = None
    weights_stored: bool = False
    """Whether the service still stores weights of this model that were trained on them."""


class RequestModel(ModelOutcome):
    """A request's part in one model."""

    job: str | None = None
    """The request's latest job on the model."""
    guarantee: Guarantee | None = None


class SubjectRequest(Reply):
    """A request to remove people, and how far it has come."""

    id: str
    status: RequestStatus
    """`open`: a job that it depends on is queued or running, or a change has not been looked at
    yet. `done`: every model in use meets the policy, and the purge has succeeded.
    `needs_attention`: see `attention`. `withdrawn`: it no longer excludes its people."""
    reference: str | None
    population: str | None
    policy: Policy
    purge: bool
    accept_inconclusive: bool
    accept_not_found: bool = False
    """Whether it ends, or has ended, on the ground that no dataset holds any of its people."""
    received_at: datetime
    due_at: datetime
    received_on: date
    """The day of `received_at` as it was written, whatever the reader's time zone."""
    due_on: date
    overdue: bool
    """Whether it is unfinished, and past its deadline."""
    closed_late: bool = False
    """Whether it was done or withdrawn only after its deadline."""
    reopened: int = 0
    """How often it has opened again after it was done. It keeps a certificate from each time."""
    subject_count: int
    not_found_count: int
    not_found: list[str] | None = None
    """Every name that matched nobody. Only the reply to `POST /requests` has them."""
    near_matches: dict[NearMatchAnswer, int] = {}
    """How many near matches got each answer."""
    jobs: list[str]
    models: list[RequestModel]
    guarantee: Guarantee | None
    """Once it is done: the weakest guarantee among its models."""
    attention: list[Attention]
    warnings: list[str] = []
    """Why an open request does not move on: no running worker has a model's trainer."""
    purged_by: str | None
    created_at: datetime
    finished_at: datetime | None


class HeldRows(Reply):
    """People's rows in one dataset."""

    dataset: str
    name: str
    population: str | None
    training_rows: int
    held_out_rows: int
    purged: bool
    """Whether a purge has destroyed rows of theirs. The counts are of those that are left."""


class RequestHoldings(Reply):
    """What the service holds of a request's people now. A closed request tells of its last day."""

    models: list[RequestModel]
    datasets: list[HeldRows] = []
    purges: list[str] = []
    """The purges that covered the request, or one of its jobs."""


class ModelRows(Reply):
    """How many training rows of some people a model's head holds."""

    model: str
    name: str
    rows: int


class PersonPreview(Reply):
    """Where one person is."""

    subject: str
    models: list[ModelRows]
    datasets: list[HeldRows]


class RequestPreview(Reply):
    """Whom a request would reach, and where. Nothing is changed."""

    population: str | None
    people: list[PersonPreview]
    models: list[ModelRows]
    """The sums over all the people."""
    not_found: list[str]
    near_matches: list[str] = []
    """The names from which another id differs only in letter case or leading zeros."""
    mentions: list[Mentions] = []
    """If the body has `mentions`: an item for each of the project's datasets of texts."""


class Lookup(Page[FoundRequest]):
    """What a lookup found.

    `items` are the deletion jobs that named the person or selected any of their rows, newest first
    and without trials. A lookup by reference has only `items` and `requests`.
    """

    outcome: PersonOutcome | None = None
    """For a subject: what became of the person, over all models. It is the first of these that
    holds. `pending`: a model in use still holds rows of theirs that were requested.
    `partly_removed`: some of their training rows were removed, and others were never requested.
    `unverified`: all were removed, but a verdict was `inconclusive`. `removed`: no model in use
    holds them, though stored rows and older weights may until a purge. `not_found`: no dataset
    holds or held the id, even if a request named it. `not_trained_on`: they were requested, and no
    model was trained on them. `not_requested`: no request in force asks for their training rows."""
    models: list[ModelOutcome] = []
    """Each model whose data had the person."""
    datasets: list[HeldRows] = []
    """The person's rows that are still stored."""
    requests: list[SubjectRequest] = []
    population: str | None = None
    """The population that the answer is about. `null` if it covers several, or none."""
    other_populations: list[str] = []
    """Those outside the answer in which a dataset or a model in use still holds the id."""
    near_matches: list[HeldRows] = []
    """The rows of ids that differ only in letter case or leading zeros, and are still held. The
    rest of the answer does not speak of them."""


class ExclusionCheck(Contract):
    """Asks which of these people no training may use."""

    subjects: Keys
    population: Name | None = None
    """Without it, a person who is excluded in any population counts."""


class Exclusions(Reply):
    """Those of the people asked about whom no training may use."""

    excluded: list[str]
    as_of: datetime
    """Pass it as `attest` with a model that was trained without them."""


class ReadList(Reply):
    """The values of a pasted or uploaded list."""

    values: list[str]
    warnings: list[str]


class DatasetUpdate(Contract):
    """A change to a dataset's name or population."""

    name: Name | None = None
    population: Name | None = None
    with_requests: bool | None = None
    """Whether the requests of the population that it leaves, or last left, move to `population`
    too. No other dataset may be in use there. By default they move only in a renaming: the name is
    new, and the old population had no other data than this and its linked datasets."""
