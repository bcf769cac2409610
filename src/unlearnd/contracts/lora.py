"""The settings of a LoRA adapter, as `peft` has them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, Field, StrictInt, StringConstraints

from unlearnd.contracts.base import Contract, Name
from unlearnd.contracts.errors import InvalidInput, some

MERGE_IT = (
    "Merge it, by `model.merge_and_unload().save_pretrained(folder)` into an empty folder, and "
    "upload that."
)

# `peft` holds these as sets, and saves them in any order.
_Names = Annotated[list[Name], Field(max_length=10_000), AfterValidator(sorted)]
_Pattern = Annotated[str, StringConstraints(min_length=1, max_length=10_000)]
_Rank = Annotated[StrictInt, Field(ge=1, le=4096)]
_Alpha = Annotated[int | float, Field(gt=0, le=1e9)]
_Number = Annotated[StrictInt, Field(ge=0)]

_STARTS_FROM_THE_BASE = ("pissa", "olora", "corda", "astra", "loftq", "lora_ga", "mica")
_WITHOUT_EFFECT = {
    *("auto_mapping", "base_model_name_or_path", "revision", "inference_mode", "task_type"),
    *("peft_type", "peft_version", "megatron_core", "qalora_group_size", "runtime_config"),
    "fan_in_fan_out",  # `peft` sets it for each layer
}


class Lora(Contract):
    """A LoRA adapter. The fields and their defaults are those of `peft.LoraConfig`."""

    r: _Rank = 8
    alpha: _Alpha = Field(default=8, validation_alias=AliasChoices("alpha", "lora_alpha"))
    """PEFT's `lora_alpha`, which is accepted too."""
    target_modules: _Names | _Pattern | None = None
    """The ends of layers' names, a regular expression, or `all-linear`. By default, those that
    `peft` knows for the model type."""
    exclude_modules: _Names | _Pattern | None = None
    target_parameters: _Names | None = None
    modules_to_save: _Names | None = None
    """Layers that are trained whole. A text classifier's head always is."""
    lora_dropout: float = Field(default=0.0, ge=0, lt=1)
    bias: Literal["none", "all", "lora_only"] = "none"
    lora_bias: bool = False
    use_rslora: bool = False
    use_dora: bool = False
    init_lora_weights: bool | Literal["gaussian", "orthogonal", "nora"] = True
    layers_to_transform: list[_Number] | _Number | None = None
    layers_pattern: list[Name] | Name | None = None
    rank_pattern: dict[_Pattern, _Rank] = {}
    alpha_pattern: dict[_Pattern, _Alpha] = {}
    trainable_token_indices: list[_Number] | dict[Name, list[_Number]] | None = None
    ensure_weight_tying: bool = False


def peft_fields(config: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the fields of `Lora` from a `peft` configuration.

    Raises `InvalidInput` for another kind of adapter, and for any other setting that has an effect.
    """
    kind = config.get("peft_type")
    if (kind := getattr(kind, "value", kind)) != "LORA":
        raise InvalidInput(
            f"The adapter's `peft_type` is {str(kind)[:50]}, and the service runs only LORA, with "
            f"rsLoRA and DoRA. {MERGE_IT}"
        )
    start = str(config.get("init_lora_weights"))[:50]
    if start.lower().startswith(_STARTS_FROM_THE_BASE):
        raise InvalidInput(
            f"The adapter's `init_lora_weights` is {start}, which takes the adapter out of the "
            "base's own weights. Save it as plain LoRA, with save_pretrained's "
            f"`path_initial_model_for_weight_conversion`, or else: {MERGE_IT}"
        )
    if start == "eva":
        raise InvalidInput(
            "The adapter's `init_lora_weights` is eva, which reads the training rows, so no "
            "retraining may repeat it. Set it to true and `eva_config` to null, to retrain from "
            "LoRA's usual start."
        )
    known = {"lora_alpha", *Lora.model_fields}
    if others := [
        key for key, value in config.items() if value and key not in known | _WITHOUT_EFFECT
    ]:
        raise InvalidInput(f"The service runs no adapter with {some(others)}. {MERGE_IT}")
    return {key: value for key, value in config.items() if key in known and value is not None}
