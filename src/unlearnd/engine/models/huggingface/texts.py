"""Checks at upload that a text model can read its rows, and finds how a batch may be padded."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from unlearnd.contracts.architectures import HuggingFace
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.arrays import Mask
from unlearnd.data.dataset import PreparedDataset
from unlearnd.engine.models.huggingface import SavedModel
from unlearnd.engine.models.huggingface.library import as_invalid
from unlearnd.engine.models.huggingface.tokens import PADDING, TYPE_STEP, end_token
from unlearnd.engine.models.task_model import TaskModel

Side = Literal["right", "left"]

_ROWS_A_READ, _ROWS_A_BATCH, _ROWS_TO_COMPARE = 1024, 16, 192
_MADE_UP_LENGTHS = (7, 8, 13, 18)
_TOLERANCE = 1e-4  # of the largest logit
_STANDARD_ERRORS, _LEAST_GAIN = 3, 0.02  # by which a loss is clearly lower
_USUAL_INPUTS = {"input_ids", "token_type_ids", "attention_mask"}


def check_tokenizer(saved: SavedModel, data: PreparedDataset) -> None:
    """Refuses a tokenizer that needs more than a text, or gives the model more than tokens."""
    tokenizer = saved.tokenizer
    with as_invalid(
        f"tokenise a plain text with {type(tokenizer).__name__}",
        "Add a model of tables or page layouts with the architecture `opaque` and a trainer.",
    ):
        given = tokenizer(data.texts(np.arange(1)))
    if further := [key for key in given if key not in _USUAL_INPUTS and saved.takes(key)]:
        raise InvalidInput(
            f"The tokenizer gives the model {some(further)} beside its tokens, and the service "
            "passes on only tokens and their types. Add it with the architecture `opaque` and a "
            "trainer."
        )


def with_padding(
    architecture: HuggingFace,
    saved: SavedModel,
    data: PreparedDataset,
    training_rows: Mask,
    uploaded: Callable[[], TaskModel] | None,
) -> HuggingFace:
    """Checks the rows of `data`, which are token ids, and fills in the architecture's `padding`.

    `uploaded` loads the owner's model, if there is one.
    """
    with torch.random.fork_rng(devices=[]):
        module = with_random_weights(saved)
    longest, ends_differ = _check_rows(saved, module, data)
    is_text, asked = data.summary.kind == "text", architecture.padding
    width = architecture.max_length if is_text else data.summary.input_shape[0]
    assert width is not None
    fixed = HuggingFace(max_length=width, padding="max_length")
    _check_length(saved, module, width if asked == "max_length" else longest)
    if asked == "max_length" and ends_differ:
        raise InvalidInput(
            "Some texts hold the model's end token, so it cannot take them in one batch. Leave "
            "`padding` out."
        )
    if asked == "max_length":
        return fixed
    sides = [] if ends_differ else _harmless_sides(saved, module)
    if asked in ("left", "right") and asked not in sides:
        raise InvalidInput(
            f"Padding on the {asked} changes this model's outputs, so a row's result would depend "
            'on the others in its batch. Set `padding` to "none" or "max_length".'
        )
    if asked:
        return architecture
    if not is_text:  # the rows are padded as their owner padded them
        return architecture if "right" in sides else fixed
    best = None if "right" in sides else "left" if sides else "none"
    unpadded = architecture.model_copy(update={"padding": best})
    if uploaded is None or ends_differ or not _owner_pads_otherwise(saved, sides):
        return unpadded
    return _as_it_was_trained(uploaded(), unpadded, data, training_rows, longest)


@torch.no_grad()
def with_random_weights(saved: SavedModel) -> Any:
    """Builds the model with weights that hide none of its paths, as small ones or zeros would."""
    torch.manual_seed(0)
    module = saved.module().eval()
    for weight in module.parameters():
        if weight.ndim > 1:
            weight.normal_(std=(weight[0].numel() * 4) ** -0.5)
        else:
            weight.add_(torch.randn_like(weight), alpha=0.02)
    return module


def _check_rows(saved: SavedModel, module: Any, data: PreparedDataset) -> tuple[int, bool]:
    """Refuses tokens that the model lacks.

    Gives the longest row's length, and whether rows have different numbers of `end_token`.
    """
    config, end = saved.built_config.get_text_config(), end_token(module)
    vocabulary = getattr(config, "vocab_size", None) or TYPE_STEP
    types = getattr(config, "type_vocab_size", None) or TYPE_STEP
    longest, beyond, highest, end_counts = 0, 0, 0, set[int]()
    for start in range(0, len(data), _ROWS_A_READ):
        x = data.inputs[np.arange(start, min(start + _ROWS_A_READ, len(data)))].astype(np.int64)
        tokens = np.where(x == PADDING, x, x % TYPE_STEP)
        longest = max(longest, int((x != PADDING).sum(1).max()))
        beyond += int((tokens >= vocabulary).any(1).sum())
        highest = max(highest, int(tokens.max()))
        end_counts.update((tokens == end).sum(1).tolist() if end is not None else ())
        if x.max() // TYPE_STEP > types:
            raise InvalidInput(
                f"The tokenizer gives the token type {x.max() // TYPE_STEP - 1}, and the model's "
                f"type_vocab_size is {types}. Save the tokenizer that the model was trained with."
            )
    if beyond:
        raise InvalidInput(
            f"{beyond} rows hold tokens beyond the model's embedding: their ids reach {highest}, "
            f"and its vocabulary has {vocabulary}. Use the tokenizer that the model was trained "
            "with or, after adding tokens, call model.resize_token_embeddings(len(tokenizer))."
        )
    if 0 in end_counts:
        raise InvalidInput(
            f"The model classifies a text at its end token, {end}, which some rows lack. Use the "
            "tokenizer that the model was trained with."
        )
    return longest, len(end_counts) > 1


@torch.no_grad()
def _check_length(saved: SavedModel, module: Any, length: int) -> None:
    """Refuses texts beyond the model's positions, unless it has a way to take them."""
    if saved.positions and length > saved.positions:
        fix = f"Set `max_length` to {saved.positions} or less."
        with as_invalid(f"run the model on a text of {length} tokens", fix):
            saved.runner(HuggingFace())(module, _made_up(saved, module, [length]))


def _made_up(saved: SavedModel, module: Any, lengths: list[int]) -> Tensor:
    """Draws a batch of texts that depends on nobody's data."""
    config, end = module.config.get_text_config(), end_token(module)
    known = range(min(100, getattr(config, "vocab_size", None) or 100))
    tokens = torch.tensor([token for token in known if token not in (config.pad_token_id, end)])
    random = torch.Generator().manual_seed(0)
    x = torch.full((len(lengths), max(lengths) + 1), PADDING)
    for row, length in zip(x, lengths, strict=True):
        row[:length] = tokens[torch.randint(len(tokens), (length,), generator=random)]
        row[length - 1] = row[length - 1] if end is None else end
        row[:length] += TYPE_STEP * saved.takes("token_type_ids")
    return x


@torch.no_grad()
def _harmless_sides(saved: SavedModel, module: Any) -> list[Side]:
    """Lists the sides on which padding leaves a text's outputs as they are without it."""
    most = min(_MADE_UP_LENGTHS[-1], saved.positions or _MADE_UP_LENGTHS[-1])
    x = _made_up(saved, module, [*(min(n, most - 1) for n in _MADE_UP_LENGTHS[:-1]), most])
    with as_invalid("run the model on tokens alone", "Check that it needs no other input."):
        alone = saved.runner(HuggingFace(padding="none"))(module, x)

    def is_harmless(side: Side) -> bool:
        try:
            padded = saved.runner(HuggingFace(padding=side))(module, x)
        except (RuntimeError, ValueError, IndexError):  # the model takes no padded batch
            return False
        return bool((padded - alone).abs().max() <= _TOLERANCE * alone.abs().max())

    sides: tuple[Side, ...] = ("right", "left")
    return list(filter(is_harmless, sides))


def _owner_pads_otherwise(saved: SavedModel, harmless: list[Side]) -> bool:
    """Tells whether a batch that the folder's tokenizer pads may give other outputs than none."""
    theirs = saved.tokenizer.pad_token_id
    models = getattr(saved.built_config.get_text_config(), "pad_token_id", None)
    changes_them = saved.tokenizer.padding_side not in harmless or models not in (theirs, None)
    return theirs is not None and changes_them


@torch.no_grad()
def _as_it_was_trained(
    model: TaskModel, unpadded: HuggingFace, data: PreparedDataset, rows: Mask, longest: int
) -> HuggingFace:
    """Gives `unpadded`, unless the model fits its training rows clearly better with padding.

    It has then learnt to rely on the padding. The length is taken if the tokenizer has recorded
    it, and asked for if not.
    """
    saved = model.saved
    assert saved is not None
    assert unpadded.max_length is not None
    index = np.random.default_rng(0).permutation(np.flatnonzero(rows))[:_ROWS_TO_COMPARE]
    x, y = torch.from_numpy(data.inputs[index]), torch.from_numpy(data.targets[index])

    def losses(architecture: HuggingFace) -> Tensor:
        model.run = saved.runner(architecture)
        logits = torch.cat([model(batch) for batch in x.split(_ROWS_A_BATCH)])
        return model.task.plain_loss(logits, y, "none").reshape(len(y), -1).mean(1)

    without = losses(unpadded)

    def fits_better(length: int) -> bool:
        gain = without - losses(HuggingFace(max_length=length, padding="max_length"))
        error = gain.std() / len(gain) ** 0.5
        return bool(gain.mean() > max(_STANDARD_ERRORS * float(error), _LEAST_GAIN))

    recorded = saved.recorded_length
    if recorded and 2 < recorded <= unpadded.max_length and fits_better(recorded):
        return HuggingFace(max_length=recorded, padding="max_length")
    is_stated = longest < unpadded.max_length < saved.longest_text
    if fits_better(longest) or (is_stated and fits_better(unpadded.max_length)):
        raise InvalidInput(
            f"This model's outputs depend on how far a text is padded on the "
            f"{saved.tokenizer.padding_side}, and it fits its training rows clearly better with "
            'padding than without. Give the architecture `"padding": "max_length"`, and as '
            f"`max_length` the length that you pad to. The longest text has {longest} tokens. If "
            f'you run it on one text at a time, give `"padding": "{unpadded.padding or "right"}"`.'
        )
    return unpadded
