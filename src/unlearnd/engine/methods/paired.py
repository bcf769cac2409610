"""The loop of the methods for language models: each step has forget rows and retained rows."""

from collections.abc import Callable
from itertools import islice
from typing import Generic, TypeVar

import torch
from torch import Tensor

from unlearnd.contracts.methods import LanguageMethod
from unlearnd.contracts.methods.base import like_the_recipe
from unlearnd.contracts.recipe import ADAM_BETAS, Recipe
from unlearnd.engine.models.inspection import gpus_in_use
from unlearnd.engine.models.language_model import LanguageModel
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, OptimizerLoop, steps_for, task_loss
from unlearnd.engine.training.rows import MiniBatch

Params = TypeVar("Params", bound=LanguageMethod)
Loss = Callable[[MiniBatch], Tensor]

_USUAL_EPOCHS, _FEWEST_STEPS = 5, 20
_CLIP_GRAD_NORM = 1.0  # as in `Trainer`, with which the methods were published


class PairedLoop(Generic[Params]):
    """Minimises a method's loss on the forget rows, plus one that holds the retained rows.

    Dropout is off, since it would blur each comparison with the original.
    """

    def __init__(self, model: LanguageModel, inputs: UnlearningInputs, params: Params) -> None:
        self._model, self._retain = model, inputs.retain
        self.forget = inputs.forget.share(params.forget_fraction)
        settings = like_the_recipe(inputs.factory.recipe, params.rate_share)
        settings |= params.model_dump(include=set(settings), exclude_none=True)
        size = settings["batch_size"]
        self._partners = params.retain_batch_size or size
        usual = max(steps_for(self.forget, size, _USUAL_EPOCHS), _FEWEST_STEPS)
        asked = params.epochs and steps_for(self.forget, size, params.epochs)
        self._steps = int(params.steps or asked or usual)
        epochs = self._steps / self.forget.batch_count(size)
        lengths = {"steps": self._steps, "epochs": epochs, "retain_batch_size": self._partners}
        self.resolved = params.model_copy(update=settings | lengths)
        # With twice the recipe's parts, a step needs no more memory than one of the fine-tuning.
        parts = 2 * model.accumulation_steps
        # An "epoch" of one step makes the warm-up independent of the run's length.
        self._recipe = Recipe.model_construct(
            **settings,
            momentum=params.momentum,
            betas=(params.momentum, ADAM_BETAS[1]),
            schedule=params.schedule,
            epochs=self._steps,
            warmup_epochs=params.warmup_steps,
            clip_grad_norm=_CLIP_GRAD_NORM,
            gradient_accumulation_steps=parts,
        )

    @torch.no_grad()
    def of_the_original(self, read: Callable[[MiniBatch], Tensor]) -> Tensor:
        """Gives what `read` gives for the forget rows. Call it before `run`."""
        self._model.start_training(dropout=False)
        return torch.cat([read(batch) for batch in self.forget.in_order(self._recipe.batch_size)])

    def run(self, on_forget: Loss, on_step: OnStep, on_retained: Loss | None = None) -> Params:
        """Takes the steps, and gives the resolved parameters.

        `on_forget` is a mean over rows. `on_retained` is one over tokens, by default the training
        loss. `on_step` may run the model and draw random numbers, without changing the result.
        """
        model, size = self._model, self._recipe.batch_size
        on_retained = on_retained or task_loss(model)
        loop = OptimizerLoop(model.parameters(), self._recipe, self._steps)
        pairs = zip(self.forget.endless(size), self._retain.endless(self._partners), strict=True)
        for forget, retained in islice(pairs, loop.steps):
            model.start_training(dropout=False)
            loop.step_on(*self._joined(forget, retained, on_forget, on_retained))
            with torch.random.fork_rng(devices=gpus_in_use()):
                on_step(loop.done / loop.steps)
        return self.resolved

    def _joined(
        self, forget: MiniBatch, retained: MiniBatch, on_forget: Loss, on_retained: Loss
    ) -> tuple[MiniBatch, Loss]:
        """Gives both batches as one, and a loss whose gradient is the same however it is split."""
        params, tokens_in = self.resolved, self._model.batch_size
        if not params.retain_weight:
            return forget, lambda part: params.forget_weight * on_forget(part)
        retained = retained._replace(positions=torch.full_like(retained.positions, -1))
        both = MiniBatch(*map(torch.cat, zip(forget, retained, strict=True)))
        of_a_row = params.forget_weight / len(forget.y)
        of_a_token = params.retain_weight / max(1, tokens_in(retained.x))

        def loss(part: MiniBatch) -> Tensor:
            rows = int((part.positions >= 0).sum())
            leaving = MiniBatch(*(values[:rows] for values in part))
            staying = MiniBatch(*(values[rows:] for values in part))
            terms = [of_a_row * rows * on_forget(leaving)] if rows else []
            if len(staying.y):
                terms.append(of_a_token * tokens_in(staying.x) * on_retained(staying))
            return torch.stack(terms).sum() * len(both.y) / len(part.y)

        return both, loss


def row_means(values: Tensor, rows: Tensor, count: int) -> Tensor:
    """Averages the tokens' values within each of `count` rows. A row without a token gets 0."""
    return values.new_zeros(count).index_add(0, rows, values / rows.bincount()[rows])
