"""Finds the uploaded files that hold purged rows, and what else depends on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.purge import Reason
from unlearnd.core.erasure import erasing
from unlearnd.core.erasure.erasing import files_of
from unlearnd.store.db.tables import OPEN, Dataset, File, Job, Model, Version

_SAME_FILE = "It comes from a file that holds the rows, and is not linked by `follows`. Delete it."
_SAME_BYTES = "It comes from another upload of a file that holds the rows. Delete it and its files."
_INITIAL = "It is a model's `training.init`, and is not known to hold the rows."
_AWAITED = "An open job is going to read it. Delete it afterwards."
_UNUSED = "No dataset or model uses it, so its rows are unknown. Delete it if in doubt."
_REFUSED = (
    "It was refused as the dataset {0}, so its rows are unknown. To destroy it, run "
    "`unlearnd delete {0} --files`."
)


@dataclass
class Uploads:
    """The uploads that a purge destroys or keeps, and the uses of them that block it."""

    files: list[File] = field(default_factory=list)
    inits: list[File] = field(default_factory=list)
    """Those of the files that are pretrained weights."""
    rejected: list[Dataset] = field(default_factory=list)
    """Datasets that could not be made from them. Their errors may quote a row."""
    blockers: list[Reason] = field(default_factory=list)
    kept: list[Reason] = field(default_factory=list)


def find(
    session: Session,
    project_id: str,
    sources: set[str],
    datasets: Sequence[Dataset],
    models: Sequence[Model],
    inits: set[str],
    names_them: Callable[[File], bool],
    cleared: set[str],
) -> Uploads:
    """Sorts the project's uploads into those to destroy and those to keep.

    `sources` are the ids of the files that hold the rows. `datasets` and `models` are those that
    the purge covers. `inits` are the pretrained weights that hold the rows. `cleared` are
    the files of deleted datasets that never held them. A refused upload goes if it `names_them`.
    """
    project = {"project_id": project_id, "erased": None}
    stored = session.scalars(select(File).filter_by(**project).order_by(File.seq)).all()
    digests = set(session.scalars(select(File.sha256).where(File.id.in_(sources))))
    digests |= {version.sha256 for model in models for version in superseded(model.versions, model)}
    copies = {file.id for file in stored if file.sha256 in digests}
    all_datasets = session.scalars(select(Dataset).filter_by(**project)).all()
    all_models = erasing.models_in(session, project_id)

    things: list[Dataset | Model] = [*all_datasets, *all_models]
    spared: dict[str, str] = {}
    found, used = Uploads(), set()
    for thing in things:
        read = files_of(thing)
        if thing.job.status not in (*OPEN, "succeeded"):
            continue
        used |= read
        if read & copies and thing not in datasets and thing not in models:
            spared |= dict.fromkeys(read & copies, "")
            made_from = thing.file_id if isinstance(thing, Dataset) else thing.checkpoint_id
            if made_from in sources:
                on_it = [model for model in all_models if model.dataset is thing]
                found.blockers += [Reason(id=t.id, reason=_SAME_FILE) for t in (thing, *on_it)]
            else:
                found.kept.append(Reason(id=thing.id, reason=_SAME_BYTES))

    spared |= dict.fromkeys(erasing.awaited_checkpoints(session, project_id), _AWAITED)
    spared |= dict.fromkeys(
        set(filter(None, map(erasing.initial_weights, all_models))) - inits, _INITIAL
    )
    failed = Job.status.in_(("failed", "cancelled"))
    rejected = select(Dataset).filter_by(project_id=project_id).join(Dataset.job).where(failed)
    refused: dict[str, str] = {}
    for dataset in session.scalars(rejected):
        if dataset.erased:
            continue
        unused = files_of(dataset) - used - copies
        copies |= {file.id for file in stored if file.id in unused and names_them(file)}
        if files_of(dataset) & copies:
            found.rejected.append(dataset)
        refused |= dict.fromkeys(files_of(dataset), _REFUSED.format(dataset.id))
    for file in stored:
        if file.id in copies and file.id not in spared:
            found.files.append(file)
        elif file.id in copies and spared[file.id]:
            found.kept.append(Reason(id=file.id, reason=spared[file.id]))
        elif file.id not in used and file.id not in spared and file.id not in cleared:
            found.kept.append(Reason(id=file.id, reason=refused.get(file.id, _UNUSED)))
    found.inits = [file for file in found.files if file.id in inits]
    return found


def superseded(versions: list[Version], model: Model) -> list[Version]:
    """Returns those of a model's versions that a purge destroys: all but a live model's head."""
    return versions if model.replaced_by else versions[:-1]
