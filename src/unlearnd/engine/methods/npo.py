"""Negative preference optimisation (Zhang et al., 2024)."""

from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.methods import Npo
from unlearnd.engine.methods.paired import PairedLoop
from unlearnd.engine.models.language_model import LanguageModel
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.rows import MiniBatch


def preference_losses(margins: Tensor, beta: float) -> Tensor:
    """Gives -(2 / beta) * log sigmoid(beta * margin), which flattens as a margin grows."""
    return -2 / beta * F.logsigmoid(beta * margins)


def npo(model: LanguageModel, inputs: UnlearningInputs, params: Npo, on_step: OnStep) -> Npo:
    """Raises each forget row's summed loss above the original's."""
    loop = PairedLoop(model, inputs, params)
    original = loop.of_the_original(lambda batch: model.row_losses(batch.x)[0])

    def loss(batch: MiniBatch) -> Tensor:
        summed, _ = model.row_losses(batch.x)
        return preference_losses(summed - original[batch.positions], params.beta).mean()

    return loop.run(loss, on_step)
