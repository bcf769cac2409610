"""Reads a recipe from Hugging Face's `TrainingArguments`."""

import importlib
import math
import warnings
from collections.abc import Collection, Mapping
from typing import Any

from unlearnd.client.recipes.history import History
from unlearnd.client.recipes.optimizers import optimizer_fields
from unlearnd.client.recipes.refusals import cannot_know, checked
from unlearnd.contracts.errors import InvalidInput

_PLAIN_ADAMW = (
    "adamw_torch",
    "adamw_torch_fused",
    "adamw_torch_xla",
    "adamw_torch_npu_fused",
    "adamw_apex_fused",
    "paged_adamw_32bit",
)
_OF_TORCH = ("sgd", "adagrad", "rmsprop")
_NAMED_SCHEDULES = ("linear", "cosine", "constant", "constant_with_warmup")
_BY_THE_METRIC = ("reduce_lr_on_plateau", "greedy")


def recipe_from_training_arguments(
    arguments: Any, *, rows: int | None = None, ignore: Collection[str] = ()
) -> dict[str, Any]:
    """Returns the `training` of a plain `Trainer` with these `TrainingArguments`.

    `recipe_from_trainer` knows more: the pretrained model, frozen layers and where it stopped.
    `rows` is the number of training rows, which is needed where the arguments count in steps.
    Arguments that a recipe cannot state are refused, unless `ignore` names them.
    """
    kind = _text(arguments.optim)
    only_known_afterwards = {
        name: getattr(arguments, name, False)
        for name in ("load_best_model_at_end", "auto_find_batch_size")
    }
    if found := [name for name, on in only_known_afterwards.items() if on and name not in ignore]:
        raise InvalidInput(
            f"With {' and '.join(found)}, the arguments do not tell how the training went. Use "
            "recipe_from_trainer."
        )
    refuse_departures(arguments, ignore, {"optim": kind not in (*_PLAIN_ADAMW, *_OF_TORCH)})
    fields = shared_fields(arguments, arguments.train_batch_size)
    if hasattr(arguments, "packing"):  # TRL's SFTConfig, whose loss is a mean over the step
        fields |= memory_fields(arguments)
    elif fields["batch_size"] > arguments.train_batch_size:
        _doubt_the_scale(kind)
    length = _Length(arguments, rows, fields)
    schedule = _text(arguments.lr_scheduler_type)
    is_named = schedule in _NAMED_SCHEDULES and not getattr(arguments, "lr_scheduler_kwargs", None)
    optimizer = _optimizer(arguments, kind)
    history = History(1)
    if is_named and not length.ends_in_the_warmup:  # these need no count of steps
        history.note(optimizer.param_groups)
        fields["schedule"] = schedule.removesuffix("_with_warmup")
        fields["warmup_epochs"] = 0 if schedule == "constant" else length.warmup_epochs
    else:
        _run_schedule(arguments, optimizer, length, history)
    fields |= optimizer_fields(optimizer, history, None)
    del fields["trained_weights"]
    spares = {"decay_biases_and_norms": False} if fields["weight_decay"] else {}
    return checked(fields | spares | {"epochs": length.epochs, "needs_init": True})


def _doubt_the_scale(kind: str) -> None:
    """Only the model shows whether a Trainer adds up the gradients of a step's batches."""
    doubt = (
        "The arguments do not tell whether this model had the gradients of a step's batches added "
        "up or averaged"
    )
    if kind == "sgd":
        raise InvalidInput(f"{doubt}, which decides the size of the step. Use recipe_from_trainer.")
    warnings.warn(
        f"{doubt}. The recipe averages them, so it may clip them less. recipe_from_trainer knows.",
        stacklevel=3,
    )


def refuse_departures(arguments: Any, ignore: Collection[str], more: Mapping[str, Any]) -> None:
    """Raises `InvalidInput` for the arguments that change the training as no recipe can."""
    parallelism = getattr(arguments, "parallelism_config", None)
    departures = {
        "neftune_noise_alpha": getattr(arguments, "neftune_noise_alpha", None),
        "train_sampling_strategy": getattr(arguments, "train_sampling_strategy", "random")
        != "random",
        "group_by_length": getattr(arguments, "group_by_length", False),
        "deepspeed": getattr(arguments, "deepspeed", None),  # it may replace the optimiser
        "parallelism_config": getattr(parallelism, "non_data_parallel_size", 1) > 1,
        # Those of TRL's SFTConfig:
        "packing": getattr(arguments, "packing", False),
        "assistant_only_loss": getattr(arguments, "assistant_only_loss", False),
        "loss_type": getattr(arguments, "loss_type", None) not in (None, "nll", "chunked_nll"),
        **more,
    }
    if found := [name for name, applies in departures.items() if applies and name not in ignore]:
        raise InvalidInput(
            f"A recipe cannot state this training's {', '.join(found)}. To retrain without, pass "
            f"ignore={found} and try the recipe with check_recipe; or have the operator add your "
            "own training as a trainer."
        )


def shared_fields(arguments: Any, rows_a_process: int) -> dict[str, Any]:
    """Gives the fields that neither the optimiser nor the scheduler shows."""
    is_split = getattr(getattr(arguments, "accelerator_config", None), "split_batches", False)
    processes = 1 if is_split else getattr(arguments, "world_size", 1)
    return {
        "batch_size": rows_a_process * processes * arguments.gradient_accumulation_steps,
        "drop_last": getattr(arguments, "dataloader_drop_last", False),
        "label_smoothing": arguments.label_smoothing_factor,
        "clip_grad_norm": max(arguments.max_grad_norm or 0, 0) or None,
    }


def memory_fields(arguments: Any) -> dict[str, Any]:
    """Gives the fields by which a language model's step needs no more memory than the Trainer's."""
    devices = max(1, arguments.n_gpu) * arguments.world_size
    return {
        "gradient_accumulation_steps": arguments.gradient_accumulation_steps * devices,
        "gradient_checkpointing": bool(arguments.gradient_checkpointing),
    }


def _text(value: Any) -> str:
    return str(getattr(value, "value", value))


class _Length:
    """The length of a training and of its warm-up, in epochs and in steps."""

    def __init__(self, arguments: Any, rows: int | None, fields: Mapping[str, Any]) -> None:
        self._arguments, self._rows, self._fields = arguments, rows, fields
        self._warmup = arguments.warmup_steps or getattr(arguments, "warmup_ratio", None) or 0

    @property
    def _an_epoch(self) -> int:
        if self._rows is None:
            raise InvalidInput(
                "These arguments count in steps. Give the number of training `rows`."
            )
        accumulated = self._arguments.gradient_accumulation_steps
        batches = self._rows / (self._fields["batch_size"] // accumulated)
        batches = math.floor(batches) if self._fields["drop_last"] else math.ceil(batches)
        return max(1, math.ceil(batches / accumulated))

    @property
    def steps(self) -> int:
        if self._arguments.max_steps > 0:
            return int(self._arguments.max_steps)
        return math.ceil(float(self._arguments.num_train_epochs) * self._an_epoch)

    @property
    def epochs(self) -> float:
        epochs = float(self._arguments.num_train_epochs)
        is_whole = self._arguments.max_steps <= 0 and epochs.is_integer()
        return int(epochs) if is_whole else self.steps / self._an_epoch

    @property
    def warmup_steps(self) -> int:
        return int(self._warmup if self._warmup >= 1 else math.ceil(self.steps * self._warmup))

    @property
    def warmup_epochs(self) -> float:
        if self._warmup < 1:
            return float(self._warmup * self.epochs)
        return self.warmup_steps / self._an_epoch

    @property
    def ends_in_the_warmup(self) -> bool:
        return self.warmup_epochs >= self.epochs


def _optimizer(arguments: Any, kind: str) -> Any:
    """Builds the Trainer's optimiser for one made-up parameter."""
    torch = importlib.import_module("torch")
    group = {"params": [torch.zeros(1, requires_grad=True)], "weight_decay": arguments.weight_decay}
    if kind in _OF_TORCH:
        trainer = importlib.import_module("transformers").Trainer
        build, settings = trainer.get_optimizer_cls_and_kwargs(arguments)
        return build([group], **settings)
    betas = (arguments.adam_beta1, arguments.adam_beta2)
    return torch.optim.AdamW([group], arguments.learning_rate, betas, arguments.adam_epsilon)


def _run_schedule(arguments: Any, optimizer: Any, length: _Length, history: History) -> None:
    """Has transformers build its scheduler, and notes the rate of each step."""
    if (name := _text(arguments.lr_scheduler_type)) in _BY_THE_METRIC:
        raise cannot_know(f"the schedule {name} follows the evaluations")
    scheduler = importlib.import_module("transformers").get_scheduler(
        name,
        optimizer,
        length.warmup_steps,
        length.steps,
        getattr(arguments, "lr_scheduler_kwargs", None),
    )
    with warnings.catch_warnings(action="ignore"):  # that the optimiser has not stepped
        for _ in range(length.steps):
            history.note(optimizer.param_groups)
            scheduler.step()
