"""Builds the ledger of models from before schema 0008, from their reports and deletions."""

import numpy as np
from sqlalchemy import exists, func, select
from sqlalchemy.orm import Session

from unlearnd.contracts.recipe import NAMED_STARTS
from unlearnd.contracts.report import Report
from unlearnd.core.identity import populations
from unlearnd.core.identity.digests import load
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.core.ledger import exclusions, lineage, recording
from unlearnd.core.ledger.first_audit import only_hid_classes
from unlearnd.core.ledger.holdings import Ledger
from unlearnd.core.ledger.levels import Level, Levels, all_held
from unlearnd.core.models import strategies
from unlearnd.data.arrays import Mask, pack, union, unpack
from unlearnd.store import Store, catalog
from unlearnd.store.db.tables import (
    Dataset,
    Deletion,
    Exposure,
    Inheritance,
    Job,
    Model,
    Origin,
    SubjectRequest,
    Version,
)
from unlearnd.store.queue import jobs
from unlearnd.store.queue.job_kinds import JobKind


def add_exposures(store: Store) -> None:
    """Writes each old version's exposure, and queues the jobs that read its fingerprint.

    Those jobs recognise warm starts, and reopen the requests that were closed untruly.
    """
    lacks = exists().where(Version.model_id == Model.id) & ~exists().where(
        Exposure.model_id == Model.id
    )
    is_indexed = Dataset.subject_digests.is_not(None) | Dataset.erased.is_not(None)
    old = select(Model).join(Model.dataset).where(lacks, is_indexed).order_by(Model.seq)
    purged = select(Dataset).where(
        Dataset.purged_digests.is_not(None), Dataset.gone_train.is_(None), is_indexed
    )
    with store.database.read() as session:
        projects = {each.project_id for query in (old, purged) for each in session.scalars(query)}
    for project_id in projects:
        with store.database.write() as session:
            catalog.hold(session, project_id, alone=True)
            for dataset in session.scalars(purged.filter_by(project_id=project_id)).all():
                _list_purged_rows(session, dataset)
            for model in session.scalars(old.where(Model.project_id == project_id)).all():
                _rebuild(session, model)
                if model.is_ready:
                    jobs.enqueue(
                        session, project_id, JobKind.RECOGNISE, model_id=model.id, request={}
                    )


def _list_purged_rows(session: Session, dataset: Dataset) -> None:
    """Makes up the rows of earlier purges from their counts, and adds them to their deletions.

    The counts are of ids, subjects and classes alike. A row that no deletion's digests explain goes
    to every deletion that was purged.
    """
    pairs = load(dataset.purged_digests).reshape(-1, 2)
    counts = np.maximum(pairs[:, 1], 1).astype(np.int64)
    gone = np.repeat(pairs[:, 0], counts)
    dataset.gone_train = np.repeat(pairs[:, 1] > 0, counts).tobytes()
    dataset.gone_subjects = gone.tobytes() if dataset.subject_digests else b""
    models = [model.id for model in populations.models_on(session, [dataset])]
    own = (
        select(Job).join(Job.deletion).where(Job.model_id.in_(models), Deletion.state == "applied")
    )
    inherited = select(Inheritance).where(Inheritance.model_id.in_(models))
    ids: dict[Job | Inheritance, str] = {job: job.id for job in session.scalars(own)}
    ids |= {each: each.request_id for each in session.scalars(inherited)}
    theirs = {}
    for each, id in ids.items():
        of_job = select(Deletion.digests).filter_by(job_id=id)
        named = session.scalar(of_job.union_all(select(SubjectRequest.digests).filter_by(id=id)))
        theirs[each] = np.isin(gone, load(named))
    unexplained = ~np.any([np.zeros(len(gone), bool), *theirs.values()], axis=0)
    count = DatasetRows(dataset).count
    for each, rows in theirs.items():
        was_purged = bool(session.scalar(select(Deletion.purged_by).filter_by(job_id=ids[each])))
        assert each.selection is not None
        each.selection = pack(
            np.concatenate([unpack(each.selection, count), rows | (unexplained & was_purged)])
        )
    session.flush()


def _rebuild(session: Session, model: Model) -> None:
    rows = DatasetRows(model.dataset)
    init = (model.training or {}).get("init")
    purges = select(func.max(Job.finished_at)).filter_by(
        project_id=model.project_id, kind=JobKind.PURGE
    )
    last_purge = session.scalar(purges.where(Job.certificate.is_not(None)))
    ever_removed = union(lineage.removed_up_to(session, model.versions[-1]), rows.total)
    levels = all_held(rows.total)
    removed = np.zeros(rows.total, dtype=bool)
    previous: list[int] = []
    for version in model.versions:
        job = session.scalars(select(Job).filter_by(id=version.job_id)).one()
        own = _removed_by(session, job, rows.total)
        removed |= own
        exposure = Exposure(version=version.number, created_at=version.created_at)
        exposure.init = None if init in NAMED_STARTS else init
        exposure.origin, level = _origin_and_level(model, job)
        levels = levels.copy()
        if exposure.origin == "trained":
            # A purged row that a model in use never had to remove was gone before its training.
            if not model.replaced_by or (last_purge and version.created_at > last_purge):
                levels[rows.count :][~ever_removed[rows.count :]] = level
            levels[removed] = level
        elif exposure.origin == "unlearned":
            levels[own] = np.maximum(levels[own], level)
            exposure.parents = previous
        else:
            levels = _of_upload(session, model, rows, own, level)
        if (levels == Level.ATTESTED).any() or version.number == 1:
            exposure.attest = model.attest
            exposure.attested_by = model.attested_by
        recording.store(Ledger(session), model, job.id, exposure, levels)
        previous = [exposure.seq]
    if model.is_ready:
        lineage.mark_undone(session, model, (rows.all_train & (levels == Level.HELD))[: rows.count])


def _removed_by(session: Session, job: Job, count: int) -> Mask:
    own = select(Job.selection).join(Job.deletion).where(Deletion.applied_by == job.id)
    inherited = select(Inheritance.selection).filter_by(job_id=job.id)
    return union(filter(None, session.scalars(own.union_all(inherited))), count)


def _origin_and_level(model: Model, job: Job) -> tuple[Origin, Level]:
    if job.report is None:
        return ("uploaded", Level.ATTESTED) if model.checkpoint_id else ("trained", Level.EXACT)
    report = Report.model_construct(**job.report)  # validating its plots would take far longer
    if report.retrained:
        return "trained", Level.EXACT if model.erased else strategies.level_of_training(model)
    level = Level.of(report.policy) if report.verdict == "passed" else Level.UNVERIFIED
    origin: Origin = "uploaded" if job.kind == JobKind.AUDIT else "unlearned"
    return origin, Level.OUTPUTS if only_hid_classes(job.report) else level


def _of_upload(
    session: Session, model: Model, rows: DatasetRows, cleared: Mask, level: Level
) -> Levels:
    levels = all_held(rows.total)
    levels[cleared] = level
    if level == Level.ATTESTED and model.attest:
        people = exclusions.excluded(
            session, model.project_id, model.dataset.population, model.attest
        )
        attested = rows.positions_of(people)
        levels[attested[attested >= rows.count]] = level
    return levels
