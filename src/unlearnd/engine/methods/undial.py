"""UNDIAL: self-distillation with adjusted logits (Dong et al., 2025)."""

import copy

from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.methods import Undial
from unlearnd.engine.methods.paired import PairedLoop, row_means
from unlearnd.engine.models.language_model import LanguageModel
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.rows import MiniBatch


def undial(
    model: LanguageModel, inputs: UnlearningInputs, params: Undial, on_step: OnStep
) -> Undial:
    """Trains the forget rows towards the original's logits, less `beta` at each true token."""
    model.start_training(dropout=False)
    original = copy.deepcopy(model)

    def loss(batch: MiniBatch) -> Tensor:
        original_logits = original.logits_at(batch.x)

        def cross_entropy(logits: Tensor, tokens: Tensor, places: Tensor) -> Tensor:
            lowered = original_logits(places).scatter(
                1, tokens[:, None], -params.beta, reduce="add"
            )
            # Some models rule tokens out by -inf, and 0 times that is no number.
            return -(lowered.softmax(1) * F.log_softmax(logits, 1).clamp(min=-1e4)).sum(1)

        return row_means(*model.by_token(batch.x, cross_entropy), len(batch.x)).mean()

    return PairedLoop(model, inputs, params).run(loss, on_step)
