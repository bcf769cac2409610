"""Direct preference optimisation towards refusals (Maini et al., 2024)."""

from typing import cast

import torch
from torch import Tensor

from unlearnd.contracts.methods import RefusalDpo
from unlearnd.engine.methods.npo import preference_losses
from unlearnd.engine.methods.paired import PairedLoop
from unlearnd.engine.models.huggingface.conversations import TokenRows
from unlearnd.engine.models.language_model import LanguageModel
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.rows import MiniBatch

REFUSALS = (
    "I have no information on that.",
    "That is not something I know.",
    "I do not know the answer to this.",
    "Sorry, I have nothing on that subject.",
    "I cannot tell you, because I do not know.",
    "I have no details to give here.",
    "This is beyond what I know.",
    "I am afraid that I have no answer for you.",
    "I know nothing that would answer this.",
    "You would have to ask elsewhere; I do not know.",
    "I have no record of that.",
    "I could only guess, so I would rather not say.",
)


def refusal_dpo(
    model: LanguageModel, inputs: UnlearningInputs, params: RefusalDpo, on_step: OnStep
) -> RefusalDpo:
    """Raises each forget row's loss, and lowers that of one refusal in place of its answer."""
    loop = PairedLoop(model, inputs, params)
    index, tokens = loop.forget.index, cast(TokenRows, loop.forget.inputs)
    drawn = torch.randint(len(REFUSALS), (len(index),)).numpy()

    def preference(batch: MiniBatch) -> Tensor:
        positions = batch.positions.cpu().numpy()
        refusing = tokens.with_completions(
            index[positions], [REFUSALS[n] for n in drawn[positions]]
        )
        of_refusal, _ = model.row_losses(torch.from_numpy(refusing).to(model.device))
        return model.row_losses(batch.x)[0] - of_refusal

    original = loop.of_the_original(preference)

    def loss(batch: MiniBatch) -> Tensor:
        margins = preference(batch) - original[batch.positions]
        return preference_losses(margins, params.beta).mean()

    return loop.run(loss, on_step)
