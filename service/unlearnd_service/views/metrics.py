"""Exposes Prometheus metrics. Job metrics come from the database, so all API processes agree."""

from datetime import datetime, timedelta

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector, generate_latest
from sqlalchemy import ColumnElement, func, select, true
from sqlalchemy.orm import Session

from unlearnd.core.ledger import lineage
from unlearnd.store.db.tables import (
    LANES,
    OPEN,
    UNFINISHED,
    Deletion,
    Delivery,
    Job,
    Model,
    Owned,
    SubjectRequest,
    Tombstone,
    utc_now,
)

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Traffic:
    """The HTTP and process metrics of this one API process."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._seconds = Histogram(
            "unlearnd_http_request_seconds",
            "Time to answer, with any `wait`.",
            ["method", "route", "status"],
            buckets=(0.005, 0.025, 0.1, 0.5, 2.5, 10, 60),
            registry=self._registry,
        )

    def observe(self, method: str, route: str, status: int, seconds: float) -> None:
        """Records one answered request."""
        self._seconds.labels(method, route, status).observe(seconds)

    def exposition(self) -> bytes:
        """Returns the metrics in Prometheus's text format."""
        return generate_latest(self._registry)


class StoredMetrics:
    """The metrics that come from the database: of one project, or of all for None."""

    def __init__(self, session: Session, project_id: str | None, due_soon_seconds: float) -> None:
        self._session, self._project_id = session, project_id
        self._registry, self._now = CollectorRegistry(), utc_now()
        self._soon = self._now + timedelta(seconds=due_soon_seconds)

    def exposition(self) -> bytes:
        """Returns the metrics in Prometheus's text format."""
        for measure in (self._jobs, self._deletions, self._requests):
            measure()
        waiting = select(func.count(Delivery.seq)).where(self._in_scope(Delivery))
        self._gauge(
            "undelivered_webhooks", "Events that have failed to arrive, and are retried."
        ).set(self._session.scalars(waiting.where(Delivery.attempts > 1)).one())
        undeletable = self._gauge("undeletable_files", "What the store refuses to delete.")
        if self._project_id is None:
            refused = select(func.count(Tombstone.refusal.distinct())).filter_by(done=False)
            undeletable.set(self._session.scalars(refused).one())
        return generate_latest(self._registry)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(name, meaning, labels, namespace="unlearnd", registry=self._registry)

    def _in_scope(self, table: type[Owned]) -> ColumnElement[bool]:
        return true() if self._project_id is None else table.project_id == self._project_id

    def _age(self, since: datetime | None) -> float:
        return max(0, (self._now - since).total_seconds()) if since else 0

    def _jobs(self) -> None:
        depth = self._gauge("queue_depth", "Jobs that are queued.", "lane")
        age = self._gauge("oldest_queued_job_age_seconds", "0 while nothing is queued.", "lane")
        running = self._gauge("running_jobs", "Jobs that a worker holds.", "lane")
        open_jobs = (
            select(Job.lane, Job.status, func.count(), func.min(Job.created_at))
            .where(self._in_scope(Job), Job.status.in_(OPEN))
            .group_by(Job.lane, Job.status)
        )
        for each in (depth, age, running):
            for lane in LANES:
                each.labels(lane)
        for lane, status, count, oldest in self._session.execute(open_jobs):
            (depth if status == "queued" else running).labels(lane).set(count)
            if status == "queued":
                age.labels(lane).set(self._age(oldest))

    def _deletions(self) -> None:
        in_use = select(Model).where(self._in_scope(Model)).filter_by(erased=None, replaced_by=None)
        pending = (
            select(func.count().filter(Job.status.not_in(OPEN)), func.min(Job.created_at))
            .join(Job.deletion)
            .where(
                Deletion.state == "pending", Job.model_id.in_(in_use.with_only_columns(Model.id))
            )
        )
        failed, oldest = self._session.execute(pending).one()
        self._gauge("failed_deletions", "Deletions that ended without removing their rows.").set(
            failed
        )
        self._gauge(
            "oldest_pending_deletion_age_seconds", "Whether queued, running or failed."
        ).set(self._age(oldest))
        rows = self._gauge("pending_rows", "Training rows that a head has yet to forget.", "model")
        for model in self._session.scalars(in_use).all():
            if model.is_ready:
                rows.labels(model.id).set(lineage.pending_rows(self._session, model))

    def _requests(self) -> None:
        due_at = SubjectRequest.due_at
        counted = {
            "open_requests": ("People's requests that are neither done nor withdrawn.", true()),
            "requests_needing_attention": (
                "Those that cannot end by themselves.",
                SubjectRequest.status == "needs_attention",
            ),
            "due_requests": (
                "Those whose deadline is near.",
                due_at.between(self._now, self._soon),
            ),
            "overdue_requests": ("Those whose deadline has passed.", due_at < self._now),
        }
        counts = (func.count().filter(condition) for _, condition in counted.values())
        unfinished = select(func.min(SubjectRequest.received_at), *counts).where(
            self._in_scope(SubjectRequest), SubjectRequest.status.in_(UNFINISHED)
        )
        oldest, *found = self._session.execute(unfinished).one()
        for (name, (meaning, _)), count in zip(counted.items(), found, strict=True):
            self._gauge(name, meaning).set(count)
        self._gauge("oldest_open_request_age_seconds", "Since it was received.").set(
            self._age(oldest)
        )
