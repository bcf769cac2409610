"""SimNPO (Fan et al., 2024)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.methods import SimNpo
from unlearnd.engine.methods.npo import preference_losses
from unlearnd.engine.methods.paired import PairedLoop, row_means
from unlearnd.engine.methods.phrases import CommonPhrases
from unlearnd.engine.models.causal.doubt import odds_and_entropy
from unlearnd.engine.models.language_model import LanguageModel
from unlearnd.engine.tasks.generation import RowScores
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.rows import MiniBatch

_FADING_SHARE = 0.3  # of the way from the original's loss to `stop_loss`
_ROWS_REMEMBERED = 24


def simnpo(
    model: LanguageModel, inputs: UnlearningInputs, params: SimNpo, on_step: OnStep
) -> SimNpo:
    """Raises each forget row's mean loss above `delta`."""
    loop = PairedLoop(model, inputs, params)
    phrases, brake = CommonPhrases(inputs.retain) if params.per_token else None, None
    if params.stop_loss:
        original = loop.of_the_original(lambda batch: RowScores.read(model(batch.x)).loss)
        brake = _Brake(original, params.stop_loss)

    def loss(batch: MiniBatch) -> Tensor:
        read, rows = model.by_token(batch.x, odds_and_entropy)
        against, entropy = read.unbind(1)
        by_row = row_means(F.softplus(against), rows, len(batch.x))
        if phrases:
            expected = phrases.chances(batch.x)
            each = preference_losses(against - params.delta, params.beta).where(
                expected == 0,
                F.binary_cross_entropy_with_logits(-against, expected, reduction="none"),
            )
            push = row_means(each, rows, len(batch.x))
        else:
            push = preference_losses(by_row - params.delta, params.beta)
        total = push.mean() * (brake.factor(by_row.detach(), batch.positions) if brake else 1)
        if params.entropy is None:
            return total
        doubt = row_means(entropy, rows, len(batch.x))
        return total + F.huber_loss(doubt, torch.full_like(doubt, params.entropy))

    return loop.run(loss, on_step)


class _Brake:
    """Follows how far the forget rows' mean loss has risen, from the steps' own batches."""

    def __init__(self, original: Tensor, stop_loss: float) -> None:
        self._original = original
        self._way = max(stop_loss - float(original.mean()), 1e-6)
        self._risen = 0.0

    def factor(self, losses: Tensor, positions: Tensor) -> float:
        """Takes a batch's losses, and gives the weight of its push: from 1 down to 0."""
        newest = min(1, len(losses) / min(_ROWS_REMEMBERED, len(self._original)))
        rise = newest * (float((losses - self._original[positions]).mean()) - self._risen)
        self._risen += rise
        ahead = self._risen + max(0, rise)  # momentum carries it on after the push has stopped
        # Squared, since a gradient that is clipped anyway is slowed only by a very small weight.
        return min(1, max(0, (1 - ahead / self._way) / _FADING_SHARE)) ** 2
