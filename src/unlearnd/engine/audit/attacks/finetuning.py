"""Trains a copy of the whole network briefly, and scores the tested rows with it."""

import copy
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from unlearnd.data.arrays import Index
from unlearnd.engine.audit.attacks.fold_in import folded_in
from unlearnd.engine.audit.attacks.rows import AttackRows
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.models.classifier import with_head
from unlearnd.engine.tasks import Scores
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.rows import MiniBatch
from unlearnd.engine.training.schedules import rate_factor
from unlearnd.engine.training.splitter import Splitter

STEPS, BATCH_SIZE = 40, 32
_HEAD_RATE, _BODY_RATE = 0.1, 0.01
"""Adam's rates, as shares of the deviation of a layer's weights, so that any model moves alike."""


def finetune(model: Predictions, rows: AttackRows, classes: list[int]) -> Scores:
    """Trains on the retained rows and the other fold. Removed `classes` get new output weights.

    In a recommender it trains the leaving people's own weights, on the other fold alone.
    """
    exclusive = rows.exclusive_weights(model)
    scores = np.zeros((len(Scores._fields), len(rows.tested)))
    for fold in rows.folds():
        known = rows.tested[fold.known]
        student = (
            folded_in(model, exclusive, known)
            if exclusive
            else _trained(model, np.concatenate([known, rows.retained]), classes)
        )
        scores[:, fold.scored] = student.scores(rows.tested[fold.scored])
    return Scores(*scores)


def finetune_on_retained(model: Predictions, rows: AttackRows) -> Scores:
    """Trains on retained rows alone, which undoes changes that only suppressed the forget rows."""
    return _trained(model, rows.retained, []).scores(rows.tested)


@torch.enable_grad()
def _trained(model: Predictions, known: Index, classes: list[int]) -> Predictions:
    student, outputs = copy.deepcopy(model.model).eval(), model.width
    if classes:  # otherwise a lowered bias alone would outlast the training
        with_head(student).reset_outputs(classes, outputs)
    head = list(student.output_parameters(outputs).values())
    groups, taken = [], set[nn.Parameter]()
    for layer in [head, *(list(m.parameters(recurse=False)) for m in student.modules())]:
        if own := [parameter for parameter in layer if parameter not in taken]:  # some are tied
            size = float(own[0].detach().std().nan_to_num(0)) if own[0].numel() > 1 else 0
            rate = _HEAD_RATE if layer is head and classes else _BODY_RATE
            groups.append({"params": own, "lr": rate * (size or 0.1)})
            taken.update(own)
    optimizer = torch.optim.Adam(groups, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda done: rate_factor("cosine", done, STEPS)
    )

    def loss(batch: MiniBatch) -> Tensor:
        with student.training_precision():
            return student.task.plain_loss(student(batch.x), batch.y)

    splitter = Splitter()
    with seeded(0):
        for batch in islice(model.rows.at(known).endless(BATCH_SIZE), STEPS):
            splitter.backward(batch, loss, taken)
            optimizer.step()
            schedule.step()
    return Predictions(student, model.rows)
