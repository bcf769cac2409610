"""Decides what the run of a deletion starts from, and what it is judged against."""

from dataclasses import dataclass
from statistics import fmean
from typing import Self

from unlearnd.contracts.base import Policy
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.methods import asks_for_the_recipe, may_retrain
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.strategies import Adoption, Plain
from unlearnd.contracts.trainers import OwnTraining
from unlearnd.core.deletions.payloads import AuditPayload, Payload, UnlearnPayload
from unlearnd.core.deletions.scope import JobScope
from unlearnd.core.deletions.shares import Shares
from unlearnd.core.ledger import lineage
from unlearnd.core.ledger.holdings import Demand
from unlearnd.core.ledger.levels import Level
from unlearnd.core.ledger.recording import Start
from unlearnd.core.models import strategies
from unlearnd.core.models.baselines import baselines_for, pool_of
from unlearnd.core.models.replay import Blocked, Replay, refusal
from unlearnd.data.selection.partition import Partition
from unlearnd.store.db.tables import Baseline, Model, Version


@dataclass(frozen=True)
class RunPlan:
    """The facts of one run, as they were when it started."""

    payload: Payload
    model: Model
    training: Recipe | OwnTraining | None
    """None if the model has none, or no start that may be used."""
    by_trainer: bool
    """Whether the model's trainer is to carry the deletion out."""
    head: Version
    policy: Policy
    """The strictest policy of the job and of the pending requests whose rows it removes too."""
    pending: list[lineage.Obligation]
    partition: Partition
    shares: Shares
    start: Start | None
    """What a training begins from. None if the recipe has no start that may be used."""
    must_retrain: bool
    """Whether the head holds people whom no stored row can remove: inherited, or purged."""
    seed: int
    adoption: Adoption | None
    """Set if the model's strategy is to carry the deletion out."""
    baselines: list[Baseline]
    pool: list[Baseline]

    @classmethod
    def of(
        cls, scope: JobScope, payload: Payload, start: Start | Replay | Blocked, demand: Demand
    ) -> Self:
        """Plans the run of a claimed job, and of the requests that share it."""
        model = scope.model
        head = lineage.head_of(scope.session, model.id)
        policy = scope.lineage.strictest(payload.policy)
        if isinstance(payload, AuditPayload) and policy == "exact":
            raise InvalidInput(
                "An earlier request with the policy `exact` failed, and no audit can meet it. "
                "Send that request again, or withdraw it."
            )
        training = strategies.training_of(model)
        retrains = isinstance(payload, UnlearnPayload) and may_retrain(payload.algorithm)
        if not isinstance(start, Start):
            if isinstance(payload, UnlearnPayload) and (
                policy == "exact"
                or "recipe" in payload.algorithm.needs
                or strategies.is_opaque(model)
            ):
                raise InvalidInput(refusal(start))
            training = None
        must_retrain = (
            retrains and training is not None and _holds_more_than_rows(scope, policy, demand)
        )
        by_trainer = False
        adoption = None
        if isinstance(training, OwnTraining):
            by_trainer = isinstance(payload, UnlearnPayload) and (
                must_retrain or asks_for_the_recipe(payload.algorithm, policy, adopted=False)
            )
        elif must_retrain:
            adoption = strategies.adoption_of(scope.session, model)
        else:
            adoption = _adoption(scope, payload, training, policy, head)
        seed = payload.seed if isinstance(payload, UnlearnPayload) else 0
        if not seed and (must_retrain or by_trainer):
            seed = strategies.seeds_of(scope.session, model)[0]
        return cls(
            payload=payload,
            model=model,
            training=training,
            by_trainer=by_trainer,
            head=head,
            policy=policy,
            pending=scope.lineage.pending,
            partition=scope.partition,
            shares=Shares.of(scope, retrains=must_retrain),
            start=start if isinstance(start, Start) else None,
            must_retrain=must_retrain,
            seed=seed,
            adoption=adoption,
            baselines=[] if adoption else baselines_for(scope.session, model, scope.cumulative),
            pool=[] if adoption else pool_of(scope.session, model),
        )

    @property
    def recipe(self) -> Recipe | None:
        """The model's `training`, if that is a recipe."""
        return self.training if isinstance(self.training, Recipe) else None

    @property
    def retrain_seconds(self) -> float | None:
        """The time of a retraining, as the baselines measured it or else as the recipe gives it."""
        measured = [baseline.seconds for baseline in self.baselines if baseline.seconds]
        return fmean(measured) if measured else (self.training.seconds if self.training else None)


def _holds_more_than_rows(scope: JobScope, policy: Policy, demand: Demand) -> bool:
    """Tells whether the head holds excluded people by inheritance, or purged rows of the job's."""
    ledger = scope.ledger
    head = ledger.head(scope.model)
    is_short = ledger.holds_purged(head, scope.people, Level.of(policy))
    return is_short or any(ledger.falling_short(ledger.ancestors(head), demand))


def _adoption(
    scope: JobScope, payload: Payload, recipe: Recipe | None, policy: Policy, head: Version
) -> Adoption | None:
    """Returns the record of the model's strategy if that is to serve the job, and else None.

    An ensemble is replaced in the same way, even if the strategy is now `plain`.
    """
    if recipe is None or isinstance(payload, AuditPayload):
        return None
    if isinstance(recipe.strategy, Plain) and not strategies.is_ensemble(head):
        return None
    adoption = strategies.adoption_of(scope.session, scope.model)
    serves = asks_for_the_recipe(payload.algorithm, policy, adopted=adoption.saves_work)
    return adoption if serves else None
