"""Reads and writes adapter_config.json.

`peft` never sees an uploaded one. It gets the fields of `Lora`, none of which names code or a file.
"""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.contracts.lora import MERGE_IT, Lora, peft_fields
from unlearnd.engine.models.checkpoints.folder import ADAPTER_CONFIG
from unlearnd.engine.models.huggingface.settings import read_json

# A download keeps these, by which `from_pretrained` finds the base.
_FOR_THE_OWNER = ("base_model_name_or_path", "revision", "task_type", "fan_in_fan_out")


def read_lora(files: Mapping[str, bytes]) -> Lora:
    """Gives an adapter's settings. Refuses an adapter that they would not describe wholly."""
    try:
        return Lora.model_validate(peft_fields(read_json(files, ADAPTER_CONFIG)))
    except ValidationError as error:
        named = some(dict.fromkeys(str(fault["loc"][0]) for fault in error.errors()))
        raise InvalidInput(
            f"The folder's {ADAPTER_CONFIG} has a value of {named} that the service cannot use. "
            f"{MERGE_IT}"
        ) from error


def lora_config(lora: Lora) -> dict[str, Any]:
    """Gives the arguments of `peft.LoraConfig`."""
    fields = lora.model_dump(mode="json")
    return {"lora_alpha": fields.pop("alpha")} | fields


def written(lora: Lora, uploaded: Mapping[str, bytes], defaults: Mapping[str, Any]) -> bytes:
    """Gives the adapter_config.json of a download."""
    own = read_json(uploaded, ADAPTER_CONFIG)
    kept = {key: own[key] for key in _FOR_THE_OWNER if key in own}
    fields = {"peft_type": "LORA", "inference_mode": True, **defaults, **kept, **lora_config(lora)}
    return json.dumps(fields, indent=2, sort_keys=True).encode()
