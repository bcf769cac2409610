"""Reacts to a change that may alter what is true of people."""

from sqlalchemy import update
from sqlalchemy.orm import Session

from unlearnd.store.db.tables import SubjectRequest


def reconsider(session: Session, project_id: str) -> None:
    """Opens the requests that need attention until a worker has assessed them again.

    Their cause may be gone, and whoever made the change and now waits must not get the old answer.
    """
    stuck = update(SubjectRequest).filter_by(project_id=project_id, status="needs_attention")
    session.execute(stuck.values(status="open"))
