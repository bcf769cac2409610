"""Representation misdirection for unlearning (Li et al., 2024)."""

import copy

import torch
from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.methods import Rmu
from unlearnd.engine.methods.paired import PairedLoop, row_means
from unlearnd.engine.models.language_model import LanguageModel
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.rows import MiniBatch


def rmu(model: LanguageModel, inputs: UnlearningInputs, params: Rmu, on_step: OnStep) -> Rmu:
    """Steers a block's output to a random vector on forget rows, and holds it on retained rows."""
    block = (model.blocks - 1) // 2 if params.block is None else params.block
    if block >= model.blocks:
        raise InvalidInput(f"The model has the blocks 0 to {model.blocks - 1}. Lower `block`.")
    loop = PairedLoop(model, inputs, params)
    model.start_training(dropout=False)
    usual, _ = model.block_output(inputs.retain.example(), block)
    if not usual.requires_grad:
        raise InvalidInput(
            f"No weight that may change lies in or below block {block}. Raise `block`."
        )
    usual = usual.detach()
    scale = params.scale or float(f"{usual.norm(dim=1).median():.3g}")
    target = scale * F.normalize(torch.randn(usual.shape[1]), dim=0).to(model.device)
    original = copy.deepcopy(model).requires_grad_(False)

    def on_forget(batch: MiniBatch) -> Tensor:
        outputs, rows = model.block_output(batch.x, block)
        return row_means((outputs - target).square().mean(1), rows, len(batch.x)).mean()

    def on_retained(batch: MiniBatch) -> Tensor:
        ours, theirs = (one.block_output(batch.x, block)[0] for one in (model, original))
        return (ours - theirs).square().mean(1).sum() / max(1, len(ours))

    resolved = loop.run(on_forget, on_step, on_retained)
    return resolved.model_copy(update={"block": block, "scale": scale})
