"""Names the classes that a version has forgotten."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.data.class_outputs import in_output_order
from unlearnd.store.db.tables import Job, Model, Version


def class_names(model: Model) -> list[str]:
    """Returns the names of a model's classes, in the order of its outputs."""
    classes = (model.dataset.summary or {}).get("classes", ())
    return in_output_order(classes, model.input.get("class_outputs"))


def of_version(session: Session, version: Version) -> list[str]:
    """Returns the names of the classes of which a version has no training row left."""
    dataset = version.model.dataset
    summary = dataset.summary or {}
    if summary.get("task", "classification") != "classification":
        return []
    reported = select(Job.stored_report["forget"]["removed_classes"]).filter_by(id=version.job_id)
    positions = set(session.scalar(reported) or ())
    # A report counts only the classes that the dataset still had rows of.
    counts = summary.get("class_rows", {}) if dataset.purged_rows and not version.erased else {}
    purged = {name for name, rows in counts.items() if not rows["train"]}
    if not (positions or purged):
        return []
    names = enumerate(class_names(version.model))
    return [name for position, name in names if position in positions or name in purged]
