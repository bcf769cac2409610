"""Refuses an uploaded folder that holds another kind of model than its dataset's task needs.

A folder that is only the start of a fine-tuning may be of any kind, since it gets a new head.
"""

import re
from pathlib import Path
from typing import NamedTuple

import torch

from unlearnd.contracts.errors import InvalidInput
from unlearnd.engine.models.checkpoints.folder import is_adapter, is_saved_folder
from unlearnd.engine.models.checkpoints.reading import read_checkpoint
from unlearnd.engine.models.huggingface import CLASSIFIER, SavedModel
from unlearnd.engine.models.huggingface.library import transformers
from unlearnd.engine.models.huggingface.weights import convert

AS_OPAQUE = "Add it with the architecture `opaque` and a trainer, which retrains it by your code."


class _Kind(NamedTuple):
    """A kind of model that is no classifier."""

    classes: str
    """A pattern for the names of its classes."""
    description: str
    is_a_base: bool = False
    """Whether classifiers are fine-tuned from it. Their config.json may then still name it."""
    fix: str = AS_OPAQUE


_KINDS = (
    _Kind("ForTokenClassification", "a tagger, which classifies each token"),
    _Kind("QuestionAnswering", "a model that answers questions"),
    _Kind("ForMultipleChoice", "a multiple-choice model"),
    _Kind("Detection", "a detector"),
    _Kind("Segmentation", "a segmentation model"),
    _Kind(
        "ForCausalLM|(?<!With)LMHeadModel",
        "a causal language model",
        is_a_base=True,
        fix='Add the dataset again with "task": "generation".',
    ),
    _Kind("ForMaskedLM|WithLMHead", "a masked language model", is_a_base=True),
    _Kind("ForPreTraining|ForMaskedImage", "a model for pretraining", is_a_base=True),
    _Kind("ForConditionalGeneration", "a model that generates text", is_a_base=True),
    _Kind("Model$|^$", "an embedder, or a base model without a classification head", True),
    _Kind("", "a model that classifies neither texts nor pictures"),
)


def check_kind(archive: Path, wanted: type[SavedModel], *, pictures: bool) -> None:
    """Raises `InvalidInput` unless a folder was saved from the library's class for the task."""
    if not is_saved_folder(archive) or is_adapter(archive):  # these do not say
        return
    saved = wanted(archive, pictures=pictures, task=None)
    name = next(iter(saved.class_names), "")
    classifiers = saved.classifiers  # this refuses remote code first
    if name and not (re.match("x?[A-Z]", name) and hasattr(transformers(), name)):
        raise InvalidInput(
            _about_an_own_class(name, classifiers[0].__name__ if classifiers else "")
        )
    kind = next(kind for kind in _KINDS if re.search(kind.classes, name))
    if saved.generates:
        if name != saved.model_class.__name__ and not kind.is_a_base:
            raise InvalidInput(
                f"The folder holds a {name}, and the dataset's task is generation, which needs a "
                "causal language model. Check that the dataset is this model's."
            )
        return
    if CLASSIFIER.fullmatch(name):
        return
    if kind.is_a_base and classifiers and _has_a_head(saved, archive):
        return
    may_start = kind.is_a_base and bool(classifiers)
    raise InvalidInput(
        f"The folder holds {kind.description}{f' ({name})' if name else ''}. The dataset's "
        f"task needs a classifier of whole texts or pictures. {kind.fix}"
        + " To fine-tune a classifier from it, give it as `training.init`."
        * may_start
    )


def _about_an_own_class(name: str, usual: str) -> str:
    return (
        f"The folder was saved from the class {name[:100]}, which transformers does not ship. Its "
        f"code is not run, and another class would give other outputs. {AS_OPAQUE}"
        + f" If it computes the logits of {usual} and changes only the loss, name that class under "
        "`architectures` in config.json." * bool(usual)
    )


def _has_a_head(saved: SavedModel, archive: Path) -> bool:
    with torch.device("meta"):
        module = saved.module()
    found = convert(saved, module, read_checkpoint(archive)).weights
    last_layer = list(dict(module.named_parameters()))[-1]
    return last_layer in found
