"""Finds what a purge leaves, which must be intact before anything else may go."""

from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.purge import Reason
from unlearnd.core.erasure import erasing, inventory
from unlearnd.core.erasure.purge.plan import PurgePlan
from unlearnd.store.artifacts.base import Artifacts
from unlearnd.store.artifacts.errors import Damaged
from unlearnd.store.db.tables import File, Job, Version


def items_of(session: Session, purge: Job, plan: PurgePlan) -> list[inventory.Item]:
    """Lists the heads and pretrained weights that stay, and the datasets that stay or are read."""
    live = [model for model in plan.models if not model.replaced_by]
    heads = [head for model in live for head in model.kept_versions[-1:]]
    own = select(Version).filter_by(model_id=purge.model_id, erased=None)
    heads += session.scalars(own.order_by(Version.number.desc()).limit(1))
    starts = [erasing.initial_weights(model) for model in live if not model.erased]
    pretrained = select(File).filter_by(project_id=plan.project_id, erased=None)
    items = [
        *(inventory.of_version(head) for head in heads if head not in plan.versions),
        *map(inventory.of_upload, session.scalars(pretrained.where(File.id.in_(starts)))),
        *(inventory.of_dataset(dataset) for dataset in plan.datasets if dataset.is_ready),
    ]
    return list(dict.fromkeys(items))


def damage_in(artifacts: Artifacts, items: Iterable[inventory.Item]) -> list[Reason]:
    """Reads the items in the store itself, and returns a blocker for each that is damaged."""
    blockers = []
    for item in items:
        try:
            for key, name in inventory.files_of(artifacts, item):
                inventory.verify(artifacts, item, key, name)
        except Damaged as error:
            blockers.append(Reason(id=item.owner, reason=str(error)))
    return blockers
