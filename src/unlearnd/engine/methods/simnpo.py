"""SimNPO (Fan et al., 2024)."""

from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.methods import SimNpo
from unlearnd.engine.methods.npo import preference_losses
from unlearnd.engine.methods.paired import PairedLoop, row_means
from unlearnd.engine.models.language_model import LanguageModel
from unlearnd.engine.tasks.generation import RowScores
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.rows import MiniBatch

_FADING_SHARE = 0.5  # of the way from the original's loss to `stop_loss`
_ROWS_REMEMBERED = 24


def simnpo(
    model: LanguageModel, inputs: UnlearningInputs, params: SimNpo, on_step: OnStep
) -> SimNpo:
    """Raises each forget row's mean loss above `delta`."""
    loop = PairedLoop(model, inputs, params)
    brake = None
    if params.stop_loss:
        original = loop.of_the_original(lambda batch: RowScores.read(model(batch.x)).loss)
        brake = _Brake(original, params.stop_loss)

    def loss(batch: MiniBatch) -> Tensor:
        by_token, rows = model.by_token(
            batch.x, lambda z, y, _: F.cross_entropy(z, y, reduction="none")
        )
        by_row = row_means(by_token, rows, len(batch.x))
        if params.per_token:
            each = preference_losses(by_token - params.delta, params.beta)
            push = row_means(each, rows, len(batch.x))
        else:
            push = preference_losses(by_row - params.delta, params.beta)
        return push.mean() * (brake.factor(by_row.detach(), batch.positions) if brake else 1)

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
        self._risen += newest * (float((losses - self._original[positions]).mean()) - self._risen)
        return min(1, max(0, (1 - self._risen / self._way) / _FADING_SHARE))
