"""The client's calls about people: their requests, lookups and exclusions."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any

from unlearnd.client.base import BaseClient, id_of, written_whole
from unlearnd.contracts.base import Policy
from unlearnd.contracts.people import (
    CheckedNames,
    Exclusions,
    Lookup,
    NearMatchAnswer,
    RequestHoldings,
    RequestPreview,
    RequestStatus,
    SubjectRequest,
)
from unlearnd.contracts.proof import FoundRequest
from unlearnd.contracts.resources import Page
from unlearnd.data import filtering
from unlearnd.data.people import person_id

SubjectIds = Iterable[str | int] | str | int
"""One person, or several."""

_SUBJECTS_PER_CALL = 100_000
_LOOKUPS_PER_CALL = 5000


@dataclass(frozen=True)
class Filtered:
    """What `filter_table` left out."""

    people: int
    rows: int
    as_of: datetime
    """Pass it as `attest` with a model that was trained on the new table."""


def _listed(subjects: SubjectIds) -> list[Any]:
    values = subjects.tolist() if hasattr(subjects, "tolist") else subjects
    return [values] if isinstance(values, str | int) else list(values)


def _parts(values: list[Any], size: int) -> list[list[Any]]:
    return [values[at : at + size] for at in range(0, len(values) or 1, size)]


def _isoformat(moment: date | str | None) -> str | None:
    return moment.isoformat() if isinstance(moment, date) else moment


class PeopleCalls(BaseClient):
    """The client's methods for people's requests, lookups and exclusions."""

    def add_request(
        self,
        subjects: SubjectIds,
        *,
        reference: str | None = None,
        received_at: date | str | None = None,
        due_at: date | str | None = None,
        policy: Policy | None = None,
        population: str | None = None,
        purge: bool = False,
        accept_inconclusive: bool = False,
    ) -> SubjectRequest:
        """Removes people from every model that was trained on them. See `wait_for_request`.

        Only this reply names those who matched nobody, in `not_found`.
        """
        body = {
            "subjects": _listed(subjects),
            "reference": reference,
            "received_at": _isoformat(received_at),
            "due_at": _isoformat(due_at),
            "policy": policy,
            "population": population,
            "purge": purge,
            "accept_inconclusive": accept_inconclusive,
        }
        return self._http.send(SubjectRequest, "POST", "/requests", body)

    def preview_request(
        self,
        subjects: SubjectIds,
        *,
        population: str | None = None,
        policy: Policy | None = None,
        mentions: str | None = None,
    ) -> RequestPreview:
        """Tells which models hold how many rows of each person, and changes nothing.

        `mentions` is a text, such as a name, to count in the rows of other people.
        """
        body = {"subjects": _listed(subjects), "population": population, "policy": policy}
        return self._http.send(
            RequestPreview, "POST", "/requests/preview", body | {"mentions": mentions}
        )

    def request(self, request: SubjectRequest | str) -> SubjectRequest:
        """Fetches a request's current state."""
        return self._http.call(SubjectRequest, "GET", f"/requests/{id_of(request)}")

    def requests(
        self,
        *,
        status: RequestStatus | list[RequestStatus] | None = None,
        overdue: bool | None = None,
    ) -> Iterator[SubjectRequest]:
        """Lists the project's requests, the earliest deadline first."""
        return self._http.pages(
            SubjectRequest, "/requests", status=status, overdue=overdue, order="due"
        )

    def wait_for_request(
        self, request: SubjectRequest | str, *, timeout: float | None = None
    ) -> SubjectRequest:
        """Waits until a request is done, needs attention or is withdrawn, as `wait` does."""

        def progress_of(seen: SubjectRequest) -> tuple[str, float] | None:
            for text in seen.warnings:
                warnings.warn(text, stacklevel=4)
            ended = sum(model.outcome != "pending" for model in seen.models)
            steps = max(1, len(seen.models) + seen.purge)
            return ("removing", ended / steps) if seen.status == "open" else None

        return self._poll(SubjectRequest, "request", id_of(request), progress_of, timeout)

    def retry_request(
        self,
        request: SubjectRequest | str,
        *,
        policy: Policy | None = None,
        accept_inconclusive: bool | None = None,
        near_matches: NearMatchAnswer | None = None,
        accept_not_found: bool | None = None,
    ) -> SubjectRequest:
        """Runs a request's unfinished removals again, with these changes to it."""
        body = {
            "policy": policy,
            "accept_inconclusive": accept_inconclusive,
            "near_matches": near_matches,
            "accept_not_found": accept_not_found,
        }
        return self._http.send(SubjectRequest, "POST", f"/requests/{id_of(request)}/retry", body)

    def check_request(self, request: SubjectRequest | str, subjects: SubjectIds) -> CheckedNames:
        """Tells what became of each of a request's names, in their order. Nothing is stored."""
        url = f"/requests/{id_of(request)}/check"
        replies = [
            self._http.send(CheckedNames, "POST", url, {"subjects": part})
            for part in _parts(_listed(subjects), _LOOKUPS_PER_CALL)
        ]
        return CheckedNames(
            items=[item for reply in replies for item in reply.items],
            near_matches=[name for reply in replies for name in reply.near_matches],
        )

    def request_holdings(self, request: SubjectRequest | str) -> RequestHoldings:
        """Tells what each model and dataset holds of a request's people now."""
        return self._http.call(RequestHoldings, "GET", f"/requests/{id_of(request)}/holdings")

    def cancel_request(self, request: SubjectRequest | str) -> SubjectRequest:
        """Withdraws a request that is not done. What it has removed stays removed."""
        return self._http.call(SubjectRequest, "POST", f"/requests/{id_of(request)}/cancel")

    def person(self, subject: str | int, *, population: str | None = None) -> Lookup:
        """Tells whether a person was removed, overall and for each model and dataset."""
        body = {"subject": subject, "population": population}
        return self._http.send(Lookup, "POST", "/lookup", body)

    def lookup(
        self, *, subject: str | int | None = None, reference: str | None = None
    ) -> list[FoundRequest]:
        """Finds the deletion jobs that concerned a subject, or have a reference. See `person`."""
        body = {"subject": subject, "reference": reference}
        return self._http.send(Page[FoundRequest], "POST", "/lookup", body).items

    def check_exclusions(
        self, subjects: SubjectIds, *, population: str | None = None
    ) -> Exclusions:
        """Tells which of these people no training may use. The reply has their ids as text."""
        asked = list(dict.fromkeys(_listed(subjects)))
        bodies = (
            {"subjects": part, "population": population}
            for part in _parts(asked, _SUBJECTS_PER_CALL)
        )
        replies = [self._http.send(Exclusions, "POST", "/exclusions/check", b) for b in bodies]
        excluded = [name for reply in replies for name in reply.excluded]
        return Exclusions(excluded=excluded, as_of=replies[0].as_of)

    def filter_table(
        self,
        source: str | os.PathLike[str],
        target: str | os.PathLike[str],
        *,
        subject: str | Sequence[str],
        population: str | None = None,
    ) -> Filtered:
        """Copies a CSV, JSON Lines or Parquet file without the rows of excluded people.

        `subject` names their column, or several. Only those values are sent. The copy has the
        format of the source, and appears whole or not at all.
        """
        table = filtering.open_table(Path(source), _listed(subject))
        rows = Counter(table.subjects())
        asked = dict.fromkeys(cell for cells in rows for cell in cells if cell)
        for cell in asked:
            filtering.refuse_rounded(cell)
        checked = self.check_exclusions(asked, population=population)
        people = set(map(person_id, checked.excluded))
        dropped = {cells for cells in rows if not people.isdisjoint(map(person_id, cells))}
        with written_whole(Path(target)) as partial:
            table.write(partial, dropped.__contains__)
        return Filtered(len(people), sum(rows[cells] for cells in dropped), checked.as_of)
