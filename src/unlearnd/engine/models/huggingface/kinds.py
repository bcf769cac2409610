"""Refuses an uploaded folder that holds another kind of model than a classifier of the library's.

A folder that is only the start of a fine-tuning may be of any kind, since it gets a new head.
"""

import re
from pathlib import Path
from typing import NamedTuple

import torch

from unlearnd.contracts.errors import InvalidInput
from unlearnd.engine.models.checkpoints.folder import is_saved_folder, refuse_adapter
from unlearnd.engine.models.checkpoints.reading import read_checkpoint
from unlearnd.engine.models.huggingface import CLASSIFIER, SavedModel
from unlearnd.engine.models.huggingface.library import transformers
from unlearnd.engine.models.huggingface.weights import convert

_AS_OPAQUE = "Add it with the architecture `opaque` and a trainer, which retrains it by your code."


class _Kind(NamedTuple):
    """A kind of model that the service does not run."""

    classes: str
    """A pattern for the names of its classes."""
    description: str
    is_a_base: bool = False
    """Whether classifiers are fine-tuned from it. Their config.json may then still name it."""


_KINDS = (
    _Kind("ForTokenClassification", "a tagger, which classifies each token"),
    _Kind("QuestionAnswering", "a model that answers questions"),
    _Kind("ForMultipleChoice", "a multiple-choice model"),
    _Kind("Detection", "a detector"),
    _Kind("Segmentation", "a segmentation model"),
    _Kind("ForCausalLM|(?<!With)LMHeadModel", "a causal language model", is_a_base=True),
    _Kind("ForMaskedLM|WithLMHead", "a masked language model", is_a_base=True),
    _Kind("ForPreTraining|ForMaskedImage", "a model for pretraining", is_a_base=True),
    _Kind("ForConditionalGeneration", "a model that generates text", is_a_base=True),
    _Kind("Model$|^$", "an embedder, or a base model without a classification head", True),
    _Kind("", "a model that classifies neither texts nor pictures"),
)


def check_kind(archive: Path, *, pictures: bool) -> None:
    """Raises `InvalidInput` if a folder was not saved from a classifier that the library ships."""
    if not is_saved_folder(archive):  # bare weights do not say
        return
    refuse_adapter(archive)
    saved = SavedModel(archive, pictures=pictures, task=None)
    name = next(iter(saved.class_names), "")
    classifiers = saved.classifiers  # this refuses remote code first
    if name and not (name[0].isupper() and hasattr(transformers(), name)):
        raise InvalidInput(
            _about_an_own_class(name, classifiers[0].__name__ if classifiers else "")
        )
    if CLASSIFIER.fullmatch(name):
        return
    kind = next(kind for kind in _KINDS if re.search(kind.classes, name))
    if kind.is_a_base and classifiers and _has_a_head(saved, archive):
        return
    may_start = kind.is_a_base and bool(classifiers)
    raise InvalidInput(
        f"The folder holds {kind.description}{f' ({name})' if name else ''}. The service runs "
        f"only classifiers of whole texts or pictures. {_AS_OPAQUE}"
        + " To fine-tune a classifier from it, give it as `training.init`."
        * may_start
    )


def _about_an_own_class(name: str, usual: str) -> str:
    return (
        f"The folder was saved from the class {name[:100]}, which transformers does not ship. Its "
        f"code is not run, and another class would give other outputs. {_AS_OPAQUE}"
        + f" If it computes the logits of {usual} and changes only the loss, name that class under "
        "`architectures` in config.json." * bool(usual)
    )


def _has_a_head(saved: SavedModel, archive: Path) -> bool:
    with torch.device("meta"):
        module = saved.module()
    found = convert(saved, module, read_checkpoint(archive)).weights
    last_layer = list(dict(module.named_parameters()))[-1]
    return last_layer in found
