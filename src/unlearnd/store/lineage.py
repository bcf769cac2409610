"""What a model has been asked to forget, and what it has forgotten."""

import hmac
import json
from dataclasses import dataclass

import numpy as np
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from unlearnd.contracts.base import POLICIES_BY_STRICTNESS, Policy
from unlearnd.contracts.methods import Distill, ShrinkPerturb
from unlearnd.data.arrays import Mask, union
from unlearnd.data.dataset import PreparedDataset
from unlearnd.store.tables import Deletion, Job, Project, Version


@dataclass(frozen=True)
class Request:
    job_id: str
    policy: Policy
    selection: bytes


@dataclass(frozen=True)
class Lineage:
    applied: list[Request]
    pending: list[Request]
    """Not withdrawn and not yet applied. The next request takes their rows along."""

    def forgotten(self, rows: int) -> Mask:
        return union((request.selection for request in self.applied), rows)

    def carried(self, rows: int) -> Mask:
        return union((request.selection for request in self.pending), rows)

    def strictest(self, policy: Policy) -> Policy:
        policies = [policy, *(request.policy for request in self.pending)]
        return max(policies, key=POLICIES_BY_STRICTNESS.index)


def lineage_of(session: Session, model_id: str, before: Job | None = None) -> Lineage:
    """The requests ahead of a job in the model's queue, or all of them."""
    query = (
        select(Deletion.state, Job.id, Deletion.policy, Job.selection)
        .join(Deletion.job)
        .where(Job.model_id == model_id, Deletion.state != "withdrawn")
        .order_by(Job.seq)
    )
    if before is not None:
        query = query.where(Job.seq < before.seq)
    lineage = Lineage([], [])
    for state, job_id, policy, selection in session.execute(query):
        assert selection is not None
        requests = lineage.applied if state == "applied" else lineage.pending
        requests.append(Request(job_id, policy, selection))
    return lineage


def mark_applied(session: Session, job: Job, carried: list[Request]) -> None:
    job_ids = [job.id, *(request.job_id for request in carried)]
    session.execute(
        update(Deletion)
        .where(Deletion.job_id.in_(job_ids))
        .values(state="applied", applied_by=job.id)
    )


def head_of(session: Session, model_id: str) -> Version:
    latest = select(Version).filter_by(model_id=model_id).order_by(Version.number.desc())
    return session.scalars(latest.limit(1)).one()


def anchor_of(session: Session, model_id: str) -> Version:
    """The upload or the last retraining."""
    anchors = select(Version).filter_by(model_id=model_id).where(Version.hits.is_not(None))
    return session.scalars(anchors.order_by(Version.number.desc()).limit(1)).one()


def forget_digest(session: Session, project_id: str, dataset: PreparedDataset, rows: Mask) -> str:
    secret = session.scalars(select(Project.secret).filter_by(id=project_id)).one()
    ids = sorted(dataset.column("id").take(np.flatnonzero(rows)).to_pylist())
    return hmac.new(secret, json.dumps(ids).encode(), "sha256").hexdigest()


def removed_up_to(session: Session, version: Version) -> list[bytes]:
    """The selections of the requests that a version and those before it removed."""
    makers = select(Version.job_id).where(
        Version.model_id == version.model_id, Version.number <= version.number
    )
    query = select(Job.selection).join(Job.deletion).where(Deletion.applied_by.in_(makers))
    return [selection for selection in session.scalars(query) if selection is not None]


def settings_that_passed(session: Session, model_id: str) -> list[Distill | ShrinkPerturb]:
    """Those that made the latest versions, the latest first. A trial changes nothing."""
    makers = select(Job.report).filter_by(model_id=model_id, verdict="passed")
    makers = makers.where(Job.version.is_not(None)).order_by(Job.seq.desc()).limit(20)
    algorithms = [report["algorithm"] for report in session.scalars(makers) if report]
    kinds: dict[str, type[Distill | ShrinkPerturb]] = {
        "distill": Distill,
        "shrink_perturb": ShrinkPerturb,
    }
    return [kinds[a["name"]].model_validate(a) for a in algorithms if a["name"] in kinds]
