"""Applies deletion requests across linked datasets: a request binds all that `follows` links."""

from functools import cached_property

import numpy as np
from sqlalchemy import Select, select
from sqlalchemy.orm import Session, object_session, undefer

from unlearnd.core.identity.digests import Digests, RowDigests, load
from unlearnd.data.arrays import Mask, unpack
from unlearnd.store.db.tables import Dataset, Deletion, Job, Model


def datasets_of(session: Session, member: Dataset) -> list[Dataset]:
    """Returns a dataset and all that are linked to it, including deleted and rejected ones."""
    query = select(Dataset).where(Dataset.link_root == member.link_root)
    return list(session.scalars(query.order_by(Dataset.seq)))


def models_of(session: Session, member: Dataset) -> list[Model]:
    """Returns the models on all the linked datasets, including deleted and rejected ones."""
    query = select(Model).join(Model.dataset).where(Dataset.link_root == member.link_root)
    return list(session.scalars(query.order_by(Model.seq)))


def requests_of(member: Dataset) -> Select[Deletion, str]:
    """Selects the linked datasets' requests that are not withdrawn, each with its dataset's id."""
    models = select(Model.id).join(Model.dataset).where(Dataset.link_root == member.link_root)
    return (
        select(Deletion, Model.dataset_id)
        .join(Deletion.job)
        .join(Model, Model.id == Job.model_id)
        .where(Job.model_id.in_(models.correlate(None)), Deletion.state != "withdrawn")
        .options(undefer(Deletion.digests), undefer(Deletion.people))
        .order_by(Job.seq)
    )


class DatasetRows:
    """Maps requests to the rows of a ready dataset, from the database alone."""

    def __init__(self, dataset: Dataset) -> None:
        assert dataset.summary is not None
        self.dataset, self.count = dataset, sum(dataset.summary["rows"].values())

    def unpack(self, packed: bytes | None) -> Mask:
        """Unpacks a stored set of rows to a mask. None gives an empty one."""
        return np.zeros(self.count, dtype=bool) if packed is None else unpack(packed, self.count)

    @cached_property
    def train(self) -> Mask:
        """The mask of the training rows."""
        return self.unpack(self.dataset.train)

    @cached_property
    def subjects(self) -> Digests:
        """The digest of each row's subject, and zero where it has none."""
        stored = load(self.dataset.subject_digests)
        return stored if len(stored) else np.zeros(self.count, stored.dtype)

    def of_people(self, people: Digests) -> Mask:
        """Returns the rows of the subjects whose digests are among these."""
        return np.isin(self.subjects, people)

    @cached_property
    def _digests(self) -> RowDigests:
        assert self.dataset.row_digests is not None, "linked datasets have row digests"
        return RowDigests(self.dataset.row_digests)

    @cached_property
    def _with_the_same_ids(self) -> set[str]:
        session = object_session(self.dataset)
        assert session is not None
        members = datasets_of(session, self.dataset)
        return {member.id for member in members if member.numbering == self.dataset.numbering}

    def _matching(self, request: Deletion, made_on: str) -> Mask:
        return self._digests.matching(request.digests, same_ids=made_on in self._with_the_same_ids)

    def selected_by(self, request: Deletion, made_on: str) -> Mask:
        """Returns the rows that a request selects. `made_on` is the id of its dataset."""
        if made_on == self.dataset.id:
            return self.unpack(request.job.selection)
        return self._matching(request, made_on)

    def inherited_from(self, request: Deletion, made_on: str) -> Mask:
        """Returns the rows that a request requires other models than its own to forget."""
        if made_on == self.dataset.id:
            return self.unpack(request.people)
        return self._matching(request, made_on)


def warnings_for(session: Session, model: Model) -> list[str]:
    """Warns a new model of earlier deletions and purges on its data that do not cover it."""
    rows, warnings = DatasetRows(model.dataset), []
    removed, inherited = rows.unpack(None), rows.unpack(None)
    for request, made_on in session.execute(requests_of(model.dataset)).all():
        removed |= rows.selected_by(request, made_on)
        inherited |= rows.inherited_from(request, made_on)
    if count := int((removed & ~inherited & rows.train).sum()):
        warnings.append(
            f"Another model was asked to forget {count} of these training rows, by class or by "
            "`where`. They are no subject's whole data, so that does not bind this model. "
            "If they are a person's, send it the same request."
        )
    if model.checkpoint_id and (count := model.dataset.purged_rows):
        warnings.append(
            f"{count} training rows were purged from this dataset. If the checkpoint was trained "
            "on them, no request can remove them any more: have the service train the model."
        )
    return warnings
