"""Refuses at once a request that could only fail later."""

from dataclasses import dataclass

import numpy as np

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.methods import Auto, Retrain
from unlearnd.contracts.requests import RuleRequest, UnlearnRequest
from unlearnd.contracts.resources import Preview
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.partition import Partition, partition_rows
from unlearnd.data.rules import Selection, select, twins
from unlearnd.store import catalog
from unlearnd.store.lineage import lineage_of
from unlearnd.store.tables import Model
from unlearnd_service.access import Access


@dataclass(frozen=True)
class Admitted:
    model: Model
    dataset: PreparedDataset
    selection: Selection
    partition: Partition
    """As it would be if the request ran now."""

    def preview(self) -> Preview:
        dataset, selected = self.dataset, self.selection.rows
        own = self.partition.forget[selected[self.partition.forget]]
        by_class = zip(*np.unique(dataset.targets[own], return_counts=True), strict=True)
        return Preview(
            rows=len(own),
            already_forgotten=int(selected[self.partition.earlier].sum()),
            unmatched=self.selection.unmatched,
            by_class={dataset.summary.classes[target]: int(rows) for target, rows in by_class},
            retained_twins=int((twins(dataset, selected) & ~self.partition.excluded).sum()),
            held_out_rows=int((selected & ~dataset.train).sum()),
            carried_rows=len(self.partition.forget) - len(own),
        )


def admit_rule(access: Access, request: RuleRequest) -> Admitted:
    settings = access.service.settings
    if len(request.forget.where or "") > settings.max_rule_length:
        raise InvalidInput(
            f"`where` is longer than {settings.max_rule_length} characters. "
            "List the rows in `ids`, or raise UNLEARND_MAX_RULE_LENGTH."
        )
    with access.read() as transaction:
        model = transaction.get_ready(Model, request.model)
        lineage = lineage_of(transaction.session, model.id)
    dataset = catalog.open_dataset(access.service.store.artifacts, model.dataset)
    selection = select(
        dataset,
        request.forget,
        ignore_unmatched=request.ignore_unmatched,
        include_twins=request.include_twins,
        max_depth=settings.max_rule_depth,
    )
    requested = selection.rows | lineage.carried(len(dataset))
    partition = partition_rows(dataset, requested, lineage.forgotten(len(dataset)))
    return Admitted(model, dataset, selection, partition)


def admit_deletion(access: Access, request: UnlearnRequest) -> Admitted:
    admitted, algorithm = admit_rule(access, request), request.algorithm
    if request.policy == "exact" and not isinstance(algorithm, Auto | Retrain):
        raise InvalidInput(
            f"The policy `exact` allows retraining only, not {algorithm.name}. "
            "Leave `algorithm` out, or choose another policy."
        )
    if request.policy == "exact" or "recipe" in algorithm.needs:
        require_recipe(admitted.model)
    partition = admitted.partition
    removes_a_class = np.isin(admitted.dataset.targets[partition.forget], partition.removed_classes)
    if "whole_class" in algorithm.needs and len(partition.forget) and not removes_a_class.any():
        raise InvalidInput(
            f"{algorithm.name} removes whole classes, and this rule leaves rows of each of its "
            "classes. Use auto or shrink_perturb."
        )
    return admitted


def require_recipe(model: Model) -> None:
    if model.training is None:
        raise InvalidInput(
            "Retraining needs the recipe that made the model. "
            f"Set `training` with PATCH /models/{model.id}."
        )
