"""SimNPO (Fan et al., 2024)."""

from torch import Tensor

from unlearnd.contracts.methods import SimNpo
from unlearnd.engine.methods.npo import preference_loss
from unlearnd.engine.methods.paired import PairedLoop
from unlearnd.engine.models.language_model import LanguageModel
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.rows import MiniBatch


def simnpo(
    model: LanguageModel, inputs: UnlearningInputs, params: SimNpo, on_step: OnStep
) -> SimNpo:
    """Raises each forget row's mean loss above `delta`."""

    def loss(batch: MiniBatch) -> Tensor:
        summed, tokens = model.row_losses(batch.x)
        return preference_loss(summed / tokens.clamp(min=1) - params.delta, params.beta)

    return PairedLoop(model, inputs, params).run(loss, on_step)
