"""Reads the recipe of a Hugging Face `Trainer` that has trained."""

import importlib
import math
import os
from collections.abc import Callable, Collection, Sized
from typing import Any

from unlearnd.client.recipes import starts
from unlearnd.client.recipes.history import History
from unlearnd.client.recipes.loops import StepLog
from unlearnd.client.recipes.losses import loss_fields
from unlearnd.client.recipes.optimizers import optimizer_fields, steps_taken, unwrapped
from unlearnd.client.recipes.refusals import cannot_state, checked
from unlearnd.client.recipes.schedulers import history_of
from unlearnd.client.recipes.training_arguments import (
    memory_fields,
    refuse_departures,
    shared_fields,
)
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.lora import peft_fields

_LIBRARIES = ("transformers.", "trl.trainer.sft_trainer")
_STEERING = ("training_step", "get_train_dataloader", "_get_train_sampler", "get_batch_samples")


class RecipeCallback:
    """A `Trainer`'s callback that notes the starting weights and the rate of every step.

    `recipe_from_trainer` reads it. The weights are saved in the folder `keep_in`, or by default in
    a temporary one that lasts until the program ends.
    """

    def __init__(self, keep_in: str | os.PathLike[str] | None = None) -> None:
        self._keep_in = keep_in
        self.log: StepLog | None = None
        self.init: str | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        """Saves the weights, unless the training goes on from a checkpoint."""
        log = StepLog(given["optimizer"])
        is_start = not (state.global_step or log.is_resumed)
        self.log, self.init = log if is_start else None, None
        if is_start and state.is_world_process_zero and not (args.deepspeed or args.fsdp):
            model, processor = given["model"], given.get("processing_class")
            if not hasattr(model, "peft_config"):  # an adapter's start is its base
                self.init = starts.keep(model, self._keep_in, processor)

    def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
        """Notes the rates of the step."""
        if self.log:
            self.log.note()

    def __getattr__(self, event: str) -> Callable[..., None]:
        """Ignores the other events, as `TrainerCallback` does, without importing transformers."""
        if not event.startswith("on_"):
            raise AttributeError(event)
        return lambda *_, **__: None


def recipe_from_trainer(
    trainer: Any, *, loss: Any = None, ignore: Collection[str] = ()
) -> dict[str, Any]:
    """Returns the `training` of a `Trainer`, after its `train`, with the `init` that it began from.

    With `load_best_model_at_end`, the recipe ends at the best step. `loss` is the module that your
    own `compute_loss` applies. What a recipe cannot state is refused, unless `ignore` names it.
    """
    arguments, state, model = trainer.args, trainer.state, trainer.model
    if not state.global_step or trainer.optimizer is None:
        raise InvalidInput("This Trainer has not trained. Read the recipe after its `train`.")
    lora = _lora(model)
    model = model.get_base_model() if hasattr(model, "get_base_model") else model
    if arguments.fsdp:
        raise InvalidInput("FSDP hides the parameters. Use recipe_from_training_arguments.")
    refuse_departures(arguments, ignore, {name: _is_own(trainer, name) for name in _STEERING})
    has_own_loss = trainer.compute_loss_func or _is_own(trainer, "compute_loss")
    if loss is None and (has_own_loss or _is_own(model, "forward")):
        raise InvalidInput(
            "Your own code computes this Trainer's loss. Pass the module that it applies, such as "
            "nn.CrossEntropyLoss(weight=...), as `loss`."
        )
    callbacks = trainer.callback_handler.callbacks
    callback = next((c for c in callbacks if isinstance(c, RecipeCallback)), RecipeCallback())
    optimizer = unwrapped(trainer.optimizer)
    steps, an_epoch = _steps_kept(trainer), _steps_an_epoch(trainer)
    history = _history(trainer, optimizer, callback).first(steps)
    return checked(
        {"epochs": steps / an_epoch if steps % an_epoch else steps // an_epoch}
        | shared_fields(arguments, state.train_batch_size or arguments.train_batch_size)
        | optimizer_fields(optimizer, history, model)
        | ({"lora": lora, "frozen": []} if lora else {})
        | (memory_fields(arguments) if _generates(model) else {})
        | ({} if loss is None else {"label_smoothing": 0.0} | loss_fields(loss))
        | ({"gradient_scale": scale} if (scale := _gradient_scale(trainer)) != 1 else {})
        | _init(model, callback)
    )


def _lora(model: Any) -> dict[str, Any] | None:
    """Gives the recipe's `lora`, if the model has an adapter."""
    if not (configs := getattr(model, "peft_config", None)):
        return None
    if len(configs) > 1:
        raise cannot_state("the training of several adapters")
    [config] = configs.values()
    fields = peft_fields(config.to_dict())
    return {
        key: sorted(value) if isinstance(value, set) else value for key, value in fields.items()
    }


def _generates(model: Any) -> bool:
    return hasattr(model, "can_generate") and bool(model.can_generate())


def _is_own(owner: Any, method: str) -> bool:
    """Tells whether a class from outside transformers and TRL's `SFTTrainer` defines the method."""
    kind = next((kind for kind in type(owner).__mro__ if method in vars(kind)), None)
    return kind is not None and not kind.__module__.startswith(_LIBRARIES)


def _gradient_scale(trainer: Any) -> int:
    """Counts the batches whose gradients the Trainer adds up, where it should take their mean.

    It leaves the division to a model whose `forward` takes `**kwargs`, and many never divide.
    """
    arguments = trainer.args
    is_left = trainer.model_accepts_loss_kwargs or trainer.compute_loss_func is not None
    if (stated := getattr(trainer, "loss_is_scaled_for_ga", None)) is None:
        stated = is_left
    scale = int(arguments.gradient_accumulation_steps) if stated else 1
    if is_left and arguments.average_tokens_across_devices and not _is_own(trainer, "compute_loss"):
        scale *= arguments.n_gpu if arguments.n_gpu > 1 else arguments.world_size
    return 1 if scale == 1 or _divides_by_the_rows(trainer) else scale


def _divides_by_the_rows(trainer: Any) -> bool:
    """Computes one row's loss for two sizes of the whole batch, and tells whether it changes."""
    torch, model = importlib.import_module("torch"), trainer.model
    batches = trainer.callback_handler.train_dataloader
    inputs = trainer._prepare_inputs(batches.collate_fn([batches.dataset[0]]))
    training = [layer for layer in model.modules() if layer.training]
    model.eval()
    try:
        with torch.no_grad():
            one, two = (
                float(trainer.compute_loss(model, dict(inputs), num_items_in_batch=rows))
                for rows in torch.tensor([1, 2], device=trainer.args.device)
            )
    finally:
        for layer in training:
            layer.training = True
    return two < 0.75 * one


def _steps_kept(trainer: Any) -> int:
    state = trainer.state
    if trainer.args.load_best_model_at_end and state.best_model_checkpoint:
        return int(state.best_model_checkpoint.rpartition("-")[2])
    return int(state.global_step)


def _steps_an_epoch(trainer: Any) -> int:
    batches = trainer.callback_handler.train_dataloader
    if not isinstance(trainer.train_dataset, Sized):
        raise InvalidInput(
            "A streamed dataset has no epochs. Use recipe_from_training_arguments, with `rows`."
        )
    return max(1, math.ceil(len(batches) / int(trainer.args.gradient_accumulation_steps)))


def _history(trainer: Any, optimizer: Any, callback: RecipeCallback) -> History:
    if steps_taken(optimizer) > trainer.state.global_step:
        raise cannot_state("several calls of `train`, each with a schedule of its own")
    if callback.log:
        return callback.log.history()
    scheduler = getattr(trainer.lr_scheduler, "scheduler", trainer.lr_scheduler)
    # The Trainer steps it once in each step, but for those that a float16 overflow skips.
    return history_of(optimizer, scheduler, max(1, getattr(scheduler, "last_epoch", 1)))


def _init(model: Any, callback: RecipeCallback) -> dict[str, Any]:
    name = str(getattr(model, "name_or_path", ""))
    revision = getattr(getattr(model, "config", None), "_commit_hash", None)
    init = callback.init or starts.base_named(name, revision)
    is_known = init and not starts.is_a_trainers_output(name)
    return {"init": init} if is_known else {"needs_init": True}
