"""Validates requests before they are queued, so that one that must fail is refused at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from sqlalchemy.orm import Session

from unlearnd.contracts.base import Policy
from unlearnd.contracts.errors import InvalidInput, Unmatched
from unlearnd.contracts.methods import Algorithm, asks_for_the_recipe, may_retrain
from unlearnd.contracts.requests import (
    AuditRequest,
    BaselinesRequest,
    DeletionRequest,
    ForgetRule,
    UnlearnPreviewRequest,
    UnlearnRequest,
)
from unlearnd.contracts.resources import Preview
from unlearnd.contracts.strategies import IS_AN_ENSEMBLE
from unlearnd.core.access import ProjectAccess
from unlearnd.core.deletions.suitability import (
    check_completions,
    check_network_suits,
    check_suits,
    refuse_if_opaque,
)
from unlearnd.core.identity import purged
from unlearnd.core.identity.digests import Digester, people_in
from unlearnd.core.ledger.lineage import head_of, lineage_of, most_requested, reopened
from unlearnd.core.models import mentions, strategies
from unlearnd.core.models.recipes import require_training
from unlearnd.core.models.retirement import refuse_if_retired
from unlearnd.core.models.vocabularies import columns_of
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.selection.partition import Partition, partition_rows
from unlearnd.data.selection.rules import Selection, select, twins
from unlearnd.store.db.tables import File, Model


@dataclass(frozen=True)
class Admitted:
    """A valid request, with its rule resolved to rows."""

    model: Model
    dataset: PreparedDataset
    selection: Selection
    partition: Callable[[], Partition]
    """Gives the partition that the request would have if it ran now.

    That reads all of the model's requests, so a request in a burst must not need it.
    """
    digester: Digester
    purged_rows: int
    """The number of training rows that the rule would select, had a purge not removed them."""

    @property
    def training_rows(self) -> int:
        """The number of training rows that the rule selects, forgotten or not."""
        return int((self.selection.rows & self.dataset.train).sum())

    def preview(self, rule: ForgetRule) -> Preview:
        """Counts what the request with this rule would remove."""
        dataset, selected, partition = self.dataset, self.selection.rows, self.partition()
        own = partition.forget[selected[partition.forget]]
        counts = zip(dataset.summary.classes, dataset.class_counts(own).tolist(), strict=True)
        by_class = {name: rows for name, rows in counts if rows}
        emptied = (dataset.summary.classes[position] for position in partition.removed_classes)
        copies = twins(dataset, selected, columns_of(self.model))
        return Preview(
            rows=len(own),
            already_forgotten=int(selected[partition.earlier].sum()) + self.purged_rows,
            unmatched=self.selection.unmatched,
            by_class=by_class,
            retained_twins=int((copies & ~partition.excluded).sum()),
            held_out_rows=int((selected & ~dataset.train).sum()),
            carried_rows=len(partition.forget) - len(own),
            binding_rows=int(people_in(dataset, rule, selected)[own].sum()),
            removed_classes=[name for name in emptied if name in by_class],
        )


def admit_rule(access: ProjectAccess, request: DeletionRequest | BaselinesRequest) -> Admitted:
    """Resolves a request's forget rule to rows. Purged names do not count as unmatched."""
    assert request.forget is not None
    settings = access.settings
    if len(request.forget.where or "") > settings.max_rule_length:
        raise InvalidInput(
            f"`where` is longer than {settings.max_rule_length} characters. "
            "List the rows in `ids`, or raise UNLEARND_MAX_RULE_LENGTH."
        )
    with access.read() as transaction:
        model = transaction.get_ready(Model, request.model)
        refuse_if_retired(model)
        most_gone = most_requested(transaction.session, model)
        digester = Digester.of(transaction.session, model.project_id)
        gone = purged.named_by(digester, model.dataset.purged_digests, request.forget)
    dataset = access.row_tables.open(model.dataset)
    check_completions(request, model, dataset)
    selection = select(
        dataset,
        request.forget,
        ignore_unmatched=True,
        include_twins=request.include_twins,
        columns=columns_of(model) if request.include_twins else None,
        max_depth=settings.max_rule_depth,
    )
    selection = replace(selection, unmatched=[n for n in selection.unmatched if n not in gone])
    if selection.unmatched and not request.ignore_unmatched:
        (key,) = request.forget.model_dump(exclude_none=True)
        try:
            select(dataset, ForgetRule.model_validate({key: selection.unmatched}))
        except InvalidInput as error:  # its message names only the first few
            raise Unmatched(str(error), selection.unmatched) from None

    @cache
    def partition() -> Partition:
        with access.read() as transaction:
            stored = transaction.get_ready(Model, request.model)  # raises if a purge moved the rows
            lineage = lineage_of(transaction.session, model.id)
            if isinstance(request, DeletionRequest):
                policy = request.policy
                lineage = reopened(transaction.session, stored, lineage, selection.rows, policy)
        requested = selection.rows | lineage.carried(len(dataset))
        return partition_rows(dataset, requested, lineage.forgotten(len(dataset)))

    admitted = Admitted(model, dataset, selection, partition, digester, sum(gone.values()))
    if most_gone + admitted.training_rows >= dataset.summary.rows.train:
        partition()  # raises if no training row would be left
    return admitted


def preview_deletion(access: ProjectAccess, request: UnlearnPreviewRequest) -> Preview:
    """Validates a deletion request, counts its rows and estimates its cost."""
    admitted = admit_deletion(access, request)
    preview = admitted.preview(request.forget)
    forget = np.zeros(len(admitted.dataset), dtype=bool)
    forget[admitted.partition().forget] = True
    with access.read() as transaction:
        model = transaction.get_ready(Model, request.model)
        preview.estimate = strategies.estimate_for(transaction.session, model, request, forget)
    if request.mentions:
        preview.mentions = mentions.in_one(
            admitted.model.dataset, admitted.dataset, admitted.partition().retain, request.mentions
        )
    return preview


def refuse_for_an_ensemble(
    session: Session, model: Model, algorithm: Algorithm | None, policy: Policy
) -> None:
    """Raises `InvalidInput` if the head is an ensemble, and the method needs a single network.

    An audit has no `algorithm`.
    """

    def is_served(*, adopted: bool) -> bool:
        return bool(algorithm and asks_for_the_recipe(algorithm, policy, adopted=adopted))

    if is_served(adopted=False):  # whatever the head is, so a burst needs no further query
        return
    is_ensemble = strategies.is_ensemble(head_of(session, model.id))
    if is_ensemble and not is_served(adopted=strategies.adoption_of(session, model).adopted):
        raise InvalidInput(IS_AN_ENSEMBLE)


def admit_deletion(access: ProjectAccess, request: UnlearnRequest) -> Admitted:
    """Validates a deletion request's rule, policy and method."""
    admitted, algorithm = admit_rule(access, request), request.algorithm
    if request.policy == "exact" and not may_retrain(algorithm):
        raise InvalidInput(
            "The policy `exact` allows retraining only, and this `algorithm` does not retrain. "
            "Leave it out, or choose another policy.",
            code="policy_needs_retraining",
            fields=["algorithm", "policy"],
        )
    if request.policy == "exact":
        require_training(admitted.model)
    check_suits(algorithm, admitted.model, admitted.dataset, admitted.partition)
    with access.read() as transaction:
        refuse_for_an_ensemble(transaction.session, admitted.model, algorithm, request.policy)
    check_network_suits(access, [algorithm], admitted.model, admitted.partition)
    return admitted


def admit_audit(access: ProjectAccess, request: AuditRequest) -> Admitted:
    """Validates an audit request's policy, checkpoint and rule."""
    if request.policy == "exact":
        raise InvalidInput(
            "No audit can show that a checkpoint was retrained, so the policy cannot be `exact`. "
            "Use `weights`, or let the service retrain with POST /unlearn."
        )
    with access.read() as transaction:
        transaction.get(File, request.checkpoint)
    admitted = admit_rule(access, request)
    refuse_if_opaque(admitted.model, "An audit")
    with access.read() as transaction:
        refuse_for_an_ensemble(transaction.session, admitted.model, None, request.policy)
    return admitted
