"""Builds the trial that shows whether a model's recipe reproduces it."""

import numpy as np

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.methods import Retrain
from unlearnd.contracts.requests import ForgetRule, UnlearnRequest
from unlearnd.core.access import ProjectAccess
from unlearnd.core.ledger.lineage import head_of, lineage_of
from unlearnd.core.models import strategies
from unlearnd.core.models.recipes import require_training
from unlearnd.store.db.tables import Model


def trial_of_recipe(access: ProjectAccess, model_id: str) -> UnlearnRequest:
    """Returns a trial that retrains a model plainly, without only its last training row."""
    with access.read() as transaction:
        model = transaction.get_ready(Model, model_id)
        require_training(model, "This check")
        if strategies.is_ensemble(head_of(transaction.session, model.id)):
            raise InvalidInput(
                "The service trained this ensemble by the recipe, so there is nothing to check."
            )
        lineage, recipe = lineage_of(transaction.session, model.id), strategies.recipe_of(model)
    dataset = access.row_tables.open(model.dataset)
    gone = lineage.forgotten(len(dataset)) | lineage.carried(len(dataset))
    last = np.flatnonzero(dataset.train & ~gone)[-1:]
    return UnlearnRequest(
        model=model.id,
        forget=ForgetRule(ids=dataset.column("id").take(last).to_pylist()),
        algorithm=Retrain(
            epochs=recipe.epochs if recipe else None
        ),  # a parameter turns the strategy off
        policy="outputs",
        promote=False,
    )
