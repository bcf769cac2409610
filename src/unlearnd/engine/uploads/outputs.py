"""Compares the service's outputs on a few rows with those that the model's owner gets."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.architectures import Architecture, HuggingFace
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.graph import Graph
from unlearnd.contracts.samples import OwnerOutputs
from unlearnd.data.dataset import PreparedDataset, positions_in
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.rows import Rows

_ROUNDING = 1e-5
_MOST_FOR_A_PROBABILITY = 20  # times the tolerance, however large the logits are


@torch.no_grad()
def check_outputs(
    model: TaskModel, architecture: Architecture, data: PreparedDataset, owner: OwnerOutputs
) -> None:
    """Raises `InvalidInput`, with the likely cause, unless the model gives the owner's outputs."""
    if not model.task.has_logits:
        raise InvalidInput("`owner_outputs` are not for language models. Leave them out.")
    places = positions_in(data.column("id"), owner.ids)
    row_of = np.full(len(owner.ids), -1)
    for split in (~data.train, data.train):  # an id that is in both means the training row
        rows = np.flatnonzero(split & (places >= 0))
        row_of[places[rows]] = rows
    if not (is_known := row_of >= 0).any():  # single rows may have been purged
        raise InvalidInput("No row of the dataset has any of the ids in `owner_outputs`.")
    theirs = torch.tensor(owner.outputs, dtype=torch.float64)[torch.from_numpy(is_known)]
    x = Rows.of(data, row_of[is_known]).whole().x
    logits = model.eval()(x.to(model.device)).cpu().double()
    has_classes = model.task.has_probabilities
    if has_classes and (theirs.shape[1], logits.shape[1]) == (1, 2):
        logits = logits[:, 1:] - logits[:, :1]
    if theirs.shape != logits.shape:
        raise InvalidInput(
            f"`owner_outputs` has {theirs.shape[1]} outputs for each row, and the model "
            f"{logits.shape[1]}. Check the architecture and the checkpoint."
        )
    forms = _forms(logits, owner.tolerance) if has_classes else _forms(logits, owner.tolerance)[:1]
    gaps, allowed = min(
        (((ours - theirs).abs().amax(1).nan_to_num(torch.inf), most) for ours, most in forms),
        key=lambda pair: (int((pair[0] > pair[1]).sum()), float(pair[0].max())),
    )
    if differing := int((gaps > allowed).sum()):
        raise InvalidInput(
            f"The service's outputs differ from your own on {differing} of {len(gaps)} rows, by up "
            f"to {gaps.max():.3g}, so it would judge another model than yours. "
            + _likely_cause(architecture, data, differing < len(gaps))
        )


def _forms(logits: Tensor, tolerance: float) -> list[tuple[Tensor, float]]:
    """Lists what a network may end in, the logits first, each with the difference it allows."""
    largest = float(logits.abs().nan_to_num(0, 0, 0).max())
    plain = tolerance * largest + _ROUNDING
    bounded = tolerance * min(max(largest, 1), _MOST_FOR_A_PROBABILITY)
    forms = [(logits, plain), (logits.sigmoid(), bounded), (F.logsigmoid(logits), plain)]
    if logits.shape[1] > 1:
        forms += [(logits.softmax(1), bounded), (logits.log_softmax(1), 2 * plain)]
    return forms


def _likely_cause(architecture: Architecture, data: PreparedDataset, only_some: bool) -> str:
    if isinstance(architecture, HuggingFace):
        from transformers import __version__

        return (
            f"The worker has transformers {__version__}: check that you have the same. If so, a "
            "setting of the model or of its tokenizer or processor names a file or code, which the "
            "service ignores."
        )
    causes = []
    if data.summary.kind == "table" and (only_some or not isinstance(architecture, Graph)):
        causes.append(
            "A column may be read otherwise than your code reads it: check `input.columns`, and "
            "whether the dataset's `missing` or its trimming of blanks joins two categories."
        )
    if isinstance(architecture, Graph):
        causes.append(
            "`forward` may depend on its rows in a way that made-up ones do not show, or end in a "
            "softmax over another dimension than the classes."
        )
    else:
        causes.append("Check `input`, the architecture's layers, and `weights_key`.")
    return " ".join(causes)
