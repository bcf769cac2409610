"""Issues the certificates of jobs, and verifies the audit log against them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.proof import Certificate, LogHead, LogIntegrity
from unlearnd.proof import canonical, envelope
from unlearnd.proof.statement import Statement
from unlearnd.store.db import audit_log
from unlearnd.store.db.tables import Job, SigningKey, SubjectRequest


def issue(
    job: Job, statement: Statement, report_sha256: str, head: LogHead, key: Ed25519PrivateKey
) -> None:
    """Signs a job's statement, and stores it on the job. `head` is the result's log entry."""
    assert job.finished_at is not None
    predicate = statement.predicate | {
        "job": job.id,
        "project": job.project_id,
        "model": job.model_id,
        "requested_at": job.created_at.isoformat(),
        "finished_at": job.finished_at.isoformat(),
        "report": {"sha256": report_sha256},
        "audit_log": head.model_dump(),
    }
    signed = replace(statement, predicate=predicate).to_json()
    job.certificate = envelope.seal(signed, key).model_dump()


def verify_log(session: Session, project_id: str, also: Sequence[LogHead] = ()) -> LogIntegrity:
    """Verifies a project's audit log against its stored certificates.

    `also` adds the log heads of certificates that were kept outside the database.
    """
    pems = session.scalars(select(SigningKey.public_key)).all()
    keys = [key for pem in pems for key in envelope.keys_in(pem.encode())]
    stored = (
        row
        for table in (Job, SubjectRequest)
        for row in session.execute(
            select(table.id, table.certificate)
            .filter_by(project_id=project_id)
            .where(table.certificate.is_not(None))
        )
    )
    reopened = select(SubjectRequest.id, SubjectRequest.earlier_certificates).filter_by(
        project_id=project_id
    )
    earlier = ((id, each) for id, own in session.execute(reopened).all() for each in own or ())
    heads, forged = list(also), []
    for id, certificate in chain(stored, earlier):
        try:
            heads.append(Statement.verified(Certificate.model_validate(certificate), keys).log_head)
        except (envelope.NotVerified, ValueError):
            forged.append(id)
    found = audit_log.verify(session, project_id, heads)
    if forged and found.intact:
        reason = f"The certificate of {forged[0]} was changed, so it cannot vouch for the log."
        return found.model_copy(update={"intact": False, "reason": reason})
    return found


def _report_digest(job: Job, statement: Statement | None) -> str | None:
    """A batch's statements bring their digests along, which keeps the transaction short."""
    if statement and "report" in statement.predicate:
        return str(statement.predicate["report"]["sha256"])
    return canonical.digest(job.report) if job.report else None


def certify(
    session: Session,
    succeeded: list[Job],
    statements: dict[str, Statement | None],
    key: Ed25519PrivateKey | None,
) -> None:
    """Logs each job's result, and signs its statement with that entry."""
    digests = [_report_digest(job, statements[job.id]) for job in succeeded]
    entries = [
        (
            job,
            {
                "kind": job.kind,
                "model": job.model_id,
                "verdict": job.verdict,
                "version": job.version,
                "report_sha256": digest,
            },
        )
        for job, digest in zip(succeeded, digests, strict=True)
    ]
    heads = audit_log.record_all(session, audit_log.SERVICE, "job.succeeded", entries)
    for job, digest, head in zip(succeeded, digests, heads, strict=True):
        if (statement := statements[job.id]) and digest and key:
            issue(job, statement, digest, head, key)
