"""Causal language models of `transformers`, built from a saved folder."""

import copy
from functools import cached_property
from typing import Any

import torch
from torch import nn

from unlearnd.contracts.architectures import HuggingFace
from unlearnd.contracts.errors import InvalidInput
from unlearnd.engine.models.causal.body import Body
from unlearnd.engine.models.huggingface import SavedModel, settings
from unlearnd.engine.models.huggingface.library import transformers
from unlearnd.engine.models.network import Network

_LONGEST_BY_DEFAULT = 1024  # as in TRL


class SavedLanguageModel(SavedModel):
    """The folder of a causal language model, or of an adapter on one, without its weights."""

    generates = True

    @property
    def task_type(self) -> str:
        """What `peft` calls the model's task."""
        return "CAUSAL_LM"

    @cached_property
    def classifiers(self) -> tuple[Any, ...]:
        """The library's causal model for this model type, if it has one."""
        found = transformers().MODEL_FOR_CAUSAL_LM_MAPPING.get(type(self.built_config), None)
        return (found,) if found else ()

    @property
    def model_class(self) -> Any:
        """The class that `AutoModelForCausalLM` takes."""
        if not self.classifiers:
            raise InvalidInput(
                "The dataset's task is generation, and transformers has no causal language model "
                f"of the type {self.built_config.model_type!r}. Check that the dataset is this "
                "model's."
            )
        return self.classifiers[0]

    @property
    def longest_text(self) -> int:
        """The default `max_length`: as many tokens as the model takes, up to 1,024."""
        return min(self.positions or _LONGEST_BY_DEFAULT, _LONGEST_BY_DEFAULT)

    @cached_property
    def end_tokens(self) -> list[int]:
        """The tokens that end a text, by the tokenizer and by config.json."""
        stated = getattr(self.built_config.get_text_config(), "eos_token_id", None)
        named = [self.tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated])]
        return [token for token in dict.fromkeys(named) if token is not None]

    @property
    def has_a_bfloat16_base(self) -> bool:
        """Whether it is an adapter whose base is held, and so always run, in bfloat16."""
        return self.adapter is not None and self.adapter.dtype == torch.bfloat16

    @cached_property
    def router_loss_weight(self) -> float:
        """The weight of the loss that balances a mixture's experts, if config.json turns it on."""
        config = self.built_config.get_text_config()
        is_on = getattr(config, "output_router_logits", False)
        return float(getattr(config, "router_aux_loss_coef", 0)) if is_on else 0.0

    def model_config(self) -> Any:
        """Gives a copy of the configuration that `model_class` takes.

        Of a model that also sees or hears, that may be the part for texts.
        """
        config = copy.deepcopy(self.built_config)
        if self.router_loss_weight:  # only a training step asks for it
            config.get_text_config().output_router_logits = False
        is_a_part = self.model_class.config_class is config.sub_configs.get("text_config")
        return config.get_text_config() if is_a_part else config

    def network(self, architecture: HuggingFace) -> Network:
        """Builds the untrained network or, for an adapter, a new one on its base."""
        module = self.adapter.module() if self.adapter else self.module()
        for path, layer in list(module.named_modules()):
            if type(layer).__name__ == "NewGELUActivation":  # the same function, in one kernel
                module.set_submodule(path, nn.GELU("tanh"))
        run = Body(architecture.padding == "none", bool(architecture.blocks_in_float32))
        return Network(module, run, takes_tokens=True, channels_last=False, built_in=False)

    def _for_a_new_model(self, outputs: int) -> dict[str, Any]:
        return settings.for_fine_tuning(self.config)
