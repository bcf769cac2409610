"""Divides a run's rows and its report among the requests that share it."""

from dataclasses import dataclass

import numpy as np

from unlearnd.contracts.report import (
    AccuracyTable,
    Batch,
    ForgetSummary,
    PolicyVerdicts,
    Report,
    Seconds,
)
from unlearnd.core.deletions.scope import JobScope
from unlearnd.core.ledger.lineage import Obligation
from unlearnd.data.arrays import Mask, unpack
from unlearnd.store.db.tables import Job

NOTHING_TO_FORGET = (
    "The request holds no row that this version was trained on and has not yet forgotten, so it "
    "changed no weights. Its rows are kept out of all later training."
)


@dataclass(frozen=True)
class Share:
    """One request's part in a run."""

    job_id: str
    forget: ForgetSummary
    removed_again: list[str]
    is_idle: bool
    """Whether the run does nothing for it."""


@dataclass(frozen=True)
class Shares:
    """The parts of all requests in a run, oldest first."""

    each: list[Share]
    maker: Share
    """The first that has rows to forget. It makes the version, and removes pending rows too."""
    rows: int
    """The training rows that the run removes."""

    @classmethod
    def of(cls, scope: JobScope, *, retrains: bool) -> "Shares":
        """Counts each request's rows against the version that the run starts from.

        A run that `retrains` for rows that are not stored serves every request.
        """
        count, train, lineage = len(scope.dataset), scope.dataset.train, scope.lineage
        remembered = train & ~lineage.forgotten(count)
        carried = lineage.carried(count) & remembered
        cumulative = carried | (scope.history.forgotten(count) & train)
        weak = _WeakRemovals(lineage.removed_again, count)

        def rows_of(job: Job) -> Mask:
            assert job.selection is not None
            return unpack(job.selection, count) & train

        maker = next((j for j in scope.members if (rows_of(j) & remembered).any()), scope.job)
        outputs = scope.model.input.get("class_outputs")
        removed_classes = sorted(
            outputs[n] if outputs else n for n in scope.partition.removed_classes
        )
        each = []
        for job in scope.members:
            assert job.matches is not None
            own = rows_of(job)
            cumulative |= own
            removed = own & remembered
            taken = removed | carried if job is maker else removed
            summary = ForgetSummary(
                rows=(rows := _count(removed)),
                carried_rows=_count(taken) - rows,
                cumulative_rows=_count(cumulative) + scope.model.dataset.purged_rows,
                held_out_only=job.matches["held_out_only"],
                already_forgotten=_count(own) - rows + job.matches["purged_rows"],
                not_found=job.matches["not_found"],
                removed_classes=removed_classes,
                digest=job.matches["digest"],
            )
            each.append(Share(job.id, summary, weak.among(taken), not (retrains or taken.any())))
        return cls(each, each[scope.members.index(maker)], len(scope.partition.forget))

    def reports(self, run: Report) -> dict[str, Report]:
        """Returns each request's report by its job's id, given the report of the whole run."""
        if len(self.each) == 1:
            return {run.job: run}
        batch = Batch(
            id=self.each[0].job_id,
            requests=len(self.each),
            rows=self.rows,
            verdict_covers="request",
        )
        unchanged = _unchanged(run).model_copy(update={"batch": batch})
        shared = _shared(run, batch, sum(not share.is_idle for share in self.each))
        return {
            share.job_id: (unchanged if share.is_idle else shared).model_copy(
                update={
                    "job": share.job_id,
                    "forget": share.forget,
                    "removed_again": share.removed_again,
                }
            )
            for share in self.each
        }


class _WeakRemovals:
    """Finds the earlier requests that hold some of a set of rows."""

    def __init__(self, requests: list[Obligation], count: int) -> None:
        rows = [np.flatnonzero(unpack(request.selection, count)) for request in requests]
        self._ids = [request.job_id for request in requests]
        self._rows = np.concatenate([np.empty(0, np.int64), *rows])
        self._holders = np.repeat(np.arange(len(rows)), [len(own) for own in rows] or 0)

    def among(self, rows: Mask) -> list[str]:
        return [self._ids[holder] for holder in np.unique(self._holders[rows[self._rows]])]


def _count(rows: Mask) -> int:
    return int(np.count_nonzero(rows))


def _shared(run: Report, batch: Batch, removing: int) -> Report:
    """Returns the report of a request whose rows the run removed."""
    reason = f"{run.reason} One run served {batch.requests:,} requests"
    if removing == 1:
        reason += ", and only this one had rows to forget."
    elif run.guarantee == "exact":
        reason += ". The figures are of their rows together; the guarantee holds for each."
    else:
        reason += (
            f". The verdict covers their {batch.rows:,} rows as a group, "
            "and not this request's rows alone."
        )
        batch = batch.model_copy(update={"verdict_covers": "group"})
    return run.model_copy(update={"reason": reason, "batch": batch})


def _unchanged(run: Report) -> Report:
    """Returns the report of a request with nothing to forget, on the head that the run leaves.

    The head from before would bring the others' rows back to whoever deploys this job's download.
    """
    origin, moved = run.provenance, run.verdict not in ("failed", "nothing_to_forget")
    sha256 = origin.output_sha256 if moved else origin.input_sha256

    def of_the_head(table: AccuracyTable) -> AccuracyTable:
        measured = table.unlearned if moved else table.original
        retained = measured.model_copy(update={"forget": None, "forget_test": None})
        return AccuracyTable(
            original=retained, unlearned=retained, baseline=None, retain_sample=table.retain_sample
        )

    if utility := run.utility:
        value = utility.unlearned if moved else utility.original
        same = {"original": value, "unlearned": value, "standard_error": 0.0}
        utility = utility.model_copy(update=same)
    head = {"input_version": origin.input_version + moved, "input_sha256": sha256}
    return Report(
        job=run.job,
        model=run.model,
        policy=run.policy,
        guarantee="empirical",
        forget=run.forget,
        provenance=origin.model_copy(update=head | {"output_sha256": sha256}),
        verdict="nothing_to_forget",
        reason=NOTHING_TO_FORGET,
        evidence=run.evidence,
        task=run.task,
        accuracy=of_the_head(run.accuracy),
        rmse=run.rmse and of_the_head(run.rmse),
        score=None,
        membership=None,
        checks=[],
        audit_version=run.audit_version,
        by_policy=PolicyVerdicts(),
        utility=utility,
        algorithm={"name": "none"},
        seconds=Seconds(unlearn=0, evaluate=0, retrain=run.seconds.retrain),
    )
