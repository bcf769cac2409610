"""Deletes files, datasets and models. Jobs, reports, certificates and the audit log stay."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from sqlalchemy import ColumnElement, func, select, update
from sqlalchemy.orm import Session, undefer
from sqlalchemy.orm.interfaces import ORMOption

from unlearnd.contracts.errors import Conflict, some
from unlearnd.contracts.recipe import NAMED_STARTS
from unlearnd.core.access import ProjectAccess
from unlearnd.core.deletions.intake import without_rule
from unlearnd.core.identity import linked_datasets
from unlearnd.core.ledger.changes import reconsider
from unlearnd.core.ledger.holdings import Ledger
from unlearnd.core.models import baselines, figures, replay, states
from unlearnd.store import tombstones
from unlearnd.store.artifacts.errors import StoreRefused
from unlearnd.store.db.tables import (
    OPEN,
    Baseline,
    Dataset,
    Erasable,
    Erasure,
    File,
    Job,
    Model,
    Version,
)
from unlearnd.store.queue import jobs
from unlearnd.store.queue.job_kinds import JobKind

ERASED_ERROR = "The job failed. Its message was erased, since it may have quoted the data."

# A job with an earlier attempt may have led that one, and left files.
_FOLLOWED = (
    (func.coalesce(Job.batch_id, Job.id) != Job.id)
    & (Job.status == "succeeded")
    & (Job.attempts == 1)
)


def _delete_file(session: Session, file: File) -> None:
    """Deletes a file, or raises `Conflict` if a dataset, a model or an open job uses it."""
    if users := [user.id for user in users_of_files(session, file.project_id)[file.id]]:
        raise Conflict(
            f"The file is in use by {some(users)}. Delete or cancel these first.", code="in_use"
        )
    erase_file(session, file, "deleted")


def users_of_files(
    session: Session, project_id: str
) -> defaultdict[str, list[Dataset | Model | Job]]:
    """Returns the datasets, models and open jobs that use each upload, by its id."""
    users: defaultdict[str, list[Dataset | Model | Job]] = defaultdict(list)
    datasets = select(Dataset).filter_by(project_id=project_id, erased=None)
    things: list[Dataset | Model] = [*session.scalars(datasets), *models_in(session, project_id)]
    for thing in things:
        start = initial_weights(thing) if isinstance(thing, Model) else None
        for file_id in filter(None, {*files_of(thing), start}):
            users[file_id].append(thing)
    for file_id, readers in awaited_checkpoints(session, project_id).items():
        users[file_id] += [job for job in readers if job.kind != JobKind.MODEL]
    return users


def _unused_uploads(session: Session, deleted: Dataset | Model) -> list[File]:
    """Returns the uploads that a deleted dataset or model was made from, unless others use them."""
    users = users_of_files(session, deleted.project_id)
    own = select(File).where(File.id.in_(files_of(deleted))).filter_by(erased=None)
    return [file for file in session.scalars(own) if not users[file.id]]


def files_of(thing: Dataset | Model) -> set[str]:
    """Returns the ids of the uploads that a dataset or model was made from."""
    ids = (
        (thing.file_id, thing.test_file_id)
        if isinstance(thing, Dataset)
        else (thing.checkpoint_id,)
    )
    return set(filter(None, ids))


def _delete_dataset(session: Session, dataset: Dataset) -> None:
    """Deletes a dataset that no model uses. Its deletion requests still bind linked datasets."""
    if models := session.scalars(
        select(Model.id).filter_by(dataset_id=dataset.id, erased=None)
    ).all():
        raise Conflict(
            f"The dataset is in use by {some(models)}. Delete these first.", code="in_use"
        )
    _refuse_if_open(member.job for member in linked_datasets.datasets_of(session, dataset))
    tombstones.add(session, filter(None, [jobs.folder_of(dataset.job), dataset.job.artifact]))
    withhold_texts(dataset.job)
    dataset.erased = dataset.job.erased = "deleted"
    dataset.name = ""
    rows = linked_datasets.DatasetRows(dataset)
    rows.retire(np.ones(rows.count, dtype=bool))
    dataset.summary = dataset.row_digests = dataset.purged_digests = dataset.warnings = None


def _delete_model(session: Session, model: Model) -> None:
    """Deletes a model, its jobs' outputs and the baselines that no other model shares.

    Its deletion requests still bind the other models on its data.
    """
    own = jobs_of(session, [model])
    _refuse_if_open(own)
    others = [other for other in models_in(session, model.project_id) if other is not model]
    still_used, key = set(map(baselines.model_key, others)), baselines.model_key(model)
    spared = set()
    for baseline in baselines_in(session, model.project_id):
        if baseline.model_key in still_used:
            spared.add(jobs.maker_of(baseline.artifact))
        elif baseline.model_key == key:
            erase_baseline(session, baseline)
    for job in own:
        withhold_texts(job)
        job.log = None
        if job.kind == JobKind.PURGE:  # its published output is the rewritten dataset
            tombstones.add(session, jobs.unpublished_attempts(job))
        elif job.id not in spared:
            erase_output(session, job, "deleted")
    erase_followers(session, [model], "deleted")
    for version in model.versions:
        erase_version(version, "deleted")
    states.discard(session, states.of(session, model.id))
    _discard_unused_stages(session, others, model.project_id)
    tombstones.add(session, [states.folder_of(model.id)])
    model.erased, model.name, model.input, model.warnings = "deleted", "", {}, []
    model.architecture, model.anatomy = {"name": model.architecture["name"]}, None


def _discard_unused_stages(session: Session, models: Sequence[Model], project_id: str) -> None:
    """Destroys the replayed stages from which none of these models would be trained again."""
    ledger = Ledger(session)
    inits = (initial_weights(model) for model in models)
    wanted = {ledger.file(init).copy_of for init in inits if init and init not in NAMED_STARTS}
    replay.discard(
        session, [s for s in replay.stages_in(session, project_id) if s.replays not in wanted]
    )


def _refuse_if_open(found: Iterable[Job]) -> None:
    if ids := [job.id for job in found if job.status in OPEN and job.part_of is None]:
        raise Conflict(
            f"It is in use by {some(ids)}. Wait for these jobs, or cancel them.", code="in_use"
        )


def erase_file(session: Session, file: File, how: Erasure) -> None:
    """Marks a file as erased, clears its name, and tombstones its content."""
    tombstones.add(session, [file.artifact])
    file.erased, file.name = how, ""


def erase_version(version: Version, how: Erasure) -> None:
    """Marks a version as erased. Its weights go with its job's output."""
    version.erased = how
    if figures.metrics(version.accuracy):
        version.accuracy = figures.with_only(version.accuracy, version.model.metric)


def erase_output(session: Session, job: Job, how: Erasure) -> None:
    """Marks a job as erased, and tombstones all that its attempts wrote."""
    tombstones.add(session, [jobs.folder_of(job)])
    job.erased = how


def erase_followers(session: Session, models: Sequence[Model], how: Erasure) -> None:
    """Marks the jobs as erased whose output was that of their batch's leader."""
    is_new = func.coalesce(Job.erased, "").not_in((how, "deleted"))
    marked = update(Job).where(followers_in(models), is_new).values(erased=how)
    session.execute(marked, execution_options={"synchronize_session": False})


def erase_baseline(session: Session, baseline: Baseline) -> None:
    """Deletes a baseline's row, and tombstones its artifact."""
    tombstones.add(session, [baseline.artifact])
    session.delete(baseline)


def withhold_texts(job: Job) -> None:
    """Removes from a job's request and error the text that may quote the data.

    What a worker still needs stays, as do the ids of the files that the job read.
    """
    if job.kind == JobKind.DATASET:
        job.request = {}
    elif job.kind == JobKind.MODEL:
        job.request = job.request | {"name": "withheld", "input": {}, "owner_outputs": None}
    else:
        job.request = without_rule(job.request)
    if job.error and job.kind != JobKind.PURGE:
        job.error = ERASED_ERROR


def followers_in(models: Sequence[Model]) -> ColumnElement[bool]:
    """Returns the condition for these models' jobs that only followed a batch to its success.

    They can be very many, and have no files or texts of their own.
    """
    return _FOLLOWED & Job.model_id.in_([model.id for model in models])


def jobs_of(session: Session, models: Sequence[Model]) -> list[Job]:
    """Returns the jobs of these models, oldest first, apart from those that only followed."""
    query = select(Job).where(Job.model_id.in_([model.id for model in models]), ~_FOLLOWED)
    return list(session.scalars(query.options(undefer(Job.request)).order_by(Job.seq)))


def models_in(session: Session, project_id: str, *options: ORMOption) -> Sequence[Model]:
    """Returns a project's models that are not erased."""
    query = select(Model).filter_by(project_id=project_id, erased=None)
    return session.scalars(query.options(*options)).all()


def baselines_in(session: Session, project_id: str) -> Sequence[Baseline]:
    """Returns a project's baselines, oldest first."""
    query = select(Baseline).filter_by(project_id=project_id)
    return session.scalars(query.order_by(Baseline.seq)).all()


def initial_weights(model: Model) -> str | None:
    """Returns the recipe's `init`: a file's id, or the name of a random start."""
    return (model.training or {}).get("init")


def awaited_checkpoints(session: Session, project_id: str) -> dict[str, list[Job]]:
    """Returns the open jobs that are going to read a checkpoint, by its file id."""
    query = select(Job).filter_by(project_id=project_id, part_of=None)
    readers: dict[str, list[Job]] = {}
    for job in session.scalars(query.where(Job.status.in_(OPEN)).options(undefer(Job.request))):
        if file_id := job.request.get("checkpoint"):
            readers.setdefault(file_id, []).append(job)
    return readers


def delete(
    access: ProjectAccess, table: type[File | Dataset | Model], id: str, *, with_files: bool = False
) -> None:
    """Deletes a resource and destroys its files. `with_files` also takes its unused uploads."""
    with access.write(exclusive=True) as transaction:
        session = transaction.session
        thing: Erasable = transaction.get(table, id)
        tombstones.own(session, thing.id)
        match thing:
            case File():
                _delete_file(session, thing)
            case Dataset():
                _delete_dataset(session, thing)
            case Model():
                _delete_model(session, thing)
        if isinstance(thing, Dataset | Model):
            reconsider(session, thing.project_id)
            transaction.wake_workers()
        transaction.record(f"{table.__name__.lower()}.deleted", thing)
        if with_files and isinstance(thing, Dataset | Model):
            for file in _unused_uploads(session, thing):
                erase_file(session, file, "deleted")
                transaction.record("file.deleted", file)
    try:
        tombstones.destroy_due(access.store, id)
    except StoreRefused as refusal:
        raise StoreRefused(
            f"It is deleted, but not all of its files are destroyed. {refusal} The service keeps "
            "trying."
        ) from refusal
