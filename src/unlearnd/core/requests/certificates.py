"""Ends a request as done, with one certificate over all its models."""

import hashlib
from functools import cache

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import select

from unlearnd.contracts.people import RequestModel
from unlearnd.contracts.proof import Certificate, LogHead
from unlearnd.core.identity import near_matches
from unlearnd.core.ledger import lineage
from unlearnd.core.ledger.holdings import Ledger
from unlearnd.core.ledger.trainers import scope_of, trainers_behind
from unlearnd.core.models.strategies import is_fitted, is_opaque
from unlearnd.core.requests import lifecycle
from unlearnd.core.requests.assessment import weakest
from unlearnd.proof import canonical, envelope
from unlearnd.proof.statement import Statement
from unlearnd.store.db import audit_log
from unlearnd.store.db.tables import File, Job, Json, Model, SubjectRequest, utc_now

_NOT_FOUND_SCOPE = (
    "Nobody matched: no dataset of the population holds or held any of these ids, so nothing was "
    "removed. They stay excluded from training. This does not cover other populations, datasets "
    "that name no subjects, or pretrained weights."
)


class Certifier:
    """Signs the certificates of any number of requests at one moment."""

    def __init__(self, ledger: Ledger, key: Ed25519PrivateKey, jobs: dict[str, Json]) -> None:
        """`jobs` keeps what is signed of each job. That never changes, so it may be passed on."""
        self._ledger = ledger
        self._session = ledger.session
        self._key = key
        self._jobs = jobs
        self._head = cache(self._read_head)
        self._is_pretrained = cache(self._read_pretrained)
        self._is_fitted = cache(lambda id: is_fitted(lineage.head_of(ledger.session, id)))
        self._trainers = cache(lambda id: trainers_behind(ledger, ledger.versions(id)[-1:]))

    def close(self, finished: dict[SubjectRequest, list[RequestModel]]) -> None:
        """Marks requests as done, logs and announces that, and stores their certificates."""
        details = {request: {"guarantee": weakest(models)} for request, models in finished.items()}
        for request in finished:
            request.status = "done"
            request.finished_at = utc_now()
        lifecycle.announce(self._session, "request.done", details)
        entries = audit_log.record_all(
            self._session, audit_log.SERVICE, "request.done", list(details.items())
        )
        for (request, models), entry in zip(finished.items(), entries, strict=True):
            self._sign(request, models, entry)

    def _sign(self, request: SubjectRequest, models: list[RequestModel], entry: LogHead) -> None:
        people = hashlib.sha256(request.digests).hexdigest()
        heads = {m.model: self._head(m.model) for m in models if m.name and not m.replaced_by}
        times = ("received_at", "due_at", "received_on", "due_on", "finished_at")
        scope = scope_of(
            is_pretrained=any(map(self._is_pretrained, heads)),
            is_fitted=any(map(self._is_fitted, heads)),
            has_trainer=any(map(self._trainers, heads)),
        )
        predicate = {
            "request": request.id,
            "project": request.project_id,
            "reference": request.reference,
            "population": request.population,
            **{name: getattr(request, name).isoformat() for name in times},
            "policy": request.policy,
            "accept_inconclusive": request.accept_inconclusive,
            "accept_not_found": request.accept_not_found,
            "people": people,
            "subject_count": request.subject_count,
            "not_found_count": len(request.not_found_at),
            "near_matches": near_matches.counts(request),
            "guarantee": weakest(models),
            "scope": _NOT_FOUND_SCOPE if request.accept_not_found else scope,
            "models": [
                model.model_dump(mode="json", exclude={"name"})
                | {"head": heads[model.model][0] if model.model in heads else None}
                | {"trainers": self._trainers(model.model)}
                | {"removal": self._job(model.removed_by)}
                for model in models
            ],
            "purge": self._job(request.purge_job),
            "audit_log": entry.model_dump(),
        }
        files = {
            f"{model}/{name}": sha256
            for model, (_, formats) in heads.items()
            for name, sha256 in formats.items()
        }
        statement = Statement("request", files or {"people": people}, predicate)
        request.certificate = envelope.seal(statement.to_json(), self._key).model_dump()

    def _read_pretrained(self, model_id: str) -> bool:
        """Tells whether the head began from a file, whose own training the service did not see."""
        heads = self._ledger.versions(model_id)[-1:]
        return any(each.init for head in heads for each in (head, *self._ledger.ancestors(head)))

    def _read_head(self, model_id: str) -> tuple[int, dict[str, str]]:
        """Returns the head's number, and the SHA-256 of each of its formats that is on record."""
        head = lineage.head_of(self._session, model_id)
        model = self._session.scalars(select(Model).filter_by(id=model_id)).one()
        formats = {"model.zip" if is_opaque(model) else "model.safetensors": head.sha256}
        if signed := self._session.scalar(select(Job.certificate).filter_by(id=head.job_id)):
            formats = Statement.unverified(Certificate.model_validate(signed)).checkpoints | formats
        upload = select(File.sha256).join(Model, Model.checkpoint_id == File.id)
        if head.number == 1 and (own := self._session.scalar(upload.where(Model.id == model_id))):
            formats["upload"] = own
        return head.number, formats

    def _job(self, job_id: str | None) -> Json | None:
        if job_id and job_id not in self._jobs:
            job = self._session.scalars(select(Job).filter_by(id=job_id)).one()
            self._jobs[job_id] = self._facts_of(job_id, job.report) if job.report else {}
        return self._jobs.get(job_id or "") or None

    @staticmethod
    def _facts_of(job_id: str, report: Json) -> Json:
        facts = {"job": job_id, "report": {"sha256": canonical.digest(report)}}
        if "verdict" in report:
            batch, method = report.get("batch"), report["algorithm"]["name"]
            return facts | {"verdict": report["verdict"], "method": method, "batch": batch}
        return facts | {"kept": [each["id"] for each in report["kept"]]}
