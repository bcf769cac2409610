"""Keeps track of the trainers that running workers have. An offer lapses unless it is renewed."""

from collections.abc import Mapping, Sequence

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from unlearnd.store.db.database import clock
from unlearnd.store.db.tables import Project, TrainerOffer
from unlearnd.trainer_file import TrainerEntry


def replace(
    session: Session, worker: str, trainers: Mapping[str, TrainerEntry], seconds: float
) -> None:
    """States a worker's trainers for the next `seconds`, and drops the offers that have lapsed."""
    now = session.scalars(select(clock(session))).one()
    is_void = (TrainerOffer.worker == worker) | (TrainerOffer.valid_until < now)
    session.execute(delete(TrainerOffer).where(is_void))
    offers = [
        {"trainer": name, "project": project, "command_sha256": entry.command_sha256}
        for name, entry in trainers.items()
        for project in set(entry.projects)
    ]
    if offers:
        own = insert(TrainerOffer).values(worker=worker, valid_until=now + seconds)
        session.execute(own, offers)


def to_project(session: Session, project_id: str) -> Sequence[TrainerOffer]:
    """Returns the offers that hold now for a project."""
    own = select(TrainerOffer).join(Project, Project.name == TrainerOffer.project)
    valid = own.where(Project.id == project_id, TrainerOffer.valid_until >= clock(session))
    return session.scalars(valid.order_by(TrainerOffer.valid_until)).all()
