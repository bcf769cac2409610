"""Tells which people no training may use."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from unlearnd.core.identity import digests, near_matches, populations
from unlearnd.core.identity.digests import Digester, Digests
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.core.ledger import lineage
from unlearnd.data.arrays import Mask
from unlearnd.store.db.tables import Dataset, Deletion, Job, Model, SubjectRequest


def excluded(
    session: Session, project_id: str, population: str | None, as_of: datetime | None = None
) -> Digests:
    """Returns digests that include the `subject` digest of each excluded person, and of no other.

    A person is excluded by a request of theirs, and by a deletion that names them or whose `where`
    takes them whole, unless it is withdrawn. With no `population`, every one counts.
    """
    requests = select(SubjectRequest.digests, SubjectRequest.near_answers).filter_by(
        project_id=project_id
    )
    requests = requests.where(SubjectRequest.status != "withdrawn")
    deletions = (
        select(Deletion.digests)
        .join(Deletion.job)
        .where(Job.project_id == project_id, Job.request_id.is_(None))
        .where(Deletion.state != "withdrawn")
    )
    if population is not None:
        requests = requests.where(
            or_(SubjectRequest.population == population, SubjectRequest.population.is_(None))
        )
        deletions = deletions.join(Model, Model.id == Job.model_id).join(Model.dataset)
        deletions = deletions.where(
            or_(Dataset.population == population, Dataset.population.is_(None))
        )
    if as_of is not None:
        requests = requests.where(SubjectRequest.created_at <= as_of)
        deletions = deletions.where(Job.created_at <= as_of)
    stored = list(session.scalars(deletions))
    for people, answers in session.execute(requests):
        if answers and as_of:
            later = near_matches.answered(answers, "include", after=as_of)
            stored.append(np.setdiff1d(digests.load(people), later).tobytes())
        else:
            stored.append(people)
    return digests.load(b"".join(filter(None, stored)))


def among(
    session: Session, project_id: str, names: Sequence[str], population: str | None, as_of: datetime
) -> list[str]:
    """Returns those of the names that are excluded, each as it was given."""
    everyone = excluded(session, project_id, population, as_of)
    distinct = list(dict.fromkeys(names))
    found = Digester.of(session, project_id).among(distinct, everyone)
    return [name for name, is_excluded in zip(distinct, found, strict=True) if is_excluded]


def _people(rows: DatasetRows, mask: Mask, among: Digests) -> str:
    count = len(np.intersect1d(rows.people_in(mask), among))
    return "1 person who is" if count == 1 else f"{count} people who are"


def dataset_warnings(session: Session, dataset: Dataset) -> list[str]:
    """Warns that a ready dataset holds excluded people, and says whether their requests bind it."""
    rows = DatasetRows(dataset)
    everyone = excluded(session, dataset.project_id, None)
    warnings = _near_match_warning(session, rows) if len(everyone) else []
    if not (held := rows.of_people(everyone)).any():
        return warnings
    bound = held & lineage.binding_every_model(session, dataset)
    if bound.any():
        warnings.append(
            f"It holds {_people(rows, bound, everyone)} excluded by earlier deletion requests. "
            "The service trains no model on them, and an uploaded model shows their rows as "
            "pending."
        )
    if (loose := held & ~bound).any():
        warnings.append(
            f"It holds {_people(rows, loose, everyone)} excluded in another population. That "
            "does not bind this dataset, so its models are trained on them. If they are the same "
            "people, give both the same `population`."
        )
    return warnings


def _near_match_warning(session: Session, rows: DatasetRows) -> list[str]:
    dataset = rows.dataset
    project_id = dataset.project_id
    columns = SubjectRequest.near_digests, SubjectRequest.near_answers
    asked = session.execute(populations.requests_binding(dataset).with_only_columns(*columns)).all()
    keys = digests.load(b"".join(own or b"" for own, _ in asked))
    known = near_matches.NearKeys(populations.datasets_in(session, project_id, dataset.population))
    alike = known.alike(excluded(session, project_id, dataset.population), keys)
    answers = [answer for _, own in asked for answer in own or ()]
    alike = np.setdiff1d(alike, near_matches.answered(answers, "ignore"))
    if not (held := rows.of_people(alike)).any():
        return []
    return [
        f"It holds {_people(rows, held, alike)} not excluded, but whose id differs from an "
        "excluded one only in letter case or leading zeros. If they are the same, send a request."
    ]


def model_warnings(session: Session, model: Model) -> list[str]:
    """Warns a new model of excluded people in its training rows whom nothing will remove."""
    rows = DatasetRows(model.dataset)
    everyone = excluded(session, model.project_id, None)
    held = rows.of_people(everyone) & rows.train
    if held.any():
        held &= ~lineage.binding_every_model(session, model.dataset)
    if not held.any():
        return []
    return [
        f"Its training rows hold {_people(rows, held, everyone)} excluded in another "
        "population, which does not bind this model. If they are the same people, send a "
        "request for them."
    ]
