"""Finds the trainers on which a statement rests, and known weights in what a trainer returns."""

import numpy as np

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.recipe import OWN_WEIGHTS_AS_START
from unlearnd.contracts.strategies import FITTED_SCOPE, PRETRAINED_SCOPE
from unlearnd.contracts.trainers import TRAINER_SCOPE
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.core.ledger.holdings import Demand, Ledger
from unlearnd.core.ledger.levels import Level, Levels
from unlearnd.core.ledger.recognition import KnownWeights
from unlearnd.data.arrays import Mask
from unlearnd.store.db.tables import Exposure, Json, Model


def trainers_behind(ledger: Ledger, weights: list[Exposure]) -> list[Json]:
    """Returns the trainers that made these weights, or any that they descend from."""
    found = list(dict.fromkeys(weights))
    seen = set(found)
    for each in found:
        new = [e for e in (*ledger.get(each.parents), *ledger.ancestors(each)) if e not in seen]
        found += new
        seen.update(new)
    return distinct([each.trainer for each in found])


def distinct(trainers: list[Json | None]) -> list[Json]:
    """Lists each trainer and command once."""
    return list({(t["name"], t["command_sha256"]): t for t in trainers if t}.values())


def scope_of(*, is_pretrained: bool, is_fitted: bool, has_trainer: bool) -> str | None:
    """Words what a certificate's guarantee leaves out, or rests on."""
    parts = {PRETRAINED_SCOPE: is_pretrained, FITTED_SCOPE: is_fitted, TRAINER_SCOPE: has_trainer}
    return " ".join(text for text, applies in parts.items() if applies) or None


def copies_of(ledger: Ledger, model: Model, tensors: bytes | None, sha256: str) -> list[Exposure]:
    """Returns the versions in a model's project that have just these weights."""
    found = KnownWeights(ledger.session, model.project_id).match(tensors, sha256)
    return found.parents if found.is_copy else []


def holder_among(
    ledger: Ledger, weights: list[Exposure], model: Model, without: Mask, demand: Demand
) -> Exposure | None:
    """Returns one of the weights that holds an excluded row, or one of the model's `without`."""

    def left_out(rows: DatasetRows) -> Levels:
        wanted = np.minimum(demand(rows), np.int8(Level.UNVERIFIED))
        if (rows.dataset.id, rows.count) == (model.dataset_id, len(without)):
            wanted[np.flatnonzero(without)] = Level.UNVERIFIED
        return wanted

    return next((each for each in weights if any(ledger.falling_short([each], left_out))), None)


def refuse_own_weights(ledger: Ledger, model: Model) -> None:
    """Raises if a model's `init` is one of its own versions, in whatever format."""
    if (init := (model.training or {}).get("init", "default")) != "default":
        file = ledger.file(init)
        copies = copies_of(ledger, model, file.tensors, file.sha256)
        if any(each.model_id == model.id and each.origin != "trained" for each in copies):
            raise InvalidInput(OWN_WEIGHTS_AS_START)
