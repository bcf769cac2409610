"""Checks at upload that the service computes a causal model's own logits, and how to run it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from unlearnd.contracts.architectures import HuggingFace
from unlearnd.contracts.errors import InvalidInput
from unlearnd.engine.models.causal.body import Body
from unlearnd.engine.models.causal.head import library_logits
from unlearnd.engine.models.huggingface import PADDING, SavedModel
from unlearnd.engine.models.huggingface.kinds import AS_OPAQUE
from unlearnd.engine.models.huggingface.library import as_invalid
from unlearnd.engine.models.huggingface.texts import with_random_weights

_MADE_UP_LENGTHS = (7, 13, 18)
_TOLERANCE = 1e-3  # of the largest logit
_MOST_DIVERGENCE = 0.01  # nats a token
_MADE_UP_TEXT = (
    "The river rose during the night, and by morning the lower road was under water. People from "
    "the village carried their tools up to the school, where they waited for the rain to stop."
)


@torch.no_grad()
def with_length_and_padding(architecture: HuggingFace, saved: SavedModel) -> HuggingFace:
    """Fills in `max_length` and `padding`, by runs on random weights and made-up rows."""
    if architecture.padding not in (None, "right", "none"):
        raise InvalidInput(
            "A language model's rows get the scores that they have by themselves. Leave the "
            "architecture's `padding` out."
        )
    length = architecture.max_length or saved.longest_text
    with torch.random.fork_rng(devices=[]):
        module = with_random_weights(saved)
        padding_matters = _padding_matters(module, length)
        if saved.positions and length > saved.positions:
            fix = f"Set `max_length` to {saved.positions} or less."
            with as_invalid(f"run the model on a text of {length} tokens", fix):
                Body(alone=True)(module, torch.full((1, length), 5))
    padding = "none" if padding_matters else architecture.padding
    return architecture.model_copy(update={"max_length": length, "padding": padding})


@torch.no_grad()
def suffers_in_bfloat16(module: Any, saved: SavedModel) -> bool:
    """Tells whether blocks in bfloat16 clearly change a model's predictions on a made-up text."""
    known = len(module.get_output_embeddings().weight)
    tokens = saved.tokenizer(_MADE_UP_TEXT)["input_ids"][: saved.longest_text]
    if len(tokens) < 2:
        return False
    x, body = torch.tensor([tokens]) % known, Body(alone=True)
    try:
        with torch.autocast("cpu", torch.bfloat16):
            rounded = body(module, x).float()
    except RuntimeError:  # a layer whose dtypes autocast does not unify
        return True
    logits_of = library_logits(module)
    exact, found = (logits_of(each).log_softmax(1) for each in (body(module, x), rounded))
    return bool((exact.exp() * (exact - found)).nansum(1).mean() > _MOST_DIVERGENCE)


def _padding_matters(module: Any, longest: int) -> bool:
    """Tells whether a row's logits depend on its batch. Refuses a model that cannot be scored."""
    name = type(module).__name__
    with as_invalid(f"run {name} on tokens alone", AS_OPAQUE):
        known = min(100, len(module.get_output_embeddings().weight))
        rows = [torch.randint(4, known, (min(n, longest),)) for n in _MADE_UP_LENGTHS]
        x = pad_sequence(rows, batch_first=True, padding_value=PADDING)

        def theirs(row: Tensor) -> Tensor:
            logits: Tensor = module(input_ids=row[None], use_cache=False, return_dict=True).logits
            return logits[0, :-1]

        expected = torch.cat([theirs(row) for row in rows])
        with_another_end = theirs(torch.cat([rows[-1][:-1], (rows[-1][-1:] + 1) % known]))
        logits_of = library_logits(module)
        alone = logits_of(Body(alone=True)(module, x))
    if not _agree(with_another_end, expected[-len(with_another_end) :]):
        raise InvalidInput(
            f"With these settings, {name} reads the tokens that it is to predict, so its loss says "
            "nothing of what it knows. Upload a causal model; one like BERT needs `is_decoder`."
        )
    if not _agree(alone, expected):
        raise InvalidInput(
            f"The service cannot apply the output layer of {name} to some tokens at a time. "
            f"{AS_OPAQUE}"
        )
    try:
        return not _agree(logits_of(Body()(module, x)), expected)
    except (RuntimeError, ValueError, IndexError):  # the model takes no padded batch
        return True


def _agree(found: Tensor, expected: Tensor) -> bool:
    largest = expected[expected > -1e30].abs().max()  # some models rule tokens out
    return found.shape == expected.shape and found.allclose(
        expected, 0, _TOLERANCE * float(largest)
    )
