"""Applies deletion requests across linked datasets: a request binds all that `follows` links."""

from functools import cached_property

import numpy as np
from sqlalchemy import Select, select
from sqlalchemy.orm import Session, object_session, undefer

from unlearnd.core.identity.digests import DigestIndex, Digests, RowDigests, load
from unlearnd.data.arrays import Index, Mask, pack, unpack
from unlearnd.store.db.tables import Dataset, Deletion, Job, Model


def datasets_of(session: Session, member: Dataset) -> list[Dataset]:
    """Returns a dataset and all that are linked to it, including deleted and rejected ones."""
    query = select(Dataset).where(Dataset.link_root == member.link_root)
    return list(session.scalars(query.order_by(Dataset.seq)))


def models_of(session: Session, member: Dataset) -> list[Model]:
    """Returns the models on all the linked datasets, including deleted and rejected ones."""
    query = select(Model).join(Model.dataset).where(Dataset.link_root == member.link_root)
    return list(session.scalars(query.order_by(Model.seq)))


def requests_of(member: Dataset, *, or_population: bool = False) -> Select[Deletion, str]:
    """Selects the linked datasets' requests that are not withdrawn, each with its dataset's id."""
    within = Dataset.link_root == member.link_root
    if or_population and member.population:
        within |= (Dataset.population == member.population) & (
            Dataset.project_id == member.project_id
        )
    models = select(Model.id).join(Model.dataset).where(within)
    return (
        select(Deletion, Model.dataset_id)
        .join(Deletion.job)
        .join(Model, Model.id == Job.model_id)
        .where(Job.model_id.in_(models.correlate(None)), Deletion.state != "withdrawn")
        .options(undefer(Deletion.digests), undefer(Deletion.people))
        .order_by(Job.seq)
    )


class DatasetRows:
    """Maps people and deletions to a dataset's rows, from the database alone.

    A row that is purged or deleted keeps a position behind the `count` rows that are left, so that
    the ledger can still tell which weights hold it.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.count: int = sum(dataset.summary["rows"].values()) if dataset.summary else 0

    def unpack(self, packed: bytes | None) -> Mask:
        """Unpacks a stored set of rows to a mask. None gives an empty one."""
        return np.zeros(self.count, dtype=bool) if packed is None else unpack(packed, self.count)

    @cached_property
    def train(self) -> Mask:
        """The mask of the training rows."""
        return self.unpack(self.dataset.train)

    @cached_property
    def all_train(self) -> Mask:
        """Works like `train`, with the rows that are gone."""
        return np.concatenate([self.train, np.frombuffer(self.dataset.gone_train or b"", bool)])

    @property
    def total(self) -> int:
        """The number of rows, with those that are gone."""
        return len(self.all_train)

    @cached_property
    def subjects(self) -> Digests:
        """For each row, gone or not, the digests of its subjects. Zero stands for none."""
        stored = load((self.dataset.subject_digests or b"") + (self.dataset.gone_subjects or b""))
        return (
            stored.reshape(self.total, -1)
            if len(stored)
            else np.zeros((self.total, 1), stored.dtype)
        )

    @cached_property
    def _by_subject(self) -> DigestIndex:
        return DigestIndex(*self.subjects.T)

    def positions_of(self, people: Digests) -> Index:
        """Returns the positions of these people's rows, gone or not."""
        return self._by_subject.find(people)

    def of_people(self, people: Digests) -> Mask:
        """Returns the mask of these people's rows, among those that are left."""
        return self.mask_of(self.positions_of(people))[: self.count]

    def mask_of(self, positions: Index) -> Mask:
        """Returns the mask, `total` long, of some positions."""
        mask = np.zeros(self.total, dtype=bool)
        mask[positions] = True
        return mask

    def people_in(self, rows: Mask | Index) -> Digests:
        """Returns the digests of the subjects of some rows."""
        found = np.unique(self.subjects[np.flatnonzero(rows) if rows.dtype == bool else rows])
        return np.asarray(found[found != 0])

    def order_after(self, drop: Mask) -> Index:
        """Returns the present positions, in their order once the `drop` rows are gone."""
        gone = np.arange(self.count, self.total)
        return np.concatenate([np.flatnonzero(~drop), np.flatnonzero(drop), gone])

    def retire(self, drop: Mask) -> None:
        """Stores the `drop` rows as gone. This object is out of date afterwards."""
        order = self.order_after(drop)
        left, gone = np.split(order, [self.count - int(drop.sum())])
        named = bool(self.subjects.any())
        self.dataset.gone_train = self.all_train[gone].tobytes()
        self.dataset.gone_subjects = self.subjects[gone].tobytes() if named else b""
        self.dataset.train = pack(self.all_train[left]) if len(left) else None
        self.dataset.subject_digests = self.subjects[left].tobytes() if named else b""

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
        same_ids = made_on in self._with_the_same_ids
        by_row = self._digests.matching(request.digests, same_ids=same_ids)
        return by_row | self.of_people(load(request.digests))

    def selected_by(self, request: Deletion, made_on: str) -> Mask:
        """Returns the rows that a request selects. `made_on` is the id of its dataset."""
        if made_on == self.dataset.id:
            return self.unpack(request.job.selection)
        return self._matching(request, made_on)

    def inherited_from(self, request: Deletion, made_on: str) -> Mask:
        """Returns the rows that a request requires other models than its own to forget."""
        if made_on == self.dataset.id:
            # An earlier release selected only one of a person's spellings.
            return self.unpack(request.people) | self.of_people(load(request.digests))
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
            "on them, only retraining can remove them: give the model its recipe."
        )
    return warnings
